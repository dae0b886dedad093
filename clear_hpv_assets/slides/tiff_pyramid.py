"""The pyramid in a TIFF, as tifffile finds it."""

import logging
import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC, TiffPageSeries

from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.slides import ome
from clear_hpv_assets.slides.padding import may_be_level
from clear_hpv_assets.slides.refusals import damaged, not_brightfield, unsupported

MAX_UNTILED_PIXELS = 8192**2
"""Strips span the whole width, so a level of strips must fit in memory."""

MALFORMED = (ValueError, struct.error, RuntimeError, LookupError, TypeError, ArithmeticError)
"""What tifffile and its codecs raise on a broken file."""

# It would print a remark on an odd file at each opening.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_NOT_A_SCAN = re.compile(r"(?:label|macro|overview|preview|thumbnail)(?:[ _]?image)?(?![a-z])")
_COARSEST_REGION_MPP = 2
_SAME_SCALE = 1.1


@dataclass(frozen=True)
class Layer:
    """The stored tiles of one colour, or of all three where they are interleaved."""

    offsets: NDArray[np.int64]
    """(rows, columns)"""
    byte_counts: NDArray[np.int64]
    decode: Callable[..., Any]
    jpeg_tables: bytes | None


@dataclass(frozen=True)
class TiffLevel:
    width: int
    height: int
    tile_width: int
    tile_height: int
    layers: tuple[Layer, ...]
    has_alpha: bool

    @cached_property
    def byte_counts(self) -> NDArray[np.int64]:
        """(rows, columns), 0 where no tile is stored."""
        return np.min([layer.byte_counts for layer in self.layers], axis=0)


@dataclass(frozen=True)
class TiffPyramid:
    levels: tuple[TiffLevel, ...]
    page: tifffile.TiffPage
    """The first page of level 0. Its file is closed."""
    image: ome.Image | None
    description: str

    @property
    def is_first_page(self) -> bool:
        """Whether the file's first page holds level 0 in colour, as OpenSlide takes for granted."""
        return self.page.index == 0 and self.page.photometric != PHOTOMETRIC.MINISBLACK

    @property
    def obstacle(self) -> str | None:
        """What keeps tifffile from giving its colours."""
        try:
            self.page.decode(None, 0)
        except (ValueError, NotImplementedError) as error:
            return str(error)
        kind = self.page.photometric
        is_known = kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.MINISBLACK)
        return None if is_known else f"PhotometricInterpretation {kind:d}"


def read_pyramid(path: Path) -> TiffPyramid | None:
    """None for what is no TIFF, and for a plain picture: one with no tiles, levels or OME-XML."""
    try:
        # Other files that OME-XML names would be read without entering the slide's fingerprint.
        with tifffile.TiffFile(path, _multifile=False) as tiff:
            images = ome.read_images(tiff.ome_metadata or "")
            scan = max(tiff.series, key=_area)
            if not (scan.keyframe.is_tiled or scan.is_pyramidal or images):
                return None
            image = _described(scan, images)
            _refuse_other_scans(path, scan, tiff.series, images)
            _refuse_samples(path, scan, image)
            levels = tuple(_level(path, level, image) for level in scan.levels)
            description = scan.keyframe.description + _xmp(tiff.pages.first)
            return TiffPyramid(levels, scan.keyframe, image, description)
    except SlideError as error:
        if is_whole(path):
            raise
        raise damaged(path, "it is truncated") from error  # It may have lost the other channels.
    except MALFORMED:
        return None


def is_whole(path: Path) -> bool:
    """Whether all image data lies within the file, and the chain of pages has its proper end."""
    try:
        with tifffile.TiffFile(path) as tiff:
            file = tiff.filehandle
            if _has_lost_description(tiff):
                return False
            for top in tiff.pages:
                below = list(top.pages or ())
                if len(below) < np.count_nonzero(top.subifds or ()):
                    return False
                for page in (top, *below):
                    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
                    if max(ends, default=math.inf) > file.size:
                        return False
            file.seek(tiff.pages.next_page_offset or 0)
            return file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    except MALFORMED:
        return False


def _has_lost_description(tiff: tifffile.TiffFile) -> bool:
    """OME-XML is written last, and tifffile drops a tag whose value lies beyond the end."""
    first = tiff.pages.first
    tiff.filehandle.seek(first.offset)
    (n_tags,) = struct.unpack(tiff.tiff.tagnoformat, tiff.filehandle.read(tiff.tiff.tagnosize))
    return len(first.tags) < n_tags and "ImageDescription" not in first.tags


def is_unstitched(path: Path) -> bool:
    """Whether a Ventana file holds one area, whose tiles do not overlap."""
    try:
        with tifffile.TiffFile(path) as tiff:
            joints = "".join(_xmp(page.aspage()) for page in tiff.pages)
    except MALFORMED:
        return False
    overlaps = set(re.findall(r'Overlap[XY]="(.*?)"', joints))
    return overlaps == {"0"} and joints.count("<ImageInfo ") == 1


def _xmp(page: tifffile.TiffPage) -> str:
    packet = page.tags.valueof("XMP", "")
    return packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)


def _area(series: TiffPageSeries) -> int:
    return series.keyframe.imagewidth * series.keyframe.imagelength


