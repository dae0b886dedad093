import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score, roc_curve
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from clear_hpv_assets.concepts.classifiers import (
    LOGISTIC_CS,
    LinearClassifier,
    fit_classifiers,
    fit_logistic,
    fit_probability_reference,
)


def cohort(seed, n=60):
    rng = np.random.default_rng(seed)
    fractions = rng.multinomial(10, np.full(5, 0.2), n) / 10
    return fractions, fractions[:, 0] + rng.normal(0, 0.1, n) > 0.3


def test_rule_by_hand():
    fractions = [[0.6, 0.2, 0.2, 0], [0.3, 0.3, 0.4, 0], [0.1, 0.1, 0.8, 0], [0.2, 0.2, 0.6, 0]]
    classifiers = fit_classifiers("aw_h", fractions, [True, True, False, False], None)
    assert list(classifiers) == ["rule", "logistic"]
    assert classifiers["rule"].weights.tolist() == [1, 1, 0, 0]
    assert classifiers["rule"].score(fractions).tolist() == [0.8, 0.6, 0.2, 0.4]
    assert classifiers["rule"].cutoff == 0.5


@pytest.mark.parametrize("seed", range(10))
def test_the_cutoff_is_the_best_point_of_the_roc_curve(seed):
    fractions, truth = cohort(seed)
    rule = fit_classifiers("aw_h", fractions, truth, None)["rule"]
    scores = rule.score(fractions)
    false_rate, true_rate, _ = roc_curve(truth, scores)
    predicted = scores > rule.cutoff
    youden = predicted[truth].mean() - predicted[~truth].mean()
    assert youden == pytest.approx((true_rate - false_rate).max())
    assert np.abs(scores - rule.cutoff).min() > 0.049


def test_slides_that_are_all_alike_are_all_negative():
    rule = fit_classifiers("aw_h", np.full((4, 2), 0.5), [True, False] * 2, None)["rule"]
    assert not (rule.score(np.full((4, 2), 0.5)) > rule.cutoff).any()


def test_logistic_is_scikit_learns_and_survives_json():
    fractions, truth = cohort(0)
    fitted = fit_classifiers("raw_h", fractions, truth, None)["logistic"]
    restored = LinearClassifier.from_dict(json.loads(json.dumps(fitted.to_dict())))
    reference = LogisticRegression(class_weight="balanced").fit(fractions, truth)
    np.testing.assert_allclose(restored.score(fractions), reference.predict_proba(fractions)[:, 1])
    assert ((restored.score(fractions) > restored.cutoff) == reference.predict(fractions)).all()


def test_distilled_recovers_a_linear_margin_without_the_labels():
    fractions, truth = cohort(0)
    margins = fractions @ [8, -4, 0, 2, -6] + 1
    one, other = (fit_classifiers("aw_h", fractions, t, margins) for t in (truth, ~truth))
    np.testing.assert_allclose(one["distilled"].score(fractions), margins, atol=0.02)
    assert one["distilled"].to_dict() == other["distilled"].to_dict()
    assert one["distilled"].cutoff == 0


def test_heatmap_takes_the_threshold_with_the_best_training_auc():
    shares, truth = cohort(1)
    shares = shares[:, ::-1]
    classifiers = fit_classifiers("heatmap", shares, truth, shares[:, 0])
    best = np.argmax([roc_auc_score(truth, column) for column in shares.T])
    assert list(classifiers) == ["rule"]
    np.testing.assert_allclose(classifiers["rule"].score(shares), shares[:, best])


@pytest.mark.parametrize(("flipped", "cutoff"), [(False, 0.25), (True, 0.75)])
def test_the_probability_reference_learns_its_direction(flipped, cutoff):
    probabilities = np.array([0.1, 0.2, 0.3, 0.9])
    truth = (probabilities > 0.25) != flipped
    reference = fit_probability_reference(probabilities, truth)
    assert reference.cutoff == pytest.approx(cutoff)
    assert ((reference.score(probabilities[:, None]) > reference.cutoff) == truth).all()


def test_the_logistic_reference_ignores_units_and_is_constant_on_noise():
    vectors, truth = cohort(2)
    patients = list(map(str, range(len(truth))))
    moved = vectors * [1e-3, 1, 1e3, 1, 5] + 7
    scores = [fit_logistic(each, truth, patients).score(each) for each in (vectors, moved)]
    np.testing.assert_allclose(*scores, atol=1e-6)
    assert np.ptp(scores[0]) > 0.2
    # Each site holds one patient of each class.
    sites = np.eye(20).repeat(2, axis=0)
    fitted = fit_logistic(sites, np.arange(40) % 2 == 0, list(map(str, range(40))))
    assert set(fitted.score(sites)) == {0.5}


def test_the_mean_vector_s_penalty_is_that_of_a_grid_search_by_patient():
    rng = np.random.default_rng(0)
    truth, patients = np.arange(80) < 20, [str(row // 2) for row in range(80)]
    # A patient's two slides are alike, which rewards a weak penalty if they are ever parted.
    vectors = rng.normal(size=(40, 120)).repeat(2, axis=0) + 0.25 * truth[:, None]
    standard, losses = StandardScaler().fit_transform(vectors), {}
    for c in LOGISTIC_CS:
        model = LogisticRegression(C=c, class_weight="balanced")
        left_out = cross_val_predict(
            model,
            standard,
            truth,
            groups=patients,
            cv=StratifiedGroupKFold(),
            method="predict_proba",
        )
        losses[model] = log_loss(truth, left_out, sample_weight=np.where(truth, 3, 1))
    best = min(losses, key=losses.get)
    assert best.C < 1
    expected = best.fit(standard, truth).predict_proba(standard)[:, 1]
    np.testing.assert_allclose(fit_logistic(vectors, truth, patients).score(vectors), expected)
    assert fit_logistic(vectors[18:], truth[18:], patients[18:]).score(vectors[18:19]) > 0.5


def test_refuses_one_class_and_missing_values():
    with pytest.raises(ValueError, match="both classes"):
        fit_classifiers("aw_h", np.eye(2), [True, True], None)
    with pytest.raises(ValueError, match="finite"):
        fit_probability_reference([0.1, np.nan], [True, False])
