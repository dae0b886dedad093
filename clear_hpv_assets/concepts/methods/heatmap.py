"""A baseline without concepts: how much of the slide is hot in the attention heat map."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from clear_hpv_assets.concepts.model import Assignment, ConceptModel, TrainingSide
from clear_hpv_assets.concepts.states import TileStates


@dataclass(frozen=True, eq=False)
class Model(ConceptModel):
    """Its "fractions" are the shares of tiles whose scaled logit reaches each threshold."""

    thresholds: np.ndarray

    has_concepts = False

    @classmethod
    def fit(cls, training: TrainingSide) -> Self:
        return cls(np.arange(1, 10) / 10)

    @property
    def centroids(self) -> np.ndarray:
        return np.empty((0, 0), np.float32)

    def place(self, states: TileStates) -> Assignment:
        logits = states.attention_logits.astype(np.float64)
        heat = (logits - logits.min()) / (np.ptp(logits) or 1.0)  # All cold, if all are equal.
        hot_shares = (heat >= self.thresholds[:, None]).mean(axis=1)
        return Assignment(np.zeros(len(heat), np.intp), np.zeros(len(heat)), {"plain": hot_shares})
