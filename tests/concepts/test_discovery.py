import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from clear_hpv_assets.concepts import sampling, spill
from clear_hpv_assets.concepts.discovery import discover
from clear_hpv_assets.concepts.elbow import find_elbow
from clear_hpv_assets.concepts.methods import model_class, restore
from clear_hpv_assets.concepts.settings import method_names
from clear_hpv_assets.concepts.states import TileStates
from clear_hpv_assets.errors import UserError
from tests.concepts.helpers import fit, planted, states

CLUSTERING = [name for name in method_names() if model_class(name).has_concepts]
SIZES = [1, 40, 1100, 7, 90]


@pytest.fixture
def large_cohort_path(monkeypatch):
    """Small cohorts are sampled and spilled, as large ones are."""
    monkeypatch.setattr(spill, "MOST_TILES_IN_MEMORY", 0)
    monkeypatch.setattr(sampling, "SAMPLE_TILES", 400)


@pytest.mark.parametrize("method", CLUSTERING)
def test_finds_planted_tissue(method, tmp_path, large_cohort_path):
    slides, tissues = planted(SIZES, spread=0.2)
    found = fit(slides, method, 4, tmp_path)
    assigned = [found.model.assign(slide) for slide in slides]
    concept = np.concatenate([each.concept for each in assigned])
    assert adjusted_rand_score(np.concatenate(tissues), concept) == 1
    for weighting, fractions in found.fractions.items():
        np.testing.assert_allclose(fractions.sum(axis=1), 1)
        np.testing.assert_allclose(fractions, [each.fractions[weighting] for each in assigned])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("method", ["aw_h", "raw_h"])
def test_inertia_on_all_tiles_matches_scikit_learn(method, tmp_path, large_cohort_path):
    slides, _ = planted([500] * 8, n_tissues=12, spread=4)
    tiles = TileStates.concatenate(slides)
    weights = tiles.attention if method == "aw_h" else np.ones(len(tiles))
    centroids = fit(slides, method, 6, tmp_path).model.centroids
    inertia = weights @ cdist(tiles.h, centroids, "sqeuclidean").min(axis=1)
    reference = KMeans(6, n_init=3, random_state=0).fit(tiles.h, sample_weight=weights)
    assert inertia <= 1.01 * reference.inertia_


def test_attention_weighs_tiles_and_does_not_scale_them(tmp_path):
    slide = states([[0], [4], [100], [104]], attention=[3, 1, 4, 0])
    weighted, raw = fit([slide], "aw_h", 2, tmp_path), fit([slide], "raw_h", 2, tmp_path)
    np.testing.assert_allclose(np.sort(weighted.model.centroids.ravel()), [1, 100])
    np.testing.assert_allclose(np.sort(raw.model.centroids.ravel()), [2, 102])
    new = raw.model.assign(states([[1], [2], [5], [99]], attention=[1, 1, 1, 7]))
    low = new.concept[0]
    np.testing.assert_allclose(new.distance, [1, 0, 3, 3])
    assert new.fractions["plain"][low] == 0.75
    assert new.fractions["attention"][low] == pytest.approx(0.3)


def test_a_large_common_offset_changes_no_assignment(tmp_path):
    slides, tissues = planted([300], spread=0.2)
    shifted = states(slides[0].h + 3000)
    concept = fit([shifted], "raw_h", 4, tmp_path).model.assign(shifted).concept
    assert adjusted_rand_score(tissues[0], concept) == 1


def test_evidence_parts_like_tiles_that_argue_opposite_ways(tmp_path):
    rng = np.random.default_rng(0)
    margin = rng.choice([-4.0, 9.0], 400)
    slide = states(rng.normal(size=(400, 16)), margin=margin)
    model = fit([slide[:150], slide[150:]], "evidence_h", 2, tmp_path).model
    assert adjusted_rand_score(margin > 0, model.assign(slide).concept) == 1
    points = model.points(slide, model.scale)
    assert points[:, -1].var() == pytest.approx(slide.h.var(axis=0).sum(), rel=1e-4)


def test_encoder_clusters_x_and_not_h(tmp_path):
    slides, tissues = planted([200], spread=0.2)
    slide = states(np.zeros((200, 8)), x=slides[0].h.astype(np.float16))
    found = fit([slide], "encoder", 4, tmp_path)
    assert adjusted_rand_score(tissues[0], found.model.assign(slide).concept) == 1
    assert list(found.fractions) == ["plain"]


def test_dirichlet_learns_variances_and_settles_a_doubtful_tile_by_its_slide(tmp_path):
    rng = np.random.default_rng(0)
    low, high = rng.normal(-3, 1, (3000, 1)), rng.normal(6, 2, (3000, 1))
    model = fit([states(low), states(high)], "dirichlet", 2, tmp_path).model
    order = model.centroids.ravel().argsort()
    np.testing.assert_allclose(model.centroids.ravel()[order], [-3, 6], atol=0.1)
    np.testing.assert_allclose(model.variances.ravel()[order], [1, 4], rtol=0.1)
    for company, concept in zip((low, high), order, strict=True):
        assert model.assign(states(np.vstack([[[0.2]], company[:50]]))).concept[0] == concept
    assert 0.2 < model.assign(states([[0.2]])).fractions["plain"][0] < 0.8


