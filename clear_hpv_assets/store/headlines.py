"""The few results that a run ends with."""

from collections.abc import Sequence
from typing import Any

from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.views import connect, fetch_rows

_HEADLINES = """
    SELECT cohort, backbone, method, classifier, n AS patients, auc, low, high, balanced_accuracy,
           if(method = 'backbone' OR weighting IS NULL, NULL, kappa) AS kappa
    FROM (
        SELECT *, auc_ci_low AS low, auc_ci_high AS high FROM ensemble_metrics UNION ALL BY NAME
        SELECT *, auc_pooled AS auc, auc_pooled_low AS low, auc_pooled_high AS high,
               balanced_accuracy_pooled AS balanced_accuracy, kappa_pooled AS kappa
        FROM summary ANTI JOIN ensemble_metrics USING (cohort))
    WHERE cohort IN $cohorts AND target = 'label' AND level = 'patient'
    QUALIFY 1 = row_number() OVER (
        PARTITION BY cohort, backbone, method
        ORDER BY weighting,
                 classifier <> if(method IN ('atlas', 'evidence_h'), 'distilled', 'rule'))
    ORDER BY list_position($cohorts, cohort), backbone,
             method <> 'backbone', method <> 'atlas', weighting IS NULL, method
"""


def headline_rows(layout: Layout, cohorts: Sequence[str]) -> list[dict[str, Any]]:
    """One row for each method: attention-weighted where it can be, with its own classifier."""
    with connect(layout) as connection:
        return fetch_rows(connection, _HEADLINES, {"cohorts": list(cohorts)})
