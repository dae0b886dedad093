"""A baseline: k-means on the encoder's own vectors."""

import numpy as np

from clear_hpv_assets.concepts.centroid_model import CentroidModel
from clear_hpv_assets.concepts.states import TileStates, as_float32


class Model(CentroidModel):
    weightings = ("plain",)

    @staticmethod
    def points(tiles: TileStates, scale: float) -> np.ndarray:
        return as_float32(tiles.x)
