"""The methods that are k-means: they differ only in a tile's point and weight."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from clear_hpv_assets.concepts import kmeans
from clear_hpv_assets.concepts.model import (
    Assignment,
    ConceptModel,
    TrainingSide,
    shares,
    with_spares,
)
from clear_hpv_assets.concepts.starts import find_start
from clear_hpv_assets.concepts.states import TileStates

LEAST_GAIN = 1e-3
"""Passes over all tiles stop once one lowers the inertia by less than this share of it."""
MOST_PASSES = 20


@dataclass(frozen=True, eq=False)
class CentroidModel(ConceptModel):
    k: int
    scale: float
    means: np.ndarray
    """(at most K, width) the centroids of the concepts that are not spare."""

    weightings: ClassVar[tuple[str, ...]] = ("plain", "attention")

    @staticmethod
    @abstractmethod
    def points(tiles: TileStates, scale: float) -> np.ndarray:
        """float32 (n, width): what is clustered."""

    @staticmethod
    def fit_scale(training: TrainingSide) -> float:
        """A number that `points` needs from the training side."""
        return 1.0

    @classmethod
    def weights(cls, tiles: TileStates) -> np.ndarray:
        return tiles.attention if "attention" in cls.needs else np.ones(len(tiles), np.float32)

    @classmethod
    def fit(cls, training: TrainingSide) -> Self:
        scale, sample = cls.fit_scale(training), training.sample

        def all_tiles() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for slide in training.slides:
                for block in slide.blocks():
                    yield cls.points(block, scale), cls.weights(block)

        points, weights = cls.points(sample.tiles, scale), cls.weights(sample.tiles) * sample.counts
        start = find_start(points, weights, training.k, training.seed)
        if len(start) < training.k:  # The sample may have missed a rare kind of tile.
            for block, _ in all_tiles():
                start = kmeans.add_farthest(start, block, training.k)
        least_gain = LEAST_GAIN * kmeans.inertia(points, weights, start)
        return cls(training.k, scale, kmeans.lloyd(all_tiles, start, least_gain, MOST_PASSES))

    @property
    def centroids(self) -> np.ndarray:
        return with_spares(self.means, self.k)

    def place(self, states: TileStates) -> Assignment:
        concepts, distances = [], []
        for block in states.blocks():
            points = self.points(block, self.scale)
            concepts.append(kmeans.nearest(points, self.means))
            distances.append(np.sqrt(kmeans.squared_distances(points, self.means[concepts[-1]])))
        concept = np.concatenate(concepts)
        return Assignment(concept, np.concatenate(distances), self._fractions(states, concept))

    def fractions(self, states: TileStates) -> dict[str, np.ndarray]:
        parts = [kmeans.nearest(self.points(b, self.scale), self.means) for b in states.blocks()]
        return self._fractions(states, np.concatenate(parts))

    def _fractions(self, states: TileStates, concept: np.ndarray) -> dict[str, np.ndarray]:
        weights = {"plain": None, "attention": states.attention}
        return {name: shares(concept, self.k, weights[name]) for name in self.weightings}
