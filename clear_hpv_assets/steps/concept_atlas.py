"""The `concept_atlas` step: one numbering of the concepts for all folds, and example tiles."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from clear_hpv_assets.concepts.alignment import align
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.alignments import (
    ALIGNMENT_FILE,
    SAMPLE_FILE,
    Alignments,
    alignments_of,
    load_alignments,
)
from clear_hpv_assets.engine.bags import clear_scratch, load_fold, open_bag
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.engine.previews import Description
from clear_hpv_assets.engine.runtime import Runtime, Task
from clear_hpv_assets.engine.slide import EmbeddedSlide
from clear_hpv_assets.explainer import tile_states
from clear_hpv_assets.mil.inference import infer
from clear_hpv_assets.store.files import write_json
from clear_hpv_assets.store.schemas import CONCEPT_EXAMPLES
from clear_hpv_assets.store.tables import Row, write_rows

SAMPLE_TILES = 20_000
EXAMPLES = 12
EXAMPLES_PER_SLIDE = 2


def run(runtime: Runtime, plan: Plan) -> int:
    units = plan.unfinished(graph.ATLAS)
    tasks = [Task(f"The atlas of {unit.backbone}", partial(_build, plan, unit)) for unit in units]
    done = runtime.run("Aligning concepts", tasks)
    clear_scratch(plan)
    return done


def describe(plan: Plan, fold: int) -> Description:
    rows = [
        {"backbone": backbone, "method": method, "reference fold": found.reference_fold}
        | {f"C{concept}": value for concept, value in enumerate(found.stability)}
        for backbone in plan.cohort.backbones
        for method, found in alignments_of(plan, backbone).items()
    ]
    return {"stability": rows}


def sample_tiles(slides: list[EmbeddedSlide], count: int) -> list[np.ndarray]:
    """Each slide's part of a uniform sample of about `count` tiles.

    A tile's draw depends on its own slide alone, so the sample stays much the same when the cohort
    changes. That is what lets a name follow its tiles.
    """
    share = count / sum(slide.bag.n_tiles for slide in slides)
    return [
        np.flatnonzero(np.random.default_rng(int(s.tiles.grid, 16)).random(s.bag.n_tiles) < share)
        for s in slides
    ]


def _build(plan: Plan, backbone: Unit) -> None:
    units = plan.units(graph.MODELS, backbone)
    with plan.writing(graph.ATLAS, backbone) as folder:
        if plan.scoring_model:
            alignments = alignments_of(plan, backbone.backbone)
        else:
            _align(plan, units, folder)
            alignments = load_alignments(folder)
        write_rows(folder, CONCEPT_EXAMPLES, _examples(plan, units, alignments))


def _align(plan: Plan, units: list[Unit], folder: Path) -> None:
    slides = list(plan.embedded.values())
    drawn = list(zip(slides, sample_tiles(slides, SAMPLE_TILES), strict=True))
    tiles = np.concatenate([open_bag(plan, slide)[own] for slide, own in drawn])
    by_method: dict[str, list[np.ndarray]] = {}
    for unit in units:
        model = load_fold(plan, unit)
        for method, assignment in model.assign_loose_tiles(tiles).items():
            by_method.setdefault(method, []).append(assignment.concept)
    sample = {
        "grid": np.repeat([s.tiles.grid for s, _ in drawn], [len(own) for _, own in drawn]),
        "tile": np.concatenate([own for _, own in drawn]),
    }
    stored = {}
    for method, assignments in by_method.items():
        found = align(np.stack(assignments), len(model.concepts[method].centroids))
        reference = found.reference_fold
        sample[f"concept/{method}"] = found.aligned_ids[reference][assignments[reference]]
        stored[method] = {name: np.asarray(value).tolist() for name, value in vars(found).items()}
    write_json(folder / ALIGNMENT_FILE, stored)
    np.savez_compressed(folder / SAMPLE_FILE, allow_pickle=False, **sample)


def _examples(plan: Plan, units: list[Unit], alignments: Alignments) -> Iterator[Row]:
    candidates: dict[tuple[str, int, str], list[tuple[float, str, int]]] = {}
    for fold in sorted({each.reference_fold for each in alignments.values()}):
        model = load_fold(plan, units[fold])
        own = {name: each for name, each in alignments.items() if each.reference_fold == fold}
        # An example is a picture, so slides without pixels give none.
        for slide in (s for s in plan.embedded.values() if s.has_pixels):
            bag = open_bag(plan, slide)
            states = tile_states(bag, infer(model.backbone, bag))
            for method, alignment in own.items():
                found = model.concepts[method].assign(states)
                for kind, cost in [("nearest", found.distance), ("attended", -states.attention)]:
                    for local, concept in enumerate(alignment.aligned_ids[fold]):
                        tiles = np.flatnonzero(found.concept == local)
                        best = tiles[np.argsort(cost[tiles], kind="stable")[:EXAMPLES_PER_SLIDE]]
                        candidates.setdefault((method, concept, kind), []).extend(
                            (float(cost[tile]), slide.id, int(tile)) for tile in best
                        )
    for (method, concept, kind), ranked in candidates.items():
        keys = {"backbone": units[0].backbone, "method": method, "concept": concept, "kind": kind}
        for rank, (_, slide_id, tile) in enumerate(sorted(ranked)[:EXAMPLES]):
            yield keys | {"rank": rank, "slide_id": slide_id, "tile": tile}
