"""Copies of one slide, and slides of two encoders, told by their values alone."""

import numpy as np
import pytest
import torch

from clear_hpv_assets.features.copies import Bag, find_copies
from clear_hpv_assets.features.spaces import split_by_space


def sample(tiles):
    return tiles[:: -(-len(tiles) // 32)]


def copies_among(slides):
    bags = [
        Bag(t.mean(axis=0, dtype=float), len(t), lambda t=t: sample(t), lambda t=t: [t[:9], t[9:]])
        for t in slides
    ]
    return {tuple(sorted(pair)) for pair in find_copies(bags, bags, ~np.eye(len(bags), dtype=bool))}


def odd_ones(slides):
    group = split_by_space(list(map(sample, slides)))
    return None if group is None else np.flatnonzero(group).tolist()


@pytest.fixture(scope="module")
def tcga(real_data):
    return {
        name: [torch.load(f).float().numpy() for f in sorted(real_data.glob(f"tcga/{name}/*/*.pt"))]
        for name in ("hnsc", "cesc", "kidney")
    }


@pytest.mark.parametrize("n_tiles", [1, 5, 40, 500])
@pytest.mark.parametrize(
    "change",
    [
        lambda tiles, rng: tiles.astype(np.float16),
        lambda tiles, rng: tiles + rng.normal(0, 0.001, tiles.shape),
        lambda tiles, rng: rng.permutation(tiles)[: 1 + 3 * len(tiles) // 4],
    ],
    ids=["rounded", "noisy", "a part"],
)
def test_each_copy_is_found_among_slides_of_noise(n_tiles, change):
    rng = np.random.default_rng(n_tiles)
    slides = list(rng.normal(size=(30, n_tiles, 64)))
    assert copies_among(slides) == set()
    assert copies_among([*slides, *(change(each, rng) for each in slides[:10])]) == {
        (number, 30 + number) for number in range(10)
    }


def test_slides_that_share_a_blank_tile_are_no_copies():
    rng = np.random.default_rng(0)
    slides = rng.normal(size=(10, 100, 32))
    slides[:, :80] = rng.normal(size=32)
    assert copies_among(list(slides)) == set()


@pytest.mark.parametrize("width", [64, 1536])
@pytest.mark.parametrize(
    "encode",
    [
        lambda tiles, rng: tiles[:, rng.permutation(tiles.shape[1])],
        lambda tiles, rng: tiles / np.linalg.norm(tiles, axis=1, keepdims=True),
        lambda tiles, rng: np.abs(tiles),
    ],
    ids=["other directions", "other length", "other sign"],
)
def test_the_slides_of_a_second_encoder_are_named(width, encode):
    rng = np.random.default_rng(0)
    tissues = rng.normal(size=(5, width))
    slides = [tissues[rng.integers(5, size=50)] + rng.normal(size=(50, width)) for _ in range(30)]
    assert odd_ones(slides) is None
    others = [encode(tiles, np.random.default_rng(1)) for tiles in slides[:6]]
    assert odd_ones([*others, *slides[6:]]) == list(range(6))


def test_noise_never_falls_into_groups():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape = [rng.choice(each) for each in ([6, 10, 40], [1, 3, 20], [8, 16, 200])]
        assert odd_ones(list(rng.normal(size=shape))) is None


def test_no_real_cohort_is_refused_alone_or_with_another(tcga):
    hnsc, cesc, kidney = tcga.values()
    for slides in (hnsc, cesc, kidney, hnsc + cesc, hnsc + kidney, hnsc[:99] + cesc[:8]):
        assert odd_ones(slides) is None
        assert copies_among(slides) == set()


def test_real_slides_are_found_again_under_noise_or_another_encoder(tcga):
    rng, slides = np.random.default_rng(0), tcga["hnsc"][:100]
    noisy = [tiles + rng.normal(0, 0.002, tiles.shape) for tiles in slides[:30]]
    assert copies_among(slides + noisy) == {(number, 100 + number) for number in range(30)}
    order = rng.permutation(192)
    assert odd_ones([tiles[:, order] for tiles in slides[:20]] + slides[20:]) == list(range(20))
