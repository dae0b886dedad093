"""Which of a slide's tiles a training step sees."""

from typing import Literal

import numpy as np
from torch import Tensor

CARRIED_SHARE = 0.125


class TileSampler:
    """Draws random tiles of one slide, together with those most attended at its last step."""

    def __init__(
        self, bag: np.ndarray, tiles_per_step: int | Literal["all"], rng: np.random.Generator
    ) -> None:
        self._bag = bag
        self._size = len(bag) if tiles_per_step == "all" else min(tiles_per_step, len(bag))
        self._rng = rng
        self._drawn = self._carried = np.empty(0, dtype=np.int64)

    def draw(self) -> np.ndarray:
        """The next step's tiles, in the bag's order."""
        if self._size == len(self._bag):
            return self._bag
        others = np.delete(np.arange(len(self._bag)), self._carried)
        fresh = self._rng.choice(others, self._size - len(self._carried), replace=False)
        self._drawn = np.sort(np.concatenate([self._carried, fresh]))
        return self._bag[self._drawn]

    def remember(self, log_attention: Tensor) -> None:
        """Note the attention (branches, tiles) that the latest draw received."""
        if self._size < len(self._bag):
            most_attended = log_attention.amax(0).topk(int(CARRIED_SHARE * self._size)).indices
            self._carried = self._drawn[most_attended.cpu().numpy()]
