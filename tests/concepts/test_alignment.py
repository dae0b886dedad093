import numpy as np
import pytest

from clear_hpv_assets.concepts.alignment import align, jaccard


def test_jaccard_by_hand():
    overlaps = jaccard(np.array([0, 0, 0, 1]), np.array([1, 1, 0, 0]), 3, 3)
    np.testing.assert_equal(overlaps, [[1 / 4, 2 / 3, 0], [1 / 2, 0, 0], [0, 0, np.nan]])


@pytest.mark.parametrize("seed", range(5))
def test_undoes_renumbering_and_takes_the_cleanest_fold_as_reference(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(20, size=2000)
    renumberings = [rng.permutation(20) for _ in range(4)]
    noisy = [
        np.where(rng.random(2000) < p, np.roll(truth, f + 1), truth)
        for f, p in enumerate([0.3, 0.3, 0, 0.3])
    ]
    folds = np.array([ids[fold] for ids, fold in zip(renumberings, noisy, strict=True)], np.int8)
    aligned = align(folds, 20)
    assert aligned.reference_fold == 2
    for fold, ids in enumerate(renumberings):
        np.testing.assert_equal(aligned.aligned_ids[fold, ids], renumberings[2])


def test_stability_averages_all_pairs_and_leaves_empty_concepts_undefined():
    aligned = align(np.array([[0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1]]), 3)
    np.testing.assert_allclose(aligned.stability, [(1 + 2 / 2) / 3, (1 + 4 / 3) / 3, np.nan])
    np.testing.assert_allclose(aligned.overlap[2], [1 / 2, 2 / 3, np.nan])


def test_one_fold_has_no_stability():
    aligned = align(np.array([[0, 2, 2]]), 3)
    assert aligned.aligned_ids.tolist() == [[0, 1, 2]]
    assert np.isnan(aligned.stability).all()
