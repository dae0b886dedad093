"""What every concept method provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from clear_hpv_assets.concepts.sampling import Sample, draw_sample
from clear_hpv_assets.concepts.states import TileStates


@dataclass(frozen=True)
class TrainingSide:
    """All that a method may learn from. It holds no label."""

    slides: Sequence[TileStates]
    k: int
    seed: int

    @cached_property
    def sample(self) -> Sample:
        return draw_sample(self.slides, sum(map(len, self.slides)), self.seed)


@dataclass(frozen=True)
class Assignment:
    concept: np.ndarray
    """(N,) each tile's concept."""
    distance: np.ndarray
    """(N,) its Euclidean distance from that concept's centroid."""
    fractions: dict[str, np.ndarray]
    """(K,) by weighting: `plain`, and for some methods `attention`."""
    unfamiliar_share: float | None = None
    """The share of tiles that lie farther from every concept than training tiles do."""
    unfamiliar: bool | None = None


class ConceptModel(ABC):
    """One fold's fitted concepts. A subclass is the `Model` of a file in `methods/`."""

    has_concepts: ClassVar[bool] = True

    @property
    def method(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    @abstractmethod
    def centroids(self) -> np.ndarray:
        """(K, width)"""

    @classmethod
    @abstractmethod
    def fit(cls, training: TrainingSide) -> Self: ...

    @abstractmethod
    def assign(self, states: TileStates) -> Assignment: ...

    def fractions(self, states: TileStates) -> dict[str, np.ndarray]:
        """The fractions of `assign`, which a method may reach by a shorter way."""
        return self.assign(states).fractions

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The model's fields, as contiguous numeric arrays."""
        return {name: np.array(value, order="C") for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{name: a.item() if a.ndim == 0 else a for name, a in arrays.items()})


def shares(concept: np.ndarray, k: int, weights: np.ndarray | None = None) -> np.ndarray:
    """(K,) each concept's share of the tiles, or of their weights."""
    totals = np.bincount(concept, weights, minlength=k)
    return totals / totals.sum()


def with_spares(centroids: np.ndarray, k: int) -> np.ndarray:
    """(K, width). A spare concept repeats the last centroid, and is never assigned a tile."""
    return np.pad(centroids, ((0, k - len(centroids)), (0, 0)), mode="edge")
