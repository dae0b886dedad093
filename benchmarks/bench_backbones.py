"""Training the default backbone against the paper's, on one fold and on every core."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Row, timed
from benchmarks.planted_bags import planted_bags
from benchmarks.rare_tissue import N_TEST, N_TILES, N_TRAIN, WIDTH
from clear_hpv_assets.mil.inference import slide_margin
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.mil.training import train

N_VAL, TELLING_SHARE = 11, 0.005


def run(scratch: Path) -> Iterator[Row]:
    cohort = planted_bags(N_TRAIN + N_TEST, N_TILES, WIDTH, TELLING_SHARE)
    bags, labels = map(list, zip(*cohort, strict=True))
    (their_auc, theirs), (our_auc, ours) = (_fold(n, bags, labels) for n in ("clam", "additive"))
    yield Row(
        f"One fold, {N_TRAIN} x {N_TILES:,} x {WIDTH:,}, planted tissue {TELLING_SHARE:.1%}",
        f"{theirs:.0f} s (`clam`)",
        f"{ours:.0f} s (`additive`)",
        theirs / ours,
        "5x",
        f"AUC {our_auc:.3f} against {their_auc:.3f}",
        our_auc >= their_auc - 0.02,
    )


def _fold(name: str, bags: list[np.ndarray], labels: list[bool]) -> tuple[float, float]:
    sides = bags[N_VAL:N_TRAIN], labels[N_VAL:N_TRAIN], bags[:N_VAL], labels[:N_VAL]
    trained, seconds = timed(lambda: train(name, *sides, TrainingSettings(), 0))
    margins = [slide_margin(trained.model, bag) for bag in bags[N_TRAIN:]]
    return roc_auc_score(labels[N_TRAIN:], margins), seconds
