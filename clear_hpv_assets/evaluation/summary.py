"""Metrics over all folds: their mean and spread, and the pooled value, each with an interval."""

import numpy as np
import pandas as pd

from clear_hpv_assets.evaluation import intervals
from clear_hpv_assets.evaluation.metrics import METRICS, estimate, measure
from clear_hpv_assets.evaluation.panel import KEYS, Panel, panels, stack

STATISTICS = ["mean", "sd", "ci_low", "ci_high", "pooled", "pooled_low", "pooled_high"]


def summarise(scored: pd.DataFrame, external: bool, seed: int) -> pd.DataFrame:
    """One row for each predictor and level, with `<metric>_<statistic>` columns.

    The mean's interval is Student's over the folds. An external cohort's folds all score the same
    slides, so there it comes from resampling patients. The pooled value takes all folds' cases
    together, and its interval is always over patients.
    """
    names = [f"{metric}_{statistic}" for metric in METRICS for statistic in STATISTICS]
    frames = []
    for panel in panels(scored):
        values = _statistics(panel, external, seed).reshape(len(names), -1)
        n_folds = sum(np.isfinite(cases.score).any(axis=0) for _, cases in panel.folds())
        place = {"level": panel.level, "n_folds": n_folds, "n": panel.n_known()}
        table = pd.DataFrame(place | dict(zip(names, values, strict=True)))
        frames.append(panel.predictors.join(table))
    return stack(frames, [*KEYS, "level", "n_folds", "n", *names])


def _statistics(panel: Panel, external: bool, seed: int) -> np.ndarray:
    """(METRICS, STATISTICS, G). All predictors meet the same resamples."""
    counts = intervals.resample_counts(panel.patient.max() + 1, seed)
    fold_counts = counts if external else counts[:, :1]
    by_fold = np.stack(
        [measure(cases, cases.score, fold_counts) for _, cases in panel.folds()], axis=-1
    )
    over_folds = intervals.over_folds(by_fold, bootstrap=external)
    return np.stack([*over_folds, *estimate(panel, counts)], axis=1)
