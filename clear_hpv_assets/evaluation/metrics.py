"""The paper's six metrics, its recovery score, and those that chance cannot flatter."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from clear_hpv_assets.evaluation.intervals import (
    auc_interval,
    ratio,
    wilson_interval,
)
from clear_hpv_assets.evaluation.panel import KEYS, Panel, panels, stack

METRICS = [
    *("accuracy", "auc", "precision", "recall", "specificity", "f1"),
    *("recovery", "agreement", "kappa", "balanced_accuracy", "npv"),
]
AUC = METRICS.index("auc")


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
    """METRICS of every predictor in every resample, (M, G, B).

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

    more = [(six[3] + six[4]) / 2, ratio(tn, (tn + fn) * any_positive)]
    values = np.concatenate([six, _against_backbone(panel, six, total), more])
    # Every resample would hold the same one patient, whose luck the interval would then ignore.
    if min(panel.class_sizes()) < 2:
        values[AUC, :, 1:] = np.nan
    return values


def estimate(panel: Panel, counts: np.ndarray) -> np.ndarray:
    """Each metric of all the panel's cases together, and its 95% interval, (3, M, G)."""
    values = measure(panel, panel.ranking, counts)
    value = dict(zip(METRICS, values[..., 0], strict=True))
    ends: dict[str, np.ndarray] = {}
    scored, yes = np.isfinite(panel.predicted), panel.predicted == 1
    positive, negative = (scored & (panel.truth[:, None] == side) for side in (1, 0))
    known = positive | negative

    def n(cases: np.ndarray) -> np.ndarray:
        """Kish's effective number: a patient's slides count as one case, of greater weight."""
        sizes = np.stack([np.bincount(panel.patient, own) for own in cases.T])
        return ratio(sizes.sum(axis=1) ** 2, (sizes**2).sum(axis=1))

    shares = {"accuracy": known, "precision": known & yes, "npv": known & ~yes}
    shares |= {"recall": positive, "specificity": negative, "agreement": scored}
    for name, cases in shares.items():
        ends[name] = np.stack(wilson_interval(value[name], n(cases)))
    ends["auc"] = np.stack(auc_interval(values[AUC], n(positive), n(negative), panel.widening))
    # F1 is a function of the share of true positives among all who are, or are called, positive.
    overlap = np.stack(wilson_interval(value["f1"] / (2 - value["f1"]), n(positive | known & yes)))
    ends["f1"] = 2 * overlap / (1 + overlap)
    reach = np.hypot(*(ends[name] - value[name] for name in ("recall", "specificity")))
    ends["balanced_accuracy"] = value["balanced_accuracy"] + reach * [[-0.5], [0.5]]
    # A distance from the backbone is never under 0, so resampling would only push it up.
    ends["recovery"] = np.full_like(ends["auc"], np.nan)
    by_chance = _chance_agreement(panel, lambda cases: cases.sum(axis=0, keepdims=True).T)[:, 0]
    ends["kappa"] = ratio(ends["agreement"] - by_chance, 1 - by_chance).clip(min=-1)
    for name in ("agreement", "kappa"):
        ends[name][:, panel.predictors["method"] == "backbone"] = np.nan
    return np.stack([np.vstack([value[name], ends[name]]) for name in METRICS], axis=1)


def _chance_agreement(panel: Panel, total: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(G, B) how often each predictor would make the backbone's call if both called at random."""
    is_backbone = (panel.predictors["method"] == "backbone").to_numpy()
    model = panel.predicted[:, [is_backbone.argmax()]] if is_backbone.any() else np.nan
    both = np.isfinite(panel.predicted - model)
    own, its = (ratio(total(both & (each == 1)), total(both)) for each in (panel.predicted, model))
    return own * its + (1 - own) * (1 - its)


def _against_backbone(
    panel: Panel, six: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Recovery, agreement and Cohen's kappa, (3, G, B)."""
    backbone = np.flatnonzero(panel.predictors["method"] == "backbone")
    if len(backbone) == 0:
        return np.full_like(six[:3], np.nan)
    gaps = six - six[:, backbone]
    distance = np.sqrt(np.nansum(gaps**2, axis=0))
    recovery = np.where(np.isnan(gaps).all(axis=0), np.nan, 1 / (1 + distance))
    differences = panel.predicted - panel.predicted[:, backbone]
    agreement = ratio(total(differences == 0), total(np.isfinite(differences)))
    by_chance = _chance_agreement(panel, total)
    return np.stack([recovery, agreement, ratio(agreement - by_chance, 1 - by_chance)])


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
