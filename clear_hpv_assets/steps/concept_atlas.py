"""The `concept_atlas` step: one numbering of the concepts for all folds, and example tiles.

An external cohort borrows the numbering, and is explained by all folds together instead.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from clear_hpv_assets.concepts import examples
from clear_hpv_assets.concepts.alignment import Alignment, align, align_refits
from clear_hpv_assets.concepts.methods import atlas
from clear_hpv_assets.concepts.settings import ATLAS
from clear_hpv_assets.concepts.states import TileStates
from clear_hpv_assets.engine import ensemble, graph
from clear_hpv_assets.engine.alignments import SAMPLE_FILE, alignments_of
from clear_hpv_assets.engine.bags import clear_scratch, load_fold, open_bag, open_cells
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.engine.previews import Description
from clear_hpv_assets.engine.runtime import Runtime, Task
from clear_hpv_assets.engine.slide import EmbeddedSlide
from clear_hpv_assets.explainer import REFITS_FILE, FoldModel, load_concepts, tile_states
from clear_hpv_assets.mil.inference import infer, project_tiles
from clear_hpv_assets.model.alignments import ALIGNMENT_FILE, Alignments, load_alignments
from clear_hpv_assets.store.files import write_json
from clear_hpv_assets.store.schemas import CONCEPT_EXAMPLES
from clear_hpv_assets.store.tables import write_rows

SAMPLE_TILES = 20_000

Drawn = list[tuple[EmbeddedSlide, np.ndarray]]


def run(runtime: Runtime, plan: Plan) -> int:
    units = plan.unfinished(graph.ATLAS)
    tasks = [Task(f"The atlas of {unit.backbone}", partial(_build, plan, unit)) for unit in units]
    done = runtime.run("Aligning concepts", tasks) + ensemble.run(runtime, plan)
    clear_scratch(plan)
    return done


def describe(plan: Plan, fold: int) -> Description:
    rows = [
        {"backbone": backbone, "method": method}
        | {"reference fold": None if method == ATLAS else found.reference_fold}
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
    folds = [load_fold(plan, unit) for unit in units]
    patients = {slide.id: slide.entry.patient_id for slide in plan.embedded.values()}
    with plan.writing(graph.ATLAS, backbone) as folder:
        _align(plan, units, folds, folder)
        chosen = examples.choose(_candidates(plan, folds, load_alignments(folder)), patients)
        write_rows(folder, CONCEPT_EXAMPLES, (backbone.keys | row for row in chosen))


def _align(plan: Plan, units: list[Unit], folds: list[FoldModel], folder: Path) -> None:
    slides = list(plan.embedded.values())
    drawn = list(zip(slides, sample_tiles(slides, SAMPLE_TILES), strict=True))
    tiles = np.concatenate([open_bag(plan, slide)[own] for slide, own in drawn])
    even = np.ones(len(tiles), np.float32)
    by_method: dict[str, list[np.ndarray]] = {}
    evidence = []
    for fold in folds:
        h, tile_margin = project_tiles(fold.backbone, tiles)
        evidence.append(tile_margin)
        for method, model in fold.concepts.items():
            if model.has_concepts and method != ATLAS:
                found = model.place(TileStates(tiles, h, even, 0 * even, tile_margin))
                by_method.setdefault(method, []).append(found.concept)

    aligned: dict[str, tuple[Alignment, np.ndarray]] = {}
    if ATLAS in folds[0].concepts:
        aligned[ATLAS] = _test_atlas(plan, units, folds[0], drawn, np.stack(evidence))
    for method, concepts in by_method.items():
        each = align(np.stack(concepts), len(folds[0].concepts[method].centroids))
        aligned[method] = each, each.aligned_ids[each.reference_fold][concepts[each.reference_fold]]
    stored = {
        method: {name: np.asarray(value).tolist() for name, value in vars(alignment).items()}
        for method, (alignment, _) in aligned.items()
    }
    sample = {
        "grid": np.repeat([s.tiles.grid for s, _ in drawn], [len(own) for _, own in drawn]),
        "tile": np.concatenate([own for _, own in drawn]),
    } | {f"concept/{method}": concept for method, (_, concept) in aligned.items()}
    write_json(folder / ALIGNMENT_FILE, stored)
    np.savez_compressed(folder / SAMPLE_FILE, allow_pickle=False, **sample)


def _test_atlas(
    plan: Plan, units: list[Unit], fold: FoldModel, drawn: Drawn, evidence: np.ndarray
) -> tuple[Alignment, np.ndarray]:
    """Its stability, and the sample's concepts, from each fold's evidence (folds, tiles)."""
    refits = [load_concepts(plan.folder(graph.CENTROIDS, u), REFITS_FILE)[ATLAS] for u in units]
    models = cast(list[atlas.Model], [fold.concepts[ATLAS], *refits])
    ends, parts = np.cumsum([len(own) for _, own in drawn]), []
    for (slide, own), by_fold in zip(drawn, np.split(evidence, ends[:-1], axis=1), strict=True):
        tested = plan.first_tested.get(slide.id)
        shown = by_fold.mean(axis=0) if tested is None else by_fold[tested]
        patch = atlas.Patch.around(open_bag(plan, slide), open_cells(slide), own)
        margins = [shown, *by_fold]
        parts.append([m.concepts(patch, each) for m, each in zip(models, margins, strict=True)])
    concepts = np.concatenate(parts, axis=1)
    return align_refits(concepts[0], concepts[1:], models[0].k), concepts[0]


def _candidates(
    plan: Plan, folds: list[FoldModel], alignments: Alignments
) -> Iterator[examples.Candidate]:
    # An example is a picture, so slides without pixels give none.
    for slide in (each for each in plan.embedded.values() if each.has_pixels):
        shown_by = {method: each.reference_fold for method, each in alignments.items()}
        if shown_by.pop(ATLAS, None) is not None and slide.id in plan.first_tested:
            shown_by[ATLAS] = plan.first_tested[slide.id]
        bag, cells = open_bag(plan, slide), open_cells(slide)
        for fold in set(shown_by.values()):
            states = tile_states(bag, infer(folds[fold].backbone, bag), cells)
            for method in (each for each in shown_by if shown_by[each] == fold):
                found = folds[fold].concepts[method].place(states)
                ids = np.array(alignments[method].aligned_ids[fold])
                found = replace(found, concept=ids[found.concept])
                yield from examples.candidates(slide.id, method, found, states.attention)
