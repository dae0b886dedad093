"""The paper's six metrics, its recovery score, and agreement with the backbone."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from clear_hpv_assets.evaluation.intervals import ratio
from clear_hpv_assets.evaluation.panel import KEYS, Panel, panels, stack

METRICS = ["accuracy", "auc", "precision", "recall", "specificity", "f1", "recovery", "agreement"]


def fold_metrics(scored: pd.DataFrame) -> pd.DataFrame:
    """Each predictor's metrics in each fold, for slides and for patients. Undefined is NaN.

    `scored` has fold, KEYS, slide_id, patient_id, score, cutoff, predicted and truth. In the
    result, `n` counts the slides or patients whose truth is known.
    """
    frames = []
    for panel in panels(scored):
        once = np.ones((panel.patient.max() + 1, 1), np.float32)
        for fold, cases in panel.folds():
            values = measure(cases, cases.score, once)[..., 0]
            place = {"fold": fold, "level": panel.level, "n": cases.n_known()}
            table = pd.DataFrame(place | dict(zip(METRICS, values, strict=True)))
            frames.append(panel.predictors.join(table)[np.isfinite(cases.score).any(axis=0)])
    return stack(frames, ["fold", *KEYS, "level", "n", *METRICS])


def measure(panel: Panel, ranking: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """METRICS of every predictor in every resample, (8, G, B).

    `ranking` (n, G) orders the cases for the AUC. `counts` (patients, B) says how often each
    patient's cases count; its first column is the sample itself.
    """
    weights = counts[panel.patient]

    def total(cases: np.ndarray) -> np.ndarray:
        return (cases.T.astype(np.float32) @ weights).astype(np.float64)

    positive, negative = panel.truth[:, None] == 1, panel.truth[:, None] == 0
    yes, no = panel.predicted == 1, panel.predicted == 0
    tp, fn = total(positive & yes), total(positive & no)
    fp, tn = total(negative & yes), total(negative & no)
    # Without positives, precision and F1 could only be 0, whatever the predictor is worth.
    any_positive = tp + fn > 0
    wins = np.stack([_wins(scores, panel.truth, weights) for scores in ranking.T])
    six = np.stack(
        [
            ratio(tp + tn, tp + fn + fp + tn),
            ratio(wins, (tp + fn) * (fp + tn)),
            ratio(tp, (tp + fp) * any_positive),
            ratio(tp, tp + fn),
            ratio(tn, tn + fp),
            ratio(2 * tp, (2 * tp + fp + fn) * any_positive),
        ]
    )

    values = np.concatenate([six, _against_backbone(panel, six, total)])
    # Every resample would hold the same one patient, whose luck the interval would then ignore.
    if min(len(np.unique(panel.patient[panel.truth == side])) for side in (0, 1)) < 2:
        values[METRICS.index("auc"), :, 1:] = np.nan
    return values


def _against_backbone(
    panel: Panel, six: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Recovery and agreement, (2, G, B)."""
    backbone = np.flatnonzero(panel.predictors["method"] == "backbone")
    if len(backbone) == 0:
        return np.full_like(six[:2], np.nan)
    gaps = six - six[:, backbone]
    distance = np.sqrt(np.nansum(gaps**2, axis=0))
    recovery = np.where(np.isnan(gaps).all(axis=0), np.nan, 1 / (1 + distance))
    differences = panel.predicted - panel.predicted[:, backbone]
    agreement = ratio(total(differences == 0), total(np.isfinite(differences)))
    return np.stack([recovery, agreement])


def _wins(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mann and Whitney's U in each resample, (B,): pairs ranked rightly, and half of the ties."""
    scored = np.isfinite(scores)
    positives = np.flatnonzero(scored & (truth == 1))
    negatives = np.flatnonzero(scored & (truth == 0))
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.zeros((len(negatives) + 1, weights.shape[1]), np.float32)
    np.cumsum(weights[negatives], axis=0, out=below[1:])
    beaten = below[np.searchsorted(scores[negatives], scores[positives], side="left")]
    beaten += below[np.searchsorted(scores[negatives], scores[positives], side="right")]
    beaten *= weights[positives]
    return beaten.sum(axis=0, dtype=np.float64) / 2
