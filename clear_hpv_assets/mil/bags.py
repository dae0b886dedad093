"""A bag is one slide's tile features: an (N, D) float16 or float32 array, often a memory map."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from clear_hpv_assets.errors import UserError

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)

BLOCK_TILES = 512
"""Tiles handled at once: enough for full-speed matrix products, and few enough to stay in cache."""


def check_bag(bag: np.ndarray, in_features: int) -> None:
    if bag.ndim != 2 or len(bag) == 0 or bag.shape[1] != in_features:
        raise UserError(
            f"A slide's features have shape {bag.shape}, but the model takes one or more tiles of "
            f"{in_features} values. Use features from the model's own encoder for every slide."
        )


def as_tensor(tiles: np.ndarray, device: torch.device) -> Tensor:
    """Tiles as float32. They are widened on the device, since torch does that faster than numpy."""
    # Widening copies, so a mapped float16 bag is only read.
    is_copied = tiles.dtype == np.float16
    own = np.ascontiguousarray(tiles) if is_copied else np.require(tiles, requirements=["C", "W"])
    return torch.from_numpy(own).to(device).float()


def gather(
    bags: Sequence[np.ndarray], tiles: Sequence[np.ndarray], factors: Tensor, offsets: Tensor
) -> Tensor:
    """(bags, tiles of each, D) as float32, times each bag's `factors` (D,) plus its `offsets`."""
    taken = factors.new_empty(len(bags), len(tiles[0]), bags[0].shape[1])
    # A bag at a time, so that its rows stay in the cache.
    for rows, bag, own, factor, offset in zip(taken, bags, tiles, factors, offsets, strict=True):
        rows.copy_(torch.from_numpy(bag.take(own, axis=0))).mul_(factor).add_(offset)
    return taken
