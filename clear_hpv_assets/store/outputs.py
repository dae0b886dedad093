"""Output folders. Each appears whole, with a manifest by which later damage is noticed."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from clear_hpv_assets.store import format_1
from clear_hpv_assets.store.files import atomic_folder, delete, read_json, write_json

_MANIFEST = "manifest.json"


@contextmanager
def writing_output(folder: Path, made_from: Iterable[Path] = ()) -> Iterator[Path]:
    """A temporary folder to fill, which becomes `folder` unless a finished one is there by then.

    It stays finished only while the outputs in `made_from` are the very ones that it read: a model
    that is trained again on another machine is not the one whose concepts are stored.
    """
    sources = {f"{each.parent.name}/{each.name}": edition(each) for each in made_from}
    with atomic_folder(folder) as partial:
        yield partial
        sizes = {file.name: file.stat().st_size for file in partial.iterdir()}
        manifest = {"edition": uuid.uuid4().hex, "sizes": sizes, "made_from": sources}
        write_json(partial / _MANIFEST, manifest)
        if folder.exists() and not is_finished(folder):
            delete(folder)


def is_finished(folder: Path) -> bool:
    manifest = read_json(folder / _MANIFEST)
    if manifest is None:
        return format_1.is_whole(folder)
    return not changed_files(folder, manifest["sizes"]) and all(
        edition(folder.parents[1] / source) == then
        for source, then in manifest["made_from"].items()
    )


def edition(folder: Path) -> str | None:
    """Differs each time that the folder is written."""
    return read_json(folder / _MANIFEST, {}).get("edition")


def changed_files(folder: Path, sizes: dict[str, int]) -> list[str]:
    """Those of the files that are gone, or no longer of that size."""
    return [name for name, size in sizes.items() if _size(f"{folder}/{name}") != size]


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size  # noqa: PTH116 - a Path costs more than the call
    except FileNotFoundError:
        return None
