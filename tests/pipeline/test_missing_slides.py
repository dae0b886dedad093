"""Slides that go away, and cohorts that change their name."""

import shutil

import pytest

from clear_hpv_assets import Study, UserError
from clear_hpv_assets.steps import report as reporting
from tests.studies import (
    assert_same_results,
    edit_cohort_file,
    stored,
    values,
    write_slide_cohort,
)

AWAY = [f"s{number:03}" for number in range(8)]


@pytest.fixture
def drive(study, tmp_path):
    """Holds 8 of the 24 training slides, behind a link."""
    (drive := tmp_path / "drive").mkdir()
    for slide_id in AWAY:
        shutil.move(study.layout.root / f"data/train/{slide_id}.pt", drive)
    (study.layout.root / "data/train/more").symlink_to(drive)
    return drive


def test_a_dangling_link_stops_everything(study, drive, finished, tmp_path):
    before = stored(study, "embeddings")
    drive.rename(tmp_path / "unplugged")
    for command in (study.run, lambda: study.clean(delete=True)):
        with pytest.raises(UserError, match=r"links lead nowhere: .*train/more"):
            command()
    assert "links lead nowhere" in study.status()[1].to_do
    assert stored(study, "embeddings") == before
    assert_same_results(study, finished)


def test_a_dangling_link_to_one_file_stops_the_run_if_it_is_labelled(study):
    data = study.layout.root / "data/train"
    (data / "unlabelled.pt").symlink_to("nowhere")
    study.check("train")
    (data / "s000.pt").unlink()
    (data / "s000.pt").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"links lead nowhere: \S*s000\.pt\."):
        study.run("train")


def test_labelled_slides_that_vanish_count_as_failed_and_keep_their_embeddings(
    study, drive, finished, tmp_path
):
    before = [stored(study, step) for step in ("embeddings", "models")]
    drive.rename(tmp_path / "unplugged")
    drive.mkdir()  # An empty mount point.
    study.clean(delete=True)
    for _ in range(2):
        with pytest.raises(UserError, match=r"8 of the 24 slides .* failed.* is gone"):
            study.run("train")
        assert list(study.status()[1].failed) == AWAY
        study.clean(delete=True)
    assert_same_results(study, finished)

    (tmp_path / "unplugged").rename(drive)
    study.run()
    assert [stored(study, step) for step in ("embeddings", "models")] == before
    assert study.failed_slides("train") == {}


def test_slides_that_are_gone_for_good_can_be_forgotten(study):
    data = study.layout.root / "data/external"
    (data / "s100.pt").unlink()
    (data / "s101.pt").rename(data / "S101.pt")
    study.run()
    assert list(study.failed_slides("external")) == ["s100"]
    assert "embeddings" not in study.clean(delete=True)
    study.run("external", forget_missing=True)
    assert values(study, "SELECT status FROM slides WHERE cohort = 'external'") == ["ok"] * 7
    assert "embeddings" in study.clean()


def test_a_renamed_cohort_keeps_its_names_and_its_models(study, capsys):
    root = study.layout.root
    (root / "cohorts/external.yaml").unlink()
    study.run()
    study.name_concept("train", 1, "basaloid")
    models = stored(study, "models")
    (root / "cohorts/train.yaml").rename(root / "cohorts/hnsc.yaml")
    study.clean(delete=True)
    study.run()
    assert "train.names.json is now hnsc.names.json" in capsys.readouterr().err
    assert values(study, "SELECT (cohort, name) FROM concepts WHERE name <> ''") == [
        ("hnsc", "basaloid")
    ]
    assert stored(study, "models") == models

    (root / "cohorts/hnsc.names.json").rename(root / "cohorts/other.names.json")
    study.run()
    assert "other.names.json belongs to no cohort" in study.status()[0].notice


def test_a_report_names_no_folder_and_gets_its_pictures_once_the_slides_are_back(
    warm_workers, tmp_path, monkeypatch
):
    root = tmp_path / "Dr Secret's project" / "study"
    slides = write_slide_cohort(root, "a", 9)
    edit_cohort_file(root, "a", max_failed_share=0.2)
    slides[0].write_text("not a slide")
    folder, plan_report = slides[0].parent, reporting.plan_report

    def unplug_and_plan(*arguments):
        if folder.exists():
            folder.rename(tmp_path / "unplugged")
        return plan_report(*arguments)

    def pictures():
        return [*report.glob("tiles/*.jpg"), *report.glob("slides/*/region-*.jpg")]

    study = Study(root)
    report = study.layout.report("a").parent
    with monkeypatch.context() as patch:
        patch.setattr(reporting, "plan_report", unplug_and_plan)
        study.run()
    assert pictures() == []
    (tmp_path / "unplugged").rename(folder)
    assert "lacks pictures" in study.status()[0].to_do
    study.run()
    assert {picture.name[:4] for picture in pictures()} == {"tile", "regi"}
    assert study.status()[0].to_do is None

    assert f"{slides[0].name} is not a slide" in (report / "index.html").read_text()
    files = filter(lambda file: file.is_file(), report.rglob("*"))
    assert [file for file in files if b"Secret" in file.read_bytes()] == []
