"""A baseline with soft fractions: latent Dirichlet allocation with Gaussian concepts.

A slide draws its mixing weights from Dirichlet(1), a tile draws its concept from those, and its h
from that concept's diagonal Gaussian. Fitted by variational EM, as Blei, Ng and Jordan (2003).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import digamma, softmax

from clear_hpv_assets.concepts import kmeans
from clear_hpv_assets.concepts.methods import raw_h
from clear_hpv_assets.concepts.model import Assignment, ConceptModel, TrainingSide, with_spares
from clear_hpv_assets.concepts.states import BLOCK_TILES, TileStates, as_float32

PRIOR = 1.0
VARIANCE_FLOOR = 1e-2
"""As a share of the mean variance. ReLU leaves many values at exactly 0 within a concept."""
LEAST_CHANGE = 2e-3
"""EM stops once a pass moves less than this share of the tiles between concepts."""
MOST_PASSES = 20
MOST_SLIDE_STEPS = 50


@dataclass(frozen=True, eq=False)
class Model(ConceptModel):
    k: int
    means: np.ndarray
    variances: np.ndarray
    """Both (at most K, 512), of the concepts that are not spare."""

    @classmethod
    def fit(cls, training: TrainingSide) -> Self:
        means = raw_h.Model.fit(training).means
        points, counts = as_float32(training.sample.tiles.h), training.sample.counts
        variance = kmeans.inertia(points, counts, means) / counts.sum() / points.shape[1] or 1.0
        model = cls(training.k, means, np.full_like(means, variance))
        counts_before = np.zeros((len(training.slides), len(means)))
        for _ in range(MOST_PASSES):
            model, counts = model._em_step(training.slides, VARIANCE_FLOOR * variance)
            if np.abs(counts - counts_before).sum() / 2 <= LEAST_CHANGE * counts.sum():
                break
            counts_before = counts
        return model

    @property
    def centroids(self) -> np.ndarray:
        return with_spares(self.means, self.k)

    def place(self, states: TileStates) -> Assignment:
        memberships = self._memberships(states)
        concept = memberships.argmax(axis=1)
        squared = [
            kmeans.squared_distances(as_float32(block.h), self.means[concept[i : i + len(block)]])
            for i, block in zip(range(0, len(states), BLOCK_TILES), states.blocks(), strict=True)
        ]
        fractions = np.pad(memberships.mean(axis=0), (0, self.k - len(self.means)))
        return Assignment(concept, np.sqrt(np.concatenate(squared)), {"plain": fractions})

    def _memberships(self, slide: TileStates) -> np.ndarray:
        """(N, concepts) the E step: each tile's posterior, given its slide's mixing weights."""
        origin = self.means.mean(axis=0)
        offsets, precisions = self.means - origin, 1 / self.variances
        constants = (offsets**2 * precisions + np.log(self.variances)).sum(axis=1)
        centred = (as_float32(block.h) - origin for block in slide.blocks())
        costs = [h**2 @ precisions.T - 2 * h @ (offsets * precisions).T for h in centred]
        likelihoods = softmax(-0.5 * (np.concatenate(costs, dtype=np.float64) + constants), axis=1)
        counts = likelihoods.sum(axis=0)
        for _ in range(MOST_SLIDE_STEPS):
            mixing = np.exp(digamma(PRIOR + counts))
            evidence = likelihoods @ mixing
            counts, before = mixing * (likelihoods.T @ (1 / evidence)), counts
            if np.abs(counts - before).sum() <= 1e-4 * len(slide):
                break
        return likelihoods * mixing / evidence[:, None]

    def _em_step(self, slides: Sequence[TileStates], floor: float) -> tuple[Self, np.ndarray]:
        """The next model, and each slide's expected tile counts (slides, concepts) under this."""
        origin = self.means.mean(axis=0)
        sums, squares = np.zeros((2, *self.means.shape))
        counts = np.zeros((len(slides), len(self.means)))
        for index, slide in enumerate(slides):
            memberships = self._memberships(slide)
            counts[index] = memberships.sum(axis=0)
            memberships[memberships < 1e-20] = 0  # Subnormal floats make products very slow.
            for start in range(0, len(slide), BLOCK_TILES):
                h = as_float32(slide.h[start : start + BLOCK_TILES]) - origin
                members = as_float32(memberships[start : start + BLOCK_TILES].T)
                sums += members @ h
                squares += members @ h**2
        totals = counts.sum(axis=0)[:, None] + 1e-10
        offsets = sums / totals
        variances = np.maximum(squares / totals - offsets**2, floor)
        return type(self)(self.k, as_float32(origin + offsets), as_float32(variances)), counts
