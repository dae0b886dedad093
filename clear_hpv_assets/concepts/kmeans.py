"""Weighted k-means over blocks of points: minimises the sum of weight x squared distance."""

from collections.abc import Callable, Iterable

import numpy as np

Blocks = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Starts one pass over all points: float32 (n, width) with their weights (n,), block by block."""

SAME_POINT = 1e-4
"""Points closer than this share of their length differ by rounding alone."""


def nearest(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """(n,) the index of each point's nearest centroid."""
    # Measured from the centroids' mean, so that an offset common to all points costs no precision.
    origin = centroids.mean(axis=0)
    offsets = centroids - origin
    bars = (offsets * (origin + offsets / 2)).sum(axis=1)
    return (points @ offsets.T - bars).argmax(axis=1)


def squared_distances(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(n,) from each point to its own target, or to a single one."""
    differences = points - targets
    return np.einsum("nd,nd->n", differences, differences)


def inertia(points: np.ndarray, weights: np.ndarray, centroids: np.ndarray) -> float:
    distances = squared_distances(points, centroids[nearest(points, centroids)])
    return float(weights.astype(np.float64) @ distances)


def weighted_sums(
    points: np.ndarray, weights: np.ndarray, cluster: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's weighted sum of points (k, width), and its total weight (k,)."""
    members = np.zeros((k, len(points)), np.float32)
    members[cluster, np.arange(len(points))] = weights
    return members @ points, np.bincount(cluster, weights, minlength=k)


def cluster_means(points: np.ndarray, weights: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """The weighted means of the clusters that hold any weight."""
    sums, totals = weighted_sums(points, weights, cluster, cluster.max() + 1)
    return (sums[totals > 0] / totals[totals > 0, None]).astype(np.float32)


def add_farthest(centroids: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    """Add the point farthest from the centroids, until there are k or no point is distinct."""
    while len(centroids) < k:
        gaps = np.min([squared_distances(points, centroid) for centroid in centroids], axis=0)
        farthest = points[gaps.argmax()]
        if gaps.max() <= SAME_POINT**2 * (farthest @ farthest):
            break
        centroids = np.vstack([centroids, farthest])
    return centroids


def converge(points: np.ndarray, weights: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Lloyd's algorithm on points that are in memory, until it has all but settled."""
    least_gain = 1e-5 * inertia(points, weights, centroids)
    return lloyd(lambda: [(points, weights)], centroids, least_gain, most_steps=100)


def lloyd(blocks: Blocks, centroids: np.ndarray, least_gain: float, most_steps: int) -> np.ndarray:
    """Lloyd's steps, one pass each, until moving the centroids saves `least_gain` or less."""
    k = len(centroids)
    for _ in range(most_steps):
        sums, totals = np.zeros(centroids.shape), np.zeros(k)
        for points, weights in blocks():
            block_sums, block_totals = weighted_sums(points, weights, nearest(points, centroids), k)
            sums += block_sums
            totals += block_totals
        moved = centroids.copy()
        moved[totals > 0] = sums[totals > 0] / totals[totals > 0, None]
        gain = totals @ squared_distances(moved, centroids)
        centroids = moved
        if gain <= least_gain:
            break
    return centroids
