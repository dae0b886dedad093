"""A stored file that is deleted or cut short is noticed, never shown in part, and made again."""

import shutil
import sqlite3
from contextlib import closing, contextmanager

import mlflow
import pytest

from clear_hpv_assets import Study, UserError
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.publication import load_publication
from tests.studies import assert_same_results, copy_of, cut_short, stored, values


def shown(study, step):
    folders = load_publication(study.layout, "train").folders[step]
    return [study.layout.outputs / folder for folder in folders]


@contextmanager
def damaged(file, damage):
    whole = file.read_bytes()
    damage(file)
    try:
        yield
    finally:
        file.write_bytes(whole)


@pytest.mark.parametrize("damage", [cut_short, lambda file: file.unlink()], ids=["cut", "deleted"])
def test_damage_to_any_kind_of_stored_file_is_noticed(finished, damage):
    layout = finished.layout
    publication = load_publication(layout, "train")
    folders = publication.outputs(layout)
    folders += [
        (layout.outputs / files["s000"]).parent for files in publication.slide_files.values()
    ]
    kinds = {
        (folder.parent.name, file.name): file for folder in folders for file in folder.iterdir()
    }
    files = [file for (_, name), file in kinds.items() if name != "manifest.json"]
    files += [*(layout.states / "train").iterdir(), layout.report("train")]
    assert len(files) > 35
    for file in files:
        with damaged(file, damage):
            _, train = Study(layout.root).status()
            assert train.to_do, file
            assert values(finished, "SELECT count(*) FROM fractions WHERE cohort = 'train'")[0] in (
                0,
                24 * 4 * 2 * 4,
            )
    assert [status.to_do for status in finished.status()] == [None, None]


def test_a_lost_fold_is_withdrawn_with_a_notice_and_computed_alone(study, finished, cli):
    study.run()
    kept = [stored(study, step) for step in ("embeddings", "models", "centroids", "fractions")]
    (shown(study, "predictions")[1] / "predictions.parquet").unlink()
    result = cli(study, "sql", "SELECT count(*) AS n FROM predictions", "--format", "csv")
    assert result.stdout.split() == ["n", "0"]
    assert "Stored files of train are missing or damaged" in result.stderr
    with pytest.raises(UserError, match=r"damaged\. Run `clear-hpv run train`"):
        study.predict("train", study.layout.root / "data/external/s100.pt")
    study.run()
    assert [stored(study, s) for s in ("embeddings", "models", "centroids", "fractions")] == kept
    assert_same_results(study, finished)
    assert set(values(study, "SELECT mlflow_version FROM models")) == {1}


def test_one_run_mends_damage_everywhere(study, finished, cli):
    results = study.layout.results
    shutil.rmtree(shown(study, "models")[0])
    shutil.rmtree(shown(study, "atlas")[0])
    shutil.rmtree(next((results / "reports/external/slides").iterdir()))
    page = results / "reports/train/slides/s000/index.html"
    size = page.stat().st_size
    for file in [
        page,
        *results.glob("*.*"),
        *results.glob("cohorts/external/*.json"),
        *results.glob("mlflow/*.*"),
        *results.glob("outputs/clinical/*/*.parquet"),
        min(results.glob("outputs/embeddings/*/embeddings.parquet")),
        max(results.glob("outputs/tiles/*/record.json")),
    ]:
        cut_short(file)
    for command in (["status"], ["sql", "FROM embeddings LIMIT 1"], ["check"], ["run"]):
        result = cli(study, *command)
        assert result.exit_code == 0, result.stderr[-500:]
    assert_same_results(study, finished)
    assert [status.to_do for status in study.status()] == [None, None]
    assert page.stat().st_size == size
    assert len(mlflow.MlflowClient(study.mlflow_uri, study.mlflow_uri).search_model_versions()) == 4


def test_what_was_made_from_a_lost_output_is_made_again_too(tmp_path):
    model, concepts = tmp_path / "models/a", tmp_path / "centroids/b"

    def write(folder, *sources):
        with writing_output(folder, sources) as partial:
            (partial / "file").write_text("content")

    write(model)
    write(concepts, model)
    write(model)
    assert is_finished(concepts)
    cut_short(model / "file")
    write(model)
    assert is_finished(model)
    assert not is_finished(concepts)


def test_results_can_be_deleted_and_made_again_in_one_process(finished, warm_workers, tmp_path):
    study = copy_of(finished, tmp_path / "study")
    study.run("train")
    client = mlflow.MlflowClient(study.mlflow_uri, study.mlflow_uri)
    assert len(client.search_model_versions()) == 4
    shutil.rmtree(study.layout.results)
    study.run("train")
    with closing(sqlite3.connect(study.layout.mlflow / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM model_versions").fetchone() == (4,)
    client.create_experiment("still writable")
