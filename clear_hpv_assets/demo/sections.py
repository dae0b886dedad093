"""A synthetic section: where each tissue lies on the glass, and the picture of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from clear_hpv_assets.demo.textures import SHEET_UM, TISSUES, Stain, stained_sheets

GLASS = len(TISSUES)
_COVERED_SHARE = 0.58
_PATCH_UM = 2.0


@dataclass(frozen=True)
class Section:
    rgb: np.ndarray
    """uint8 (height, width, 3)."""
    tissue: np.ndarray
    """uint8, for each square patch of `patch_px` pixels: an index of `TISSUES`, or `GLASS`."""
    patch_px: int

    def shares(self, x: int, y: int, size: int) -> np.ndarray:
        """(4,) the share of a square, given in pixels, that each of `TISSUES` covers."""
        rows, columns = (
            slice(start // self.patch_px, -(-(start + size) // self.patch_px)) for start in (y, x)
        )
        inside = self.tissue[rows, columns].ravel()
        return np.bincount(inside, minlength=GLASS + 1)[:GLASS] / inside.size


def draw_section(
    shape_px: tuple[int, int],
    mpp: float,
    shares: Mapping[str, float],
    stain: Stain,
    rng: np.random.Generator,
) -> Section:
    """One ragged piece of stroma, with islands of the other tissues in the given shares of it."""
    patch_px = max(1, round(_PATCH_UM / mpp))
    rows, columns = (-(-edge // patch_px) for edge in shape_px)
    tissue = _lay_out((rows, columns), shares, rng)

    # Copying whole patches from the sheets is many times faster than choosing pixel by pixel.
    n = round(SHEET_UM / mpp / patch_px)
    sheets = stained_sheets(stain, n * patch_px)
    if rng.random() < 0.5:
        sheets = sheets[:, ::-1]
    patches = sheets.reshape(-1, n, patch_px, n, patch_px, 3)
    row, column = ((np.arange(edge) + rng.integers(n)) % n for edge in tissue.shape)
    rgb = patches[tissue, row[:, None], :, column].swapaxes(1, 2)
    rgb = rgb.reshape(rows * patch_px, columns * patch_px, 3)
    return Section(rgb[: shape_px[0], : shape_px[1]], tissue, patch_px)


def _lay_out(
    shape: tuple[int, int], shares: Mapping[str, float], rng: np.random.Generator
) -> np.ndarray:
    y, x = (np.linspace(-1, 1, edge, dtype=np.float32) for edge in shape)
    inland = 0.13 * _hills(shape, 5, rng) - (abs(y[:, None]) ** 3 + abs(x) ** 3) ** (1 / 3)
    free = inland > np.quantile(inland, 1 - _COVERED_SHARE)
    tissue = np.where(free, TISSUES.index("stromal"), GLASS).astype(np.uint8)
    area = free.sum()
    for name, share in shares.items():
        heights = _hills(shape, 4, rng)
        island = free & (heights > np.quantile(heights[free], 1 - share * area / free.sum()))
        tissue[island] = TISSUES.index(name)
        free &= ~island
    return tissue


def _hills(shape: tuple[int, int], across: int, rng: np.random.Generator) -> np.ndarray:
    """A random landscape with about `across` hills and dales a side, and finer ones on them."""
    heights = np.zeros((1, 1), np.float32)
    for octave, height in enumerate((1.0, 0.3, 0.07)):
        edge = across * 3**octave
        heights = _enlarged(heights, (edge, edge))
        heights = heights + height * rng.standard_normal((edge, edge), np.float32)
    return _enlarged(heights, shape)


def _enlarged(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(values).resize(shape[::-1], Image.Resampling.BICUBIC))
