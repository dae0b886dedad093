"""The `embeddings` step: each slide's tiles through the encoder, or its feature file copied."""

from functools import partial
from pathlib import Path

import numpy as np

from clear_hpv_assets.explainer import mean_vector
from clear_hpv_assets.features.embedding import embed_slide
from clear_hpv_assets.features.encoders import load
from clear_hpv_assets.features.settings import Encoder
from clear_hpv_assets.pipeline.checks import Check, refuse_mixed
from clear_hpv_assets.pipeline.intake import Content, Intake
from clear_hpv_assets.pipeline.runtime import Runtime
from clear_hpv_assets.pipeline.slide_outputs import (
    EMBEDDINGS_FILE,
    MEAN_FILE,
    BagRecord,
    Embedded,
    Slide,
)
from clear_hpv_assets.pipeline.tiling import read_features, read_positions, slide_task
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.store.bags import read_blocks, write_embeddings


def embed_slides(
    runtime: Runtime, slides: list[Slide], intake: Intake, weights: Path | None
) -> int:
    tasks = {}
    for slide in slides:
        if not (slide.needs_embedding and slide.bag_folder and slide.tiles_folder and slide.tiles):
            continue
        content = slide.member.contents[0]
        if intake.encoder and not slide.member.features:
            work = partial(_embed, content, slide.tiles_folder, intake.encoder, weights)
        else:
            work = partial(_copy, content, intake.cohort.tiles)
        task = slide_task(slide.member, slide.bag_folder, work, slide.tiles.n_tiles)
        tasks[slide.bag_folder] = task
    return runtime.run("Embedding", list(tasks.values()))


def check_embeddings(slides: list[Embedded]) -> None:
    Check.EMBEDDINGS_COMPLETE.refuse(
        (s.id for s in slides if not s.bag.finite or s.bag.n_tiles != s.tiles.n_tiles),
        "The stored embeddings of these slides are not finite, or not one for each tile",
        "This is a fault in CLEAR-HPV. Please report it.",
    )
    refuse_mixed("values per tile", {slide.id: slide.bag.width for slide in slides})
    refuse_mixed("as their encoder", {s.id: s.tiles.extractor for s in slides if s.tiles.extractor})


def _embed(
    slide: Content, tiles: Path, encoder: Encoder, weights: Path | None, folder: Path
) -> BagRecord:
    batches = embed_slide(load(encoder, weights), slide.source.path, *read_positions(tiles))
    write_embeddings(folder / EMBEDDINGS_FILE, batches, encoder.width)
    return _read_back(folder)


def _copy(features: Content, settings: TileSettings, folder: Path) -> BagRecord:
    bag = read_features(features, None, settings)[0].features
    write_embeddings(folder / EMBEDDINGS_FILE, [bag], bag.shape[1], bag.dtype)
    return _read_back(folder)


def _read_back(folder: Path) -> BagRecord:
    """The mean vector serves as a reference predictor, and is finite only if every value is."""
    blocks = [(len(block), mean_vector(block)) for block in read_blocks(folder / EMBEDDINGS_FILE)]
    counts, means = zip(*blocks, strict=True)
    mean = np.average(means, axis=0, weights=counts)
    np.save(folder / MEAN_FILE, mean)
    return BagRecord(n_tiles=sum(counts), width=len(mean), finite=bool(np.isfinite(mean).all()))
