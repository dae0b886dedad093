"""The model's metrics within groups of patients, and whether a group stands out."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import fisher_exact

from clear_hpv_assets.evaluation.intervals import Z, resample_counts
from clear_hpv_assets.evaluation.metrics import METRICS, estimate
from clear_hpv_assets.evaluation.panel import patient_panels

OWN_METRICS = [name for name in METRICS if name not in ("recovery", "agreement", "kappa")]
FEWEST_FOR_AUC_TEST = 10
"""Patients of each class, inside the group and outside it."""
_COUNTS = ["n", "n_positive", "n_negative"]
_ELSEWHERE = ["n_positive", "n_negative", "auc", "recall", "specificity"]
_ENDS = ("", "_ci_low", "_ci_high")

Figures = dict[str, float]


def subgroup_metrics(scored: pd.DataFrame, groups: pd.DataFrame, seed: int) -> pd.DataFrame:
    """`scored` has one backbone's rows on the label, and `groups` slide_id, grouping and value.

    `p` tests the group against all other patients, in AUC, sensitivity and specificity. It is the
    least of those three, times the number of tests that its grouping took (Bonferroni).
    """
    rows, n_tests = [], Counter[str]()
    for grouping, own in groups.groupby("grouping"):
        value_of = scored["slide_id"].map(own.set_index("slide_id")["value"])
        values = sorted(value_of.dropna().unique())
        for value in values:
            inside = scored[value_of == value]
            outside = scored[~scored["patient_id"].isin(inside["patient_id"])]
            here, elsewhere = _figures(inside, seed), _figures(outside, seed)
            tests = _p_values(here, elsewhere)
            # Two groups make one comparison.
            n_tests[grouping] += len(tests) if len(values) > 2 or value == values[0] else 0
            rows.append(
                {"grouping": grouping, "value": value, "p": min(tests, default=np.nan)}
                | here
                | {f"{name}_elsewhere": elsewhere[name] for name in _ELSEWHERE}
            )
    columns = [*_COUNTS, *(name + end for name in OWN_METRICS for end in _ENDS)]
    columns += [f"{name}_elsewhere" for name in _ELSEWHERE]
    table = pd.DataFrame(rows, columns=["grouping", "value", *columns, "p"])
    return table.assign(p=(table["p"] * table["grouping"].map(n_tests)).clip(upper=1))


def _figures(scored: pd.DataFrame, seed: int) -> Figures:
    figures = dict.fromkeys(_COUNTS, 0.0) | dict.fromkeys(_ELSEWHERE[2:], np.nan)
    for panel in patient_panels(scored):
        values = estimate(panel, resample_counts(panel.patient.max() + 1, seed))[..., 0]
        for end, row in zip(_ENDS, values, strict=True):
            figures |= {name + end: row[METRICS.index(name)] for name in OWN_METRICS}
        positives, negatives = panel.class_sizes()
        figures |= {"n": positives + negatives, "n_positive": positives, "n_negative": negatives}
    return figures


def _p_values(*sides: Figures) -> list[float]:
    found = []
    for rate, count in (("recall", "n_positive"), ("specificity", "n_negative")):
        if all(side[count] for side in sides):
            right = [round(side[rate] * side[count]) for side in sides]
            wrong = [side[count] - n for side, n in zip(sides, right, strict=True)]
            found.append(float(fisher_exact([right, wrong]).pvalue))
    if min(side[count] for side in sides for count in _COUNTS[1:]) >= FEWEST_FOR_AUC_TEST:
        # Each interval's reach towards the other stands for its standard error (Newcombe 1998).
        worse, better = sorted(sides, key=lambda side: side["auc"])
        reach = np.hypot(worse["auc_ci_high"] - worse["auc"], better["auc"] - better["auc_ci_low"])
        found.append(float(2 * ndtr(Z * (worse["auc"] - better["auc"]) / max(reach, 1e-12))))
    return found
