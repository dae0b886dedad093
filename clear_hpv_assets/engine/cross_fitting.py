"""What is fitted on held-out predictions: for each fold, on those of the other folds' patients."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from clear_hpv_assets.cohorts.settings import OperatingPoint
from clear_hpv_assets.concepts.classifiers import fit_logistic
from clear_hpv_assets.concepts.settings import in_leading_order
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.evaluation.calibration import cutoff_for, fit_sigmoid, log_odds
from clear_hpv_assets.evaluation.covariates import encode
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.tables import Row, write_rows

_SHARED = ["fold", "backbone", "target", "slide_id", "margin", "bias"]


def write_cross_fits(plan: Plan, scored: pd.DataFrame, folder: Path) -> None:
    """The calibrators, and the predictors that read covariates."""
    calibrators: list[Row] = []
    predictions: list[Row] = []
    risks: list[Row] = []
    for rows in _main_rows(plan, scored):
        if rows["target"].iloc[0] == "label":
            calibrators += fit_calibrators(rows, plan.cohort.operating_point)
        if plan.cohort.covariates:
            covariates = covariates_of(plan, rows["slide_id"])
            predictions += predict_from_covariates(rows, covariates)
            risks += _risks(plan, rows, covariates)
    write_rows(folder, schemas.CALIBRATORS, calibrators)
    write_rows(folder, schemas.PREDICTIONS, predictions)
    write_rows(folder, schemas.SURVIVAL_RISKS, risks)


def covariates_of(plan: Plan, slide_ids: "pd.Series[str]") -> pd.DataFrame:
    """A row for each of those slides."""
    values = [plan.embedded[slide_id].entry.covariates for slide_id in slide_ids]
    return pd.DataFrame(values, index=range(len(values)))


def fit_calibrators(rows: pd.DataFrame, point: OperatingPoint | None) -> Iterator[Row]:
    """From the backbone's rows on the label. The ensemble's, of no fold, takes every patient."""
    sides = {fold: others for fold, _, others in _folds(rows)}
    for fold, others in (sides | {None: np.ones(len(rows), bool)}).items():
        fitted = rows[others]
        slopes, intercept = _sigmoid(fitted, fitted[["margin"]].to_numpy())
        cutoff = 0.5
        if point:
            scores = fitted[fitted["truth"] == point.label].groupby("patient_id")["score"].mean()
            cutoff = cutoff_for(scores.to_numpy(), point.share, above=point.label)
        if fitted.empty:  # CLAM's splits may have one fold only.
            slopes = np.ones(1)
        keys = {"backbone": rows["backbone"].iloc[0], "fold": fold}
        yield keys | {"slope": slopes[0], "intercept": intercept, "cutoff": cutoff}


def predict_from_covariates(rows: pd.DataFrame, covariates: pd.DataFrame) -> Iterator[Row]:
    """`covariates` alone, and `combined` with the held-out scores in `rows`."""
    truth, patients = rows["truth"].fillna(False).to_numpy(bool), rows["patient_id"].to_numpy()
    folds = [each for each in _folds(rows) if len(set(truth[each[2]])) == 2]
    alone = np.full(len(rows), 0.5)
    for _, tested, others in folds:
        if (design := encode(covariates, others)).size:
            model = fit_logistic(design[others], truth[others], list(patients[others]))
            alone[tested] = model.score(design[tested])
    logits = log_odds(np.column_stack([alone, rows["score"]]))
    for _, tested, others in folds:
        slopes, intercept = _sigmoid(rows[others], logits[others])
        prevalence = rows[others].groupby("patient_id")["truth"].first().mean()
        both = expit(logits[tested] @ slopes + intercept)
        for method, scores, cutoff in [
            ("covariates", alone[tested], 0.5),
            ("combined", both, prevalence),
        ]:
            keys = {"method": method, "weighting": None, "classifier": "logistic", "cutoff": cutoff}
            own = rows.loc[tested, _SHARED].assign(**keys, score=scores, predicted=scores > cutoff)
            yield from own.to_dict("records")


def _main_rows(plan: Plan, scored: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """For each backbone and target, the rows of the predictor that stands for the slides."""
    leading = in_leading_order(plan.cohort.concepts.methods)[0]
    on_label = (scored["target"] == "label") & (scored["method"] == "backbone")
    on_outcome = (scored["target"] != "label") & (scored["method"] == leading)
    chosen = scored[on_label | on_outcome & scored["classifier"].isin(["logistic"])]
    chosen = chosen.sort_values("weighting", kind="stable")  # `attention`, where there is one.
    chosen = chosen.drop_duplicates(["fold", "backbone", "target", "slide_id"])
    return (rows for _, rows in chosen.groupby(["backbone", "target"]))


def _folds(rows: pd.DataFrame) -> Iterator[tuple[int | None, np.ndarray, np.ndarray]]:
    """Each fold, its rows, and the rows of all other patients whose truth is known."""
    for fold in np.unique(rows["fold"]).tolist():
        tested = (rows["fold"] == fold).to_numpy()
        others = ~rows["patient_id"].isin(rows["patient_id"][tested]) & rows["truth"].notna()
        yield fold, tested, others.to_numpy()


def _sigmoid(rows: pd.DataFrame, logits: np.ndarray) -> tuple[np.ndarray, float]:
    """Each patient weighs the same."""
    weights = 1 / rows.groupby("patient_id")["truth"].transform("size").to_numpy(float)
    return fit_sigmoid(logits, rows["truth"].to_numpy(bool), weights)


def _risks(plan: Plan, rows: pd.DataFrame, covariates: pd.DataFrame) -> Iterator[Row]:
    entries = [plan.embedded[slide_id].entry for slide_id in rows["slide_id"]]
    if (target := rows["target"].iloc[0]) not in entries[0].times:
        return
    from clear_hpv_assets.evaluation.survival import fit_cox  # statsmodels is slow to load.

    time = np.array([entry.times[target] for entry in entries], float)
    event, patients = rows["truth"].to_numpy(float, na_value=np.nan), rows["patient_id"].to_numpy()
    for _, tested, others in _folds(rows):
        if (
            others.any()
            and (design := encode(covariates, others)).size
            and (
                cox := fit_cox(design[others], time[others], event[others], list(patients[others]))
            )
        ):
            risk = design[tested] @ cox[0] + cox[1]
            own = rows.loc[tested, _SHARED].assign(method="covariates", weighting=None)
            yield from own.assign(risk=risk, high_risk=risk > 0).to_dict("records")
