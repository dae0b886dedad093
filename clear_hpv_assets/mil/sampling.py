"""Which of a slide's tiles a training step sees."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

CARRIED_SHARE = 0.125


class TileSampler:
    """Draws the tiles of one slide that were most attended at its last step, and random others.

    Rare tissue that has once drawn attention thus stays in the sample. Each random tile is counted
    for its share of the tiles not carried over, so that attention pooling over the sample estimates
    pooling over the whole slide, and the model is not trained on an enriched one.
    """

    def __init__(
        self, bag: np.ndarray, tiles_per_step: int | Literal["all"], rng: np.random.Generator
    ) -> None:
        self._bag = bag
        self._size = len(bag) if tiles_per_step == "all" else min(tiles_per_step, len(bag))
        self._rng = rng
        self._drawn = self._carried = np.empty(0, dtype=np.int64)

    def draw(self, device: torch.device) -> tuple[np.ndarray, Tensor | None]:
        """The next step's tiles, in the bag's order, and the log of how many each stands for."""
        if self._size == len(self._bag):
            return self._bag, None
        others = np.delete(np.arange(len(self._bag)), self._carried)
        fresh = self._rng.choice(others, self._size - len(self._carried), replace=False)
        self._drawn = np.sort(np.concatenate([self._carried, fresh]))
        is_fresh = torch.from_numpy(np.isin(self._drawn, fresh)).to(device)
        return self._bag[self._drawn], is_fresh * math.log(len(others) / len(fresh))

    def remember(self, log_attention: Tensor) -> None:
        """Note the attention (branches, tiles) that the latest draw received."""
        if self._size < len(self._bag):
            most_attended = log_attention.amax(0).topk(int(CARRIED_SHARE * self._size)).indices
            self._carried = self._drawn[most_attended.cpu().numpy()]
