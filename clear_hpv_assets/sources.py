"""A slide or a feature file, as found on disk."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from clear_hpv_assets.errors import UserError

_SYSTEM_FOLDERS = {"lost+found", "$RECYCLE.BIN", "System Volume Information", "@eaDir"}


@dataclass(frozen=True)
class Source:
    slide_id: str
    path: Path
    """The file to open."""
    files: tuple[Path, ...]
    """Every file whose content shapes the result, `path` included, in a stable order."""
    problem: str | None = None
    """Why it cannot be used, where the folder listing alone shows that."""


def walk(top: Path, skip: Callable[[Path, list[Path]], bool]) -> Iterator[list[Path]]:
    """The visible files of each folder under `top`. A linked folder is entered once.

    `skip` is asked about each subfolder, with the files that lie beside it.
    """
    waiting, seen = [top], set()
    while waiting:
        folder = waiting.pop()
        if (real := folder.resolve()) not in seen:
            seen.add(real)
            files, folders = list_folder(folder)
            yield files
            waiting += (each for each in reversed(folders) if not skip(each, files))


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its visible files and its visible folders, sorted."""
    try:
        with os.scandir(folder) as listed:
            entries = [e for e in listed if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]
    except OSError as error:
        raise UserError(
            f"{folder} cannot be listed ({error.strerror}). Check its permissions."
        ) from error
    entries.sort(key=lambda entry: entry.name)
    files = [Path(entry) for entry in entries if not entry.is_dir()]
    return files, [Path(entry) for entry in entries if entry.is_dir()]
