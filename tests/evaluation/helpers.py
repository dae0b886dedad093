"""Made-up held-out predictions."""

import numpy as np
import pandas as pd


def scored_rows(score, truth, *, method="backbone", cutoff=0.5, fold=0, patients=None, slides=None):
    """One predictor's rows. Slides are s0, s1, ..., each its own patient unless told otherwise."""
    score = np.asarray(score, float)
    slides = [f"s{i}" for i in range(len(score))] if slides is None else slides
    own = method == "backbone"
    truth = pd.array([None if value is None else bool(value) for value in truth], "boolean")
    return pd.DataFrame(
        {
            "fold": fold,
            "backbone": "clam",
            "method": method,
            "weighting": None if own else "plain",
            "classifier": None if own else "rule",
            "target": "label",
            "slide_id": slides,
            "patient_id": slides if patients is None else patients,
            "score": score,
            "cutoff": cutoff,
            "predicted": score > cutoff,
            "truth": truth,
            "label": truth,
        }
    )


def random_scored(seed, n_patients=60, folds=4, external=False, methods=("backbone", "aw_h")):
    """A cohort with tied scores, a cut-off for each fold, and up to three slides a patient."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), rng.integers(1, 4, n_patients))
    truth = (patient // folds) % 3 == 0
    frames = []
    for fold in range(folds):
        held = np.flatnonzero(external | (patient % folds == fold))
        for method in methods:
            cutoff = 0.5 if method == "backbone" else rng.integers(8, 24) / 32
            score = np.round(rng.normal(cutoff - 0.1 + 0.25 * truth[held], 0.2) * 16) / 16
            ids = {"slides": [f"s{i}" for i in held], "patients": [f"p{i}" for i in patient[held]]}
            frames.append(
                scored_rows(score, truth[held], method=method, cutoff=cutoff, fold=fold, **ids)
            )
    return pd.concat(frames, ignore_index=True)


def one(frame, **where):
    """The only row with these values."""
    for column, value in where.items():
        frame = frame[frame[column] == value]
    assert len(frame) == 1
    return frame.iloc[0]
