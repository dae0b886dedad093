"""Linear classifiers of a slide's fractions, and the references that they are compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import rankdata
from sklearn import config_context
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
    """A weighted sum. A score above the cut-off is positive, or at high risk.

    A number has no cut-off. Nor have several classes, each with a column of weights and a bias.
    """

    weights: np.ndarray
    bias: float | np.ndarray
    cutoff: float | None
    logistic: bool = False
    """Whether the score is a probability: the sigmoid of the sum, or the softmax of the sums."""

    def sums(self, fractions: np.ndarray) -> np.ndarray:
        return np.asarray(fractions, np.float64) @ self.weights + self.bias

    def link(self, sums: np.ndarray) -> np.ndarray:
        if not self.logistic:
            return sums
        return softmax(sums, axis=-1) if self.weights.ndim > 1 else expit(sums)

    def score(self, fractions: np.ndarray) -> np.ndarray:
        """(n,), or (n, classes), from (n, K)."""
        scores = self.link(self.sums(fractions))
        # Rounded, or 0.1 + 0.2 would outrank 0.3, and a cut-off could fall between the two.
        return scores if self.cutoff is None else scores.round(12)

    def to_dict(self) -> dict[str, Any]:
        arrays = {"weights": self.weights.tolist(), "bias": np.asarray(self.bias).tolist()}
        return vars(self) | arrays

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        arrays = {name: np.array(values[name], np.float64)[()] for name in ("weights", "bias")}
        return cls(**{**values, **arrays})


def fit_classifiers(
    method: str, fractions: np.ndarray, truth: np.ndarray, margins: np.ndarray | None
) -> dict[str, LinearClassifier]:
    """`rule`, `logistic` and, given the backbone's margins (n,), `distilled`.

    `fractions` (n, K) and `truth` (n,) are the training side's, which must hold both classes.
    A method without concepts has `rule` only: the one column with the best AUC.
    """
    fractions, truth = _checked(fractions, np.asarray(truth, bool))
    if not model_class(method).has_concepts:
        best_column = _aucs(fractions, truth).argmax()
        return {"rule": _with_cutoff(np.eye(fractions.shape[1])[best_column], 0, fractions, truth)}
    counts = fractions[truth].mean(axis=0) > fractions[~truth].mean(axis=0)
    classifiers = {
        "rule": _with_cutoff(counts.astype(np.float64), 0, fractions, truth),
        "logistic": plain_logistic(fractions, truth),
    }
    if margins is not None:
        classifiers["distilled"] = distil(fractions, margins, 0.0)
    return classifiers


def distil(fractions: np.ndarray, margins: np.ndarray, cutoff: float | None) -> LinearClassifier:
    """Weighs the fractions to imitate the backbone. Several classes get probabilities."""
    ridge = RidgeCV(RIDGE_PENALTIES).fit(fractions, margins)
    return LinearClassifier(ridge.coef_.T, ridge.intercept_, cutoff, logistic=margins.ndim > 1)


def fit_probability_reference(probabilities: np.ndarray, truth: np.ndarray) -> LinearClassifier:
    """Scores an (n, 1) column as p or 1 - p, whichever ranks the training side better."""
    column, truth = _checked(np.reshape(probabilities, (-1, 1)), np.asarray(truth, bool))
    weight, bias = (1.0, 0.0) if _aucs(column, truth)[0] >= 0.5 else (-1.0, 1.0)
    return _with_cutoff(np.array([weight]), bias, column, truth)


def fit_logistic(
    vectors: np.ndarray, truth: np.ndarray, patients: Sequence[str]
) -> LinearClassifier:
    """Logistic regression on any (n, D) vectors, standardised so that their unit is immaterial.

    `truth` is true or false, or the numbers of several classes. The penalty is tuned by
    cross-validation over the rows' patients. Where no penalty beats a constant it is that constant:
    held-out folds would rank a fit to noise below chance.
    """
    vectors, truth = _checked(vectors, truth)
    scaler = StandardScaler().fit(vectors)
    standard = scaler.transform(vectors)
    # In fits this small, scikit-learn's checks of the input take longer than the fit.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        c = _tuned_c(standard, truth, patients)
    fitted = plain_logistic(standard, truth, c or LOGISTIC_CS[0])
    if not c:
        return replace(fitted, weights=0 * fitted.weights, bias=0 * fitted.bias)
    weights = (fitted.weights.T / scaler.scale_).T
    return replace(fitted, weights=weights, bias=fitted.bias - scaler.mean_ @ weights)


def plain_logistic(vectors: np.ndarray, truth: np.ndarray, c: float = 1.0) -> LinearClassifier:
    # The classes weigh alike, as in the backbone's training. Or a rare one is never predicted.
    fitted = LogisticRegression(C=c, class_weight="balanced", max_iter=2000).fit(vectors, truth)
    if len(fitted.classes_) > 2:
        return LinearClassifier(fitted.coef_.T, fitted.intercept_, None, logistic=True)
    return LinearClassifier(fitted.coef_[0], float(fitted.intercept_[0]), 0.5, logistic=True)


def _checked(vectors: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vectors, truth = np.asarray(vectors, np.float64), np.asarray(truth)
    if vectors.ndim != 2 or truth.shape != (len(vectors),) or not np.isfinite(vectors).all():
        raise ValueError(f"Expected a finite row for each of {len(truth)} slides: {vectors.shape}")
    if len(set(truth)) < 2:
        raise ValueError("A classifier needs training slides of both classes")
    return vectors, truth


def _tuned_c(vectors: np.ndarray, truth: np.ndarray, patients: Sequence[str]) -> float:
    """The C with the lowest log loss on patients left out, or 0. All classes weigh alike."""
    sizes = [len(set(np.array(patients)[truth == each])) for each in set(truth)]
    if (n_folds := min(_TUNING_FOLDS, *sizes)) < 2:
        return float(np.median(LOGISTIC_CS))
    # Turning the axes changes no fit, and leaves no more columns than rows.
    left, lengths, _ = np.linalg.svd(vectors, full_matrices=False)
    turned, weights = left * lengths, compute_sample_weight("balanced", truth)
    folds = [
        (LogisticRegression(max_iter=2000, warm_start=True), *sides)
        for sides in StratifiedGroupKFold(n_folds).split(turned, truth, patients)
        if len(set(truth[sides[0]])) == len(sizes) and len(sides[1])
    ]
    balanced = [compute_sample_weight("balanced", truth[fitted]) for _, fitted, _ in folds]
    best, least = 0.0, np.log(len(sizes)) - 1e-9
    scores = np.full((len(truth), len(sizes)), 1 / len(sizes))
    for c in LOGISTIC_CS:
        for (model, fitted, left_out), own in zip(folds, balanced, strict=True):
            model.set_params(C=c).fit(turned[fitted], truth[fitted], own)
            scores[left_out] = model.predict_proba(turned[left_out])
        if (loss := log_loss(truth, scores, sample_weight=weights)) < least:
            best, least = float(c), loss
        elif loss > least + _PAST_THE_BEST:
            break
    return best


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
