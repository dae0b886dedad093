"""How rare a tissue the default backbone finds: `python -m benchmarks.rare_tissue`."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness import timed
from benchmarks.planted_bags import planted_bags
from clear_hpv_assets.concepts.classifiers import fit_logistic
from clear_hpv_assets.mil.inference import slide_margin
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.mil.training import train

N_TILES, WIDTH = 10_000, 1536
N_TRAIN, N_TEST = 90, 40
SEEDS = range(3)
CASES = [(0.005, 0.0), (0.002, 0.0), (0.002, 0.02)]
"""The share of the predictive tissue in a positive slide, and of artefacts in every slide."""


def measure(share: float, artefact_share: float, seed: int) -> tuple[float, float, float]:
    """The AUCs of `additive` and of the mean vector, and the seconds of training."""
    cohort = planted_bags(N_TRAIN + N_TEST, N_TILES, WIDTH, share, seed)
    bags, labels = map(list, zip(*cohort, strict=True))
    rng, n_artefacts = np.random.default_rng(seed), round(artefact_share * N_TILES)
    artefacts = 2 * rng.standard_normal((3, WIDTH)).astype(np.float16)
    for bag in bags:
        bag[:n_artefacts] += artefacts[rng.integers(3, size=n_artefacts)]
    sides = bags[2:N_TRAIN], labels[2:N_TRAIN], bags[:2], labels[:2]
    run, seconds = timed(lambda: train("additive", *sides, TrainingSettings(), seed))
    means = np.stack([bag.mean(0, dtype=np.float32) for bag in bags])
    regression = fit_logistic(means[:N_TRAIN], labels[:N_TRAIN], list(map(str, range(N_TRAIN))))
    return (
        roc_auc_score(labels[N_TRAIN:], [slide_margin(run.model, bag) for bag in bags[N_TRAIN:]]),
        roc_auc_score(labels[N_TRAIN:], regression.score(means[N_TRAIN:])),
        seconds,
    )


if __name__ == "__main__":
    for share, artefact_share in CASES:
        ours, regression, seconds = np.array([measure(share, artefact_share, s) for s in SEEDS]).T
        print(
            f"{share:.1%} among {artefact_share:.0%} artefacts: AUC {ours.round(2)}, the mean "
            f"vector's {regression.round(2)}, {seconds.mean():.0f} s of training",
            flush=True,
        )
