"""The `embeddings` step: each slide's tiles through the encoder, or its feature file copied."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from clear_hpv_assets.engine import graph, pieces, selection
from clear_hpv_assets.engine.checks import Check, refuse_mixed
from clear_hpv_assets.engine.likeness import check_named_alike
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.previews import ROW_COUNT, Description, failed_slides
from clear_hpv_assets.engine.publishing import publish_up_to
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.slide import (
    EMBEDDINGS_FILE,
    KEPT_FILE,
    MEAN_FILE,
    TILES_FILE,
    BagRecord,
    Content,
    EmbeddedSlide,
    StoredSlide,
    slide_row,
)
from clear_hpv_assets.engine.slide_tasks import slide_task
from clear_hpv_assets.engine.snapshot import save_snapshot
from clear_hpv_assets.explainer import mean_vector
from clear_hpv_assets.features.settings import Encoder
from clear_hpv_assets.hardware import FOR_ENCODERS
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.steps.tiles import read_features
from clear_hpv_assets.store.bags import read_blocks, read_positions, write_embeddings
from clear_hpv_assets.store.schemas import CLINICAL, OUTCOMES, SLIDES, TILES
from clear_hpv_assets.store.tables import copy_rows, count_rows, table_file, write_rows


def run(runtime: Runtime, plan: Plan) -> int:
    done = embed_slides(runtime, plan)
    plan = Plan(plan.layout, plan.snapshot)
    _check(list(plan.embedded.values()))
    write_slide_table(plan)
    publish_up_to(plan, graph.EMBEDDINGS_STEP)
    return done


def describe(plan: Plan, fold: int) -> Description:
    bags = [slide.bag for slide in plan.embedded.values()]
    return {
        ROW_COUNT: sum(bag.n_tiles for bag in bags),
        "values per tile": bags[0].width if bags else 0,
        "encoder": plan.snapshot.encoder.name if plan.snapshot.encoder else "feature files",
    } | failed_slides(plan)


def embed_slides(runtime: Runtime, plan: Plan) -> int:
    """Tiles are embedded before any is left out, so that another choice costs nothing."""
    done = _embed_whole(runtime, plan)
    plan = Plan(plan.layout, plan.snapshot)
    rules = Plan(plan.layout, plan.snapshot.model_copy(update={"slides": []}))  # Small to send.
    tasks = {
        s.selection_folder: slide_task(s, s.selection_folder, partial(selection.select, rules, s))
        for s in plan.slides
        if s.selection_folder and s.needs_selection
    }
    runtime.run("Choosing tiles", list(tasks.values()))
    tasks = {
        slide.bag_folder: slide_task(slide, slide.bag_folder, partial(_copy_selected, slide))
        for slide in (Plan(plan.layout, plan.snapshot).slides if tasks else plan.slides)
        if slide.bag_folder and slide.whole_folder and slide.needs_embedding
    }
    runtime.run("Copying the chosen tiles", list(tasks.values()))
    return done


def _embed_whole(runtime: Runtime, plan: Plan) -> int:
    slides = {
        slide.bag_folder: slide
        for slide in plan.slides
        if slide.bag_folder and slide.needs_embedding and not slide.whole_folder
    }
    tiles, encoder = plan.cohort.tiles, plan.snapshot.encoder
    copies = [
        slide_task(s, bag, partial(_copy, s.features, tiles), s.tiles.n_tiles)
        for bag, s in slides.items()
        if s.features and s.tiles
    ]
    runtime.run("Storing features", copies)
    if encoder and (scans := {bag: s for bag, s in slides.items() if not s.features}):
        _embed_scans(runtime, scans, encoder, plan.cohort.encoder.weights)
    return len(slides)


def _embed_scans(
    runtime: Runtime, slides: dict[Path, StoredSlide], encoder: Encoder, weights: Path | None
) -> None:
    layout, stock = runtime.layout, pieces.Stock(runtime.layout)
    sources = {bag: stock.of(bag) for bag in slides}
    missing = {bag: pieces.missing_tiles(slide, sources[bag]) for bag, slide in slides.items()}
    order = sorted(slides, key=lambda bag: -len(missing[bag]))
    sizes = pieces.piece_sizes([len(missing[bag]) for bag in order], runtime.width(FOR_ENCODERS))
    tasks, joins = [], []
    for bag, size in zip(order, sizes, strict=True):
        slide, own = slides[bag], missing[bag]
        parts = {bag: own}
        if sources[bag] or len(own) > size:
            cuts = (own[start : start + size] for start in range(0, len(own), size))
            parts = {pieces.piece_folder(layout, bag, cut): cut for cut in cuts}
            sources[bag] += parts
            join = slide_task(slide, bag, partial(_join, slide, sources[bag], encoder.width))
            joins.append(replace(join, work=partial(pieces.use_up, join.work, sources[bag])))
        for folder, tiles in parts.items():
            task = slide_task(slide, folder, partial(_embed, slide, tiles, encoder, weights))
            tasks.append(replace(task, size=len(tiles), devices=FOR_ENCODERS))
    runtime.run("Embedding", tasks)
    runtime.run("Joining slides' pieces", joins)


def write_slide_table(plan: Plan) -> None:
    if plan.unfinished(graph.SLIDE_TABLE):
        outcomes = (
            {"slide_id": s.id, "target": name, "value": value, "time": s.entry.times.get(name)}
            for s in plan.slides
            for name, value in s.entry.outcomes.items()
        )
        with plan.writing(graph.SLIDE_TABLE) as folder:
            save_snapshot(folder, plan.snapshot)
            write_rows(folder, SLIDES, (slide_row(s, plan.snapshot.target) for s in plan.slides))
            write_rows(folder, OUTCOMES, outcomes)
            shutil.copy(table_file(plan.folders(graph.CLINICAL)[0], CLINICAL), folder)


def _check(slides: list[EmbeddedSlide]) -> None:
    Check.EMBEDDINGS_COMPLETE.refuse(
        (
            s.id
            for s in slides
            if not s.bag.finite or s.bag.n_tiles != (s.selection or s.tiles).n_tiles
        ),
        "The stored embeddings of these slides are not finite, or not one for each tile",
        "This is a fault in CLEAR-HPV. Please report it.",
    )
    refuse_mixed("values per tile", {slide.id: slide.bag.width for slide in slides})
    check_named_alike(slides)


def _embed(
    slide: StoredSlide, tiles: pieces.Tiles, encoder: Encoder, weights: Path | None, folder: Path
) -> BagRecord:
    # timm is slow to load, and feature files do without it.
    from clear_hpv_assets.features.embedding import embed_slide
    from clear_hpv_assets.features.encoders import load

    assert slide.tiles_folder
    xy, size = read_positions(slide.tiles_folder / TILES_FILE)
    batches = embed_slide(load(encoder, weights), slide.contents[0].source.path, xy[tiles], size)
    return _write(slide, np.array(tiles), batches, encoder.width, folder)


def _join(slide: StoredSlide, sources: list[Path], width: int, folder: Path) -> BagRecord:
    tiles, bag = pieces.joined(slide, sources, width)
    return _write(slide, tiles, [bag], width, folder)


def _write(
    slide: StoredSlide, tiles: np.ndarray, batches: Iterable[np.ndarray], width: int, folder: Path
) -> BagRecord:
    assert slide.tiles and slide.tiles_folder
    write_embeddings(folder / EMBEDDINGS_FILE, batches, width)
    if len(tiles) < slide.tiles.n_tiles:
        np.save(folder / KEPT_FILE, tiles)
        copy_rows(slide.tiles_folder, folder, TILES, tiles, {"tile": np.arange(len(tiles))})
    return _read_back(folder)


def _copy(features: Content, settings: TileSettings, folder: Path) -> BagRecord:
    bag = read_features(features, None, settings)[0].features
    write_embeddings(folder / EMBEDDINGS_FILE, [bag], bag.shape[1], bag.dtype)
    return _record(folder, [bag])


def _copy_selected(slide: StoredSlide, folder: Path) -> BagRecord:
    selection.copy_selected(slide, folder)
    return _read_back(folder)


def _read_back(folder: Path) -> BagRecord:
    return _record(folder, read_blocks(folder / EMBEDDINGS_FILE))


def _record(folder: Path, blocks: Iterable[np.ndarray]) -> BagRecord:
    """The mean vector serves as a reference predictor, and is finite only if every value is."""
    counts, means = zip(*((len(block), mean_vector(block)) for block in blocks), strict=True)
    mean = np.average(means, axis=0, weights=counts)
    np.save(folder / MEAN_FILE, mean)
    n_stored = count_rows(folder / EMBEDDINGS_FILE)
    return BagRecord(n_tiles=n_stored, width=len(mean), finite=bool(np.isfinite(mean).all()))
