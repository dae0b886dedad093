"""A slide or a feature file, as found on disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from clear_hpv_assets.errors import UserError, listing, printable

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

    def __post_init__(self) -> None:
        # Such a name could go into no table, and a stray file must not stop its cohort.
        if garbled := [printable(f) for f in (self.path, *self.files) if printable(f) != str(f)]:
            problem = f"The name of {garbled[0]} is not UTF-8. Rename it."
            vars(self).update(slide_id=printable(self.slide_id), problem=problem)


def walk(
    top: Path, suffixes: tuple[str, ...], skip: Callable[[Path, list[Path]], bool]
) -> Iterator[list[Path]]:
    """The visible files of each folder under `top`. A linked folder is entered once.

    `skip` is asked about each subfolder, with the files that lie beside it.
    """
    waiting, seen = [top], set()
    while waiting:
        folder = waiting.pop()
        if (real := folder.resolve()) not in seen:
            seen.add(real)
            files, folders = list_folder(folder)
            # A link that is not named as one file may stand for a third of the cohort.
            refuse_dangling(file for file in files if not file.name.lower().endswith(suffixes))
            yield files
            waiting += (each for each in reversed(folders) if not skip(each, files))


def refuse_dangling(paths: Iterable[Path]) -> None:
    if dangling := [p for p in paths if not os.path.exists(p) and os.path.lexists(p)]:
        raise UserError(
            f"These links lead nowhere: {listing(map(printable, dangling), 3)}. Mount the drive "
            "that they point to, or remove them."
        )


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its visible files and its visible folders, sorted."""
    try:
        with os.scandir(folder) as listed:
            entries = [e for e in listed if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]
    except OSError as error:
        raise UserError(
            f"{printable(folder)} cannot be listed ({error.strerror}). Check its permissions."
        ) from error
    entries.sort(key=lambda entry: entry.name)
    files = [Path(entry) for entry in entries if not _is_folder(entry)]
    return files, [Path(entry) for entry in entries if _is_folder(entry)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
