"""Holding on to a concept by its tiles, so that what people say of it survives retraining."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from clear_hpv_assets.engine.slide import EmbeddedSlide, numbers_in

SAMPLE_FILE = "sample.npz"
SAMPLE_TILES = 20_000
LEAST_OVERLAP = 1 / 3
"""The Jaccard overlap of two equally large concepts that share half of their tiles."""
_FEWEST_TILES = 5
_FAIR_SHARE = 0.2
"""A concept with less than this of the usual share of tiles in both samples is new tissue."""

Sample = dict[tuple[str, int], int]
"""Each sampled tile's concept, by its slide's grid and its number among all of that grid's."""
Anchor = dict[str, tuple[str, str]]
"""By grid, the numbers of the sampled tiles inside and outside of a concept."""


def sample_tiles(slides: Sequence[EmbeddedSlide], count: int = SAMPLE_TILES) -> list[np.ndarray]:
    """Each slide's part of a uniform sample of about `count` tiles.

    A tile's draw depends on its own slide alone, so the sample stays much the same when the cohort
    changes, and when other tiles are left out.
    """
    share = count / sum(slide.bag.n_tiles for slide in slides)
    lots = (np.random.default_rng(int(s.tiles.grid, 16)).random(s.tiles.n_tiles) for s in slides)
    return [
        np.flatnonzero(own[slide.grid_numbers()] < share)
        for slide, own in zip(slides, lots, strict=True)
    ]


def read_sample(atlas: Path, method: str, merged: bool = True) -> Sample:
    """As the pictures show it, or before any merging. Empty if the method has no concepts."""
    with np.load(atlas / SAMPLE_FILE) as sample:
        names = [f"unmerged/{method}"] * (not merged) + [f"concept/{method}"]
        if not (name := next((each for each in names if each in sample), None)):
            return {}
        tiles = zip(sample["grid"].tolist(), sample["tile"].tolist(), strict=True)
        return dict(zip(tiles, sample[name].tolist(), strict=True))


def anchor_of(sample: Sample, *concepts: int) -> Anchor:
    tiles: dict[str, tuple[list[str], list[str]]] = {}
    for (grid, tile), own in sample.items():
        tiles.setdefault(grid, ([], []))[own not in concepts].append(str(tile))
    return {grid: (" ".join(inside), " ".join(out)) for grid, (inside, out) in tiles.items()}


def overlaps(anchor: Anchor, sample: Sample) -> Iterator[tuple[float, int]]:
    """The concepts that overlap it enough, on the tiles that both samples hold."""
    inside, concepts = _in_both(anchor, sample)
    total = sum(len(numbers.split()) for numbers, _ in anchor.values())
    if inside.sum() >= min(_FEWEST_TILES, total):
        for concept in np.unique(concepts[inside]).tolist():
            held = concepts == concept
            if (overlap := float((held & inside).sum() / (held | inside).sum())) >= LEAST_OVERLAP:
                yield overlap, concept


def mostly_within(anchor: Anchor, sample: Sample) -> Iterator[int]:
    """The concepts most of whose tiles lie inside it. A few tiles do not speak for a large one."""
    inside, concepts = _in_both(anchor, sample)
    for concept, size in sorted(Counter(sample.values()).items()):
        own = inside[concepts == concept]
        is_known = len(own) / size >= _FAIR_SHARE * len(inside) / len(sample)
        if is_known and own.sum() >= min(_FEWEST_TILES, size) and own.mean() > 0.5:
            yield concept


def was_left_out(anchor: Anchor, slides: Iterable[EmbeddedSlide]) -> bool:
    """Whether most of its embedded tiles are now excluded, or outside of the chosen regions."""
    n_embedded = n_kept = 0
    for slide in slides:
        if slide.tiles.grid in anchor:
            tiles = np.array(anchor[slide.tiles.grid][0].split(), int)
            embedded = numbers_in(slide.whole_folder or slide.bag_folder, slide.tiles.n_tiles)
            n_embedded += np.isin(tiles, embedded).sum()
            n_kept += np.isin(tiles, slide.grid_numbers()).sum()
    return 2 * n_kept < n_embedded


def _in_both(anchor: Anchor, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """For each tile that both hold, whether it was inside, and its concept now."""
    then, now = [], []
    for grid, sides in anchor.items():
        for side, numbers in enumerate(sides):
            for tile in map(int, numbers.split()):
                if (grid, tile) in sample:
                    then.append(side == 0)
                    now.append(sample[grid, tile])
    return np.array(then, bool), np.array(now, int)
