"""Write a picture as a real pyramidal slide file."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

_JPEG_TILE_PX = 256
_JPEG_QUALITY = 80
_LEVEL_STEP = 4


def write_slide(path: Path, rgb: np.ndarray, mpp: float | None) -> None:
    """Write uint8 (height, width, 3) in Aperio's .svs layout: tiled JPEG, each level 4x smaller.

    With `mpp` None the slide states no resolution.
    """
    height, width = rgb.shape[:2]
    description = f"Aperio Image Library\n{width}x{height} JPEG/RGB Q={_JPEG_QUALITY}|Synthetic = 1"
    if mpp is not None:
        description += f"|AppMag = {10 / mpp:.0f}|MPP = {mpp}"
    levels = [rgb]
    while len(levels) < 2 or max(levels[-1].shape) > _LEVEL_STEP * _JPEG_TILE_PX:
        levels.append(np.asarray(Image.fromarray(levels[-1]).reduce(_LEVEL_STEP)))

    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.part")
    with tifffile.TiffWriter(unfinished) as tiff:
        for level in levels:
            tiff.write(
                level,
                tile=(_JPEG_TILE_PX, _JPEG_TILE_PX),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": _JPEG_QUALITY},
                description=description,
                metadata=None,
            )
    unfinished.replace(path)
