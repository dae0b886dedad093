"""Predictions beside the truth that they are judged by."""

from typing import TYPE_CHECKING

from duckdb import DuckDBPyConnection

if TYPE_CHECKING:
    import pandas as pd

_SCORED = """
    SELECT p.*, s.patient_id, s.label, if(p.target = 'label', s.label, o.value) AS truth
    FROM {} p
    JOIN slides s USING (cohort, slide_id)
    LEFT JOIN outcomes o USING (cohort, slide_id, target)
    WHERE cohort = ? ORDER BY ALL
"""


def of_all_folds(view: str, external: bool) -> str:
    """A view by fold. For an external cohort, the ensemble's rows stand in as its only fold."""
    return f"(SELECT 0 AS fold, * FROM ensemble_{view})" if external else view


def read_scored(connection: DuckDBPyConnection, cohort: str, ensemble: bool) -> "pd.DataFrame":
    """`predictions` or the ensemble's, with patient_id, label and the target's truth."""
    rows = connection.execute(_SCORED.format(of_all_folds("predictions", ensemble)), [cohort]).df()
    return rows.astype({"truth": "boolean", "label": "boolean"})
