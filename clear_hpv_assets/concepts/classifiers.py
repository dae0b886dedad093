"""Linear classifiers of a slide's fractions, and the references that they are compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight

from clear_hpv_assets.concepts.methods import model_class

RIDGE_PENALTIES = np.logspace(-3, 1, 9)
LOGISTIC_CS = np.logspace(-4, 1, 11)
"""scikit-learn's C: the inverse of the penalty."""
_TUNING_FOLDS = 5
_PAST_THE_BEST = 0.01
"""In log loss. Weaker penalties from there on would only be worse, and slow to fit."""


@dataclass(frozen=True, eq=False)
class LinearClassifier:
    """Predicts the positive class when the score is above the cut-off."""

    weights: np.ndarray
    bias: float
    cutoff: float
    logistic: bool = False
    """Whether the score is the sigmoid of the weighted sum: a probability."""

    def score(self, fractions: np.ndarray) -> np.ndarray:
        """(n,) from (n, K)."""
        sums = np.asarray(fractions, np.float64) @ self.weights + self.bias
        # Rounded, or 0.1 + 0.2 would outrank 0.3, and a cut-off could fall between the two.
        return (expit(sums) if self.logistic else sums).round(12)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"weights": self.weights.tolist()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{**values, "weights": np.array(values["weights"], np.float64)})


def fit_classifiers(
    method: str, fractions: np.ndarray, truth: np.ndarray, margins: np.ndarray | None
) -> dict[str, LinearClassifier]:
    """`rule`, `logistic` and, given the backbone's margins (n,), `distilled`.

    `fractions` (n, K) and `truth` (n,) are the training side's, which must hold both classes.
    A method without concepts has `rule` only: the one column with the best AUC.
    """
    fractions, truth = _checked(fractions, truth)
    if not model_class(method).has_concepts:
        best_column = _aucs(fractions, truth).argmax()
        return {"rule": _with_cutoff(np.eye(fractions.shape[1])[best_column], 0, fractions, truth)}
    counts = fractions[truth].mean(axis=0) > fractions[~truth].mean(axis=0)
    classifiers = {
        "rule": _with_cutoff(counts.astype(np.float64), 0, fractions, truth),
        "logistic": _logistic(fractions, truth),
    }
    if margins is not None:
        ridge = RidgeCV(RIDGE_PENALTIES).fit(fractions, margins)
        classifiers["distilled"] = LinearClassifier(ridge.coef_, float(ridge.intercept_), 0.0)
    return classifiers


def fit_probability_reference(probabilities: np.ndarray, truth: np.ndarray) -> LinearClassifier:
    """Scores an (n, 1) column as p or 1 - p, whichever ranks the training side better."""
    column, truth = _checked(np.reshape(probabilities, (-1, 1)), truth)
    weight, bias = (1.0, 0.0) if _aucs(column, truth)[0] >= 0.5 else (-1.0, 1.0)
    return _with_cutoff(np.array([weight]), bias, column, truth)


def fit_logistic(
    vectors: np.ndarray, truth: np.ndarray, patients: Sequence[str]
) -> LinearClassifier:
    """Logistic regression on any (n, D) vectors, standardised so that their unit is immaterial.

    Its penalty is tuned by cross-validation over the rows' patients. Where no penalty beats a
    constant it is that constant: held-out folds would rank a fit to noise below chance.
    """
    vectors, truth = _checked(vectors, truth)
    scaler = StandardScaler().fit(vectors)
    standard = scaler.transform(vectors)
    if not (c := _tuned_c(standard, truth, patients)):
        return LinearClassifier(np.zeros(vectors.shape[1]), 0.0, 0.5, logistic=True)
    fitted = _logistic(standard, truth, c)
    weights = fitted.weights / scaler.scale_
    bias = fitted.bias - float(weights @ scaler.mean_)
    return LinearClassifier(weights, bias, fitted.cutoff, logistic=True)


def _checked(vectors: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vectors, truth = np.asarray(vectors, np.float64), np.asarray(truth, bool)
    if vectors.ndim != 2 or truth.shape != (len(vectors),) or not np.isfinite(vectors).all():
        raise ValueError(f"Expected a finite row for each of {len(truth)} slides: {vectors.shape}")
    if truth.all() or not truth.any():
        raise ValueError("A classifier needs training slides of both classes")
    return vectors, truth


def _tuned_c(vectors: np.ndarray, truth: np.ndarray, patients: Sequence[str]) -> float:
    """The C with the lowest log loss on patients left out, or 0. Both classes weigh alike."""
    n_folds = min(_TUNING_FOLDS, *(len(set(np.array(patients)[side])) for side in (truth, ~truth)))
    if n_folds < 2:
        return float(np.median(LOGISTIC_CS))
    # Turning the axes changes no fit, and leaves no more columns than rows.
    left, lengths, _ = np.linalg.svd(vectors, full_matrices=False)
    turned, weights = left * lengths, compute_sample_weight("balanced", truth)
    folds = [
        (LogisticRegression(class_weight="balanced", max_iter=2000, warm_start=True), *sides)
        for sides in StratifiedGroupKFold(n_folds).split(turned, truth, patients)
        if len(set(truth[sides[0]])) == 2 and len(sides[1])
    ]
    best, least, scores = 0.0, np.log(2) - 1e-9, np.full(len(truth), 0.5)
    for c in LOGISTIC_CS:
        for model, fitted, left_out in folds:
            model.set_params(C=c).fit(turned[fitted], truth[fitted])
            scores[left_out] = model.predict_proba(turned[left_out])[:, 1]
        if (loss := log_loss(truth, scores, sample_weight=weights)) < least:
            best, least = float(c), loss
        elif loss > least + _PAST_THE_BEST:
            break
    return best


def _logistic(vectors: np.ndarray, truth: np.ndarray, c: float = 1.0) -> LinearClassifier:
    # The classes weigh alike, as in the backbone's training. Or a rare one is never predicted.
    fitted = LogisticRegression(C=c, class_weight="balanced", max_iter=2000).fit(vectors, truth)
    return LinearClassifier(fitted.coef_[0], float(fitted.intercept_[0]), 0.5, logistic=True)


def _aucs(columns: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The AUC of each column, from the positive slides' mean rank (Mann-Whitney)."""
    mean_ranks = rankdata(columns, axis=0)[truth].mean(axis=0)
    return (mean_ranks - (truth.sum() + 1) / 2) / (~truth).sum()


def _with_cutoff(
    weights: np.ndarray, bias: float, vectors: np.ndarray, truth: np.ndarray
) -> LinearClassifier:
    """Cuts midway between the neighbouring scores where sensitivity + specificity peaks."""
    scores = LinearClassifier(weights, bias, 0.0).score(vectors)
    levels, level = np.unique(scores, return_inverse=True)
    cutoff = levels[0]
    if len(levels) > 1:
        # Youden's J, times both class sizes: whole numbers, so that ties are exact.
        steps = np.bincount(level, np.where(truth, -(~truth).sum(), truth.sum()))
        best = steps.cumsum()[:-1].argmax()
        cutoff = (levels[best] + levels[best + 1]) / 2
    return LinearClassifier(weights, float(bias), float(cutoff))
