"""The `registered_models` step: each fold as an MLflow run and a registered version."""

import json
import shutil
import tempfile
import time
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from urllib.parse import unquote, urlparse

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.explainer import CONCEPTS_FILE, PREDICTORS_FILE, WEIGHTS_FILE
from clear_hpv_assets.pipeline.alignments import load_alignments
from clear_hpv_assets.pipeline.plan import Trained, Unit
from clear_hpv_assets.pipeline.runtime import Runtime
from clear_hpv_assets.pipeline.status import registry_output
from clear_hpv_assets.settings import Settings
from clear_hpv_assets.store.database import publish
from clear_hpv_assets.store.fingerprints import digest, fingerprint
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.registry import artifact_location, open_registry
from clear_hpv_assets.store.schemas import LOSSES, METRIC_DESCRIPTIONS, METRICS, MODELS
from clear_hpv_assets.store.tables import Row, read_rows, write_rows

_TAG = "clear_hpv_fingerprint"
# Or MLflow's UI opens on its pages for language models.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
# No input schema: MLflow would hold bags to one float type.
_SIGNATURE = ModelSignature(
    outputs=Schema([ColSpec("double", "score"), ColSpec("boolean", "predicted")])
)


def register_models(runtime: Runtime, trained: Trained) -> int:
    layout, publication = runtime.layout, trained.publication
    try:
        client = open_registry(layout)
        output = layout.outputs / registry_output(layout, publication)
        rows = []
        if not is_finished(output):
            metrics = read_rows(trained.folders("metrics")[0], METRICS)
            with runtime.display.progress("Registering models", len(trained.units)) as advance:
                for unit in trained.units:
                    rows.append(_register(client, trained, unit, metrics))
                    advance(1)
            with writing_output(output, trained.folders("metrics")) as folder:
                write_rows(folder, MODELS, rows)
    except MlflowException as error:
        raise UserError(
            f"MLflow did not take the models of {publication.cohort!r}: {error.message} The "
            "results are kept. Check MLFLOW_TRACKING_URI and its server, and run again."
        ) from error
    publish(layout, publication.showing(layout, "registry", [output]))
    return len(rows)


def _register(client: MlflowClient, trained: Trained, unit: Unit, metrics: list[Row]) -> Row:
    cohort = trained.plan.cohort.name
    name = f"{cohort}-{unit.backbone}-fold{unit.fold}"
    alignments = load_alignments(trained.atlas(unit.backbone))
    aligned_ids = {method: each.aligned_ids[unit.fold] for method, each in alignments.items()}
    tags = {_TAG: fingerprint(digest(_files(unit), whole=True), aligned_ids)}
    versions = client.search_model_versions(f"name = '{name}' AND tags.{_TAG} = '{tags[_TAG]}'")
    if whole := [each for each in versions if not _has_lost_its_files(each.source)]:
        return unit.keys | {"mlflow_name": name, "mlflow_version": int(whole[0].version)}

    if experiment := client.get_experiment_by_name(cohort):
        experiment_id = experiment.experiment_id
    else:
        experiment_id = client.create_experiment(
            cohort, artifact_location(trained.plan.layout), _EXPERIMENT_TAGS
        )
    # A run that was killed halfway would otherwise show as running for ever.
    for unfinished in client.search_runs(
        [experiment_id], f"tags.{_TAG} = '{tags[_TAG]}' AND attributes.status = 'RUNNING'"
    ):
        client.set_terminated(unfinished.info.run_id, "KILLED")
    run = client.create_run(experiment_id, tags=tags, run_name=str(unit)).info
    client.log_batch(run.run_id, list(_metrics(unit, metrics)), list(_settings(trained, unit)))
    with tempfile.TemporaryDirectory() as scratch:
        client.log_artifacts(run.run_id, str(_package(unit, aligned_ids, Path(scratch))), "model")
    client.set_terminated(run.run_id)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name, description=f"{unit}, trained on {cohort}.")
    made = client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id, tags)
    return unit.keys | {"mlflow_name": name, "mlflow_version": int(made.version)}


def _files(unit: Unit) -> list[Path]:
    return [
        unit.models / WEIGHTS_FILE,
        unit.centroids / CONCEPTS_FILE,
        unit.predictions / PREDICTORS_FILE,
    ]


def _has_lost_its_files(source: str | None) -> bool:
    address = urlparse(source or "")
    return address.scheme == "file" and not Path(unquote(address.path), "MLmodel").exists()


def _package(unit: Unit, aligned_ids: dict[str, list[int]], scratch: Path) -> Path:
    """Code, safetensors and JSON. Nothing is pickled."""
    fold, model = scratch / "fold", scratch / "model"
    fold.mkdir()
    for file in _files(unit):
        shutil.copy(file, fold)
    (fold / "aligned_ids.json").write_text(json.dumps(aligned_ids))
    # MLflow asks for an example input, which would be a patient's slide.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mlflow.pyfunc.save_model(
            model,
            python_model=str(files("clear_hpv_assets.store") / "registered_model.py"),
            signature=_SIGNATURE,
            artifacts={"fold": str(fold)},
            pip_requirements=[f"clear-hpv=={version('clear-hpv')}"],
        )
    # MLflow notes where it copied from, which would name the user's folders to a server.
    notes = Model.load(model)
    flavor = notes.flavors["python_function"]
    flavor["model_code_path"] = Path(flavor["model_code_path"]).name
    flavor["artifacts"]["fold"]["uri"] = fold.name
    notes.save(model / "MLmodel")
    return model


def _settings(trained: Trained, unit: Unit) -> Iterator[Param]:
    """All that shapes the model. No path or patient id goes to a server."""
    cohort, encoder = trained.plan.cohort, trained.plan.intake.encoder
    settings = unit.keys | {"seed": cohort.seed}
    groups: dict[str, Settings] = {"concepts": cohort.concepts}
    checkpoint = trained.plan.intake.checkpoints.get(unit.fold)
    if checkpoint and checkpoint.backbone == unit.backbone:
        settings["clam_checkpoint"] = checkpoint.path.name
    else:
        groups |= {"training": cohort.training}
    if encoder:
        settings |= {"encoder": encoder.name, "encoder.sha256": encoder.weights_sha256}
        groups |= {"tiles": cohort.tiles}
    for group, values in groups.items():
        settings |= {
            f"{group}.{key}": value for key, value in values.model_dump(mode="json").items()
        }
    return (Param(key, str(value)) for key, value in settings.items())


def _metrics(unit: Unit, metrics: list[Row]) -> Iterator[Metric]:
    now = int(time.time() * 1000)
    for row in read_rows(unit.models, LOSSES):
        yield from (Metric(key, row[key], now, row["epoch"]) for key in ("train_loss", "val_loss"))
    wanted = unit.keys | {"target": "label", "level": "slide"}
    for row in metrics:
        if wanted.items() <= row.items():
            path = "/".join(filter(None, (row["method"], row["weighting"], row["classifier"])))
            shown = METRIC_DESCRIPTIONS if path == "backbone" else ("auc", "accuracy", "agreement")
            yield from (Metric(f"{path}/{m}", row[m], now, 0) for m in shown if row[m] is not None)
