"""Tell tissue from glass, padding and pen ink, by colour.

All rules are on optical density against the slide's own glass, in which stains and inks add up
(Beer-Lambert). They are absolute: a threshold fitted to each slide, such as Otsu's, splits a slide
that is all tissue or all glass in two, and loses pale tissue beside dark.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from clear_hpv_assets.slides.planes import WHITE, Pixels

Mask = NDArray[np.bool_]
Density = NDArray[np.float32]

_SQUARE = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Masks:
    stained: Mask
    """Coloured matter: tissue, and any coloured ink."""
    ink: Mask


def find_masks(rgb: Pixels, tile_px: float) -> Masks:
    """Masks of a picture (height, width, 3) in which a tile is `tile_px` pixels wide."""
    density = _density(rgb)
    padding = _black_padding(rgb)
    strongest, weakest = density.max(axis=0), density.min(axis=0)
    # Dust, shadows and the edge of the coverslip are grey, however dark they are.
    coloured = strongest - weakest > np.maximum(0.035, 0.15 * strongest)
    return Masks(
        stained=_fill_gaps(coloured & ~padding, max_pixels=tile_px**2 / 4),
        ink=_ink(density, padding, fringe_px=max(2, round(tile_px))),
    )


def _density(rgb: Pixels) -> Density:
    """(3, height, width): the natural log of glass over pixel, and 0 for anything brighter."""
    channels = np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32)
    glass = _glass_colour(channels)
    return np.maximum(np.log((glass[:, None, None] + 1) / (channels + 1)), 0)


def _glass_colour(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    """The median of what is bright, even and not pink. White if there is next to none."""
    red, green, blue = channels
    darkest = channels.min(axis=0)
    glass = (
        (darkest > 190)
        & (darkest < WHITE - 2)  # scanners fill what they skip with pure white
        & (channels.max(axis=0) - darkest < 30)
        & (np.minimum(red, blue) - green < 10)
        & (ndimage.morphological_gradient(green, size=3) < 5)
    )
    if glass.mean() < 0.01:
        return np.full(3, WHITE, np.float32)
    return np.median(channels[:, glass], axis=1)


def _black_padding(rgb: Pixels) -> Mask:
    """Pure black that reaches the picture's border, with the pixels that it half covers."""
    black = (rgb[..., 0] < 8) & (rgb[..., 1] < 8) & (rgb[..., 2] < 8)
    if not black.any():
        return black
    # Two pixels deep, since a picture's last row and column may hang over the slide.
    border = np.ones_like(black)
    border[2:-2, 2:-2] = False
    return ndimage.binary_dilation(ndimage.binary_propagation(black & border, mask=black), _SQUARE)


def _fill_gaps(mask: Mask, max_pixels: float) -> Mask:
    """Small enclosed gaps, such as fat cells, vessels and glands, belong to the tissue."""
    gaps, _ = ndimage.label(~mask)
    return mask | (np.bincount(gaps.ravel()) <= max_pixels)[gaps]


def _ink(density: Density, padding: Mask, fringe_px: int) -> Mask:
    """Strokes of a colour that H&E cannot make, each with its fringe of a doubtful colour.

    Haematoxylin and eosin both absorb green most. Blue and green ink absorb red more, and black
    absorbs all alike. Red ink differs from blood only in passing red and next to nothing else.
    """
    red, green, blue = density
    weakest = density.min(axis=0)
    greyness = weakest / np.maximum(density.max(axis=0), 0.01)
    cool = red > 1.15 * green + 0.1, (red > 0.9 * green + 0.03) | (red > blue + 0.7)
    opaque = weakest > 1.8
    black = (
        opaque | (weakest > 0.8) & (greyness > 0.78),
        (weakest > 1.4) | (weakest > 0.3) & (greyness > 0.65),
    )
    pens = [cool, black]
    # Thin red ink has the colour of blood. It counts only on a slide that has a dense stroke too.
    if _cores((green > 2.4) & (blue > 2.2) & (red < 0.4)).any():
        reddish = (green > 0.15) & (blue > 0.75 * green) & (red < 0.5 * green)
        pens.append(
            (reddish & (green > 0.7) & (blue > 0.82 * green) & (red < 0.16 * green), reddish)
        )
    ink = np.zeros_like(padding)
    for sure, doubtful in pens:
        if (cores := _cores(sure & ~padding)).any():
            strokes = ndimage.binary_propagation(cores, mask=sure & ~padding)
            ink |= ndimage.binary_dilation(strokes, _SQUARE, fringe_px, mask=doubtful & ~padding)
    return ink


def _cores(mask: Mask) -> Mask:
    """A pen is broad. Specks are pigment, nuclei or single red cells."""
    return ndimage.binary_erosion(mask, _SQUARE)
