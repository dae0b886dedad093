"""Files and folders that appear whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_path(path: Path, durable: bool = False) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` if the block ends well.

    A `durable` file also survives a power cut.
    """
    partial = _partial(path)
    try:
        yield partial
        if durable:
            _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """A temporary folder to fill, which becomes `folder` if the block ends well."""
    partial = _partial(folder)
    partial.mkdir()
    try:
        yield partial
        for file in partial.iterdir():
            _flush(file)
        try:
            partial.rename(folder)
        except OSError:
            # Names are fingerprints, so whoever finished first wrote the same thing.
            if not folder.is_dir():
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def delete(path: Path) -> None:
    """Renamed first: a folder that was deleted by half would pass for finished work."""
    if path.is_dir():
        shutil.rmtree(path.rename(_partial(path)))
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path, durable=True) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value))


def read_json(path: Path, default: Any = None) -> Any:
    """A file that is cut short counts as missing, so that it is written again."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return default


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
