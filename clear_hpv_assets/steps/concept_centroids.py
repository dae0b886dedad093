"""The `concept_centroids` step: the cohort's atlas, and each fold's own concepts."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from clear_hpv_assets.concepts.discovery import discover
from clear_hpv_assets.concepts.elbow import find_elbow
from clear_hpv_assets.concepts.methods import atlas
from clear_hpv_assets.concepts.model import TrainingSide
from clear_hpv_assets.concepts.states import TileStates
from clear_hpv_assets.engine import atlas_inputs, graph
from clear_hpv_assets.engine.anchors import Sample, sample_tiles
from clear_hpv_assets.engine.bags import open_bag, open_cells, scratch_folder, unpack
from clear_hpv_assets.engine.curation import merged_into
from clear_hpv_assets.engine.plan import EVERY_FOLD, Plan, Unit
from clear_hpv_assets.engine.runtime import Runtime, Task
from clear_hpv_assets.engine.slide import MEAN_FILE
from clear_hpv_assets.explainer import (
    REFITS_FILE,
    WEIGHTS_FILE,
    Inputs,
    backbone_inputs,
    input_name,
    save_concepts,
    save_inputs,
    stack_inputs,
    tile_states,
)
from clear_hpv_assets.mil import weights
from clear_hpv_assets.mil.inference import infer
from clear_hpv_assets.steps import mil_models
from clear_hpv_assets.store.schemas import CENTROIDS, ELBOW
from clear_hpv_assets.store.tables import read_rows, write_rows


def run(runtime: Runtime, plan: Plan, folds: Sequence[int]) -> int:
    # Each step below asks anew what is unfinished: what rests on a mended output is made again.
    if all(plan.has_finished(graph.CENTROIDS_STEP, fold) for fold in folds):
        return 0
    if plan.unfinished(graph.ELBOWS) or plan.unfinished(graph.SHARED_CONCEPTS):
        mil_models.run(runtime, plan, [EVERY_FOLD])  # Both rest on every fold's model.
    unpack(runtime, plan)

    def tasks(work: Callable[[Plan, Unit], None], units: list[Unit]) -> list[Task]:
        return [Task(str(unit), partial(work, plan, unit)) for unit in units]

    runtime.run("Choosing K", tasks(_find_elbow, plan.unfinished(graph.ELBOWS)))
    atlases = plan.unfinished(graph.SHARED_CONCEPTS)
    models = [unit for each in atlases for unit in plan.units(graph.MODELS, each)]
    runtime.run("Scoring held-out tiles", tasks(atlas_inputs.prepare_states, models))
    runtime.run(
        "Finding the atlas",
        [Task(f"The atlas of {each.backbone}", partial(_share, plan, each)) for each in atlases],
    )
    if not (units := plan.unfinished(graph.CENTROIDS, folds)):
        return 0
    if plan.units(graph.SHARED_CONCEPTS):
        runtime.run("Placing tiles in the atlas", tasks(atlas_inputs.prepare_looks, units))
    # Each fold under way keeps its h on disk, in float16.
    spill_bytes = sum(_tile_counts(plan, units[0])) * 2 * plan.cohort.training.hidden_width
    room = int(0.9 * shutil.disk_usage(scratch_folder(plan)).free / spill_bytes)
    return runtime.run("Discovering concepts", tasks(_discover, units), at_once=max(1, room))


def _project(plan: Plan, unit: Unit, seen: list[Inputs]) -> Iterator[TileStates]:
    """The training side, a slide at a time. What the classifiers need of each goes to `seen`."""
    model = weights.load(plan.folder(graph.MODELS, unit) / WEIGHTS_FILE)
    for slide in plan.training_side(unit.fold):
        bag = open_bag(plan, slide)
        output = infer(model, bag)
        mean = np.load(slide.bag_folder / MEAN_FILE)
        seen.append(backbone_inputs(output) | {"mean_vector": mean})
        yield tile_states(bag, output, open_cells(slide))


def _tile_counts(plan: Plan, unit: Unit) -> list[int]:
    return [slide.bag.n_tiles for slide in plan.training_side(unit.fold)]


def _find_elbow(plan: Plan, unit: Unit) -> None:
    elbow = find_elbow(_project(plan, unit, []), _tile_counts(plan, unit), plan.cohort.seed)
    rows = (
        unit.keys | {"k": k, "inertia": inertia, "chosen": k == elbow.k}
        for k, inertia in zip(elbow.ks, elbow.inertias, strict=True)
    )
    with plan.writing(graph.ELBOWS, unit) as folder:
        write_rows(folder, ELBOW, rows)


def _chosen_k(elbow: Path) -> int:
    return int(next(row["k"] for row in read_rows(elbow, ELBOW) if row["chosen"]))


def _ks(plan: Plan, backbone: str) -> list[int]:
    """By fold."""
    elbows = plan.folders(graph.ELBOWS, Unit(backbone))
    return list(map(_chosen_k, elbows)) or [int(plan.cohort.concepts.k)] * len(plan.folds)


def _share(plan: Plan, backbone: Unit) -> None:
    """Each tile's evidence comes from a fold that held its slide out, and never saw its label."""
    tested: dict[str, TileStates] = {}
    for unit in plan.units(graph.MODELS, backbone):
        tested |= atlas_inputs.held_out_states(plan, unit)
    k = max(_ks(plan, backbone.backbone))
    shared = atlas.Model.fit(TrainingSide(list(tested.values()), k, plan.cohort.seed))
    if merges := [each for each in plan.snapshot.merges if each.backbone == backbone.backbone]:
        owners = merged_into(merges, _sample(plan, shared, tested), k)
        shared = replace(shared, merged_into=np.array(owners))
    with plan.writing(graph.SHARED_CONCEPTS, backbone) as folder:
        save_concepts(folder, [shared])


