"""The tiles of a TIFF in any codec and layout, decoded by tifffile."""

import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from clear_hpv_assets.slides.refusals import damaged
from clear_hpv_assets.slides.tiff_pyramid import MALFORMED, Layer, TiffLevel

_PROBES = 16
_OVERSHOOT = 1.25
"""Resampling and lossy codecs leave peaks above the camera's white."""


class TiffDecoder:
    """Decodes the stored tiles of one level. Threads may share it."""

    def __init__(self, file: BinaryIO, level: TiffLevel, bits: int) -> None:
        self._file = file
        self._level = level
        self._bits = bits

    def decode(self, row: int, column: int) -> NDArray[np.uint8]:
        """One tile as RGB. ValueError if it is corrupt."""
        samples = self.samples(row, column)
        if samples.dtype != np.uint8:
            samples = np.minimum(samples >> (self._bits - 8), 255).astype(np.uint8)
        if not self._level.has_alpha:
            return samples[..., :3]
        darkness = (255 - samples[..., :3]) * samples[..., 3:].astype(np.uint16) // 255
        return (255 - darkness).astype(np.uint8)

    def samples(self, row: int, column: int) -> NDArray[np.unsignedinteger]:
        """As they are stored, without what lies beyond the level's edge."""
        level = self._level
        height = min(level.tile_height, level.height - row * level.tile_height)
        width = min(level.tile_width, level.width - column * level.tile_width)
        try:
            parts = [self._layer(layer, row, column)[:height, :width] for layer in level.layers]
        except MALFORMED as error:
            raise ValueError(error) from error
        return np.concatenate(parts, axis=2)

    def _layer(self, layer: Layer, row: int, column: int) -> NDArray[np.unsignedinteger]:
        data = os.pread(
            self._file.fileno(), layer.byte_counts[row, column], layer.offsets[row, column]
        )
        _refuse_corrupt_jpeg(data, layer.jpeg_tables)
        index = row * layer.offsets.shape[1] + column
        return layer.decode(data, index, jpegtables=layer.jpeg_tables)[0][0]


def bits_in_use(path: Path, level: TiffLevel) -> int:
    """Cameras of 10 to 14 bits fill 16-bit samples, and tags seldom say so. Glass is near white."""
    stored = np.argwhere(level.byte_counts > 0)
    spread = stored[np.linspace(0, len(stored) - 1, min(len(stored), _PROBES)).astype(int)]
    with path.open("rb") as file:
        decoder = TiffDecoder(file, level, 16)
        try:
            peaks = [decoder.samples(*tile)[..., :3].max() for tile in spread.tolist()]
        except ValueError as error:
            raise damaged(path, error) from error
    white = np.median([peak for peak in peaks if peak] or 0)
    return next(bits for bits in (8, 10, 12, 14, 16) if white < _OVERSHOOT * 2**bits)


def _refuse_corrupt_jpeg(data: bytes, tables: bytes | None) -> None:
    """tifffile's decoder fills the rest of a corrupt baseline JPEG with grey."""
    if data.startswith(b"\xff\xd8") and b"\xff\xc0\x00" in data[:1024]:
        whole = tables[:-2] + data[2:] if tables else data
        simplejpeg.decode_jpeg(whole, min_height=1, min_width=1, strict=True)
