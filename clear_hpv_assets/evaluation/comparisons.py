"""Two predictors' AUCs on the same patients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from clear_hpv_assets.evaluation.intervals import Z, resample_counts, sd_of_defined
from clear_hpv_assets.evaluation.metrics import AUC, measure
from clear_hpv_assets.evaluation.panel import Panel, patient_panels

REFERENCES = ("mean_vector", "site", "covariates")


class Difference(NamedTuple):
    own_auc: float
    reference_auc: float
    difference: float
    ci_low: float
    ci_high: float
    p: float


def paired_difference(panel: Panel, one: int, reference: int, seed: int) -> Difference:
    """Of two columns, on the cases that both scored. Both meet the same resampled patients."""
    panel = panel.only(np.isfinite(panel.score[:, [one, reference]]).all(axis=1))
    counts = resample_counts(panel.patient.max(initial=0) + 1, seed)
    matrices = ("score", "lead", "ranking", "predicted")
    pair = {name: getattr(panel, name)[:, [one, reference]] for name in matrices}
    panel = replace(panel, predictors=panel.predictors.iloc[[one, reference]], **pair)
    aucs = measure(panel, panel.ranking, counts)[AUC]
    gaps = aucs[0] - aucs[1]
    gap, error = gaps[0], panel.widening * sd_of_defined(gaps[1:])
    p = 2 * ndtr(-abs(gap) / np.maximum(error, 1e-12))
    return Difference(*map(float, (*aucs[:, 0], gap, gap - Z * error, gap + Z * error, p)))


def comparisons(scored: pd.DataFrame, leading: str | None, seed: int) -> pd.DataFrame:
    """By patient: what predicts each target against each reference, and what it adds to covariates.

    The backbone predicts the label, and the concepts of the `leading` method an outcome.
    """
    rows = []
    for panel in patient_panels(scored):
        backbone, target = panel.predictors.iloc[0][["backbone", "target"]]
        for pair in _pairs(panel, leading):
            if np.isfinite((found := paired_difference(panel, *pair, seed)).difference):
                rows.append([backbone, target, *panel.predictors["method"][list(pair)], *found])
    columns = ["backbone", "target", "method", "reference", *Difference._fields]
    return pd.DataFrame(rows, columns=columns)


def _main_predictor(panel: Panel, leading: str | None) -> int | None:
    """The column that stands for the slides."""
    if panel.predictors["target"].iloc[0] == "label":
        return panel.column("backbone", None, None)
    columns = (panel.column(leading or "", way, "logistic") for way in ("attention", "plain"))
    return next((column for column in columns if column is not None), None)


def _pairs(panel: Panel, leading: str | None) -> Iterator[tuple[int, int]]:
    main = _main_predictor(panel, leading)
    references = {name: panel.column(name, None, "logistic") for name in REFERENCES}
    pairs = [(main, column) for column in references.values()]
    pairs.append((panel.column("combined", None, "logistic"), references["covariates"]))
    return ((one, other) for one, other in pairs if one is not None and other is not None)
