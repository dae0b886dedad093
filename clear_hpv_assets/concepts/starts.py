"""Chooses where k-means starts, on a sample."""

import numpy as np
from sklearn.cluster import KMeans


def find_start(points: np.ndarray, weights: np.ndarray, k: int, seed: int) -> np.ndarray:
    """At most k centroids: fewer only if there are fewer distinct points."""
    distinct = list({row.tobytes(): row for row in points}.values())
    if len(distinct) <= k:
        return np.array(distinct)
    fitted = KMeans(k, n_init=3, random_state=seed).fit(points, sample_weight=weights)
    return fitted.cluster_centers_
