"""A bag is one slide's tile features: an (N, D) float16 or float32 array, often a memory map."""

import numpy as np
import torch
from torch import Tensor

from clear_hpv_assets.errors import UserError

BLOCK_TILES = 2048
"""Tiles handled at once: enough for full-speed matrix products, and few enough to stay in cache."""


def check_bag(bag: np.ndarray, in_features: int) -> None:
    if bag.ndim != 2 or len(bag) == 0 or bag.shape[1] != in_features:
        raise UserError(
            f"A slide's features have shape {bag.shape}, but the model takes one or more tiles of "
            f"{in_features} values. Use features from the model's own encoder for every slide."
        )


def as_tensor(tiles: np.ndarray, device: torch.device) -> Tensor:
    """Tiles as float32. They are widened on the device, since torch does that faster than numpy."""
    writable = np.require(tiles, requirements=["C_CONTIGUOUS", "WRITEABLE"])
    return torch.from_numpy(writable).to(device).float()
