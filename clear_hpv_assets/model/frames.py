"""One slide's tiles as a caller of MLflow passes them."""

import numpy as np
import pandas as pd

from clear_hpv_assets.concepts.neighbours import grid_cells


def bag_and_cells(tiles: np.ndarray | pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """From an array (N, D), or from a table with `embedding`, and perhaps `x`, `y` and `size`."""
    cells = None
    if isinstance(tiles, pd.DataFrame) and "embedding" in tiles:
        places = tiles.reindex(columns=["x", "y", "size"])
        if places.notna().all(axis=None):
            cells = grid_cells(places[["x", "y"]].to_numpy(int), int(places["size"].iloc[0]))
        tiles = tiles[["embedding"]]
    bag = np.asarray(tiles)
    if bag.dtype == object:  # A column of vectors, as the `embeddings` view gives.
        bag = np.stack(list(bag.ravel()))
    return (bag if bag.dtype == np.float16 else bag.astype(np.float32)), cells
