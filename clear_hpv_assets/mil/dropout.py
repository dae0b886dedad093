"""Dropout that is seeded per training run, and costs one multiplication."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Dropout = Callable[[Tensor, float], Tensor]
"""Takes activations and the share of them to drop."""

_SHORTEST_TAPE = 2**20


def no_dropout(values: Tensor, rate: float) -> Tensor:
    return values


class SeededDropout:
    """Cuts each mask at a random offset from a long tape of independent draws.

    Drawing every mask afresh costs a CPU nearly as much as the layer that it follows, and torch's
    own dropout reads a global generator, which two trainings in one process would share.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._tapes: dict[float, Tensor] = {}

    def __call__(self, values: Tensor, rate: float) -> Tensor:
        size = values.numel()
        tape = self._tapes.get(rate)
        if tape is None or 2 * len(tape) < 3 * size:
            kept = self._rng.random(max(2 * size, _SHORTEST_TAPE), dtype=np.float32) >= rate
            tape = self._tapes[rate] = torch.from_numpy(kept).to(values.device) / (1 - rate)
        start = int(self._rng.integers(len(tape) - size))
        return values * tape[start : start + size].view(values.shape)
