"""The `registered_models` step: each fold as an MLflow run and a registered version."""

import json
import re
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

from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.alignments import alignments_of
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.engine.previews import Description, Link
from clear_hpv_assets.engine.publishing import is_published, publish_up_to
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.explainer import CONCEPTS_FILE, PREDICTORS_FILE, WEIGHTS_FILE
from clear_hpv_assets.mil.settings import backbone_names
from clear_hpv_assets.settings import Settings
from clear_hpv_assets.store.files import delete
from clear_hpv_assets.store.fingerprints import digest, fingerprint
from clear_hpv_assets.store.registry import artifact_location, open_registry, server_uri
from clear_hpv_assets.store.schemas import LOSSES, METRIC_DESCRIPTIONS, METRICS, MODELS
from clear_hpv_assets.store.tables import Row, read_rows, write_rows

ALIAS = "current"
_TAG = "clear_hpv_fingerprint"
# Or MLflow's UI opens on its pages for language models.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
# No input schema: MLflow would hold bags to one float type.
_SIGNATURE = ModelSignature(
    outputs=Schema([ColSpec("double", "score"), ColSpec("boolean", "predicted")])
)


def run(runtime: Runtime, plan: Plan) -> int:
    if plan.cohort.scored_by:
        return 0
    if not is_published(plan, graph.METRICS_STEP):
        raise plan.missing(graph.METRICS_STEP)
    units, metrics = plan.units(graph.MODELS), read_rows(plan.folder(graph.METRICS), METRICS)
    rows = []
    try:
        client = open_registry(plan.layout)
        plan = Plan(plan.layout, plan.snapshot)  # A store that was just made has a new identity.
        experiment = _experiment(client, plan)
        with runtime.display.progress("Registering models", len(units)) as advance:
            for unit in units:
                name = f"{plan.cohort.name}-{unit.backbone}-fold{unit.fold}"
                number = _version(client, experiment, name, plan, unit, metrics)
                rows.append(unit.keys | {"mlflow_name": name, "mlflow_version": number})
                advance(1)
        _mark_current(client, plan.cohort.name, rows)
    except MlflowException as error:
        remedy = (
            "MLFLOW_TRACKING_URI and its server" if server_uri(plan.layout) else plan.layout.mlflow
        )
        raise UserError(
            f"MLflow did not take the models of {plan.cohort.name!r}: {error.message} The "
            f"results are kept. Check {remedy}, and run again."
        ) from error
    if (
        not plan.unfinished(graph.REGISTRY)
        and read_rows(plan.folder(graph.REGISTRY), MODELS) != rows
    ):
        delete(plan.folder(graph.REGISTRY))  # Its versions were deleted in MLflow.
    with plan.writing(graph.REGISTRY) as folder:
        write_rows(folder, MODELS, rows)
    publish_up_to(plan, graph.REGISTRY_STEP)
    return len(rows)


def describe(plan: Plan, fold: int) -> Description:
    if plan.cohort.scored_by:
        return {"scored by": plan.cohort.scored_by}
    return {
        row["mlflow_name"]: Link(
            "/mlflow#/models/{mlflow_name}/versions/{mlflow_version}".format(**row)
        )
        for row in read_rows(plan.folder(graph.REGISTRY), MODELS)
    }


def _experiment(client: MlflowClient, plan: Plan) -> str:
    found = client.get_experiment_by_name(plan.cohort.name)
    if found is None:
        location = artifact_location(plan.layout)
        return client.create_experiment(plan.cohort.name, location, _EXPERIMENT_TAGS)
    if found.lifecycle_stage == "deleted":  # MLflow keeps its name taken.
        client.restore_experiment(found.experiment_id)
    return str(found.experiment_id)


