"""Ten-fold training against CLAM's way, on large synthetic slides and on the paper's patients.

The baseline takes its folds in series, with every core as a thread. Ours takes one fold a core.
At full size the baseline needs hours, so there a few epochs are timed and scaled, and AUC and the
number of epochs come from slides with as many tiles but narrower features and layers.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.clam_baseline import MIN_EPOCHS, Recipe, Slides, Trainer
from benchmarks.harness import Row, timed
from benchmarks.planted_bags import planted_bags
from clear_hpv_assets.mil.inference import slide_margin
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.mil.training import TrainingRun, train

CORES = min(2, os.cpu_count() or 1)
FOLDS = 10
N_TILES, WIDTH = 10_000, 1536
N_TRAIN, N_VAL, N_TEST = 79, 11, 60
"""A fold of 100 slides, with a larger test side to steady its AUC."""
TELLING_SHARES = (0.005, 0.02, 0.25)
NARROW = Recipe(
    128,
    hidden_width=64,
    attention_width=32,
    learning_rate=1e-3,
    max_epochs=MIN_EPOCHS,
    solved_loss=0.01,
)
"""Narrow layers learn more slowly, which the higher rate makes up for."""
SEEDS = 3
AUC_TOLERANCE = 0.02


@dataclass(frozen=True)
class Fold:
    train: Slides
    val: Slides
    test: Slides = ()


@dataclass(frozen=True)
class Outcome:
    auc: float
    epochs: int


def run(scratch: Path) -> Iterator[Row]:
    yield from _large_rows(scratch)
    if data := os.environ.get("CLEAR_HPV_TEST_DATA"):
        yield _hnsc_row(scratch, Path(data) / "tcga")
    else:
        print("Training on tcga/hnsc is skipped: CLEAR_HPV_TEST_DATA is not set.", file=sys.stderr)


def baseline_seconds(scratch: Path) -> float:
    """CLAM's way on 100 slides x 10,000 tiles x 1,536, scaled from epochs on eight such slides."""
    return FOLDS * MIN_EPOCHS * _scaled_up(_baseline_epoch_seconds(_timing_fold(scratch), WIDTH, 2))


def _large_rows(scratch: Path) -> Iterator[Row]:
    their_seconds = baseline_seconds(scratch)
    folds = [_narrow_fold(scratch, share) for share in TELLING_SHARES]
    with _workers(CORES, threads=1) as pool:
        timing_folds = [_timing_fold(scratch)] * CORES
        epoch_seconds = _scaled_up(max(pool.map(_our_epoch_seconds, timing_folds)))
        theirs = [pool.submit(_their_outcome, fold, NARROW, 0) for fold in folds]
        ours = [pool.submit(_our_outcome, fold, NARROW, 0) for fold in folds]
    for share, their_job, our_job in zip(TELLING_SHARES, theirs, ours, strict=True):
        their, our = their_job.result(), our_job.result()
        our_seconds = FOLDS / CORES * our.epochs * epoch_seconds
        yield Row(
            case=f"10-fold training, 100 x {N_TILES:,} x {WIDTH:,}, telling tissue {share:.1%}",
            baseline=f"{their_seconds:,.0f} s (timed epochs, scaled to {MIN_EPOCHS} a fold)",
            ours=f"{our_seconds:,.0f} s (timed epochs, scaled to the narrow run's {our.epochs})",
            ratio=their_seconds / our_seconds,
            target="10x",
            agreement=f"AUC {our.auc:.3f} against {their.auc:.3f}, on one narrow fold "
            f"({NARROW.in_features} features, h of {NARROW.hidden_width})",
            agrees=our.auc >= their.auc - AUC_TOLERANCE,
        )


