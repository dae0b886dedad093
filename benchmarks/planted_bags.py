"""Synthetic cohorts whose positive slides hold a known share of one telling tissue."""

from collections.abc import Iterator

import numpy as np

COMMON_TISSUES = 8
TISSUE_SPREAD = 0.5**0.5
"""The root mean square of a tissue's centre, where a tile's own noise has 1."""
STAIN_SPREAD = TISSUE_SPREAD / 16


def planted_bags(
    n_slides: int, n_tiles: int, width: int, telling_share: float, seed: int = 0
) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield each slide's float16 bag (n_tiles, width) and its label. Odd slides are positive.

    Every slide has its own mix of the common tissues and its own stain, so that the mean of its
    tiles says little once the telling tissue is rare.
    """
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((COMMON_TISSUES + 1, width), dtype=np.float32)
    centres *= TISSUE_SPREAD / np.sqrt(np.mean(centres**2, axis=1, keepdims=True))
    for slide in range(n_slides):
        positive = slide % 2 == 1
        tissue = rng.choice(COMMON_TISSUES, n_tiles, p=rng.dirichlet([2] * COMMON_TISSUES))
        if positive:
            n_telling = max(1, round(telling_share * n_tiles))
            tissue[rng.choice(n_tiles, n_telling, replace=False)] = COMMON_TISSUES
        stain = rng.standard_normal(width, dtype=np.float32) * STAIN_SPREAD
        bag = rng.standard_normal((n_tiles, width), dtype=np.float32)
        bag += (centres + stain)[tissue]
        yield bag.astype(np.float16), positive
