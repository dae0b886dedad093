"""`clear-hpv compare`."""

from dataclasses import dataclass

import pandas as pd
from duckdb import DuckDBPyConnection

from clear_hpv_assets.cohorts.ids import patient_key
from clear_hpv_assets.engine.files import open_cohort
from clear_hpv_assets.errors import UserError, listing
from clear_hpv_assets.evaluation.comparisons import paired_difference
from clear_hpv_assets.evaluation.panel import patient_panels
from clear_hpv_assets.report.wording import counted, decimal, p_value
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.scored import read_scored


@dataclass(frozen=True)
class Comparison:
    """Two models' AUCs in the labelled patients whom both scored."""

    a: str
    b: str
    n: int
    n_only_a: int
    n_only_b: int
    auc_a: float
    auc_b: float
    difference: float
    ci_low: float
    ci_high: float
    p: float

    def text(self) -> str:
        better = self.a if self.difference > 0 else self.b
        verdict = f"{better} is better" if self.p < 0.05 else "Neither is shown to be better"
        gap, low, high = (decimal(each, 3) for each in (self.difference, self.ci_low, self.ci_high))
        left_out = {self.a: self.n_only_a, self.b: self.n_only_b}
        return "\n".join(
            [
                f"In {counted(self.n, 'common patient')}, {self.a} has AUC {self.auc_a:.3f} and "
                f"{self.b} has {self.auc_b:.3f}.",
                f"{verdict}: the difference is {gap} (95% interval {low} to {high}, "
                f"{p_value(self.p)}).",
                *(
                    f"Left out: {counted(n, 'patient')} of {k} alone."
                    for k, n in left_out.items()
                    if n
                ),
                "The interval is for these trained models. Another seed can move an AUC too.",
            ]
        )


def compare(layout: Layout, connection: DuckDBPyConnection, a: str, b: str) -> Comparison:
    one, other = (_patients(layout, connection, name) for name in (a, b))
    common = one.index.intersection(other.index)
    truth = one["truth"][common]
    if len(differing := common[truth != other["truth"][common]]):
        raise UserError(
            f"{a} and {b} give {len(differing)} of their {len(common)} common patients different "
            f"labels: {listing(one['patient_id'][differing])}. Compare cohorts with one label, "
            "and the same `positive`."
        )
    if min(truth.sum(), (1 - truth).sum()) < 2:
        raise UserError(
            f"{a} and {b} have {truth.sum():.0f} positive and {(1 - truth).sum():.0f} negative "
            "patients in common. A paired comparison needs at least two of each."
        )
    keys = {"backbone": "", "target": "label", "weighting": None, "classifier": None}
    cases = keys | {"patient_id": common, "slide_id": common, "cutoff": 0.5, "predicted": False}
    # An ensemble has only fold 0, so these differ if either cohort was cross-validated.
    cases["fold"] = one["fold"][common] + other["fold"][common]
    both = pd.concat(
        each.loc[common].assign(**cases, method=m) for m, each in enumerate((one, other))
    )
    found = paired_difference(next(patient_panels(both.reset_index(drop=True))), 0, 1, seed=0)
    return Comparison(a, b, len(common), len(one) - len(common), len(other) - len(common), *found)


def _patients(layout: Layout, connection: DuckDBPyConnection, model: str) -> pd.DataFrame:
    """Of `cohort` or `cohort:backbone`: each labelled patient's mean score and truth."""
    name, _, backbone = model.partition(":")
    cohort = open_cohort(layout, name)
    rows = read_scored(connection, name, ensemble=cohort.scored_by is not None)
    rows = rows.query("method == 'backbone' and target == 'label'")
    if (backbone := backbone or cohort.backbones[0]) not in set(rows["backbone"]):
        raise UserError(
            f"The cohort {name!r} has no results of {backbone!r}. List it under `backbones`, and "
            f"run `clear-hpv run {name}`."
        )
    rows = rows[rows["backbone"] == backbone].dropna(subset="truth").astype({"truth": float})
    return rows.groupby(rows["patient_id"].map(patient_key).rename("key")).agg(
        fold=("fold", "first"),
        patient_id=("patient_id", "first"),
        score=("score", "mean"),
        truth=("truth", "first"),
    )
