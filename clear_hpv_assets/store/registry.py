"""The MLflow store: SQLite inside the study, or the server that MLFLOW_TRACKING_URI names."""

import os
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from clear_hpv_assets.store.files import atomic_path, read_json, write_json
from clear_hpv_assets.store.layout import Layout

if TYPE_CHECKING:
    from mlflow import MlflowClient

_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def server_uri(layout: Layout) -> str | None:
    # `mlflow.set_tracking_uri` sets the variable too, also when it is given the study's own store.
    named = os.environ.get("MLFLOW_TRACKING_URI")
    return named if named and named != _sqlite_uri(_database(layout)) else None


def tracking_uri(layout: Layout) -> str:
    return server_uri(layout) or _sqlite_uri(_database(layout))


def registry_identity(layout: Layout) -> str | None:
    """Differs between stores, and stays when a study is moved."""
    return server_uri(layout) or read_json(_record(layout), {}).get("id")


def artifact_location(layout: Layout) -> str | None:
    """None where the server decides."""
    return None if server_uri(layout) else (layout.mlflow / "artifacts").as_uri()


def open_registry(layout: Layout) -> "MlflowClient":
    from mlflow import MlflowClient

    if not server_uri(layout):
        with FileLock(layout.lock("mlflow")):
            if not _record(layout).exists():
                # Made under another name: MLflow cannot resume a set-up that was cut short.
                with atomic_path(_database(layout), durable=True) as partial:
                    _create(_sqlite_uri(partial), layout)
                record = {"id": uuid.uuid4().hex, "artifacts": artifact_location(layout)}
                write_json(_record(layout), record)
    return MlflowClient(tracking_uri(layout), tracking_uri(layout))


def follow_move(layout: Layout) -> None:
    """MLflow records absolute paths. Mend them if the study was moved or copied."""
    record, here = read_json(_record(layout)), (layout.mlflow / "artifacts").as_uri()
    if record and record["artifacts"] != here:
        with closing(sqlite3.connect(_database(layout))) as database, database:
            for table, column in _PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": record["artifacts"], "new": here},
                )
        write_json(_record(layout), record | {"artifacts": here})


def _create(uri: str, layout: Layout) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifact_location(layout)).engine.dispose()


def _database(layout: Layout) -> Path:
    return layout.mlflow / "mlflow.db"


def _record(layout: Layout) -> Path:
    return layout.mlflow / "store.json"


def _sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
