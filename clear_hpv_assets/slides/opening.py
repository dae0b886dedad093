"""Open a slide, and say from its header whether and at what size it can be tiled."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openslide

from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.slides.metadata import fluorescence, objective_power, rival_mpps, stated_mpp
from clear_hpv_assets.slides.planes import (
    TOLERANCE,
    first_corrected_downsample,
    refuse_wrong_colours,
)
from clear_hpv_assets.slides.refusals import damaged, not_brightfield, unreadable, unsupported
from clear_hpv_assets.slides.settings import COARSEST_MPP, FINEST_MPP, TileSettings
from clear_hpv_assets.slides.slide_file import SlideFile
from clear_hpv_assets.slides.tiff_pyramid import (
    is_unstitched,
    is_whole,
    read_pyramid,
    refuse_undecodable,
)
from clear_hpv_assets.slides.tiff_tiles import bits_in_use

MPP_TOLERANCE = 1.1
"""Scans sold as 20x, and 40x scans that were halved, have up to 0.55 microns per pixel."""
MAX_EDGE_PX = 1_000_000
MAX_SMALLEST_LEVEL_PIXELS = 25_000_000_000
MAX_TILE_EDGE_PX = 16_384
MAX_GRID_CELLS = 16_000_000

_TIFF_VENDORS = {"aperio", "generic-tiff", "leica", "philips", "trestle", "ventana"}


@dataclass(frozen=True)
class SlideInfo:
    """Lengths are level-0 pixels. The bounds are the scanned part of the slide."""

    width: int
    height: int
    mpp: float | None
    bounds_x: int
    bounds_y: int
    bounds_width: int
    bounds_height: int

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        return self.bounds_x, self.bounds_y, self.bounds_width, self.bounds_height


@contextmanager
def open_slide(path: Path) -> Iterator[SlideFile]:
    """Open a slide within the size limits. Failures to read it become `SlideError`."""
    try:
        path.open("rb").close()  # OpenSlide calls a missing or forbidden file "unsupported"
    except OSError as error:
        raise SlideError(
            f"{path} cannot be read ({error.strerror}). Check its path and permissions."
        ) from error
    with ExitStack() as stack:
        try:
            slide = _open(path, stack)
            _refuse_oversized(slide)
            yield slide
        except openslide.OpenSlideError as error:
            raise unreadable(path, error) from error
        except OSError as error:
            raise damaged(path, error) from error


def _open(path: Path, stack: ExitStack) -> SlideFile:
    """With OpenSlide where that gives the right picture, and otherwise with tifffile."""
    try:
        opened = stack.enter_context(openslide.OpenSlide(path))
    except openslide.OpenSlideError as error:
        vendor = openslide.OpenSlide.detect_format(path)
        tiff = read_pyramid(path) if _tiles_abut(path, vendor) else None
        if tiff is None:
            raise _refusal(path, vendor, error) from error
        handle = None
    else:
        handle = opened
        is_generic = opened.properties["openslide.vendor"] == "generic-tiff"
        if not (is_generic and (tiff := read_pyramid(path))):
            return SlideFile(path, handle)
    bits = tiff.page.bitspersample
    if tiff.page.dtype == np.uint16:
        refuse_undecodable(path, tiff)
        bits = bits_in_use(path, tiff.levels[-1])
    if handle and tiff.is_first_page and bits == tiff.page.bitspersample and bits in (8, 16):
        return SlideFile(path, handle, tiff, bits)
    refuse_undecodable(path, tiff)
    return SlideFile(path, None, tiff, bits)


def _tiles_abut(path: Path, vendor: str | None) -> bool:
    """tifffile knows nothing of tiles that overlap or lie at offsets."""
    if vendor == "ventana":
        return is_unstitched(path)
    return vendor in (None, "aperio", "generic-tiff")


def _refusal(path: Path, vendor: str | None, error: openslide.OpenSlideError) -> SlideError:
    if vendor is None:
        return SlideError(
            f"{path} is not a slide in a supported format, or is truncated. Copy it again, or "
            "convert a plain image with `vips tiffsave IN OUT.tif --tile --pyramid`."
        )
    if vendor in _TIFF_VENDORS and not is_whole(path):
        return damaged(path, "it is truncated")
    if "Can't find main image" in str(error):  # of which OpenSlide counts only brightfield ones
        return not_brightfield(path, "it holds only an overview, or fluorescence")
    if vendor in ("leica", "ventana"):
        return unsupported(path, error)
    return unreadable(path, error)


def slide_info(path: Path, assume_mpp: float | None = None) -> SlideInfo:
    """A slide's size and resolution, whatever that resolution is."""
    with open_slide(path) as slide:
        _refuse_truncated(slide)
        return read_info(slide, assume_mpp)


