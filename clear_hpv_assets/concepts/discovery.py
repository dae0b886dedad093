"""Discovers one fold's concepts, by every method, from a single projection of its tiles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clear_hpv_assets.concepts.familiarity import Familiar
from clear_hpv_assets.concepts.methods import model_class
from clear_hpv_assets.concepts.methods.atlas import Model as Atlas
from clear_hpv_assets.concepts.model import ConceptModel, TrainingSide
from clear_hpv_assets.concepts.settings import ATLAS
from clear_hpv_assets.concepts.spill import keep
from clear_hpv_assets.concepts.states import TileStates


@dataclass(frozen=True)
class Discovered:
    model: ConceptModel
    fractions: dict[str, np.ndarray]
    """(training slides, K) by weighting."""
    refit: ConceptModel | None = None
    """For the atlas, what this training side alone would have given."""


def discover(
    slides: Iterable[TileStates],
    n_tiles: Sequence[int],
    methods: Sequence[str],
    k: int,
    seed: int,
    scratch: Path,
    n_slots: int = 0,
    atlas: Atlas | None = None,
    looks: Iterable[np.ndarray] = (),
) -> dict[str, Discovered]:
    """Fit each method to a fold's training side.

    `slides` is consumed once, and `n_tiles` gives their sizes in advance. Memory is bounded: a
    large cohort takes about 1 KB a tile in `scratch` while this runs. A method's result does not
    depend on which others are listed. Empty concepts fill the k up to `n_slots`, so that folds
    which chose different k can share one numbering. The cohort's `atlas` takes the place of the
    one that is fitted here, and comes with the slides' `looks` in it.
    """
    classes = {method: model_class(method) for method in methods}
    if k < 1 or min(n_tiles, default=0) < 1:
        raise ValueError("Discovery needs a concept, a slide, and a tile in every slide")
    training = TrainingSide(keep(slides, sum(n_tiles), scratch), k, seed)
    if [len(slide) for slide in training.slides] != list(n_tiles):
        raise ValueError("n_tiles does not give the sizes of these slides")
    found = {}
    for method, model_type in classes.items():
        model = model_type.fit(training)
        if atlas and method == ATLAS:
            placed = (atlas.place_looks(*own) for own in zip(looks, training.slides, strict=True))
            fractions = _stacked([each.fractions for each in placed])
            found[method] = Discovered(_completed(atlas, training, n_slots), fractions, model)
        else:
            model = _completed(model, training, n_slots)
            found[method] = Discovered(model, _stacked(list(map(model.fractions, training.slides))))
    return found


def _completed(model: ConceptModel, training: TrainingSide, n_slots: int) -> ConceptModel:
    """With its empty concepts, and with what is familiar to it."""
    if not model.has_concepts:
        return model
    if n_slots > training.k:
        model = replace(model, k=n_slots)  # type: ignore[call-arg]
    concept = model.unmerged().place(training.sample.tiles).concept
    return replace(model, familiar=Familiar.fit(training.sample, concept))


def _stacked(by_slide: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.stack([slide[name] for slide in by_slide]) for name in by_slide[0]}