def _hnsc_row(scratch: Path, tcga: Path) -> Row:
    positive = pd.read_csv(tcga / "hnsc/labels.csv", index_col="slide_id").hpv_status == "HPV+"
    features = tcga / "hnsc/features"
    bags = [
        torch.load(features / f"{each}.pt", weights_only=True).numpy() for each in positive.index
    ]
    slides = pd.Series(_write(scratch / "hnsc", zip(bags, positive, strict=True)), positive.index)
    folds = []
    for index in range(FOLDS):
        splits = pd.read_csv(tcga / f"clam_run/splits_{index}.csv")
        folds.append(Fold(*(list(slides[splits[s].dropna()]) for s in ("train", "val", "test"))))
    recipe = Recipe(bags[0].shape[1])

    their_epoch_seconds = _baseline_epoch_seconds(folds[0], recipe.in_features, n_epochs=10)
    with _workers(CORES, threads=1) as pool:

        def all_folds(outcome: Callable[[Fold, Recipe, int], Outcome], seed: int) -> list[Outcome]:
            seeds = range(seed * FOLDS, (seed + 1) * FOLDS)
            return list(pool.map(outcome, folds, [recipe] * FOLDS, seeds))

        theirs = [each for seed in range(SEEDS) for each in all_folds(_their_outcome, seed)]
        ours, our_seconds = timed(lambda: [all_folds(_our_outcome, seed) for seed in range(SEEDS)])
    their_epochs = sum(outcome.epochs for outcome in theirs) // SEEDS
    their_seconds, our_seconds = their_epochs * their_epoch_seconds, our_seconds / SEEDS

    original = pd.read_csv(tcga / "clam_run/expected.csv").groupby("fold")
    original_auc = np.mean(
        [roc_auc_score(positive[f.slide_id], f.probability) for _, f in original]
    )
    their_auc = np.mean([outcome.auc for outcome in theirs])
    our_auc = np.mean([outcome.auc for seed in ours for outcome in seed])
    return Row(
        case="10-fold training, tcga/hnsc",
        baseline=f"{their_seconds:.0f} s (10 timed epochs, scaled to the {their_epochs} it ran)",
        ours=f"{our_seconds:.0f} s",
        ratio=their_seconds / our_seconds,
        target="4x",
        agreement=f"AUC {our_auc:.3f} against {their_auc:.3f}, each over {SEEDS} seeds; one run "
        f"of the original CLAM gave {original_auc:.3f}",
        agrees=bool(our_auc >= their_auc - AUC_TOLERANCE),
    )


def _write(folder: Path, cohort: Iterable[tuple[np.ndarray, bool]]) -> Slides:
    """Store each bag as both sides read it: a float32 `.pt`, and a float16 `.npy` beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    slides = []
    for index, (bag, label) in enumerate(cohort):
        path = folder / f"{index}.pt"
        torch.save(torch.from_numpy(bag).float(), path)
        np.save(path.with_suffix(".npy"), bag.astype(np.float16, copy=False))
        slides.append((path, label))
    return slides


def _timing_fold(scratch: Path) -> Fold:
    """Eight full-size slides, split as a whole fold is."""
    slides = _write(scratch / "timing", planted_bags(8, N_TILES, WIDTH, telling_share=0.25))
    return Fold(train=slides[:7], val=slides[7:])


def _scaled_up(timing_fold_seconds: float) -> float:
    return timing_fold_seconds * (N_TRAIN + N_VAL) / 8


def _narrow_fold(scratch: Path, share: float) -> Fold:
    cohort = planted_bags(N_TRAIN + N_VAL + N_TEST, N_TILES, NARROW.in_features, share)
    slides = _write(scratch / f"narrow_{share}", cohort)
    return Fold(slides[:N_TRAIN], slides[N_TRAIN:-N_TEST], slides[-N_TEST:])


def _workers(count: int, threads: int) -> Executor:
    return ProcessPoolExecutor(count, get_context("spawn"), _use_cpu, (threads,))


def _use_cpu(threads: int) -> None:
    # The baseline runs on the CPU, so a GPU would make the comparison unfair.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(threads)


def _baseline_epoch_seconds(fold: Fold, in_features: int, n_epochs: int) -> float:
    with _workers(1, threads=CORES) as pool:
        return pool.submit(
            _their_epoch_seconds, fold, Recipe(in_features, max_epochs=n_epochs)
        ).result()


def _their_epoch_seconds(fold: Fold, recipe: Recipe) -> float:
    trainer = Trainer(recipe, seed=0)
    trainer.epoch(fold.train, fold.val)
    n_epochs, seconds = timed(lambda: trainer.fit(fold.train, fold.val))
    return seconds / n_epochs


def _our_epoch_seconds(fold: Fold) -> float:
    settings = TrainingSettings(min_epochs=8, max_epochs=8)
    _, seconds = timed(lambda: _train(fold, settings, seed=0))
    return seconds / settings.max_epochs


def _their_outcome(fold: Fold, recipe: Recipe, seed: int) -> Outcome:
    trainer = Trainer(recipe, seed)
    epochs = trainer.fit(fold.train, fold.val)
    margins = trainer.logits(fold.test).diff().flatten()
    return Outcome(roc_auc_score([label for _, label in fold.test], margins), epochs)


def _our_outcome(fold: Fold, recipe: Recipe, seed: int) -> Outcome:
    settings = TrainingSettings(
        hidden_width=recipe.hidden_width,
        attention_width=recipe.attention_width,
        learning_rate=recipe.learning_rate,
    )
    trained = _train(fold, settings, seed)
    bags, labels = _mapped(fold.test)
    margins = [slide_margin(trained.model, bag) for bag in bags]
    return Outcome(roc_auc_score(labels, margins), len(trained.val_losses))


def _train(fold: Fold, settings: TrainingSettings, seed: int) -> TrainingRun:
    return train("clam", *_mapped(fold.train), *_mapped(fold.val), settings, seed)


def _mapped(slides: Slides) -> tuple[list[np.ndarray], list[bool]]:
    bags = [np.load(path.with_suffix(".npy"), mmap_mode="r") for path, _ in slides]
    return bags, [label for _, label in slides]
