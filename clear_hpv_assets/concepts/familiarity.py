"""Tells whether a slide's tiles look like any that the concepts were learnt from.

This is judged on the encoder's x. The backbone's h keeps what predicts the label, and maps even
noise into the middle of the training tiles.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from clear_hpv_assets.concepts.kmeans import cluster_means
from clear_hpv_assets.concepts.sampling import Sample
from clear_hpv_assets.concepts.states import TileStates, as_float32

FAMILIAR_SHARE = 0.95
"""Of the tiles of new slides from the training cohort, about this share lies within the radius."""
FLAGGED_SHARE = 0.3
FEWEST_FLAGGED_TILES = 3
FEWEST_CENTRE_TILES = 5
USUAL_AXES = 16
MOST_TILES = 4096
CALIBRATION_PARTS = 3
ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Familiar:
    """A tile is familiar if x points near some concept's mean direction, and has a usual length.

    Distance does not count along the few axes on which training tiles vary most within a concept.
    """

    centres: np.ndarray
    """(concepts, D) the means of x scaled to length 1."""
    usual_axes: np.ndarray
    """(at most USUAL_AXES, D) orthonormal."""
    lengths: np.ndarray
    """The least and the greatest usual length of x."""
    squared_radius: float = 0.0

    @classmethod
    def fit(cls, sample: Sample, concept: np.ndarray) -> Self:
        """From a sample of training tiles, and the concept of each."""
        few = slice(None, None, -(-len(concept) // MOST_TILES))
        x, counts, concept = as_float32(sample.tiles.x[few]), sample.counts[few], concept[few]
        # Tiles of one slide are alike, so the radius is measured on slides left out of the fit.
        part = np.unique(sample.slide[few], return_inverse=True)[1] % CALIBRATION_PARTS
        distances = np.empty(len(x))
        for left_out in (part == index for index in np.unique(part)):
            rest = left_out if left_out.all() else ~left_out
            trial = cls._around(x[rest], counts[rest], concept[rest])
            distances[left_out] = trial._squared_distances(x[left_out], _lengths(x[left_out]))
        radius = np.quantile(distances, FAMILIAR_SHARE, weights=counts, method="inverted_cdf")
        return replace(cls._around(x, counts, concept), squared_radius=float(radius) + ROUNDING)

    def judge(self, slide: TileStates) -> tuple[float, bool]:
        """The share of the slide's tiles that are unfamiliar, and whether that is high."""
        n_far = 0
        for block in slide.blocks():
            lengths = _lengths(x := as_float32(block.x))
            far = self._squared_distances(x, lengths) > self.squared_radius
            n_far += int((far | (lengths < self.lengths[0]) | (lengths > self.lengths[1])).sum())
        share = n_far / len(slide)
        return share, share > FLAGGED_SHARE and n_far >= min(FEWEST_FLAGGED_TILES, len(slide))

    @classmethod
    def _around(cls, x: np.ndarray, counts: np.ndarray, concept: np.ndarray) -> Self:
        directions = _divided(x, lengths := _lengths(x))
        _, concept, sizes = np.unique(concept, return_inverse=True, return_counts=True)
        # The centres leave the study in a model file, so none may be one patient's tile.
        concept = np.where(sizes[concept] < FEWEST_CENTRE_TILES, sizes.argmax(), concept)
        concept = np.unique(concept, return_inverse=True)[1]
        centres = cluster_means(directions, counts, concept)
        n_axes = max(1, min(USUAL_AXES, min(x.shape) // 4))
        axes = randomized_svd(directions - centres[concept], n_axes, n_iter=2, random_state=0)[2]
        return cls(centres, axes, np.array([lengths.min() / 1.25, lengths.max() * 1.25]))

    def _squared_distances(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(n,) from x's direction to the nearest centre, less the part along the usual axes."""
        centres = self.centres - self.centres @ self.usual_axes.T @ self.usual_axes
        # One product, scaled afterwards: reading x is most of the work.
        products = _divided(x @ np.vstack([centres, self.usual_axes]).T, lengths)
        along_centres, along_axes = np.hsplit(products, [len(centres)])
        own = (lengths > 0) - (along_axes**2).sum(axis=1)
        return own + ((centres**2).sum(axis=1) - 2 * along_centres).min(axis=1)


def _lengths(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->n", x, x))


def _divided(rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return rows / np.where(lengths > 0, lengths, 1)[:, None]
