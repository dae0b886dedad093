"""Chooses where k-means starts: the consensus of many cheap restarts on a sample.

Tissue has many clusterings of almost equal inertia, and which one a single run ends in is chance.
The average of the best runs is much more alike from fold to fold, and about as tight as the best.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import randomized_svd

from clear_hpv_assets.concepts import kmeans

COMPONENTS = 32
"""Restarts run on this many principal components, or on 2K if that is more."""
RESTARTS = 64
RESTART_POINTS = 4096
RESTART_STEPS = 6
FINALISTS = 16
FINALIST_STEPS = 20
CONSENSUS_SLACK = 0.005
"""The consensus may have this much more inertia than the best run, which otherwise wins."""
_RUNS_AT_ONCE = 4


def find_start(points: np.ndarray, weights: np.ndarray, k: int, seed: int) -> np.ndarray:
    """k centroids of float32 (n, width) points, the heaviest cluster first.

    With fewer than k distinct points, there is one centroid for each.
    """
    rng = np.random.default_rng(seed)
    weights = (weights / weights.mean()).astype(np.float32)
    reduced = _principal_components(points, weights, max(COMPONENTS, 2 * k), rng)
    few = rng.permutation(len(points))[:RESTART_POINTS]
    runs = _kmeans_plus_plus(reduced[few], weights[few], k, rng)
    runs = _improve(reduced[few], weights[few], runs, RESTART_STEPS)[:FINALISTS]
    runs = _improve(reduced, weights, runs, FINALIST_STEPS)

    best, consensus = (kmeans.converge(reduced, weights, run) for run in (runs[0], _average(runs)))
    limit = (1 + CONSENSUS_SLACK) * kmeans.inertia(reduced, weights, best)
    chosen = consensus if kmeans.inertia(reduced, weights, consensus) <= limit else best
    means = kmeans.cluster_means(points, weights, kmeans.nearest(reduced, chosen))
    distinct = kmeans.add_farthest(means[:1], means, k)
    centroids = kmeans.converge(points, weights, kmeans.add_farthest(distinct, points, k))
    sizes = np.bincount(kmeans.nearest(points, centroids), weights, len(centroids))
    return centroids[np.argsort(-sizes, kind="stable")]


def _principal_components(
    points: np.ndarray, weights: np.ndarray, n_components: int, rng: np.random.Generator
) -> np.ndarray:
    centred = points - weights @ points / weights.sum()
    if min(points.shape) <= n_components:
        return centred
    weighted = centred * np.sqrt(weights)[:, None]
    axes = randomized_svd(weighted, n_components, n_iter=2, random_state=rng.integers(2**32))[2]
    return centred @ axes.T


def _kmeans_plus_plus(
    points: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray:
    """(RESTARTS, k, width) greedy k-means++ seeds (Arthur and Vassilvitskii, 2007)."""
    norms, runs = (points**2).sum(axis=1), np.arange(RESTARTS)
    gaps = np.full((RESTARTS, len(points)), 4 * norms.max())  # No two points lie farther apart.
    seeds = []
    for n_candidates in [1] + [3] * (k - 1):
        chances = np.cumsum(weights * gaps, axis=1)
        draws = [np.searchsorted(row, rng.random(n_candidates) * row[-1]) for row in chances]
        candidates = np.ravel(draws)
        distances = norms[candidates, None] + norms - 2 * points[candidates] @ points.T
        outcomes = distances.reshape(RESTARTS, n_candidates, -1).clip(0, gaps[:, None])
        best = (outcomes @ weights).argmin(axis=1)
        gaps = outcomes[runs, best]
        seeds.append(points[candidates.reshape(RESTARTS, -1)[runs, best]])
    return np.stack(seeds, axis=1)


def _improve(points: np.ndarray, weights: np.ndarray, runs: np.ndarray, steps: int) -> np.ndarray:
    """The runs (R, k, width) after some Lloyd steps, the lowest inertia first.

    With few columns, this is faster than `kmeans.lloyd`: a column of ones folds the bias and the
    total weight into two products, which several runs share.
    """
    extended = np.column_stack([points, np.ones(len(points), np.float32)])
    columns, weighted = np.ascontiguousarray(extended.T), extended * weights[:, None]
    runs, k, explained = runs.copy(), runs.shape[1], []
    for start in range(0, len(runs), _RUNS_AT_ONCE):
        centroids = runs[start : start + _RUNS_AT_ONCE].reshape(-1, points.shape[1])  # A view.
        for _ in range(steps):
            closeness = np.column_stack([centroids, -(centroids**2).sum(axis=1) / 2]) @ columns
            by_run = closeness.reshape(-1, k, len(points))
            is_nearest = by_run == by_run.max(axis=1, keepdims=True)
            sums = is_nearest.reshape(closeness.shape).astype(np.float32) @ weighted
            np.divide(sums[:, :-1], sums[:, -1:], out=centroids, where=sums[:, -1:] > 0)
        explained.append((sums[:, -1] * (centroids**2).sum(axis=1)).reshape(-1, k).sum(axis=1))
    return runs[np.argsort(np.concatenate(explained), kind="stable")[::-1]]


def _average(runs: np.ndarray) -> np.ndarray:
    """The mean of the runs' centroids, matched first to the best run's and then to that mean."""
    mean = runs[0]
    for _ in range(3):
        matches = (linear_sum_assignment(cdist(mean, run, "sqeuclidean"))[1] for run in runs)
        mean = np.mean([run[match] for run, match in zip(runs, matches, strict=True)], axis=0)
    return mean
