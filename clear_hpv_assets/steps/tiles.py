"""The `tiles` step: each slide's tissue mask and tile table."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.previews import ROW_COUNT, Description, failed_slides
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.slide import (
    MASK_FILE,
    OVERVIEW_FILE,
    Content,
    Slide,
    TilesRecord,
    describe_unplaced,
    slide_row,
)
from clear_hpv_assets.engine.slide_tasks import slide_task
from clear_hpv_assets.errors import SlideError, is_a_read_error
from clear_hpv_assets.features.files import FeatureBag, read_feature_file
from clear_hpv_assets.features.older_stamp import place_on_tissue
from clear_hpv_assets.slides.opening import SlideInfo, corrected_up_to_px, slide_info
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.slides.tiling import tile_slide
from clear_hpv_assets.store.fingerprints import checksum, fingerprint
from clear_hpv_assets.store.schemas import TILES
from clear_hpv_assets.store.tables import write_columns


def run(runtime: Runtime, plan: Plan) -> int:
    settings = plan.cohort.tiles
    tasks = {
        slide.tiles_folder: slide_task(slide, slide.tiles_folder, partial(_tile, slide, settings))
        for slide in plan.slides
        if slide.tiles_folder and slide.needs_tiles
    }
    done = runtime.run(
        "Reading feature files" if plan.cohort.features else "Finding tiles", list(tasks.values())
    )
    if plan.cohort.features:
        slides = Plan(plan.layout, plan.snapshot).slides
        if notice := describe_unplaced({s.id: s.tiles.unplaced for s in slides if s.tiles}):
            runtime.display.say(f"Slides of {plan.cohort.name} without maps: {notice}")
    return done


def describe(plan: Plan, fold: int) -> Description:
    rows = [slide_row(s, plan.snapshot.target) for s in plan.slides if s.tiles and not s.failure]
    return {ROW_COUNT: sum(row["n_tiles"] for row in rows), "preview": rows[:10]} | failed_slides(
        plan
    )


def read_features(
    features: Content, slide: Content | None, settings: TileSettings
) -> tuple[FeatureBag, SlideInfo | None]:
    try:
        info = slide_info(slide.source.path, settings.assume_mpp) if slide else None
    except SlideError as error:
        if is_a_read_error(error):
            raise
        info = None  # The features serve without pictures.
    bag = read_feature_file(features.source, info.mpp if info else None)
    if bag.cells is not None and slide and info and info.mpp:
        try:
            bag = place_on_tissue(bag, slide.source.path, info)
        except SlideError as error:
            if is_a_read_error(error):
                raise
            bag = replace(bag, unplaced=str(error))
    return bag, info


def _tile(slide: Slide, settings: TileSettings, folder: Path) -> TilesRecord:
    if slide.features:
        return _take_positions(slide.features, slide.scan, settings, folder)
    scan = slide.contents[0]
    tiling = tile_slide(scan.source.path, settings)
    _write_tiles(folder, len(tiling.xy), tiling.xy, tiling.size)
    Image.fromarray(tiling.overview).save(folder / OVERVIEW_FILE, quality=88)
    Image.fromarray(tiling.mask).save(folder / MASK_FILE)
    return TilesRecord(
        n_tiles=len(tiling.xy),
        grid=fingerprint(scan.digest, checksum(tiling.xy, "<i4"), tiling.size),
        info=asdict(tiling.info),
        focus=tiling.focus,
        ink=tiling.ink,
        n_inked=tiling.n_ink,
        n_blurred=tiling.n_blurred,
        corrected_up_to_px=corrected_up_to_px(scan.source.path, tiling.size),
    )


def _take_positions(
    features: Content, slide: Content | None, settings: TileSettings, folder: Path
) -> TilesRecord:
    bag, info = read_features(features, slide, settings)
    if slide and info and bag.xy is not None and (bag.xy >= (info.width, info.height)).any():
        raise SlideError(
            f"{features.source.path} has tiles outside {slide.source.path}, so it was made from "
            "another scan. Extract its features again, or remove that slide."
        )
    _write_tiles(folder, len(bag.features), bag.xy, bag.size)
    return TilesRecord(
        n_tiles=len(bag.features),
        grid=fingerprint(features.digest, bag.n_augmented) if bag.n_augmented else features.digest,
        info=asdict(info) if info else None,
        has_positions=bag.xy is not None and bag.size is not None,
        extractor=bag.extractor,
        tile_um=bag.tile_um,
        unplaced=bag.unplaced,
    )


def _write_tiles(folder: Path, count: int, xy: np.ndarray | None, size: int | None) -> None:
    x, y = xy.T if xy is not None else ([None] * count,) * 2
    write_columns(folder, TILES, {"tile": np.arange(count), "x": x, "y": y, "size": [size] * count})
