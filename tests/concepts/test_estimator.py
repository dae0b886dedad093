import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from clear_hpv_assets.concepts.estimator import ConceptDiscovery
from tests.concepts.helpers import fit, planted

SLIDES, TISSUES = planted([30, 1, 50, 20])
H, ATTENTION = [s.h for s in SLIDES], [s.attention for s in SLIDES]


@pytest.mark.parametrize("method", ["aw_h", "evidence_h"])
def test_matches_the_pipeline_whatever_the_scale_of_attention(method, tmp_path):
    softmaxes, margins = [a / a.sum() for a in ATTENTION], [s.tile_margin for s in SLIDES]
    estimator = clone(ConceptDiscovery(4, method=method))
    fractions = estimator.fit_transform(H, attention=softmaxes, tile_margin=margins)
    found = fit(SLIDES, method, 4, tmp_path)
    np.testing.assert_allclose(fractions, found.fractions["attention"], atol=1e-6)
    np.testing.assert_allclose(estimator.cluster_centers_, found.model.centroids, atol=1e-4)
    concepts = estimator.predict(H, tile_margin=margins)
    np.testing.assert_equal(concepts, [found.model.assign(s).concept for s in SLIDES])


def test_cross_validates_in_a_pipeline():
    h, tissue = SLIDES[2].h, TISSUES[2]
    bags = [h[tissue < 2], h[tissue > 0]] * 4
    concepts = ConceptDiscovery(4, method="raw_h", weighting="plain")
    pipeline = make_pipeline(concepts, LogisticRegression())
    assert cross_val_score(pipeline, bags, [0, 1] * 4, cv=2).tolist() == [1, 1]


def test_auto_finds_the_elbow():
    assert len(ConceptDiscovery("auto").fit(H, attention=ATTENTION).cluster_centers_) == 4


@pytest.mark.parametrize(
    ("settings", "h", "attention", "message"),
    [
        ({}, H, None, "Pass attention"),
        ({}, H, ATTENTION[::-1], "a value for each tile"),
        ({}, H, [np.log(a) for a in ATTENTION], "softmax"),
        ({}, H[0], ATTENTION[0], "list with one"),
        ({}, [h * np.nan for h in H], ATTENTION, "NaN"),
        ({"k": 0}, H, ATTENTION, "whole number"),
        ({"method": "evidence_h"}, H, ATTENTION, "Pass tile_margin"),
        ({"method": "heatmap"}, H, ATTENTION, "no concepts"),
        ({"method": "dirichlet"}, H, ATTENTION, "weighting"),
    ],
)
def test_names_what_is_wrong_with_the_input(settings, h, attention, message):
    with pytest.raises(ValueError, match=message):
        ConceptDiscovery(**settings).fit(h, attention=attention)


def test_transform_needs_a_fit_the_same_width_and_attention():
    with pytest.raises(NotFittedError):
        ConceptDiscovery().transform(H, attention=ATTENTION)
    fitted = ConceptDiscovery(2, method="raw_h").fit(H)
    with pytest.raises(ValueError, match="had 48 in fit"):
        fitted.predict([H[0][:, :5]])
    with pytest.raises(ValueError, match="Pass attention"):
        fitted.transform(H)
