"""The few results that a run ends with."""

from collections.abc import Sequence
from typing import Any

from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.views import connect

_HEADLINES = """
    SELECT cohort, backbone, method, classifier, n AS slides, auc,
           auc_ci_low AS low, auc_ci_high AS high, accuracy,
           if(method = 'backbone', NULL, agreement) AS agreement
    FROM (
        FROM ensemble_metrics UNION ALL BY NAME
        SELECT *, auc_mean AS auc, accuracy_mean AS accuracy, agreement_mean AS agreement
        FROM summary ANTI JOIN ensemble_metrics USING (cohort))
    WHERE cohort IN $cohorts AND target = 'label' AND level = 'slide'
    QUALIFY 1 = row_number() OVER (
        PARTITION BY cohort, backbone, method
        ORDER BY weighting,
                 classifier <> if(method IN ('atlas', 'evidence_h'), 'distilled', 'rule'))
    ORDER BY list_position($cohorts, cohort), backbone,
             method <> 'backbone', weighting IS NULL, method
"""


def headline_rows(layout: Layout, cohorts: Sequence[str]) -> list[dict[str, Any]]:
    """One row for each method: attention-weighted where it can be, with its own classifier."""
    with connect(layout) as connection:
        result = connection.execute(_HEADLINES, {"cohorts": list(cohorts)})
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
