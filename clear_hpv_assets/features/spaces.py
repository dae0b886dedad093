"""Notice slides whose features come from different encoders, though no file says so.

One encoder puts all tissue, whatever the hospital or organ, along the same few directions and at
much the same length. Two encoders share directions only by chance.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import itemgetter

import numpy as np
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial.distance import squareform

FEWEST_SLIDES, FEWEST_TILES = 3, 24
"""Fewer are no group: one or two odd slides turn up in any cohort."""
MOST_SHARED = 0.05
"""Groups lie apart when they share less than this part of the directions that each one uses."""
LEAST_GAP = 0.2
"""Or when this lies between their tiles' log lengths, or their mean values at unit size."""

_FEWEST_VALUES = 16
_TILES_COMPARED = 4096


def split_by_space(samples: Sequence[np.ndarray]) -> np.ndarray | None:
    """Marks the smaller of two groups of slides that share no feature space, if there are such.

    `samples` holds a few tiles (n, D) of each slide.
    """
    if len(samples) < 2 * FEWEST_SLIDES or samples[0].shape[1] < _FEWEST_VALUES:
        return None
    each = max(2, _TILES_COMPARED // len(samples))
    few = [tiles[:: -(-len(tiles) // each)] for tiles in samples]
    counts, tiles = np.array(list(map(len, few))), np.concatenate(few, dtype=np.float64)
    sizes = np.sqrt(np.mean(tiles**2, axis=1)).clip(1e-30)
    groups = chain(
        _above_a_gap(np.log(sizes), counts),
        _above_a_gap(tiles.mean(axis=1) / sizes, counts),
        _along_other_directions(tiles, counts),
    )
    return next((group if 2 * group.sum() <= len(group) else ~group for group in groups), None)


def _are_two_groups(group: np.ndarray, counts: np.ndarray) -> bool:
    sides = (counts[group], counts[~group])
    return all(len(side) >= FEWEST_SLIDES and side.sum() >= FEWEST_TILES for side in sides)


def _above_a_gap(values: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
    """The slides above a gap that nearly no tile's value crosses, if there is one."""
    medians = np.array([np.median(own) for own in np.split(values, counts.cumsum()[:-1])])
    levels = np.sort(medians)[FEWEST_SLIDES - 1 : len(medians) - FEWEST_SLIDES + 1]
    group = medians > levels[np.diff(levels).argmax()]
    above = np.repeat(group, counts)
    if (
        _are_two_groups(group, counts)
        and np.quantile(values[above], 0.05) - np.quantile(values[~above], 0.95) > LEAST_GAP
    ):
        yield group


def _along_other_directions(tiles: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
    centred = tiles - tiles.mean(axis=1, keepdims=True)
    units = (centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-30)).astype("f4")
    # Few values leave room for much to be shared by chance.
    most = MOST_SHARED + 2 / tiles.shape[1]
    for share, group in sorted(_shares(units, counts), key=itemgetter(0)):
        inside = np.repeat(group, counts)
        # One tissue that both groups hold is proof of one encoder.
        if share < most and np.quantile((units[inside] @ units[~inside].T).max(1), 0.95) < 0.95:
            yield group


def _shares(units: np.ndarray, counts: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Each cluster of slides, after its likeness to the rest as a share of their own likeness."""
    likeness, chance = _likeness(units, counts)
    own = np.sqrt(likeness.diagonal().clip(1e-12))
    distances = squareform((1 - likeness / np.outer(own, own)).clip(0), checks=False)
    np.fill_diagonal(likeness, 0)
    for cluster in to_tree(linkage(distances, "average"), rd=True)[1]:
        group = np.isin(np.arange(len(counts)), cluster.pre_order())
        if _are_two_groups(group, counts):
            sides = np.array([group, ~group], float)
            sizes = sides.sum(axis=1)
            means = sides @ likeness @ sides.T / (np.outer(sizes, sizes) - np.diag(sizes))
            # Noise has no directions of its own, but a few tiles of it may seem to.
            if (means.diagonal() > chance * (0.25 + 24 / (sides @ counts))).all():
                yield means[0, 1] / means.diagonal().min(), group


def _likeness(units: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
    """(slides, slides) the mean squared correlation of their tiles less chance, and that chance."""
    starts, chance = counts.cumsum() - counts, 1 / (units.shape[1] - 1)
    rows = [
        np.add.reduceat(((own @ units.T) ** 2).mean(axis=0), starts) / counts
        for own in np.split(units, starts[1:])
    ]
    return np.array(rows) - chance, chance