def _described(series: TiffPageSeries, images: list[ome.Image]) -> ome.Image | None:
    """None where the XML is left over from before the picture was resized."""
    size = series.keyframe.imagewidth, series.keyframe.imagelength
    return next((image for image in images if (image.width, image.height) == size), None)


def _refuse_other_scans(
    path: Path, scan: TiffPageSeries, every: list[TiffPageSeries], images: list[ome.Image]
) -> None:
    """To read only the largest of several scanned regions would lose tissue in silence."""
    if not images and scan.kind not in ("generic", "shaped"):
        return  # A vendor's format, whose other pictures tifffile knows.
    if others := sum(_is_a_scan(other, scan, images) for other in every if other is not scan):
        raise SlideError(
            f"{path} holds {others + 1} scanned regions. Save each as a slide of its own: "
            "`bfconvert -noflat -bigtiff -series N IN OUT.ome.tif`, with N from 0."
        )


def _is_a_scan(other: TiffPageSeries, scan: TiffPageSeries, images: list[ome.Image]) -> bool:
    """As opposed to a label, an overview or a level of `scan`."""
    image, main = _described(other, images), _described(scan, images)
    if _marks(other, image) - _marks(scan, main):  # Regions may all bear their file's name.
        return False
    if not (main and main.mpp):
        return _is_stored_as_a_scan(other.keyframe, scan.keyframe)
    if not (image and image.mpp):
        return False
    if (coarser := image.mpp[0] / main.mpp[0]) > _SAME_SCALE:
        # Levels and overviews show the whole of the scan.
        shown = coarser * min(image.width / main.width, image.height / main.height)
        return image.mpp[0] <= _COARSEST_REGION_MPP and shown < 1 / _SAME_SCALE
    factor = round(main.width / image.width)
    if factor <= 1:
        return True
    excess = image.width - main.width / factor, image.height - main.height / factor
    return max(map(abs, excess)) > 2  # Otherwise it is a level that repeats the pixel size.


def _marks(series: TiffPageSeries, image: ome.Image | None) -> set[str]:
    """The words in its name that say it is no scan."""
    page = series.keyframe
    name = image.name if image else f"{page.description} {page.tags.valueof('PageName', '')}"
    return set(_NOT_A_SCAN.findall(name.lower()))


def _is_stored_as_a_scan(page: tifffile.TiffPage, main: tifffile.TiffPage) -> bool:
    """Where no pixel size tells. Labels and overviews come in strips, or are marked as reduced."""
    if page.is_reduced or page.samplesperpixel != main.samplesperpixel:
        return False
    if main.is_tiled and not page.is_tiled:
        return False
    if page.resolution[0] * _SAME_SCALE < main.resolution[0]:
        return False
    full, size = (main.imagewidth, main.imagelength), (page.imagewidth, page.imagelength)
    return not may_be_level(full, size, (page.tilewidth or 1, page.tilelength or 1))


def _refuse_samples(path: Path, scan: TiffPageSeries, image: ome.Image | None) -> None:
    page = scan.keyframe
    if page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return
    channels = page.samplesperpixel * scan.sizes.get("channel", 1)
    if image and image.fluorescence:
        raise not_brightfield(path, f"its metadata says fluorescence ({image.fluorescence})")
    if channels != 3 or scan.kind == "qpi":  # Akoya stores brightfield as RGB.
        held = "one grey channel" if channels == 1 else f"{channels} grey channels"
        raise not_brightfield(path, f"it holds {held}, as fluorescence scans do")


def _level(path: Path, series: TiffPageSeries, image: ome.Image | None) -> TiffLevel:
    key = series.keyframe
    pages = [series.pages[0]]
    if key.samplesperpixel == 1 and "C" in series.axes:
        step = math.prod(series.shape[series.axes.index("C") + 1 : -2])
        pages = [series.pages[step * n] for n in (image.rgb_order if image else range(3))]
    if any(page is None for page in pages):
        raise unsupported(path, "a part of its picture is in another file")
    height, width = (key.tilelength, key.tilewidth) if key.is_tiled else _strip(key)
    grid = -1, math.ceil(key.imagelength / height), math.ceil(key.imagewidth / width)
    layers = tuple(
        Layer(offsets, counts, key.decode, page.jpegtables)
        for page in pages
        if page is not None
        for offsets, counts in zip(
            np.reshape(page.dataoffsets, grid), np.reshape(page.databytecounts, grid), strict=True
        )
    )
    has_alpha = key.samplesperpixel == 4 and key.extrasamples in ((1,), (2,))
    return TiffLevel(key.imagewidth, key.imagelength, width, height, layers, has_alpha)


def _strip(page: tifffile.TiffPage) -> tuple[int, int]:
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def refuse_undecodable(path: Path, pyramid: TiffPyramid) -> None:
    page = pyramid.page
    if pyramid.obstacle:
        raise unsupported(path, pyramid.obstacle)
    if not page.is_tiled and page.imagewidth * page.imagelength > MAX_UNTILED_PIXELS:
        raise unsupported(path, "it is large, and not tiled", "-series 0 -tilex 512 -tiley 512")
    if page.dtype not in (np.uint8, np.uint16):
        raise SlideError(
            f"{path} has unsupported samples ({page.dtype}). Export it as RGB of 8 or 16 bits."
        )
