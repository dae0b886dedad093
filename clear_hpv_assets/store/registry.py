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
    if server := server_uri(layout):
        return server
    is_whole = _is_whole(_database(layout)) and _artifacts(layout).is_dir()
    return read_json(_record(layout), {}).get("id") if is_whole else None


def artifact_location(layout: Layout) -> str | None:
    """None where the server decides."""
    return None if server_uri(layout) else _artifacts(layout).as_uri()


def open_registry(layout: Layout) -> "MlflowClient":
    from mlflow import MlflowClient
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingStore

    if not server_uri(layout):
        with FileLock(layout.lock("mlflow")):
            if registry_identity(layout) is None:
                _mend(layout)
            # MLflow keeps connections by address, though the file there may be a new one by now.
            for store in (
                TrackingStore(tracking_uri(layout), artifact_location(layout)),
                RegistryStore(tracking_uri(layout)),
            ):
                store.engine.dispose()
    return MlflowClient(tracking_uri(layout), tracking_uri(layout))


def follow_move(layout: Layout) -> None:
    """MLflow records absolute paths. Mend them if the study was moved or copied."""
    record, here = read_json(_record(layout)), _artifacts(layout).as_uri()
    if record and record["artifacts"] != here and _is_whole(_database(layout)):
        with closing(sqlite3.connect(_database(layout))) as database, database:
            for table, column in _PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": record["artifacts"], "new": here},
                )
        write_json(_record(layout), record | {"artifacts": here})


def _mend(layout: Layout) -> None:
    """Make what is missing. The new identity has every cohort look for its versions again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    identity, database = uuid.uuid4().hex, _database(layout)
    if not _is_whole(database):
        if database.exists():
            database.rename(database.with_name(f"damaged-{identity}.db"))
        # Made under another name: MLflow cannot resume a set-up that was cut short.
        with atomic_path(database, durable=True) as partial:
            SqlAlchemyStore(_sqlite_uri(partial), artifact_location(layout)).engine.dispose()
    _artifacts(layout).mkdir(exist_ok=True)
    write_json(_record(layout), {"id": identity, "artifacts": artifact_location(layout)})


def _is_whole(database: Path) -> bool:
    """SQLite compares a file's size with its header at the first read."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", 60, uri=True)) as opened:
            return opened.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone() is not None
    except sqlite3.DatabaseError as error:
        is_damaged = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        return database.exists() and not is_damaged


def _artifacts(layout: Layout) -> Path:
    return layout.mlflow / "artifacts"


def _database(layout: Layout) -> Path:
    return layout.mlflow / "mlflow.db"


def _record(layout: Layout) -> Path:
    return layout.mlflow / "store.json"


def _sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
