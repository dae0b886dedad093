"""One atlas for all folds, and one model behind each number and its explanation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from clear_hpv_assets.concepts.methods import atlas
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.steps import concept_centroids
from tests.studies import TELLING, planted_tissues, values, write_bags


def test_a_concept_is_one_tissue_in_every_fold_and_in_an_external_cohort(finished):
    tiles = finished.sql(
        """SELECT slide_id, tile, concept FROM tile_concepts WHERE method = 'atlas' UNION ALL
           SELECT slide_id, tile, concept FROM ensemble_tile_concepts WHERE method = 'atlas'"""
    )
    tissue = [
        planted_tissues(int(s[1:]))[t] for s, t in zip(tiles.slide_id, tiles.tile, strict=True)
    ]
    assert (pd.crosstab(tiles.concept, np.array(tissue)) > 0).sum(axis=1).tolist() == [1] * 4
    telling = int(tiles.concept[np.array(tissue) == TELLING].iloc[0])
    lost = finished.sql("FROM concept_ablations WHERE cohort = 'train' AND method = 'atlas'")
    assert lost.set_index("concept").calls_changed.idxmax() == telling


def test_the_atlas_takes_each_slide_s_evidence_from_the_fold_that_held_it_out(study, monkeypatch):
    fit, seen = atlas.Model.fit, []
    monkeypatch.setattr(atlas.Model, "fit", lambda side: seen.extend(side.slides) or fit(side))
    concept_centroids._share(Plan.load(study.layout, "train"), Unit("additive"))
    held_out = "SELECT DISTINCT margin FROM predictions WHERE cohort = 'train' ORDER BY 1"
    margins = sorted(float(np.mean(slide.attention * slide.tile_margin)) for slide in seen)
    assert margins == pytest.approx(values(study, held_out), abs=1e-4)


def test_the_ensemble_averages_log_odds_and_its_contributions_add_up_to_them(finished):
    keys = ["method", "weighting", "classifier", "slide_id"]
    blank = dict.fromkeys(keys, "")
    folds = finished.sql("FROM predictions WHERE cohort = 'external' AND target = 'label'")
    joint = finished.sql("FROM ensemble_predictions WHERE target = 'label'").fillna(blank)
    assert len(joint) * 3 == len(folds)
    for key, own in folds.fillna(blank).groupby(keys):
        if key[0] == "backbone":
            expected = expit(own.margin.mean())
        elif key[2] == "logistic":
            expected = expit(logit(own.score).mean()) - 0.5
        else:
            expected = (own.score - own.cutoff).mean()
        row = joint.set_index(keys).loc[key]
        assert (row.score, row.spread) == pytest.approx(
            (expected, (own.score - own.cutoff).std()), abs=1e-6
        )
    sums = finished.sql(
        """SELECT sum(contribution) + any_value(bias) AS total, any_value(score) AS score
           FROM ensemble_fractions f JOIN ensemble_predictions p USING (slide_id)
           WHERE p.method = 'backbone' AND target = 'label'
           GROUP BY slide_id, f.method, f.weighting"""
    )
    assert len(sums) == 8 * 4 * 2
    np.testing.assert_allclose(sums.total, logit(sums.score), atol=1e-3)


def test_the_ensemble_s_maps_give_its_fractions(finished):
    both = finished.sql(
        """SELECT fraction, coalesce(share, 0) AS share FROM ensemble_fractions LEFT JOIN (
               SELECT method, slide_id, concept, sum(attention) / 60 AS share
               FROM ensemble_tile_concepts GROUP BY ALL) USING (method, slide_id, concept)
           WHERE weighting = 'attention'"""
    )
    np.testing.assert_allclose(both.fraction, both.share, atol=1e-5)


def test_a_name_survives_more_slides_and_one_from_before_the_atlas_reaches_it(study):
    named = """SELECT (method, slide_id, tile) FROM tile_concepts
               JOIN concepts USING (cohort, backbone, method, concept)
               WHERE cohort = 'train' AND slide_id = 's000' AND name = ? ORDER BY ALL"""
    at = "SELECT concept FROM tile_concepts WHERE (slide_id, tile, method) = ('s000', ?, ?)"
    study.name_concept("train", values(study, at, 0, "aw_h")[0], "basaloid", method="aw_h")
    file = study.layout.names("train")
    (name,) = json.loads(file.read_text())
    del name["is_for_atlas_too"]
    file.write_text(json.dumps([name | {"backbone": "clam"}]))
    study.name_concept("train", values(study, at, 59, "atlas")[0], "stroma")
    before = [values(study, named, each) for each in ("basaloid", "stroma")]
    assert [{row[0] for row in rows} for rows in before] == [{"atlas", "aw_h"}, {"atlas"}]

    write_bags(study.layout.root, "train", range(28))
    study.run("train")
    assert [values(study, named, each) for each in ("basaloid", "stroma")] == before