def _sample(plan: Plan, shared: atlas.Model, states: Mapping[str, TileStates]) -> Sample:
    slides = list(plan.embedded.values())
    sample: Sample = {}
    for slide, own in zip(slides, sample_tiles(slides), strict=True):
        if len(own) and (tiles := states.get(slide.id)):
            patch = atlas.Patch.around(tiles.x, tiles.cells, own)
            found = shared.nearest_centroids(patch, tiles.tile_margin[own]).tolist()
            keys = ((slide.tiles.grid, tile) for tile in slide.grid_numbers()[own].tolist())
            sample.update(zip(keys, found, strict=True))
    return sample


def _discover(plan: Plan, unit: Unit) -> None:
    ks, has_atlas = _ks(plan, unit.backbone), plan.units(graph.SHARED_CONCEPTS)
    seen: list[Inputs] = []
    found = discover(
        _project(plan, unit, seen),
        _tile_counts(plan, unit),
        plan.cohort.concepts.methods,
        ks[unit.fold],
        plan.cohort.seed,
        scratch_folder(plan),
        n_slots=max(ks),
        atlas=atlas_inputs.load_atlas(plan, unit.backbone) if has_atlas else None,
        looks=atlas_inputs.looks(plan, unit.backbone, plan.training_side(unit.fold)),
    )
    fractions = {
        input_name(method, weighting): values
        for method, each in found.items()
        for weighting, values in each.fractions.items()
    }
    centroids = (
        unit.keys | {"method": method, "concept": concept, "centroid": centroid}
        for method, each in found.items()
        if each.model.has_concepts
        for concept, centroid in enumerate(each.model.centroids.tolist())
    )
    with plan.writing(graph.CENTROIDS, unit) as folder:
        save_concepts(folder, [each.model for each in found.values()])
        save_concepts(folder, [each.refit for each in found.values() if each.refit], REFITS_FILE)
        save_inputs(folder, stack_inputs(seen) | fractions)
        write_rows(folder, CENTROIDS, centroids)
