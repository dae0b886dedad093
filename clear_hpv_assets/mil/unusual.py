"""Which of a slide's tiles are unlike its others. It uses no label."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from clear_hpv_assets.mil.bags import as_tensor

COMPONENTS = 16
UNUSUAL, ATTENDED = 3 / 8, 1 / 8
"""Their shares of a draw. The rest is drawn evenly."""
_BLOCK_TILES = 256
"""Few enough to stay in the processor's cache."""


class Unusualness:
    """From a sample (n, D) of training tiles, and the `mean` and `scale` that standardise them."""

    def __init__(self, sample: Tensor, mean: Tensor, scale: Tensor) -> None:
        standard = ((sample - mean) * scale).cpu().numpy()
        # Half of the axes at most, or what lies off them would be only rounding.
        n_axes = min(COMPONENTS, -(-len(mean) // 2))
        _, lengths, axes = randomized_svd(standard, n_axes, n_iter=2, random_state=0)
        self._offset, self._scale = -mean * scale, scale
        self._axes = torch.tensor(axes.T, device=sample.device)
        self._variances = torch.tensor(lengths**2 / len(sample), device=sample.device) + 1e-6

    def order(self, bag: np.ndarray) -> np.ndarray:
        """The tiles' numbers, the most unusual first.

        A tile can lie far out along the first principal components, or far off them. The greater
        of the two z-scores within the slide counts.
        """
        distances = []
        for start in range(0, len(bag), _BLOCK_TILES):
            x = as_tensor(bag[start : start + _BLOCK_TILES], self._axes.device)
            x = torch.addcmul(self._offset, x, self._scale)
            along = (x @ self._axes).square()
            off = x.norm(dim=1).square() - along.sum(1)
            distances.append(torch.stack([(along / self._variances).sum(1), off]))
        both = torch.cat(distances, dim=1)
        spread = both.std(1, correction=0, keepdim=True).clamp(min=1e-3)
        z_scores = (both - both.mean(1, keepdim=True)) / spread
        return z_scores.amax(0).argsort(descending=True, stable=True).cpu().numpy()


class MixedSampler:
    """Draws a slide's tiles in three ways: evenly, the unusual ones, and those last attended to.

    Even draws alone seldom hold a tissue that makes up a few tiles in a thousand.
    """

    def __init__(self, order: np.ndarray, count: int, rng: np.random.Generator) -> None:
        self._order, self._rng = order.astype(np.int32), rng
        self._n_unusual, self._n_attended = round(count * UNUSUAL), max(1, round(count * ATTENDED))
        self._n_even = count - self._n_unusual - self._n_attended
        self._attended = np.arange(min(self._n_attended, len(order)))

    def draw(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The tiles' numbers, their ranks, and the log of how many tiles each stands for."""
        n_tiles, rng = len(self._order), self._rng
        # A rank's chance falls as 1 / (8 + rank).
        span = np.log1p(n_tiles / 8)
        unusual = (8 * np.expm1(span * rng.random(self._n_unusual))).astype(int)
        attended = np.resize(rng.permutation(self._attended), self._n_attended)
        ranks = np.concatenate([rng.integers(n_tiles, size=self._n_even), unusual, attended])
        expected = (
            self._n_even / n_tiles
            + self._n_unusual * np.log1p(1 / (8 + ranks)) / span
            + self._n_attended / len(self._attended) * (ranks[:, None] == self._attended).any(1)
        )
        return self._order[ranks], ranks, -np.log(expected)

    def remember(self, ranks: np.ndarray, attention_logits: np.ndarray) -> None:
        distinct, first = np.unique(ranks, return_index=True)
        self._attended = distinct[np.argsort(-attention_logits[first])[: self._n_attended]]
