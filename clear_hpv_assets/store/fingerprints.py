"""Short names for content: equal inputs give equal fingerprints, wherever the files lie."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import to_jsonable_python

from clear_hpv_assets.errors import printable
from clear_hpv_assets.settings import FINGERPRINTING
from clear_hpv_assets.store.files import read_json, write_json
from clear_hpv_assets.store.layout import Layout

_SAMPLES = 32
_SAMPLE_BYTES = 16_384


def fingerprint(*parts: object) -> str:
    """Of anything that pydantic can write as JSON."""
    text = json.dumps(to_jsonable_python(parts, context=FINGERPRINTING), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def checksum(numbers: ArrayLike, dtype: str = "<i8") -> str:
    """Of tiles' numbers or positions."""
    return hashlib.sha256(np.asarray(numbers, dtype).tobytes()).hexdigest()


def stamp(files: Iterable[Path]) -> str:
    """Changes whenever a file is written, replaced, moved or removed. It reads no content."""
    return fingerprint([_status(file) for file in files])


def digest(files: Sequence[Path], whole: bool) -> str:
    """Of the files' content: all of it, or for slides their size and evenly spread samples."""
    return fingerprint([_hash_whole(file) if whole else _hash_samples(file) for file in files])


def digests(layout: Layout, groups: Sequence[Sequence[Path]], whole: bool) -> list[str | OSError]:
    """`digest` of each group, or why it is unreadable. Remembered while its stamp holds."""
    memo_file = layout.results / "digests.json"
    memo = read_json(memo_file, {})
    before = dict(memo)

    def recall(files: Sequence[Path]) -> str | OSError:
        name, now = f"{whole}:{files[0]}", stamp(files)
        if memo.get(name, [None])[0] != now:
            try:
                memo[name] = [now, digest(files, whole)]
            except OSError as error:
                return error
        return str(memo[name][1])

    try:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(recall, groups))
    finally:
        if memo != before:
            write_json(memo_file, memo)


def _status(file: Path) -> tuple[object, ...]:
    try:
        status = file.stat()
    except OSError:
        return (printable(file),)
    return printable(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hash_whole(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_samples(path: Path) -> str:
    size = path.stat().st_size
    if size <= 8 * _SAMPLES * _SAMPLE_BYTES:
        return _hash_whole(path)
    hasher = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for sample in range(_SAMPLES):
            file.seek((size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
            hasher.update(file.read(_SAMPLE_BYTES))
    return hasher.hexdigest()
