"""The sample of training tiles on which starts are tried."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from clear_hpv_assets.concepts.states import TileStates

SAMPLE_TILES = 20_000


@dataclass(frozen=True)
class Sample:
    tiles: TileStates
    counts: np.ndarray
    """(n,) how many training tiles each one stands for."""
    slide: np.ndarray
    """(n,) the index of its slide."""


def draw_sample(slides: Iterable[TileStates], n_tiles: int, seed: int) -> Sample:
    """About `SAMPLE_TILES` of all `n_tiles`, or all of a smaller cohort, in one pass."""
    parts, counts = [], []
    for slide in slides:
        drawn, count = draw_tiles(slide, n_tiles, seed)
        parts.append(slide[drawn])
        counts.append(count)
    slide_index = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return Sample(TileStates.concatenate(parts), np.concatenate(counts), slide_index)


def draw_tiles(slide: TileStates, n_tiles: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One slide's part of the sample: the tiles' numbers, and how many tiles each stands for.

    Half of a tile's chance is uniform and half follows its attention, so that sums weighted by
    those counts are good estimates both with and without attention (Horvitz and Thompson, 1952).
    The draws are seeded by the slide's own content, so folds that share a slide mostly share
    its sampled tiles, and no slide affects another's draws.
    """
    chance = np.ones(len(slide))
    if n_tiles > SAMPLE_TILES:
        chance = np.minimum(chance, SAMPLE_TILES / n_tiles * (1 + slide.attention) / 2)
    rng = np.random.default_rng([seed, len(slide), zlib.crc32(slide.x[0].tobytes())])
    drawn = np.flatnonzero(rng.random(len(slide)) < chance)
    return drawn, 1 / chance[drawn]
