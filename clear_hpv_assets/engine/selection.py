"""Choosing among a slide's embedded tiles, by its annotations and by excluded concepts."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from clear_hpv_assets.concepts.neighbours import grid_cells
from clear_hpv_assets.engine.curation import stored_exclusion
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.regions import choose_tiles, load_outlines
from clear_hpv_assets.engine.slide import (
    EMBEDDINGS_FILE,
    KEPT_FILE,
    TILES_FILE,
    EmbeddedSlide,
    SelectionRecord,
    StoredSlide,
    numbers_in,
)
from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.model.exclusions import FrozenAtlas, without_excluded
from clear_hpv_assets.store.bags import (
    read_blocks,
    read_embeddings,
    read_positions,
    write_embeddings,
)
from clear_hpv_assets.store.fingerprints import checksum
from clear_hpv_assets.store.schemas import TILES
from clear_hpv_assets.store.tables import copy_rows

_INSIDE_FILE = "inside.npz"


def select(plan: Plan, slide: StoredSlide, folder: Path) -> SelectionRecord:
    assert slide.tiles and slide.tiles_folder and slide.whole_folder
    layout, record, settings = plan.layout, slide.tiles, plan.cohort.regions
    places = read_positions(slide.tiles_folder / TILES_FILE) if record.has_positions else None
    annotated = embedded = numbers_in(slide.whole_folder, record.n_tiles)
    inside: dict[str, np.ndarray] = {}
    if slide.outlines and settings:
        annotated, inside = choose_tiles(slide, load_outlines(layout, slide.outlines), settings)
        if not len(annotated := np.intersect1d(annotated, embedded)):
            raise SlideError(f"No sampled tile lies {settings}. Raise `tiles.max_per_slide`.")
    kept = annotated
    if exclusions := plan.snapshot.exclusions:
        bag = read_embeddings(slide.whole_folder / EMBEDDINGS_FILE)[np.isin(embedded, annotated)]
        cells = grid_cells(places[0][annotated], places[1]) if places else None

        load = cache(lambda file: FrozenAtlas.load(stored_exclusion(layout, file)))
        if bag.shape[1] != (width := load(exclusions[0].file).backbones[0].in_features):
            raise SlideError(
                f"It has {bag.shape[1]} values per tile, and the model's slides had {width}. "
                "Extract its features in the same way as theirs."
            )
        kept = annotated[without_excluded(bag, cells, exclusions, load, plan.known_as(slide))]
    np.save(folder / KEPT_FILE, kept)
    masks = np.reshape([mask[kept] for mask in inside.values()], (len(inside), len(kept)))
    np.savez(folder / _INSIDE_FILE, classes=np.array(list(inside), str), masks=masks)
    return SelectionRecord(
        n_tiles=len(kept),
        kept=checksum(kept),
        n_unsampled=record.n_tiles - len(embedded),
        n_outside=len(embedded) - len(annotated),
        n_excluded=len(annotated) - len(kept),
    )


def copy_selected(slide: StoredSlide, folder: Path) -> None:
    """A bag of their own, with the tiles numbered from 0 again."""
    assert slide.selection_folder and slide.whole_folder and slide.tiles_folder and slide.tiles
    kept, file = np.load(slide.selection_folder / KEPT_FILE), slide.whole_folder / EMBEDDINGS_FILE
    is_kept = np.isin(numbers_in(slide.whole_folder, slide.tiles.n_tiles), kept)
    first = next(read_blocks(file))

    def blocks() -> Iterator[np.ndarray]:
        start = 0
        for block in read_blocks(file):
            if len(own := block[is_kept[start : (start := start + len(block))]]):
                yield own

    write_embeddings(folder / EMBEDDINGS_FILE, blocks(), first.shape[1], first.dtype)
    copy_rows(slide.tiles_folder, folder, TILES, kept, {"tile": np.arange(len(kept))})


def annotated_tiles(slide: EmbeddedSlide) -> dict[str, np.ndarray]:
    """By class, which of the tiles that were kept lie in it."""
    if not (slide.outlines and slide.selection_folder):
        return {}
    with np.load(slide.selection_folder / _INSIDE_FILE) as stored:
        return dict(zip(stored["classes"].tolist(), stored["masks"].astype(bool), strict=True))
