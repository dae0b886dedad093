"""The `tiles` step: each slide's tissue mask and tile table."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from clear_hpv_assets.errors import SlideError, UserError, is_a_read_error, is_out_of_memory
from clear_hpv_assets.features.files import FeatureBag, read_feature_file
from clear_hpv_assets.pipeline.intake import Content, Member, changed_meanwhile
from clear_hpv_assets.pipeline.runtime import Runtime, Task
from clear_hpv_assets.pipeline.slide_outputs import (
    LACK_OF_MEMORY,
    MASK_FILE,
    OVERVIEW_FILE,
    TILES_FILE,
    Record,
    Slide,
    TilesRecord,
)
from clear_hpv_assets.slides.opening import SlideInfo, slide_info
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.slides.tiling import tile_slide
from clear_hpv_assets.store.fingerprints import fingerprint
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.schemas import TILES
from clear_hpv_assets.store.tables import write_columns


def tile_slides(runtime: Runtime, slides: list[Slide], settings: TileSettings) -> int:
    tasks = {
        slide.tiles_folder: slide_task(
            slide.member, slide.tiles_folder, partial(_tile, slide.member, settings)
        )
        for slide in slides
        if slide.tiles_folder and slide.needs_tiles
    }
    return runtime.run("Finding tiles", list(tasks.values()))


def slide_task(member: Member, output: Path, work: Callable[[Path], Record], size: int = 1) -> Task:
    """A task that fills `output` by `work`, or stores why this one slide cannot be used."""
    path = member.contents[0].source.path
    crashed = partial(
        _fail, f"Reading {path} crashed the process: a damaged file, or {LACK_OF_MEMORY}."
    )
    return Task(
        str(path),
        partial(_store, member, output, work),
        size,
        on_crash=partial(_store, member, output, crashed),
    )


def read_positions(tiles_folder: Path) -> tuple[np.ndarray, int]:
    """The (N, 2) top-left corners, and the edge length."""
    with pq.ParquetFile(tiles_folder / TILES_FILE) as file:
        tiles = file.read()
    return np.column_stack([tiles["x"], tiles["y"]]), tiles["size"][0].as_py()


def read_features(
    features: Content, slide: Content | None, settings: TileSettings
) -> tuple[FeatureBag, SlideInfo | None]:
    try:
        info = slide_info(slide.source.path, settings.assume_mpp) if slide else None
    except SlideError as error:
        if is_a_read_error(error):
            raise
        info = None  # The features serve without pictures.
    return read_feature_file(features.source, info.mpp if info else None), info


def _store(member: Member, output: Path, work: Callable[[Path], Record]) -> None:
    if is_finished(output):
        return
    with writing_output(output) as folder:
        try:
            record = work(folder)
        except (SlideError, MemoryError, RuntimeError, OSError) as error:
            record = Record(failure=_failure(member.contents[0].source.path, error))
            for unfinished in folder.iterdir():
                unfinished.unlink()
        for content in filter(Content.has_changed, member.contents):
            raise changed_meanwhile(content.source.path)
        record.save(folder)


def _failure(path: Path, error: Exception) -> str:
    """What to hold against the slide. An error that is not the slide's is raised."""
    if is_out_of_memory(error):
        return f"This machine had {LACK_OF_MEMORY} for {path}."
    if is_a_read_error(error):
        raise UserError(
            f"Reading {path} failed: {error} That is the disk or the network, so nothing is held "
            "against the slide. Run again."
        ) from error
    if not isinstance(error, SlideError):
        raise error
    return str(error)


def _fail(reason: str, folder: Path) -> Record:
    raise SlideError(reason)


def _tile(member: Member, settings: TileSettings, folder: Path) -> TilesRecord:
    if member.features:
        return _take_positions(member.features, member.slide, settings, folder)
    slide = member.contents[0]
    tiling = tile_slide(slide.source.path, settings)
    _write_tiles(folder, len(tiling.xy), tiling.xy, tiling.size)
    Image.fromarray(tiling.overview).save(folder / OVERVIEW_FILE, quality=88)
    Image.fromarray(tiling.mask).save(folder / MASK_FILE)
    positions = hashlib.sha256(tiling.xy.astype("<i4").tobytes()).hexdigest()
    return TilesRecord(
        n_tiles=len(tiling.xy),
        grid=fingerprint(slide.digest, positions, tiling.size),
        info=asdict(tiling.info),
        focus=tiling.focus,
        ink=tiling.ink,
        n_inked=tiling.n_ink,
        n_blurred=tiling.n_blurred,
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
        grid=features.digest,
        info=asdict(info) if info else None,
        has_positions=bag.xy is not None and bag.size is not None,
        extractor=bag.extractor,
        tile_um=bag.tile_um,
    )


def _write_tiles(folder: Path, count: int, xy: np.ndarray | None, size: int | None) -> None:
    x, y = xy.T if xy is not None else ([None] * count,) * 2
    write_columns(folder, TILES, {"tile": np.arange(count), "x": x, "y": y, "size": [size] * count})
