"""Only what changed is redone, and SQL then shows what a fresh run would."""

import shutil

import duckdb
import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from clear_hpv_assets import Study, UserError
from clear_hpv_assets.defs.runner import open_instance, run_stage
from clear_hpv_assets.engine.graph import Stage
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.status import next_need
from clear_hpv_assets.engine.terminal import Terminal
from tests.studies import (
    QUICK,
    assert_same_results,
    copy_of,
    edit_cohort_file,
    stored,
    values,
    write_bags,
    write_cohort_file,
    write_slide_cohort,
)


def count_runs(study):
    with open_instance(study.layout) as instance:
        return instance.get_runs_count()


def test_a_second_run_does_nothing(finished):
    before = count_runs(finished)
    assert set(finished.run().cohort) == {"train", "external"}
    assert count_runs(finished) == before == 6
    assert [status.to_do for status in finished.status()] == [None, None]


def test_a_copied_study_computes_nothing_again(study, finished):
    before = {step: stored(study, step) for step in ("embeddings", "models", "metrics", "registry")}
    study.run()
    assert {step: stored(study, step) for step in before} == before
    assert_same_results(study, finished)


def test_a_new_k_retrains_nothing_and_is_never_mixed_with_the_old(study, finished):
    models = stored(study, "models")
    edit_cohort_file(study.layout.root, "train", concepts={"k": 3, "methods": ["aw_h"]})
    with Runtime(study.layout, Terminal()) as runtime:
        for stage in Stage:
            assert_same_results(study, finished)
            assert all(status.to_do and status.has_results for status in study.status())
            need = next_need(study.layout, "train", look_at_files=True)
            assert need.step.stage is stage
            run_stage(runtime, "train", stage)
    # The external cohort's old concepts would not be the training cohort's new ones.
    assert values(study, "SELECT DISTINCT cohort FROM fractions") == ["train"]
    with pytest.raises(UserError, match="concepts have changed since the report"):
        study.name_concept("external", 0, "stroma")
    with duckdb.connect(study.layout.database, read_only=True) as client:
        study.run()
        assert client.execute("SELECT count(DISTINCT cohort) FROM fractions").fetchone() == (1,)
    shown = (
        "SELECT (cohort, method, count(DISTINCT concept)) FROM fractions GROUP BY cohort, method"
    )
    assert sorted(values(study, shown)) == [("external", "aw_h", 3), ("train", "aw_h", 3)]
    assert stored(study, "models") == models


def test_after_many_changes_sql_shows_what_a_fresh_run_would(study, tmp_path):
    root, embeddings = study.layout.root, stored(study, "embeddings")
    table = root / "data/train/labels.csv"
    table.write_text(table.read_text().replace("p003,HPV-", "p003,HPV+"))
    (root / "data/train/s004.pt").unlink()
    table.write_text(table.read_text().replace("s004,", "s004-removed,"))
    (root / "cohorts/external.yaml").unlink()
    edit_cohort_file(root, "train", concepts={"k": 4, "methods": ["raw_h", "aw_h"]}, outcomes={})
    study.run()
    assert stored(study, "embeddings") == embeddings

    fresh = copy_of(study, tmp_path / "fresh", results=False)
    fresh.run()
    assert study.clean()["embeddings"] > 0
    assert stored(study, "embeddings") == embeddings
    study.clean(delete=True)
    assert len(stored(study, "embeddings")) == 23
    assert_same_results(study, fresh)
    assert study.status()[0].to_do is None


def test_nothing_is_cleaned_while_a_cohort_is_out_of_reach_or_merely_renamed(study):
    root, before = study.layout.root, stored(study, "embeddings")
    (root / "cohorts/external.yaml").rename(root / "cohorts/renamed.yaml")
    assert "embeddings" not in study.clean(delete=True)
    (archive := study.layout.reports / "sent.zip").touch()
    study.clean(delete=True)
    assert archive.exists()

    link = root / "data/external/s100.pt"
    link.unlink()
    link.symlink_to(root / "unplugged/s100.pt")
    with pytest.raises(UserError, match=r"Nothing is cleaned.*s100"):
        study.clean(delete=True)
    shutil.rmtree(root / "data/external")
    with pytest.raises(UserError, match="Nothing is cleaned"):
        study.clean(delete=True)
    assert stored(study, "embeddings") == before


