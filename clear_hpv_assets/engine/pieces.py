"""Embedding a slide in pieces, so that it can use every worker, and no tile is embedded twice."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from clear_hpv_assets.engine.slide import (
    EMBEDDINGS_FILE,
    TILES_FILE,
    BagRecord,
    StoredSlide,
    numbers_in,
)
from clear_hpv_assets.errors import SlideError, UserError
from clear_hpv_assets.slides.spread import spread_sample
from clear_hpv_assets.store.bags import read_embeddings, read_positions
from clear_hpv_assets.store.files import delete
from clear_hpv_assets.store.fingerprints import checksum
from clear_hpv_assets.store.layout import Layout

Tiles = np.ndarray | range
"""Their numbers. A range is small to send."""

KIND = "embedded_pieces"
SMALLEST = 128
"""A multiple of every device's batch, so that a tile has the same batch however a slide is cut."""


def _wanted_tiles(slide: StoredSlide) -> np.ndarray:
    assert slide.tiles and slide.tiles_folder
    if not slide.n_sampled:
        return np.arange(slide.tiles.n_tiles)
    return spread_sample(*read_positions(slide.tiles_folder / TILES_FILE), slide.n_sampled)


def piece_sizes(counts: Sequence[int], n_workers: int) -> Iterator[int]:
    """For slides from the largest down. Pieces shrink, so that all workers end together."""
    left = sum(counts)
    for count in counts:
        share = left / (4 * n_workers) if n_workers > 1 else count
        yield SMALLEST * max(1, int(np.ceil(share / SMALLEST)))
        left -= count


def piece_folder(layout: Layout, bag: Path, tiles: Tiles) -> Path:
    return layout.output(KIND, f"{_family(bag)}-{checksum(tiles)[:24]}")


class Stock:
    """The bags and pieces that hold any of a slide's tiles, from the same encoder."""

    def __init__(self, layout: Layout) -> None:
        self._folders = defaultdict(list)
        for kind in ("embeddings", KIND):
            for folder in sorted(layout.outputs.glob(f"{kind}/[!.]*")):
                self._folders[_family(folder)].append(folder)

    def of(self, bag: Path) -> list[Path]:
        own = self._folders[_family(bag)]
        return [each for each in own if (found := BagRecord.load(each)) and not found.failure]


def missing_tiles(slide: StoredSlide, stock: Sequence[Path]) -> Tiles:
    assert slide.tiles
    if not (slide.n_sampled or stock):
        return range(slide.tiles.n_tiles)
    missing = _wanted_tiles(slide)
    for source in stock:
        missing = np.setdiff1d(missing, numbers_in(source, slide.tiles.n_tiles))
    return missing


def joined(
    slide: StoredSlide, sources: Sequence[Path], width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Its wanted tiles' numbers and embeddings. A piece that failed fails the slide."""
    assert slide.tiles
    wanted, n_tiles = _wanted_tiles(slide), slide.tiles.n_tiles
    bag, is_found = np.empty((len(wanted), width), np.float16), np.zeros(len(wanted), bool)
    for source in sources:
        if (record := BagRecord.load(source)) and record.failure:
            raise SlideError(record.failure)
        if record:
            _, rows, theirs = np.intersect1d(wanted, numbers_in(source, n_tiles), True, True)
            bag[rows], is_found[rows] = read_embeddings(source / EMBEDDINGS_FILE)[theirs], True
    if not is_found.all():
        raise UserError("Embedded tiles were deleted while this run needed them. Run again.")
    return wanted, bag


def use_up(join: Callable[[], object], sources: Sequence[Path]) -> None:
    """A slide's pieces go once it is stored, so that a cohort is never on the disk twice."""
    join()
    for piece in (source for source in sources if source.parent.name == KIND):
        delete(piece)


def _family(folder: Path) -> str:
    return folder.name.partition("-")[0]