def describe(path: Path, settings: TileSettings) -> SlideInfo:
    """As `slide_info`, but refuse a slide that cannot be tiled with `settings`."""
    with open_slide(path) as slide:
        _refuse_truncated(slide)
        if words := fluorescence(slide):
            raise not_brightfield(path, f"its metadata says fluorescence ({words})")
        refuse_wrong_colours(slide)
        info = read_info(slide, settings.assume_mpp)
        if settings.mpp != "native":
            _refuse_resolution(slide, info.mpp, settings.mpp)
    size = tile_size(info, settings)
    if size > MAX_TILE_EDGE_PX:
        raise SlideError(
            f"{path}: a tile would be {size:,} px of this slide wide, and the limit is "
            f"{MAX_TILE_EDGE_PX:,}. Lower `tiles.size_px` or `tiles.mpp`."
        )
    if (cells := info.bounds_width * info.bounds_height // size**2) > MAX_GRID_CELLS:
        raise SlideError(
            f"{path} has room for {cells:,} tiles, and the limit is {MAX_GRID_CELLS:,}. "
            "Raise `tiles.size_px` or `tiles.mpp`."
        )
    return info


def tile_size(info: SlideInfo, settings: TileSettings) -> int:
    """A tile's edge in level-0 pixels, on a slide that `describe` accepts."""
    if settings.mpp == "native":
        return settings.size_px
    assert info.mpp is not None
    return round(settings.size_px * settings.mpp / info.mpp)


def corrected_up_to_px(path: Path, size: int) -> float:
    """Tiles of `size`, read at this many pixels or less, come from a level that is corrected."""
    with open_slide(path) as slide:
        downsample = first_corrected_downsample(slide)
    if downsample is None:
        return 0
    return MAX_TILE_EDGE_PX if downsample == 1 else size * TOLERANCE / downsample


def read_info(slide: SlideFile, assume_mpp: float | None = None) -> SlideInfo:
    width, height = slide.dimensions
    x, y, bounds_width, bounds_height = (
        int(slide.properties.get(f"openslide.bounds-{name}", whole))
        for name, whole in (("x", 0), ("y", 0), ("width", width), ("height", height))
    )
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + bounds_width, width), min(y + bounds_height, height)
    if right <= left or bottom <= top:
        raise damaged(slide.path, "its scanned area is empty")
    stated, _ = stated_mpp(slide) or (None, None)
    mpp = stated if stated and FINEST_MPP <= stated <= COARSEST_MPP else assume_mpp
    return SlideInfo(width, height, mpp, left, top, right - left, bottom - top)


def _refuse_resolution(slide: SlideFile, mpp: float | None, wanted_mpp: float) -> None:
    across, down = stated_mpp(slide) or (None, None)
    if mpp is None:
        states = f"an impossible {across:.4g} microns per pixel" if across else "no resolution"
        raise SlideError(
            f"{slide.path} states {states}. Set `tiles.assume_mpp` to its scanner's microns per "
            "pixel (about 0.5 at 20x, 0.25 at 40x)."
        )
    if (rivals := rival_mpps(slide)) and max(rivals) > min(rivals) * TOLERANCE:
        raise SlideError(
            f"{slide.path} states {rivals[0]:.4g} microns per pixel in its description, and "
            f"{rivals[1]:.4g} in its resolution tags. Correct the wrong one with `tiffset`, or "
            "export it again."
        )
    power = objective_power(slide)
    # Scanners give about 10 / power, and one assumed value cannot fit 20x and 40x scans alike.
    if mpp != across and power and not 7 <= mpp * power <= 14:
        raise SlideError(
            f"{slide.path} was scanned at {power:g}x, about {10 / power:.2g} microns per pixel, "
            f"but `tiles.assume_mpp` is {mpp:g}. Correct that, or export the slide with its "
            "resolution."
        )
    if mpp == across and down and not 1 / TOLERANCE <= mpp / down <= TOLERANCE:
        raise SlideError(
            f"{slide.path} has pixels of {mpp:.4g} by {down:.4g} microns. "
            "Export it with square pixels."
        )
    if mpp > wanted_mpp * MPP_TOLERANCE:
        raise SlideError(
            f"{slide.path} has {mpp:.4g} microns per pixel, too coarse for tiles at "
            f"{wanted_mpp:g}. Use a finer scan, or raise `tiles.mpp` for the whole cohort."
        )


def _refuse_oversized(slide: SlideFile) -> None:
    width, height = slide.dimensions
    if max(width, height) > MAX_EDGE_PX:
        raise SlideError(
            f"{slide.path} is {width:,} x {height:,} px, and the limit is {MAX_EDGE_PX:,} px a "
            "side. Export it in parts."
        )
    if (pixels := slide.levels[-1].width * slide.levels[-1].height) > MAX_SMALLEST_LEVEL_PIXELS:
        raise SlideError(
            f"{slide.path} has {pixels:,} pixels in its smallest level, and the limit is "
            f"{MAX_SMALLEST_LEVEL_PIXELS:,}. Save it with a pyramid."
        )


def _refuse_truncated(slide: SlideFile) -> None:
    """OpenSlide opens a file whose end is missing, and may show it with fewer levels."""
    if slide.handle is None or slide.vendor in _TIFF_VENDORS:
        if not is_whole(slide.path):
            raise damaged(slide.path, "it is truncated")
        return
    for level, (width, height) in enumerate(slide.handle.level_dimensions):
        downsample = slide.handle.level_downsamples[level]
        last_pixel = int((width - 1) * downsample), int((height - 1) * downsample)
        slide.handle.read_region(last_pixel, level, (1, 1))
