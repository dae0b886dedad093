"""Held-out predictions laid side by side, so that all predictors are measured at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

KEYS = ["backbone", "method", "weighting", "classifier", "target"]
CROSS_VALIDATION_WIDENING = 1.15
"""Each patient also trains the others' models, which resampling the scores cannot show. With this
factor the intervals of `benchmarks.coverage` hold."""


@dataclass(frozen=True)
class Panel:
    """What the G predictors of one backbone and target say about n cases.

    A case is a slide, or a patient, in one fold. NaN marks a truth that is unknown, and a case
    that a predictor did not score.
    """

    predictors: pd.DataFrame  # KEYS, one row for each column of the matrices
    level: str
    fold: np.ndarray  # (n,)
    patient: np.ndarray  # (n,) numbered from 0 in the order of their ids
    unit: np.ndarray  # (n,) the slide's or the patient's number
    truth: np.ndarray  # (n,) 0, 1 or NaN
    score: np.ndarray  # (n, G)
    lead: np.ndarray  # (n, G) score minus cut-off
    ranking: np.ndarray  # (n, G) what orders the cases of different folds
    predicted: np.ndarray  # (n, G) 0, 1 or NaN

    def only(self, rows: np.ndarray) -> "Panel":
        """The cases that a mask (n,) picks."""
        names = ("fold", "patient", "unit", "truth", "score", "lead", "ranking", "predicted")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def column(self, method: str, weighting: str | None, classifier: str | None) -> int | None:
        """That predictor's, if the panel has it."""
        named = self.predictors[["method", "weighting", "classifier"]].fillna("").to_numpy()
        found = np.flatnonzero((named == [method, weighting or "", classifier or ""]).all(axis=1))
        return int(found[0]) if len(found) else None

    def folds(self) -> Iterator[tuple[int, "Panel"]]:
        """Each fold with its own cases."""
        for fold in np.unique(self.fold):
            yield int(fold), self.only(self.fold == fold)

    @property
    def widening(self) -> float:
        """The factor on an AUC's standard error, where each fold holds other patients."""
        tested = len(set(zip(self.fold, self.patient, strict=True)))
        is_cross_validated = tested < len(set(self.fold)) * len(set(self.patient))
        return CROSS_VALIDATION_WIDENING if is_cross_validated else 1.0

    def class_sizes(self) -> tuple[int, int]:
        """How many patients are positive, and how many negative."""
        positive, negative = (len(set(self.patient[self.truth == side])) for side in (1, 0))
        return positive, negative

    def n_known(self) -> np.ndarray:
        """For each predictor, how many distinct slides or patients of known truth it scored."""
        counted = np.isfinite(self.score) & np.isfinite(self.truth)[:, None]
        return np.array([len(np.unique(self.unit[column])) for column in counted.T])


def panels(scored: pd.DataFrame) -> Iterator[Panel]:
    """The slides' panel and the patients' panel of each backbone and target."""
    for _, rows in scored.groupby(["backbone", "target"], dropna=False, observed=True):
        slides = _slide_panel(rows)
        yield slides
        yield _patient_panel(slides)


def patient_panels(scored: pd.DataFrame) -> Iterator[Panel]:
    return (panel for panel in panels(scored) if panel.level == "patient")


def as_floats(values: pd.Series) -> np.ndarray:
    """Numbers or nullable booleans as floats, with NaN for what is missing."""
    return values.to_numpy(dtype=np.float64, na_value=np.nan)


def stack(frames: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """The frames one below the other. Without any, the columns are still there."""
    if not frames:
        return pd.DataFrame(columns=columns)
    return pd.concat(frames, ignore_index=True)[columns]


def _slide_panel(rows: pd.DataFrame) -> Panel:
    column = rows.groupby(KEYS, dropna=False, observed=True).ngroup().to_numpy()
    case = rows.groupby(["fold", "slide_id"], observed=True).ngroup().to_numpy()
    predictors = rows[KEYS].iloc[np.unique(column, return_index=True)[1]]
    cases = rows.iloc[np.unique(case, return_index=True)[1]]

    def matrix(values: np.ndarray) -> np.ndarray:
        wide = np.full((len(cases), len(predictors)), np.nan)
        wide[case, column] = values
        return wide

    score = as_floats(rows["score"])
    if np.count_nonzero(np.isfinite(matrix(score))) != len(rows):
        raise ValueError("A predictor must give one finite score for a slide in a fold.")
    lead = score - as_floats(rows["cutoff"])
    # These scores mean the same in every fold, wherever an operating point puts their cut-offs.
    is_model = (rows["method"] == "backbone") & (rows["target"] == "label")
    has_one_scale = is_model | rows["classifier"].isin(["distilled"])
    return Panel(
        predictors=predictors.reset_index(drop=True),
        level="slide",
        fold=cases["fold"].to_numpy(),
        patient=pd.factorize(cases["patient_id"], sort=True)[0],
        unit=pd.factorize(cases["slide_id"])[0],
        truth=as_floats(cases["truth"]),
        score=matrix(score),
        lead=matrix(lead),
        ranking=matrix(np.where(has_one_scale, score, lead)),
        predicted=matrix(as_floats(rows["predicted"])),
    )


def _patient_panel(slides: Panel) -> Panel:
    def mean(values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values).groupby([slides.fold, slides.patient]).mean()

    truth = mean(slides.truth)[0]
    patient = truth.index.get_level_values(1).to_numpy()
    lead = mean(slides.lead).to_numpy()
    return Panel(
        predictors=slides.predictors,
        level="patient",
        fold=truth.index.get_level_values(0).to_numpy(),
        patient=patient,
        unit=patient,
        truth=truth.where(truth.isin([0, 1])).to_numpy(),  # slides that disagree give no truth
        score=mean(slides.score).to_numpy(),
        lead=lead,
        ranking=mean(slides.ranking).to_numpy(),
        predicted=np.where(np.isnan(lead), np.nan, lead > 0),
    )