def test_heatmap_counts_tiles_at_each_threshold(tmp_path):
    slide = states(np.zeros((4, 2)), attention=np.exp([0, 0.25, 0.55, 1]))
    found = fit([slide, slide[:1]], "heatmap", 10, tmp_path)
    assert (4 * found.fractions["plain"]).tolist() == [[3, 3, 2, 2, 2, 1, 1, 1, 1], [0] * 9]
    assert found.model.assign(slide).unfamiliar is None


@pytest.mark.parametrize("method", CLUSTERING)
@pytest.mark.parametrize("n_distinct", [1, 3])
def test_spare_concepts_stay_empty(method, n_distinct, tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(n_distinct, 40))
    slides = [states(kinds[np.arange(n) % n_distinct]) for n in (1, 70, 90)]
    found = fit(slides, method, 10, tmp_path)
    assert found.model.centroids.shape[0] == 10
    assert np.isfinite(found.model.centroids).all()
    assert ((found.fractions["plain"][-1] > 0) == (np.arange(10) < n_distinct)).all()
    assert found.model.assign(states(rng.normal(size=(500, 40)))).concept.max() < n_distinct
    assert found.model.assign(slides[1]).unfamiliar is False


def test_a_distinct_tile_that_the_sample_missed_gets_a_concept(tmp_path, large_cohort_path):
    h = np.ones((20_000, 4))
    h[123] = 5
    assert fit([states(h)], "raw_h", 3, tmp_path).fractions["plain"][0, 1] == 1 / 20_000


def test_a_method_is_seeded_stored_and_blind_to_the_others(tmp_path, large_cohort_path):
    slides, _ = planted(SIZES, spread=4)
    for method, found in discover(iter(slides), SIZES, method_names(), 5, 0, tmp_path).items():
        arrays = fit(slides, method, 5, tmp_path).model.to_arrays()
        np.testing.assert_equal(found.model.to_arrays(), arrays)
        restored = restore(method, safetensors.numpy.load(safetensors.numpy.save(arrays)))
        assert restored.method == method
        np.testing.assert_equal(
            vars(pickle.loads(pickle.dumps(restored)).assign(slides[2])),
            vars(found.model.assign(slides[2])),
        )


def test_memory_stays_far_below_the_size_of_h(tmp_path, large_cohort_path):
    x = np.ones((2000, 4), np.float16)
    rng = np.random.default_rng(0)
    slides = (states(rng.random((2000, 128), np.float32), x=x) for _ in range(100))
    tracemalloc.start()
    discover(slides, [2000] * 100, ["evidence_h"], 3, 0, tmp_path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 200_000 * 128 * 4 / 8


def test_refuses_values_beyond_float16(tmp_path, large_cohort_path):
    with pytest.raises(UserError, match="float16"):
        fit([states([[1e6], [1.0]])], "raw_h", 2, tmp_path)


def test_refuses_at_the_first_slide_when_the_disk_is_too_small(tmp_path):
    too_many = shutil.disk_usage(tmp_path).total
    with pytest.raises(UserError, match="scratch space"):
        discover([states([[1.0]])], [too_many], ["raw_h"], 2, 0, tmp_path)


def test_refuses_wrong_sizes_and_unknown_methods(tmp_path):
    slides, _ = planted([5, 6])
    with pytest.raises(ValueError, match="sizes"):
        discover(slides, [5, 7], ["raw_h"], 2, 0, tmp_path)
    with pytest.raises(UserError, match="aw_h"):
        discover(slides, [5, 6], ["aw"], 2, 0, tmp_path)


def test_the_sample_stands_for_all_tiles_and_is_shared_between_folds(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_TILES", 2000)
    slides, _ = planted([2000] * 10, width=2)
    first = sampling.draw_sample(slides[:9], 18_000, seed=0)
    second = sampling.draw_sample(slides[1:], 18_000, seed=0)
    assert len(first.tiles) == pytest.approx(2000, rel=0.1)
    assert first.counts.sum() == pytest.approx(18_000, rel=0.1)
    assert first.counts @ first.tiles.attention == pytest.approx(18_000, rel=0.1)
    np.testing.assert_equal(first.tiles.h[first.slide > 0], second.tiles.h[second.slide < 8])


@pytest.mark.parametrize("n_tissues", [3, 8])
def test_the_elbow_is_the_number_of_planted_tissues(n_tissues):
    slides, _ = planted([100] * 3, n_tissues)
    elbow = find_elbow(iter(slides), [100] * 3, seed=0)
    tiles = TileStates.concatenate(slides)
    scatter = tiles.attention @ (tiles.h - np.average(tiles.h, 0, tiles.attention)) ** 2
    assert elbow.k == n_tissues
    assert (elbow.ks[0], elbow.inertias[0]) == (1, pytest.approx(scatter.sum(), rel=1e-4))