def test_slides_are_embedded_once_and_bad_ones_fail_alone(warm_workers, tmp_path):
    slides = write_slide_cohort(tmp_path, "a", 12)
    late = slides[0].rename(tmp_path / slides[0].name)
    whole = slides[1].read_bytes()
    slides[1].write_bytes(whole[: len(whole) // 2])
    slides[2].write_text("not a slide")
    study = Study(tmp_path)
    with pytest.raises(UserError, match=r"2 of the 11 slides .* failed"):
        study.run()
    assert set(
        values(study, "SELECT slide_id FROM slides WHERE status = 'failed' AND reason <> ''")
    ) == {
        slides[1].stem,
        slides[2].stem,
    }
    embeddings = stored(study, "embeddings")
    assert len(embeddings) == 9
    assert not stored(study, "models")

    slides[1].write_bytes(whole)
    late.rename(slides[0])
    edit_cohort_file(tmp_path, "a", tiles={"size_px": 128, "assume_mpp": 0.25})
    shutil.copy(tmp_path / "cohorts/a.yaml", tmp_path / "cohorts/b.yaml")
    study.run()
    assert embeddings < stored(study, "embeddings")
    assert len(stored(study, "embeddings")) == 11
    assert [list(status.failed) for status in study.status()] == [[slides[2].stem]] * 2
    assert values(study, "SELECT DISTINCT n FROM summary") == [11]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: torch.save(torch.ones(5, 9), data / "s100.pt"), r"do not: s100 \(9\)"),
        (
            lambda data: [torch.save(torch.rand(5, 9), file) for file in data.glob("*.pt")],
            "9 values per tile, not 16",
        ),
        (
            lambda data: shutil.copy(data / "../train/s002.pt", data / "s100.pt"),
            "also in 'train', whose models score it: s100",
        ),
        (
            lambda data: (data / "labels.csv").write_text(
                (data / "labels.csv").read_text().replace("p100", "p002")
            ),
            "shares patients with 'train'.*p002",
        ),
    ],
)
def test_an_external_cohort_that_does_not_fit_is_refused(study, change, message):
    change(study.layout.root / "data/external")
    with pytest.raises(UserError, match=message):
        study.run()


def test_external_cohorts_of_one_class_or_none_are_scored_beside_a_broken_one(study):
    root = study.layout.root
    write_cohort_file(
        root, "2024", write_bags(root, "negative", [201, 203]) | {"scored_by": "train"}
    )
    write_cohort_file(root, "blind", {"features": "../data/external", "scored_by": "train"})
    write_cohort_file(root, "broken", write_bags(root, "broken", range(6)) | QUICK | {"fold": 3})
    with pytest.raises(UserError, match=r"broken\.yaml.*folds"):
        study.run()
    backbone = "method = 'backbone' AND target = 'label'"
    metrics = f"SELECT (accuracy, auc) FROM ensemble_metrics WHERE {backbone} AND cohort = '2024'"
    assert values(study, metrics) == [(1, None)] * 2
    scores = (
        f"SELECT score FROM ensemble_predictions WHERE {backbone} AND cohort = ? ORDER BY slide_id"
    )
    assert values(study, scores, "blind") == values(study, scores, "external")
    assert study.report("blind").exists()


def test_slides_added_to_a_cohort_of_features_give_it_pictures(warm_workers, tmp_path):
    """CLAM's positions, made here from the planted truth, land on the tissue that they name."""
    write_slide_cohort(tmp_path, "a", 8, grid=(4, 5))
    truth = pd.read_csv(tmp_path / "data/a/truth.csv")
    kinds = sorted(set(truth.tissue))
    (folder := tmp_path / "features/h5_files").mkdir(parents=True)
    for number, (slide_id, tiles) in enumerate(truth.groupby("slide_id")):
        one_hot = np.eye(8)[[kinds.index(kind) for kind in tiles.tissue]]
        with h5py.File(folder / f"{slide_id}.h5", "w") as file:
            file["features"] = one_hot + np.random.default_rng(number).normal(
                0, 0.01, one_hot.shape
            )
            file["coords"] = tiles[["x", "y"]].to_numpy()
    settings = yaml.safe_load((tmp_path / "cohorts/a.yaml").read_text()) | {
        "features": "../features"
    }
    slides = settings.pop("slides")
    write_cohort_file(tmp_path, "a", settings)
    (study := Study(tmp_path)).run()
    models = stored(study, "models")
    assert values(study, "SELECT count(*) FROM concept_examples") == [0]

    edit_cohort_file(tmp_path, "a", slides=slides)
    study.run()
    examples = study.sql(
        "FROM concept_examples JOIN tiles USING (slide_id, tile) WHERE method = 'raw_h'"
    ).merge(truth, on=["slide_id", "x", "y", "size"])
    assert examples.groupby("concept").tissue.nunique().tolist() == [1] * 4
    assert list((study.layout.reports / "a/tiles").glob("*.jpg"))
    assert stored(study, "models") == models
