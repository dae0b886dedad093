"""Concept discovery as a scikit-learn estimator, for h and attention from any model."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from clear_hpv_assets.concepts.elbow import find_elbow
from clear_hpv_assets.concepts.methods import model_class
from clear_hpv_assets.concepts.model import TrainingSide
from clear_hpv_assets.concepts.settings import ConceptSettings
from clear_hpv_assets.concepts.states import TileStates

PerSlide = Sequence[np.ndarray]


class ConceptDiscovery(TransformerMixin, BaseEstimator):
    """Learns concepts from slides' tiles, and describes each slide by its concept fractions.

    Every method takes `X`, a list with one (N, width) array of h for each slide, and lists of
    (N,) arrays beside it: `attention` (weights on any scale, not logits), and for `evidence_h`
    `tile_margin` (the model's logit margin for a bag of that tile alone).

    Parameters
    ----------
    k
        The number of concepts, or "auto".
    method
        "aw_h", "raw_h", "evidence_h" or "dirichlet".
    weighting
        "attention" or "plain": the fractions that `transform` gives.
    random_state
        The seed.

    Attributes
    ----------
    cluster_centers_
        (K, width), with one more column for `evidence_h`.
    n_features_in_
        The width of h.

    Examples
    --------
    >>> h = list(np.random.default_rng(0).normal(size=(5, 100, 8)))
    >>> attention = list(np.ones((5, 100)))
    >>> ConceptDiscovery(k=3).fit_transform(h, attention=attention).shape
    (5, 3)
    """

    def __init__(
        self,
        k: int | str = 10,
        *,
        method: str = "aw_h",
        weighting: str = "attention",
        random_state: int = 0,
    ) -> None:
        self.k = k
        self.method = method
        self.weighting = weighting
        self.random_state = random_state

    def fit(
        self,
        X: PerSlide,
        y: Any = None,
        *,
        attention: PerSlide | None = None,
        tile_margin: PerSlide | None = None,
    ) -> Self:
        """Learn the concepts. `y` is ignored."""
        k = self.k.item() if isinstance(self.k, np.integer) else self.k
        k = ConceptSettings.model_validate({"k": k, "methods": self.method}).k
        model_type = model_class(self.method)
        if not model_type.has_concepts:
            raise ValueError(f"The method {self.method} has no concepts to discover")
        if self.weighting not in model_type.weightings:
            raise ValueError(f"With {self.method}, weighting is one of {model_type.weightings}")
        slides = _slides(X, attention, tile_margin, needs=model_type.needs)
        if k == "auto":
            k = find_elbow(slides, [len(slide) for slide in slides], self.random_state).k
        self.model_ = model_type.fit(TrainingSide(slides, k, self.random_state))
        self.cluster_centers_ = self.model_.centroids
        self.n_features_in_ = slides[0].h.shape[1]
        return self

    def transform(
        self, X: PerSlide, *, attention: PerSlide | None = None, tile_margin: PerSlide | None = None
    ) -> np.ndarray:
        """(slides, K) fractions. Each row sums to 1."""
        slides = self._new_slides(X, attention, tile_margin, self.weighting == "attention")
        return np.stack([self.model_.fractions(slide)[self.weighting] for slide in slides])

    def fit_transform(self, X: PerSlide, y: Any = None, **per_tile: PerSlide) -> np.ndarray:
        return self.fit(X, y, **per_tile).transform(X, **per_tile)

    def predict(self, X: PerSlide, *, tile_margin: PerSlide | None = None) -> list[np.ndarray]:
        """For each slide, the concept (N,) of every tile."""
        slides = self._new_slides(X, None, tile_margin, needs_attention=False)
        return [self.model_.assign(slide).concept for slide in slides]

    def _new_slides(
        self,
        X: PerSlide,
        attention: PerSlide | None,
        tile_margin: PerSlide | None,
        needs_attention: bool,
    ) -> list[TileStates]:
        check_is_fitted(self)
        needs = self.model_.needs - {"attention"} | ({"attention"} if needs_attention else set())
        slides = _slides(X, attention, tile_margin, needs)
        if (width := slides[0].h.shape[1]) != self.n_features_in_:
            raise ValueError(f"h has {width} values a tile, but had {self.n_features_in_} in fit")
        return slides


def _slides(
    X: PerSlide, attention: PerSlide | None, tile_margin: PerSlide | None, needs: frozenset[str]
) -> list[TileStates]:
    if len(X) == 0 or any(np.ndim(h) != 2 for h in X):
        raise ValueError("X is a list with one (tiles, width) array for each slide")
    hs = [check_array(h, dtype=[np.float32, np.float16], input_name="X") for h in X]
    if len({h.shape[1] for h in hs}) > 1:
        raise ValueError("The slides of X differ in width")

    def per_tile(name: str, arrays: PerSlide | None) -> list[np.ndarray]:
        if arrays is None and name in needs:
            raise ValueError(f"Pass {name}: one array for each slide, with a value for each tile")
        if arrays is None:
            return [np.ones(len(h)) for h in hs]
        if [np.shape(values) for values in arrays] != [(len(h),) for h in hs]:
            raise ValueError(f"{name} needs one array for each slide, with a value for each tile")
        return [check_array(a, dtype=np.float64, ensure_2d=False, input_name=name) for a in arrays]

    weights, margins = per_tile("attention", attention), per_tile("tile_margin", tile_margin)
    if any(slide.min() < 0 or slide.max() == 0 for slide in weights):
        raise ValueError("attention holds weights: none negative, and not all 0. Take a softmax")
    return [
        TileStates(h, h, alpha / alpha.mean(), np.zeros(len(h)), margin)
        for h, alpha, margin in zip(hs, weights, margins, strict=True)
    ]
