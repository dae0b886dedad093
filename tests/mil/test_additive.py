import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.planted_bags import planted_bags
from clear_hpv_assets.mil.inference import infer
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.mil.training import train
from clear_hpv_assets.mil.unusual import MixedSampler, Unusualness
from tests.mil.helpers import planted


def trained(bags, labels):
    return train(
        "additive", bags[2:], labels[2:], bags[:2], labels[:2], TrainingSettings(), 0
    ).model


def test_five_tiles_in_a_thousand_are_found_among_more_striking_artefacts():
    bags, labels = zip(*planted_bags(60, 2000, 96, telling_share=0.005), strict=True)
    rng = np.random.default_rng(0)
    artefacts = 2 * rng.normal(size=(3, 96))
    for bag in bags:
        bag[:40] += artefacts[rng.integers(3, size=40)].astype(np.float16)
    model = trained(bags[:40], labels[:40])
    assert roc_auc_score(labels[40:], [infer(model, bag).margin for bag in bags[40:]]) >= 0.97


def test_each_feature_s_offset_changes_no_score_and_a_constant_one_does_no_harm():
    bags, labels = planted(24, seed=0)
    bags = [np.column_stack([bag, np.zeros(len(bag))]).astype(np.float32) for bag in bags]
    moved = [bag + np.arange(13, dtype=np.float32) for bag in bags]
    models = trained(bags, labels), trained(moved, labels)
    margins = [
        [infer(m, bag).margin for bag in own] for m, own in zip(models, (bags, moved), strict=True)
    ]
    assert margins[0] == pytest.approx(margins[1], abs=0.05)
    assert roc_auc_score(labels, margins[0]) == 1


@pytest.mark.parametrize("n_tiles", [1, 5, 300])
def test_the_counts_make_up_for_uneven_draws(n_tiles):
    rng = np.random.default_rng(0)
    sampler, totals = MixedSampler(rng.permutation(n_tiles), 64, rng), np.zeros(n_tiles)
    for _ in range(3000):
        tiles, ranks, log_counts = sampler.draw()
        totals += np.bincount(tiles, np.exp(log_counts), n_tiles)
        sampler.remember(ranks, -np.abs(tiles - 100.0))
    assert totals / 3000 == pytest.approx(np.ones(n_tiles), abs=0.25)
    assert totals.mean() / 3000 == pytest.approx(1, abs=0.02)


def test_tiles_far_along_or_off_the_usual_axes_come_first():
    rng = np.random.default_rng(0)
    bag = rng.normal(size=(500, 40)).astype(np.float32) * np.r_[[5] * 16, [1] * 24].astype("f4")
    unusualness = Unusualness(torch.tensor(bag), torch.zeros(40), torch.ones(40))
    bag[7, 0], bag[9, 39] = 50, 15
    assert set(unusualness.order(bag)[:2]) == {7, 9}
