"""k-means on what a tile looks like and on what it argues for, in a space that all folds share."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from clear_hpv_assets.concepts import kmeans
from clear_hpv_assets.concepts.model import (
    Assignment,
    ConceptModel,
    TrainingSide,
    shares,
    with_spares,
)
from clear_hpv_assets.concepts.neighbours import neighbours_of
from clear_hpv_assets.concepts.sampling import draw_tiles
from clear_hpv_assets.concepts.starts import find_start
from clear_hpv_assets.concepts.states import BLOCK_TILES, TileStates, as_float32

COMPONENTS = 32
NEIGHBOUR_SHARE = 0.45
"""Of a tile's look. Under a half, so that a lone tile stays nearer to its own tissue."""
EVIDENCE_WEIGHT = 0.9
"""The evidence's standard deviation, where a look has length 1."""
EVIDENCE_POWER = 0.75
"""Lower parts tiles where the call turns, and higher keeps the order of the surest slides."""
USUAL_ATTENTION = 4.0
"""A tile weighs 1, plus its attention beyond this. So a rare tissue that decides is not lost."""


@dataclass(frozen=True)
class Patch:
    """Some tiles of a slide, with the tiles that touch them."""

    x: np.ndarray
    """(M, D) the vectors of both."""
    tiles: np.ndarray
    """(n,) rows of `x`."""
    neighbours: np.ndarray | None
    """(n, 8) rows of `x`, and -1 where there is none. None without positions."""

    @classmethod
    def whole(cls, x: np.ndarray, cells: np.ndarray | None) -> Self:
        return cls.around(x, cells, np.arange(len(x)))

    @classmethod
    def around(cls, x: np.ndarray, cells: np.ndarray | None, tiles: np.ndarray) -> Self:
        neighbours = None if cells is None else neighbours_of(cells, tiles)
        if len(tiles) == len(x):
            return cls(x, tiles, neighbours)
        if neighbours is None:
            return cls(x[tiles], np.arange(len(tiles)), None)
        needed = np.union1d(tiles, neighbours[neighbours >= 0])
        rows = np.where(neighbours >= 0, np.searchsorted(needed, neighbours), -1)
        return cls(x[needed], np.searchsorted(needed, tiles), rows)


@dataclass(frozen=True, eq=False)
class Model(ConceptModel):
    k: int
    centre: np.ndarray
    """(D,) the mean of x scaled to length 1."""
    axes: np.ndarray
    """(at most COMPONENTS, D) its principal components."""
    evidence_scale: float
    means: np.ndarray
    """(at most K, components + evidence) the centroids of the concepts that are not spare."""
    merged_into: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """(K,) each centroid's concept, if people have merged any."""

    weightings = ("plain", "attention")
    needs = frozenset({"attention", "tile_margin"})

    @classmethod
    def fit(cls, training: TrainingSide) -> Self:
        slides = training.slides
        n_tiles = sum(map(len, slides))
        drawn, counts = zip(*(draw_tiles(s, n_tiles, training.seed) for s in slides), strict=True)
        parts, count = list(zip(slides, drawn, strict=True)), np.concatenate(counts)

        x = normalize(as_float32(np.concatenate([slide.x[own] for slide, own in parts])))
        centre = np.average(x, axis=0, weights=count).astype(np.float32)
        x -= centre
        x *= np.sqrt(count, dtype=np.float32)[:, None]
        # In the order in which they are stored, so that a stored atlas rounds as this one does.
        axes = np.ascontiguousarray(randomized_svd(x, COMPONENTS, n_iter=4, random_state=0)[2])
        margins = np.concatenate([slide.tile_margin[own] for slide, own in parts])
        evidence = _evidence(margins)
        spread = float(np.sqrt(np.atleast_2d(np.cov(evidence.T, aweights=count, ddof=0)).trace()))
        space = cls(training.k, centre, axes, EVIDENCE_WEIGHT / spread if spread else 0.0, axes)

        looks = [space.looks(Patch.around(slide.x, slide.cells, own)) for slide, own in parts]
        points = space._points(np.concatenate(looks), margins)
        attention = np.concatenate([slide.attention[own] for slide, own in parts])
        weights = count * (1 + (attention - USUAL_ATTENTION).clip(min=0))
        return replace(space, means=find_start(points, weights, training.k, training.seed))

    @property
    def centroids(self) -> np.ndarray:
        return with_spares(self.means, self.k)

    @property
    def owners(self) -> np.ndarray:
        return self.merged_into if len(self.merged_into) else np.arange(self.k)

    def unmerged(self) -> Self:
        return replace(self, merged_into=self.merged_into[:0])

    def nearest_centroids(self, patch: Patch, tile_margin: np.ndarray) -> np.ndarray:
        """(n,) for the patch's tiles."""
        return kmeans.nearest(self._points(self.looks(patch), tile_margin), self.means)

    def concepts(self, patch: Patch, tile_margin: np.ndarray) -> np.ndarray:
        return self.owners[self.nearest_centroids(patch, tile_margin)]

    def place(self, states: TileStates) -> Assignment:
        return self.place_looks(self.looks(Patch.whole(states.x, states.cells)), states)

    def place_looks(self, looks: np.ndarray, states: TileStates) -> Assignment:
        """`place`, given the slide's `looks`. They are most of the work, and alike in all folds."""
        to_centroids = cdist(self._points(looks, states.tile_margin), self.means)
        owners = self.owners[: len(self.means)]
        ids = np.unique(owners)
        distances = np.column_stack([to_centroids[:, owners == each].min(axis=1) for each in ids])
        concept, nearest = ids[distances.argmin(axis=1)], np.sort(distances, axis=1)[:, :2]
        fractions = {
            "plain": shares(concept, self.k),
            "attention": shares(concept, self.k, states.attention),
        }
        gone = frozenset(range(self.k)).difference(self.owners.tolist())
        clearance = np.ptp(nearest, axis=1)
        return Assignment(concept, nearest[:, 0], fractions, clearance=clearance, merged_away=gone)

    def looks(self, patch: Patch) -> np.ndarray:
        """float32 (n, components) for the patch's tiles."""
        # The last row stays 0, and is what -1 picks.
        looks = np.zeros((len(patch.x) + 1, len(self.axes)), np.float32)
        for start in range(0, len(patch.x), BLOCK_TILES):
            x = as_float32(patch.x[start : start + BLOCK_TILES])
            projected = x @ self.axes.T / _lengths(x) - self.axes @ self.centre
            looks[start : start + len(x)] = projected / _lengths(projected)
        own = looks[patch.tiles]
        if patch.neighbours is not None:
            around = sum(looks[column] for column in patch.neighbours.T)
            number = (patch.neighbours >= 0).sum(axis=1, keepdims=True).clip(min=1)
            own = (1 - NEIGHBOUR_SHARE) * own + NEIGHBOUR_SHARE * around / number
            own /= _lengths(own)
        return own.astype(np.float32)

    def _points(self, looks: np.ndarray, tile_margin: np.ndarray) -> np.ndarray:
        evidence = self.evidence_scale * _evidence(tile_margin)
        return np.column_stack([looks, evidence]).astype(np.float32)


def _evidence(tile_margin: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(tile_margin) ** EVIDENCE_POWER, tile_margin)


def _lengths(rows: np.ndarray) -> np.ndarray:
    """(n, 1), and 1 for a row of zeros."""
    lengths = np.sqrt(np.einsum("nd,nd->n", rows, rows))[:, None]
    return np.where(lengths > 0, lengths, 1)