def _mark_current(client: MlflowClient, cohort: str, rows: list[Row]) -> None:
    """The latest version is the wrong one after going back to earlier data."""
    current = {row["mlflow_name"]: str(row["mlflow_version"]) for row in rows}
    for name, number in current.items():
        client.set_registered_model_alias(name, ALIAS, number)
    own = re.compile(rf"{re.escape(cohort)}-({'|'.join(backbone_names())})-fold\d+")
    for model in client.search_registered_models(f"name LIKE '{cohort}-%'", max_results=1000):
        if own.fullmatch(model.name) and model.name not in current and ALIAS in model.aliases:
            client.delete_registered_model_alias(model.name, ALIAS)


def _version(
    client: MlflowClient, experiment_id: str, name: str, plan: Plan, unit: Unit, metrics: list[Row]
) -> int:
    """The version that holds this very model, which is made unless there is one."""
    alignments = alignments_of(plan, unit.backbone)
    aligned_ids = {method: each.aligned_ids[unit.fold] for method, each in alignments.items()}
    own = [
        plan.folder(graph.MODELS, unit) / WEIGHTS_FILE,
        plan.folder(graph.CENTROIDS, unit) / CONCEPTS_FILE,
        plan.folder(graph.PREDICTIONS, unit) / PREDICTORS_FILE,
    ]
    tags = {_TAG: fingerprint(digest(own, whole=True), aligned_ids)}
    for found in client.search_model_versions(f"name = '{name}' AND tags.{_TAG} = '{tags[_TAG]}'"):
        if not _has_lost_its_files(found.source):
            return int(found.version)

    # A run that was killed halfway would otherwise show as running for ever.
    for unfinished in client.search_runs(
        [experiment_id], f"tags.{_TAG} = '{tags[_TAG]}' AND attributes.status = 'RUNNING'"
    ):
        client.set_terminated(unfinished.info.run_id, "KILLED")
    title = f"{plan.folder(graph.METRICS).name[:6]}: {unit}, {len(plan.embedded)} slides"
    run = client.create_run(experiment_id, tags=tags, run_name=title).info
    client.log_batch(run.run_id, list(_metrics(plan, unit, metrics)), list(_settings(plan, unit)))
    with tempfile.TemporaryDirectory() as scratch:
        client.log_artifacts(run.run_id, str(_package(own, aligned_ids, Path(scratch))), "model")
    client.set_terminated(run.run_id)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name, description=f"{unit}, trained on {plan.cohort.name}.")
    made = client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id, tags)
    return int(made.version)


def _has_lost_its_files(source: str | None) -> bool:
    address = urlparse(source or "")
    return address.scheme == "file" and not Path(unquote(address.path), "MLmodel").exists()


def _package(own: list[Path], aligned_ids: dict[str, list[int]], scratch: Path) -> Path:
    """Code, safetensors and JSON. Nothing is pickled."""
    fold, model = scratch / "fold", scratch / "model"
    fold.mkdir()
    for file in own:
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


def _settings(plan: Plan, unit: Unit) -> Iterator[Param]:
    """All that shapes the model. No path or patient id goes to a server."""
    cohort, encoder = plan.cohort, plan.snapshot.encoder
    settings = unit.keys | {"seed": cohort.seed}
    groups: dict[str, Settings] = {"concepts": cohort.concepts}
    if checkpoint := plan.checkpoint(unit):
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


def _metrics(plan: Plan, unit: Unit, metrics: list[Row]) -> Iterator[Metric]:
    now = int(time.time() * 1000)
    for row in read_rows(plan.folder(graph.MODELS, unit), LOSSES):
        yield from (Metric(key, row[key], now, row["epoch"]) for key in ("train_loss", "val_loss"))
    wanted = unit.keys | {"target": "label", "level": "slide"}
    for row in metrics:
        if wanted.items() <= row.items():
            path = "/".join(filter(None, (row["method"], row["weighting"], row["classifier"])))
            shown = METRIC_DESCRIPTIONS if path == "backbone" else ("auc", "accuracy", "agreement")
            yield from (Metric(f"{path}/{m}", row[m], now, 0) for m in shown if row[m] is not None)
