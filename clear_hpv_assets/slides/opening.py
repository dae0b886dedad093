"""Open a slide, and say from its header whether and at what size it can be tiled."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import openslide
import tifffile

from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.slides.settings import COARSEST_MPP, FINEST_MPP, TileSettings

TOLERANCE = 1.05
"""Pixels up to this much coarser than those asked for still serve."""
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


@dataclass(frozen=True)
class SlideFile:
    """An open slide."""

    path: Path
    handle: openslide.OpenSlide

    @property
    def vendor(self) -> str:
        return self.handle.properties["openslide.vendor"]


def damaged(path: Path, cause: object) -> SlideError:
    return SlideError(f"{path} is damaged ({cause}). Copy or download it again, or rescan it.")


@contextmanager
def open_slide(path: Path) -> Iterator[SlideFile]:
    """Open a slide within the size limits. Failures to read it become `SlideError`."""
    try:
        path.open("rb").close()  # OpenSlide calls a missing or forbidden file "unsupported"
        handle = openslide.OpenSlide(path)
    except OSError as error:
        raise SlideError(
            f"{path} cannot be read ({error.strerror}). Check its path and permissions."
        ) from error
    except openslide.OpenSlideUnsupportedFormatError as error:
        raise SlideError(
            f"{path} is not a slide that OpenSlide reads, or is truncated. Copy it again, or "
            "convert a plain image with `vips tiffsave IN OUT.tif --tile --pyramid`."
        ) from error
    except openslide.OpenSlideError as error:
        raise damaged(path, error) from error
    with handle:
        try:
            slide = SlideFile(path, handle)
            _refuse_oversized(slide)
            yield slide
        except (openslide.OpenSlideError, OSError) as error:
            raise damaged(path, error) from error


def slide_info(path: Path, assume_mpp: float | None = None) -> SlideInfo:
    """A slide's size and resolution, whatever that resolution is."""
    with open_slide(path) as slide:
        _refuse_truncated(slide)
        return read_info(slide, assume_mpp)


def describe(path: Path, settings: TileSettings) -> SlideInfo:
    """As `slide_info`, but refuse a slide that cannot be tiled with `settings`."""
    with open_slide(path) as slide:
        _refuse_truncated(slide)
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


def read_info(slide: SlideFile, assume_mpp: float | None = None) -> SlideInfo:
    width, height = slide.handle.dimensions
    x, y, bounds_width, bounds_height = (
        int(slide.handle.properties.get(f"openslide.bounds-{name}", whole))
        for name, whole in (("x", 0), ("y", 0), ("width", width), ("height", height))
    )
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + bounds_width, width), min(y + bounds_height, height)
    if right <= left or bottom <= top:
        raise damaged(slide.path, "its scanned area is empty")
    stated = _stated_mpp(slide)
    mpp = stated if stated and FINEST_MPP <= stated <= COARSEST_MPP else assume_mpp
    return SlideInfo(width, height, mpp, left, top, right - left, bottom - top)


def _stated_mpp(slide: SlideFile, axis: str = "x") -> float | None:
    text = slide.handle.properties.get(f"openslide.mpp-{axis}")
    return float(text) if text else None


def _refuse_resolution(slide: SlideFile, mpp: float | None, wanted_mpp: float) -> None:
    across, down = _stated_mpp(slide), _stated_mpp(slide, "y")
    if mpp is None:
        states = f"an impossible {across:.4g} microns per pixel" if across else "no resolution"
        raise SlideError(
            f"{slide.path} states {states}. Set `tiles.assume_mpp` to its scanner's microns per "
            "pixel (about 0.5 at 20x, 0.25 at 40x)."
        )
    power = float(slide.handle.properties.get("openslide.objective-power") or 0)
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
    if mpp > wanted_mpp * TOLERANCE:
        raise SlideError(
            f"{slide.path} has {mpp:.4g} microns per pixel, too coarse for tiles at "
            f"{wanted_mpp:g}. Use a finer scan, or raise `tiles.mpp` for the whole cohort."
        )


def _refuse_oversized(slide: SlideFile) -> None:
    width, height = slide.handle.dimensions
    if max(width, height) > MAX_EDGE_PX:
        raise SlideError(
            f"{slide.path} is {width:,} x {height:,} px, and the limit is {MAX_EDGE_PX:,} px a "
            "side. Export it in parts."
        )
    if (pixels := math.prod(slide.handle.level_dimensions[-1])) > MAX_SMALLEST_LEVEL_PIXELS:
        raise SlideError(
            f"{slide.path} has {pixels:,} pixels in its smallest level, and the limit is "
            f"{MAX_SMALLEST_LEVEL_PIXELS:,}. Save it with a pyramid."
        )


def _refuse_truncated(slide: SlideFile) -> None:
    """OpenSlide opens a file whose end is missing, and may show it with fewer levels."""
    if slide.vendor in _TIFF_VENDORS:
        if not _tiff_is_whole(slide.path):
            raise damaged(slide.path, "it is truncated")
        return
    for level, (width, height) in enumerate(slide.handle.level_dimensions):
        downsample = slide.handle.level_downsamples[level]
        last_pixel = int((width - 1) * downsample), int((height - 1) * downsample)
        slide.handle.read_region(last_pixel, level, (1, 1))


def _tiff_is_whole(path: Path) -> bool:
    """Whether all image data lies within the file, and the chain of pages has its proper end."""
    try:
        with tifffile.TiffFile(path) as tiff:
            file = tiff.filehandle
            for page in tiff.pages:
                ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
                if max(ends, default=math.inf) > file.size:
                    return False
            file.seek(tiff.pages.next_page_offset or 0)
            return file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    except (tifffile.TiffFileError, ValueError, struct.error):
        return False
