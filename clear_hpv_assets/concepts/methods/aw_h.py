"""k-means on h, with attention as the sample weight. The vectors are not scaled."""

import numpy as np

from clear_hpv_assets.concepts.centroid_model import CentroidModel
from clear_hpv_assets.concepts.states import TileStates, as_float32


class Model(CentroidModel):
    needs = frozenset({"attention"})

    @staticmethod
    def points(tiles: TileStates, scale: float) -> np.ndarray:
        return as_float32(tiles.h)
