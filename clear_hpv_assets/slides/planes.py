"""A slide's pixels at one resolution, read by the fastest route that gives OpenSlide's colours."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from clear_hpv_assets.slides.jpeg_tiles import JpegDecoder, stored_tiles
from clear_hpv_assets.slides.opening import TOLERANCE, SlideFile, damaged

Pixels = NDArray[np.uint8]

WHITE = 255
CACHE_BYTES = 64 * 2**20
"""Holds the stored tiles under one row of a band of the tile grid, so each is decoded once."""


class Plane(Protocol):
    downsample: float
    """Level-0 pixels per pixel of this plane."""

    def read(self, x: int, y: int, out: Pixels) -> None:
        """Fill `out` (height, width, 3) from (x, y) of this plane. Unscanned parts are white."""


@contextmanager
def open_plane(
    slide: SlideFile, downsample: float, *, exact: bool = False, cache_bytes: int = CACHE_BYTES
) -> Iterator[Plane]:
    """The coarsest plane that is not coarser than `downsample`, or else level 0.

    An `exact` plane is a level as OpenSlide shows it. Others may be decoded at a fraction of that.
    """
    coarsest = downsample * TOLERANCE
    reference = OpenSlidePlane(slide, slide.handle.get_best_level_for_downsample(coarsest))
    tiles = stored_tiles(slide, reference.level)
    with slide.path.open("rb") as file:
        decoder = (
            JpegDecoder(file, tiles, tiles.jpeg_header) if tiles and tiles.jpeg_header else None
        )
        if decoder is None or not _agree(decoder, reference):
            slide.handle.set_cache(openslide.OpenSlideCache(cache_bytes))
            yield reference
            return
        shrink = 1 if exact else decoder.largest_shrink(coarsest / reference.downsample)
        plane = JpegPlane(decoder, reference, shrink, cache_bytes)
        try:
            yield plane
        finally:
            plane.stored_tile.cache_clear()


class OpenSlidePlane:
    """One level of any format."""

    def __init__(self, slide: SlideFile, level: int) -> None:
        self.slide = slide
        self.level = level
        self.downsample = slide.handle.level_downsamples[level]
        self.width, self.height = slide.handle.level_dimensions[level]

    def read(self, x: int, y: int, out: Pixels) -> None:
        out[:] = np.asarray(self.image(x, y, out.shape[1], out.shape[0]))

    def image(self, x: int, y: int, width: int, height: int) -> Image.Image:
        corner = round(x * self.downsample), round(y * self.downsample)
        region = self.slide.handle.read_region(corner, self.level, (width, height))
        image = Image.new("RGB", region.size, (WHITE, WHITE, WHITE))
        image.paste(region, mask=region)
        return image


class JpegPlane:
    """One level of JPEG tiles, decoded at 1/`shrink` of their size and kept for neighbours."""

    def __init__(
        self, decoder: JpegDecoder, reference: OpenSlidePlane, shrink: int, cache_bytes: int
    ) -> None:
        self.downsample = reference.downsample * shrink
        self._decoder = decoder
        self._reference = reference
        self._shrink = shrink
        # A last, partial pixel would mix in the encoder's padding, which may be black.
        self._width, self._height = reference.width // shrink, reference.height // shrink
        self._tile_width = decoder.tiles.width // shrink
        self._tile_height = decoder.tiles.height // shrink
        capacity = cache_bytes // (self._tile_width * self._tile_height * 3)
        self.stored_tile = functools.lru_cache(max(capacity, 4))(self._decode)

    def read(self, x: int, y: int, out: Pixels) -> None:
        right, bottom = x + out.shape[1], y + out.shape[0]
        if x < 0 or y < 0 or right > self._width or bottom > self._height:
            out[:] = WHITE
        columns = list(_spans(x, right, self._tile_width, self._width))
        for row, rows_from, rows_to in _spans(y, bottom, self._tile_height, self._height):
            for column, columns_from, columns_to in columns:
                out[rows_to, columns_to] = self.stored_tile(row, column)[rows_from, columns_from]

    def _decode(self, row: int, column: int) -> Pixels:
        tiles = self._decoder.tiles
        x, y = column * tiles.width, row * tiles.height
        if not tiles.byte_counts[row, column]:
            image = self._reference.image(x, y, tiles.width, tiles.height)
            return np.asarray(image.reduce(self._shrink))
        try:
            return self._decoder.decode(row, column, self._shrink)
        except ValueError as error:
            cause = f"level {self._reference.level} at x={x}, y={y}: {error}"
            raise damaged(self._reference.slide.path, cause) from error


def _spans(start: int, stop: int, step: int, end: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each stored tile met, the part of it needed, and where that part goes."""
    at, stop = max(start, 0), min(stop, end)
    while at < stop:
        index, offset = divmod(at, step)
        length = min(step - offset, stop - at)
        yield index, slice(offset, offset + length), slice(at - start, at - start + length)
        at += length


def _agree(decoder: JpegDecoder, reference: OpenSlidePlane) -> bool:
    """Whether a stored tile decodes to OpenSlide's colours.

    It does not where markers in the JPEG contradict the TIFF's tags. Several tiles are tried,
    because OpenSlide overlooks some damage, and one bad tile must not hand the slide over to it.
    """
    tiles = decoder.tiles
    stored = np.argwhere(tiles.byte_counts > 0)
    for row, column in stored[:: len(stored) // 8 + 1].tolist():
        x, y = column * tiles.width, row * tiles.height
        try:
            ours = decoder.decode(row, column, 1)[: reference.height - y, : reference.width - x]
        except ValueError:
            continue
        theirs = np.asarray(reference.image(x, y, ours.shape[1], ours.shape[0]))
        return bool(np.abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))).max() < 2)
    return False
