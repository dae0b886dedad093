"""What the atlas needs of each slide. All workers compute it ahead, and it waits in scratch."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from clear_hpv_assets.concepts.methods import atlas
from clear_hpv_assets.concepts.settings import ATLAS
from clear_hpv_assets.concepts.states import TileStates
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.bags import open_bag, open_cells, scratch_folder
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.engine.slide import EmbeddedSlide
from clear_hpv_assets.explainer import WEIGHTS_FILE, load_concepts
from clear_hpv_assets.mil import weights
from clear_hpv_assets.mil.inference import infer
from clear_hpv_assets.store.files import atomic_path
from clear_hpv_assets.store.fingerprints import fingerprint
from clear_hpv_assets.store.outputs import edition

Arrays = dict[str, np.ndarray]


def held_out_states(plan: Plan, unit: Unit) -> dict[str, TileStates]:
    """By id, the slides that this fold is the first to test. They have no h."""
    folder = plan.folder(graph.MODELS, unit)
    model = weights.load(folder / WEIGHTS_FILE)

    def scores(bag: np.ndarray) -> Arrays:
        output = vars(infer(model, bag))
        return {name: output[name] for name in ("attention", "attention_logits", "tile_margin")}

    states = {}
    for slide in plan.held_out(unit.fold):
        if plan.first_tested[slide.id] == unit.fold:
            bag = open_bag(plan, slide)
            own = _remembered(plan, slide, folder, partial(scores, bag))
            no_h = np.empty((len(bag), 0), np.float32)
            states[slide.id] = TileStates(bag, no_h, cells=open_cells(slide), **own)
    return states


def load_atlas(plan: Plan, backbone: str) -> atlas.Model:
    folder = plan.folder(graph.SHARED_CONCEPTS, Unit(backbone))
    return cast(atlas.Model, load_concepts(folder)[ATLAS])


def looks(plan: Plan, backbone: str, slides: Iterable[EmbeddedSlide]) -> Iterator[np.ndarray]:
    shared, folder = load_atlas(plan, backbone), plan.folder(graph.SHARED_CONCEPTS, Unit(backbone))

    def own(slide: EmbeddedSlide) -> Arrays:
        return {"looks": shared.looks(atlas.Patch.whole(open_bag(plan, slide), open_cells(slide)))}

    for slide in slides:
        yield _remembered(plan, slide, folder, partial(own, slide))["looks"]


def prepare_states(plan: Plan, unit: Unit) -> None:
    held_out_states(plan, unit)


def prepare_looks(plan: Plan, unit: Unit) -> None:
    for _ in looks(plan, unit.backbone, plan.held_out(unit.fold)):
        pass


def _remembered(
    plan: Plan, slide: EmbeddedSlide, source: Path, compute: Callable[[], Arrays]
) -> Arrays:
    """What this edition of the output `source` makes of the slide."""
    key = fingerprint(source.name, edition(source), slide.key, slide.tiles_folder.name)
    file = scratch_folder(plan) / source.parent.name / f"{key}.npz"
    if not file.exists():
        with atomic_path(file, durable=True) as new, new.open("wb") as opened:
            np.savez(opened, allow_pickle=False, **compute())
    with np.load(file) as arrays:
        return dict(arrays)
