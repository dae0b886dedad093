"""`k: auto`: the number of concepts past which one more gains little."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from clear_hpv_assets.concepts.kmeans import inertia
from clear_hpv_assets.concepts.sampling import draw_sample
from clear_hpv_assets.concepts.starts import find_start
from clear_hpv_assets.concepts.states import TileStates, as_float32

CANDIDATES = tuple(range(1, 21))


@dataclass(frozen=True)
class Elbow:
    k: int
    ks: tuple[int, ...]
    inertias: tuple[float, ...]
    """The within-cluster sum of squares of `aw_h` at each of `ks`, estimated on the sample."""


def find_elbow(slides: Iterable[TileStates], n_tiles: Sequence[int], seed: int) -> Elbow:
    """The K whose inertia lies farthest below the curve's chord. `slides` is consumed once."""
    sample = draw_sample(slides, sum(n_tiles), seed)
    points, weights = as_float32(sample.tiles.h), sample.tiles.attention * sample.counts
    curve = [inertia(points, weights, find_start(points, weights, k, seed)) for k in CANDIDATES]
    below_chord = np.linspace(curve[0], curve[-1], len(curve)) - curve
    return Elbow(max(2, CANDIDATES[below_chord.argmax()]), CANDIDATES, tuple(curve))
