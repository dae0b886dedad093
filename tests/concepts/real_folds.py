"""CLAM's ten checkpoints on the paper's patients, and what their concepts measure."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from clear_hpv_assets.concepts.alignment import align
from clear_hpv_assets.concepts.classifiers import fit_classifiers
from clear_hpv_assets.concepts.discovery import discover
from clear_hpv_assets.concepts.states import TileStates
from clear_hpv_assets.explainer import tile_states
from clear_hpv_assets.mil.backbone import Backbone
from clear_hpv_assets.mil.clam_checkpoint import load_clam_checkpoint
from clear_hpv_assets.mil.inference import infer

K = 10
N_FOLDS = 10


@dataclass(frozen=True)
class Cohort:
    table: pd.DataFrame
    """slide_id, case_id, label"""
    bags: list[np.ndarray]
    others: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """Slides from elsewhere, to see which are flagged as unfamiliar."""


@dataclass(frozen=True)
class Fold:
    model: Backbone
    training: np.ndarray
    test: np.ndarray


def paper_cohort(data: Path) -> Cohort:
    table = pd.read_csv(data / "tcga/hnsc/labels.csv")
    files = (data / f"tcga/hnsc/features/{slide}.pt" for slide in table.slide_id)
    bags = [torch.load(file, weights_only=True).numpy() for file in files]
    return Cohort(table.assign(label=table.hpv_status == "HPV+"), bags, {"noise": noise_like(bags)})


def noise_like(bags: list[np.ndarray]) -> list[np.ndarray]:
    """Gaussian noise that has each feature's own mean and spread."""
    x = np.concatenate(bags, dtype=np.float32)
    draws = np.random.default_rng(0).standard_normal((10, 50, x.shape[1]), np.float32)
    return list(x.mean(axis=0) + x.std(axis=0) * draws)


def clam_folds(cohort: Cohort, run: Path) -> Iterator[Fold]:
    for fold in range(N_FOLDS):
        split = pd.read_csv(run / f"splits_{fold}.csv")
        model = load_clam_checkpoint(run / f"s_{fold}_checkpoint.pt", cohort.bags[0].shape[1])
        training = cohort.table.slide_id.isin([*split.train, *split.val])
        test = cohort.table.slide_id.isin(split.test)
        yield Fold(model, np.flatnonzero(training), np.flatnonzero(test))


def project(model: Backbone, bags: list[np.ndarray]) -> tuple[list[TileStates], np.ndarray]:
    outputs = [infer(model, bag) for bag in bags]
    states = list(map(tile_states, bags, outputs))
    return states, np.array([out.margin for out in outputs])


def measure(
    cohort: Cohort, folds: Iterator[Fold], methods: list[str], seed: int, scratch: Path
) -> Iterator[tuple[str, str, float]]:
    """(method, measure, value) for each fold, and stability over them all."""
    labels = cohort.table.label.to_numpy()
    concepts: dict[str, list[np.ndarray]] = {}
    for fold in folds:
        states, margins = project(fold.model, cohort.bags)
        others = {name: project(fold.model, bags)[0] for name, bags in cohort.others.items()}
        truth, decided = labels[fold.test], margins[fold.test] > 0
        yield "backbone", "auc", roc_auc_score(truth, margins[fold.test])
        training = [states[row] for row in fold.training]
        found = discover(training, [len(s) for s in training], methods, K, seed, scratch)
        for method, discovered in found.items():
            model, weighting = discovered.model, list(discovered.fractions)[-1]
            held_out = [model.assign(states[row]) for row in fold.test]
            fractions = np.array([slide.fractions[weighting] for slide in held_out])
            for name, classifier in fit_classifiers(
                method,
                discovered.fractions[weighting],
                labels[fold.training],
                margins[fold.training],
            ).items():
                scores = classifier.score(fractions)
                yield method, f"{name} auc", roc_auc_score(truth, scores)
                yield method, f"{name} agreement", np.mean((scores > classifier.cutoff) == decided)
            if model.has_concepts:
                assigned = model.place(TileStates.concatenate(states)).concept
                concepts.setdefault(method, []).append(assigned)
            if method == "aw_h":
                yield "flagged", "held out", np.mean([slide.unfamiliar for slide in held_out])
                for name, slides in others.items():
                    yield "flagged", name, np.mean([model.assign(s).unfamiliar for s in slides])
    for method, assignments in concepts.items():
        yield method, "stability", np.nanmean(align(np.array(assignments), K).stability)
