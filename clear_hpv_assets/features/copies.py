"""Find slides that are copies of each other by their embeddings, whatever the file or its name."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch

SAME_TILE = 0.5
"""A tile's copy lies nearer to it than this share of the way to its own slide's next tile."""
SAME_LONE_TILE = 0.05
"""The same for a slide of few tiles, whose next tile may be of another tissue."""
FEW_TILES = 16
_ROUNDING = 3e-3
_READERS = 8


@dataclass(frozen=True)
class Bag:
    """A slide's embeddings, of which only the mean is in memory."""

    mean: np.ndarray
    n_tiles: int
    read_sample: Callable[[], np.ndarray]
    read_blocks: Callable[[], Iterable[np.ndarray]]


def find_copies(
    bags: Sequence[Bag], others: Sequence[Bag], may_pair: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Pairs of a bag and the other that it is a copy of, where `may_pair` (bags, others) allows.

    A copy may be rounded, noisy, in another order or only a part. Only the other with the nearest
    mean is compared tile by tile.
    """
    if not may_pair.any():
        return
    own, other = (torch.tensor(np.array([bag.mean for bag in side])) for side in (bags, others))
    distances = torch.cdist(own, other).numpy()
    nearest = np.where(may_pair, distances, np.inf).argmin(axis=1)
    pairs = [(i, int(nearest[i])) for i in np.flatnonzero(may_pair.any(axis=1)).tolist()]

    def is_copy(pair: tuple[int, int]) -> bool:
        i, j = pair
        return _is_copy(bags[i], others[j], float(np.quantile(distances[i, may_pair[i]], 0.75)))

    with ThreadPoolExecutor(min(_READERS, os.cpu_count() or 1)) as readers:
        yield from compress(pairs, readers.map(is_copy, pairs))


def _is_copy(one: Bag, other: Bag, usual_distance: float) -> bool:
    part, whole = sorted((one, other), key=lambda bag: bag.n_tiles)
    tiles = part.read_sample().astype(np.float32)
    share = SAME_TILE if part.n_tiles >= FEW_TILES else SAME_LONE_TILE
    spread = np.linalg.norm(tiles - part.mean, axis=1).mean()
    spread = max(spread, SAME_LONE_TILE * usual_distance)
    if np.linalg.norm(part.mean - whole.mean) > spread * (0.3 + 1.5 / np.sqrt(part.n_tiles)):
        return False
    gaps = _distances(tiles, whole.read_blocks()).min(axis=1)
    if part.n_tiles == 1:
        return bool(gaps[0] < share * usual_distance)

    def most_have_a_copy(own_blocks: Iterable[np.ndarray]) -> bool:
        spacing = np.partition(_distances(tiles, own_blocks), 1)[:, 1]  # After the tile itself.
        # A tile that its own slide repeats, such as a blank one, is on other slides too.
        is_distinct = spacing > _ROUNDING * np.linalg.norm(tiles, axis=1)
        return bool(np.mean(is_distinct & (gaps < share * spacing)) > 0.5)

    # The sample alone rules out nearly every pair, without reading a second slide.
    return most_have_a_copy([tiles]) and most_have_a_copy(part.read_blocks())


def _distances(tiles: np.ndarray, blocks: Iterable[np.ndarray]) -> np.ndarray:
    own = torch.tensor(tiles)
    return torch.cat([torch.cdist(own, torch.tensor(b).float()) for b in blocks], dim=1).numpy()
