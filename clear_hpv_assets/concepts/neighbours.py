"""Which tiles of a slide touch."""

import numpy as np

_STEPS = np.array([(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy])


def grid_cells(xy: np.ndarray, size: int) -> np.ndarray:
    """(N, 2) each tile's column and row, from its top-left corner and the tiles' edge length."""
    return np.floor((xy - xy.min(axis=0)) / size + 0.5).astype(np.int32)


def neighbours_of(cells: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """(len(tiles), 8) the numbers of the tiles around each of these, and -1 where there is none."""
    stride = np.array([int(cells[:, 1].max()) + 2, 1])
    keys = cells @ stride
    order = np.argsort(keys, kind="stable")
    wanted = keys[tiles, None] + _STEPS @ stride
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)
