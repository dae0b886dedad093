"""Inputs that could give a wrong number in silence, or a traceback."""

import os
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from clear_hpv_assets import Study, UserError
from clear_hpv_assets.steps import mil_models as training
from tests.mil.test_clam_checkpoint import clam_state
from tests.studies import (
    QUICK,
    WIDTH,
    copy_bag,
    edit_cohort_file,
    stored,
    values,
    write_bags,
    write_cohort_file,
)


@pytest.mark.parametrize("noise", [0, 0.001])
def test_a_slide_filed_twice_is_found_by_its_content(study, noise):
    data, models = study.layout.root / "data/train", stored(study, "models")
    (data / "s004.pt").unlink()
    copy_bag(data / "s002.pt", data / "s004.h5", noise)
    with pytest.raises(UserError, match=r"different patients: 's002' .* = 's004' [^,]*Their tiles"):
        study.run("train")
    assert stored(study, "models") == models


def test_a_copy_of_a_training_slide_is_no_new_slide(study):
    data = study.layout.root / "data"
    (data / "external/s100.pt").unlink()
    copy_bag(data / "train/s002.pt", data / "external/s100.h5", noise=0.001)
    rows = study.predict("train", data / "external/s100.h5", data / "external/s101.pt")
    assert "copy of this slide, s002, is in the training cohort" in rows.seen_in_training[0]
    assert pd.isna(rows.seen_in_training[1])
    with pytest.raises(UserError, match=r"also in 'train', whose models score it: s100 \(as s002"):
        study.run()


def by_another_encoder(files):
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(WIDTH, WIDTH)))[0]
    for file in files:
        torch.save(torch.load(file) @ torch.tensor(rotation).float(), file)


def test_two_encoders_in_one_folder_stop_the_run(study):
    by_another_encoder(sorted(study.layout.root.glob("data/train/*.pt"))[:7])
    with pytest.raises(
        UserError, match=r"share no feature space.* 7 slides \(s000, .*s006\) and 17"
    ):
        study.run("train")
    edit_cohort_file(study.layout.root, "train", features_are_from_one_encoder=True)
    assert set(study.run("train").cohort) == {"train"}


def test_an_external_cohort_of_another_encoder_is_flagged_as_unfamiliar(study):
    by_another_encoder(study.layout.root.glob("data/external/*.pt"))
    study.run()
    flags = study.sql("SELECT unfamiliar FROM familiarity WHERE cohort = 'external'").unfamiliar
    assert flags.mean() > 0.9


def test_stray_and_oversized_files_fail_alone(study):
    data = study.layout.root / "data/external"
    shutil.move(data / "s100.pt", data / ("x" * 250 + ".pt"))
    (data / os.fsdecode(b"caf\xe9.pt")).write_text("stray")
    (data / os.fsdecode(b"r\xe9sum\xe9.txt")).write_text("stray")
    with h5py.File(data / "s100.h5", "w") as file:
        file.create_dataset("features", (2_000_000_000, WIDTH), "f4", chunks=True)
    study.run()
    failed = study.failed_slides("external")
    assert failed.keys() == {"caf\\xe9", "s100"}
    assert "is not UTF-8" in failed["caf\\xe9"]
    assert "s100.h5 is too large to hold in memory" in failed["s100"]
    assert values(
        study, "SELECT count(*) FROM slides WHERE cohort = 'external' AND status = 'ok'"
    ) == [8]


def test_a_slide_that_lacked_memory_is_named_and_tried_again(study, cluster):
    def lack_memory(is_short):
        from clear_hpv_assets.steps import embeddings as embedding

        def fail(*arguments):
            raise MemoryError

        original = vars(embedding).setdefault("original", embedding.write_embeddings)
        embedding.write_embeddings = fail if is_short else original

    write_bags(study.layout.root, "external", range(100, 109))
    with cluster.get_client() as client:
        client.run(lack_memory, True)
        try:
            study.run()
        finally:
            client.run(lack_memory, False)
    assert "too little memory for" in study.failed_slides("external")["s108"]
    study.run()
    assert study.failed_slides("external") == {}


