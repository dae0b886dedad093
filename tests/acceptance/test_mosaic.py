"""Slides of real tissue whose truth is known, from their .svs files."""

import shutil
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score

from clear_hpv_assets import Study
from clear_hpv_assets.demo.slides import write_slide
from clear_hpv_assets.mil.settings import backbone_names
from tests.studies import copy_of, edit_cohort_file, stored, values, write_cohort_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_workers")]
TILE = ["slide_id", "x", "y"]


@pytest.mark.parametrize("cohort", ["train", "external"])
def test_the_planted_tiles_are_found(mosaic_study, real_data, cohort):
    truth = pd.read_csv(real_data / "mosaic" / cohort / "truth.csv")
    tiles = mosaic_study.sql("FROM tiles WHERE cohort = ?", [cohort])
    found = len(truth.merge(tiles, on=TILE))
    assert found >= 0.97 * len(truth)
    assert len(tiles) - found <= 0.03 * len(truth)


def test_the_label_is_predicted_held_out_and_externally(mosaic_study):
    aucs = values(
        mosaic_study,
        """SELECT auc_mean FROM summary WHERE level = 'slide' AND (method = 'backbone'
           OR (method, weighting, classifier) = ('aw_h', 'attention', 'rule'))""",
    )
    assert len(aucs) == 4
    assert min(aucs) >= 0.95


def test_the_concept_that_most_favours_the_label_is_lymphocytes(mosaic_study, real_data):
    tiles = mosaic_study.sql(
        """SELECT slide_id, x, y FROM tile_concepts JOIN tiles USING (cohort, slide_id, tile)
           WHERE cohort = 'train' AND method = 'aw_h' AND concept = (
               SELECT concept FROM class_fractions
               WHERE cohort = 'train' AND method = 'aw_h' AND weighting = 'attention'
               GROUP BY concept ORDER BY sum(if(value = 'positive', mean, -mean)) DESC LIMIT 1)"""
    )
    truth = pd.read_csv(real_data / "mosaic/train/truth.csv")
    assert (tiles.merge(truth, on=TILE, how="left").tissue == "lympho").mean() >= 0.7


def test_the_atlas_s_concepts_are_tissues_and_the_same_in_another_cohort(mosaic_study, real_data):
    shares = {}
    for cohort, view in [("train", "tile_concepts"), ("external", "ensemble_tile_concepts")]:
        tiles = mosaic_study.sql(
            f"""FROM {view} JOIN tiles USING (cohort, slide_id, tile)
                WHERE cohort = ? AND method = ?""",
            [cohort, "atlas"],
        ).merge(pd.read_csv(real_data / "mosaic" / cohort / "truth.csv"), on=TILE)
        shares[cohort] = pd.crosstab(tiles.concept, tiles.tissue, normalize="index")
        assert tiles.concept.value_counts(normalize=True).max() <= 0.25
        if cohort == "train":
            assert normalized_mutual_info_score(tiles.tissue, tiles.concept) >= 0.4
    for tissue in ("lympho", "tumor", "mucosa"):
        purest = shares["train"][tissue].idxmax()
        assert min(each[tissue][purest] for each in shares.values()) >= 0.65
    stability = "SELECT avg(stability) FROM concepts WHERE cohort = 'train' AND method = 'atlas'"
    assert 0.55 < values(mosaic_study, stability)[0] < 1


def test_an_exported_model_takes_slides_elsewhere_and_brings_its_tiles(
    mosaic_study, real_data, tmp_path
):
    mosaic_study.export("train", tmp_path / "colon.clearhpv", with_tiles=True)
    (tmp_path / "slides").mkdir()
    slide = Path(
        shutil.copy(min((real_data / "mosaic/external/slides").iterdir()), tmp_path / "slides")
    )
    write_cohort_file(tmp_path, "new", {"slides": "../slides", "scored_by": "../colon.clearhpv"})
    (elsewhere := Study(tmp_path)).run()
    query = "SELECT * EXCLUDE (cohort) FROM ensemble_fractions WHERE slide_id = ? ORDER BY ALL"
    frames = (each.sql(query, [slide.stem]) for each in (mosaic_study, elsewhere))
    pd.testing.assert_frame_equal(*frames, atol=1e-3)
    page = elsewhere.report("new").with_name("concepts.html").read_text()
    assert page.count("Typical in training (colon.clearhpv)") == 10


def test_every_backbone_learns_it(mosaic_study, tmp_path):
    study = copy_of(mosaic_study, tmp_path / "study")
    embeddings = stored(study, "embeddings")
    edit_cohort_file(study.layout.root, "train", backbones=backbone_names())
    summary = study.run("train").query("method == 'backbone' and level == 'slide'")
    assert sorted(summary.backbone) == backbone_names()
    assert summary.auc_mean.min() >= 0.9
    assert stored(study, "embeddings") == embeddings


def test_predict_matches_the_ensemble_and_flags_what_is_no_tissue(
    mosaic_study, real_data, tmp_path
):
    study = copy_of(mosaic_study, tmp_path / "study")
    external = min((real_data / "mosaic/external/slides").iterdir())
    with openslide.OpenSlide(min((real_data / "mosaic/train/slides").iterdir())) as slide:
        pixels = np.array(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))
    write_slide(tmp_path / "inverted.svs", 255 - pixels, 0.5)
    noise = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    write_slide(tmp_path / "noise.svs", noise, 0.5)

    usual, *strange = study.predict_rows("train", [external, *tmp_path.glob("*.svs")])
    joint = "SELECT max(probability) FROM ensemble_predictions WHERE slide_id = ?"
    assert [usual["probability"]] == pytest.approx(values(study, joint, external.stem))
    assert [bool(row["failure"] or row["unfamiliar"]) for row in strange] == [True, True]
    held_out = "SELECT avg(unfamiliar::INT) FROM familiarity WHERE cohort = 'train'"
    assert values(study, held_out)[0] <= 0.1