@pytest.mark.parametrize("name", ["null", "NULL"])
def test_a_cohort_called_null_gets_a_message(tmp_path, cli, name):
    write_cohort_file(tmp_path, name, write_bags(tmp_path, "a", range(12)) | QUICK)
    study = Study(tmp_path)
    for command in (["run"], ["check"], ["report"], ["clean"], ["name", name, "0", "x"]):
        assert "cannot name a cohort" in cli(study, *command).stderr
    assert "cannot name a cohort" in cli(study, "status").stdout
    (tmp_path / f"cohorts/{name}.yaml").unlink()
    assert "cannot name" in cli(study, "add", name, "--features", tmp_path / "data/a").stderr


def test_name_takes_the_concepts_that_the_report_leads_with(study):
    (study.layout.cohorts / "external.yaml").unlink()
    edit_cohort_file(study.layout.root, "train", concepts={"k": 4, "methods": ["raw_h", "encoder"]})
    study.run()
    study.name_concept("train", 0, "basaloid")
    assert values(study, "SELECT method FROM concepts WHERE name = 'basaloid'") == ["raw_h"]
    assert "basaloid" in (study.layout.reports / "train/concepts.html").read_text()


def test_under_auto_each_fold_chooses_k_from_its_own_training_side(warm_workers, tmp_path):
    settings = write_bags(tmp_path, "a", range(12), n_tiles=30) | QUICK
    concepts = {"k": "auto", "methods": ["raw_h"]}
    write_cohort_file(
        tmp_path, "a", settings | {"concepts": concepts, "backbones": ["clam", "abmil"]}
    )
    (study := Study(tmp_path)).run()
    scores = "SELECT score FROM predictions WHERE fold = 1 AND slide_id = ? ORDER BY ALL"
    chosen = "SELECT k FROM elbow WHERE chosen AND fold = ? ORDER BY backbone"
    tested = "SELECT slide_id FROM splits WHERE fold = 1 AND split = 'test' ORDER BY 1"
    kept, *changed = values(study, tested)
    before = values(study, scores, kept), values(study, chosen, 1)

    # Many more tissues in fold 1's test slides, which the other folds train on.
    rng = np.random.default_rng(0)
    for slide_id in changed:
        bag = np.repeat(rng.normal(size=(3, WIDTH)) * 3, 60, axis=0) + rng.normal(
            0, 0.1, (180, WIDTH)
        )
        torch.save(torch.tensor(bag).float(), tmp_path / f"data/a/{slide_id}.pt")
    edit_cohort_file(tmp_path, "a", features_are_from_one_encoder=True)
    study.run()
    assert values(study, chosen, 1) == before[1] != values(study, chosen, 0)
    assert values(study, scores, kept) == pytest.approx(before[0], abs=1e-6)
    sums = "SELECT sum(fraction) FROM fractions GROUP BY backbone, weighting, slide_id"
    assert values(study, sums) == pytest.approx([1] * 48)
    assert "Each fold takes the number" in study.report("a").read_text()


def test_a_checkpoint_that_is_overwritten_during_a_run_is_not_stored(study, monkeypatch):
    (run := study.layout.root / "run").mkdir()
    ids = [f"s{number:03}" for number in range(24)]
    pd.DataFrame({"train": ids[:8], "val": ids[8:16], "test": ids[16:]}).to_csv(
        run / "splits_0.csv"
    )
    torch.save(clam_state(2), run / "s_0_checkpoint.pt")
    edit_cohort_file(study.layout.root, "train", clam_run="../run")
    models, unpack = stored(study, "models"), training.unpack

    def overwrite_and_unpack(*arguments):
        torch.save({key: -each for key, each in clam_state(2).items()}, run / "s_0_checkpoint.pt")
        unpack(*arguments)

    monkeypatch.setattr(training, "unpack", overwrite_and_unpack)
    with pytest.raises(UserError, match=r"s_0_checkpoint\.pt changed during the run"):
        study.run("train")
    assert stored(study, "models") == models
