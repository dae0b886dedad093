"""Synthetic tissue: four textures that pass for H&E at a glance, and are no patient's.

A texture is a square sheet that repeats seamlessly. It holds how much haematoxylin and eosin each
pixel took up, so that every slide can be stained in its own way.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

TISSUES = ("basaloid", "keratinizing", "stromal", "inflamed")
SHEET_UM = 432
"""No multiple of a usual tile's edge, so that a slide's tiles differ from each other."""
_DRAWN_MPP = 0.25
_DRAWN_PX = round(SHEET_UM / _DRAWN_MPP)

Uptake = tuple[float, float]
"""Haematoxylin and eosin, each from 0 to 255."""


@dataclass(frozen=True)
class Stain:
    """The optical density, in red, green and blue, of each dye at full uptake."""

    haematoxylin: tuple[float, ...] = (1.55, 2.0, 0.8)
    eosin: tuple[float, ...] = (0.17, 1.25, 0.55)

    def varied(self, rng: np.random.Generator, spread: float) -> "Stain":
        """The same dyes, a little stronger or weaker."""
        blue, pink = rng.lognormal(0, spread, 2)
        return Stain(tuple(blue * np.array(self.haematoxylin)), tuple(pink * np.array(self.eosin)))


def stained_sheets(stain: Stain, edge_px: int) -> np.ndarray:
    """uint8 (5, edge_px, edge_px, 3): each of `TISSUES`, then bare glass (Beer-Lambert law)."""
    uptake = np.linspace(0, 1, 256)[:, None]
    through_blue = np.exp(-uptake * np.array(stain.haematoxylin))
    through_pink = np.exp(-uptake * np.array(stain.eosin))
    colours = (244 * through_blue[:, None] * through_pink[None]).astype(np.uint8)
    return colours.reshape(-1, 3).take(_uptake_codes(edge_px), axis=0)


@cache
def _uptake_codes(edge_px: int) -> np.ndarray:
    """uint16 (5, edge_px, edge_px): 256 x haematoxylin + eosin."""
    codes = np.zeros((len(TISSUES) + 1, edge_px, edge_px), np.uint16)
    rng = np.random.default_rng(0)
    for code, sheet in zip(codes, _sheets(), strict=False):
        for layer, place in zip(sheet.layers, (256, 1), strict=True):
            soft = layer.resize((edge_px, edge_px), Image.Resampling.BOX)
            grain = Image.fromarray(rng.integers(0, 256, code.shape, np.uint8))
            grain = grain.filter(ImageFilter.BoxBlur(edge_px / SHEET_UM / 2))
            uptake = np.asarray(soft) * (0.6 + np.asarray(grain, np.float32) / 320)
            code += uptake.clip(0, 255).astype(np.uint16) * place
    return codes


class _Sheet:
    """A canvas that wraps around at its edges. All lengths are in microns."""

    def __init__(self, seed: int, ground: Uptake) -> None:
        self.rng = np.random.default_rng(seed)
        self.layers = [Image.new("L", (_DRAWN_PX, _DRAWN_PX), round(dye)) for dye in ground]

    def scatter(self, n: int) -> np.ndarray:
        """(n,) places anywhere, as x + iy."""
        return self.rng.uniform(0, SHEET_UM, n) + 1j * self.rng.uniform(0, SHEET_UM, n)

    def pack(self, spacing: float) -> np.ndarray:
        """Places about `spacing` apart, like cells that touch."""
        n = 2 * round(SHEET_UM / spacing / 2)
        row, column = np.divmod(self.rng.permutation(n * n), n)
        jitter = self.rng.normal(0, (0.16, 0.27), (n * n, 2)).T
        return (column + row % 2 / 2 + jitter[0] + 1j * (row + jitter[1])) * SHEET_UM / n

    def streaming(self, places: np.ndarray, disorder: float) -> np.ndarray:
        """The direction in which the tissue runs at each place, in radians."""
        x, y = (2 * np.pi / SHEET_UM * part for part in (places.real, places.imag))
        waves = 0.6 * np.sin(2 * x + y) + 0.5 * np.cos(x - 2 * y) + 0.25 * np.sin(9 * x + 4 * y)
        return 0.5 + waves + self.rng.normal(0, disorder, len(places))

    def ovals(
        self,
        places: np.ndarray,
        radii: tuple[float, float],
        uptake: Uptake,
        disorder: float = 3.0,
        rim: Uptake | None = None,
    ) -> None:
        """Draw one oval at each place, no two alike in size, outline or depth of stain."""
        n = len(places)
        turn = np.linspace(0, 2 * np.pi, 14, endpoint=False)
        outlines = radii[0] * np.cos(turn) + 1j * radii[1] * np.sin(turn)
        outlines = outlines * self.rng.normal(1, 0.05, (n, len(turn)))
        poses = self.rng.lognormal(0, 0.16, n) * np.exp(1j * self.streaming(places, disorder))
        self.polygons(places[:, None] + poses[:, None] * outlines, uptake, rim)

    def polygons(self, corners: np.ndarray, uptake: Uptake, rim: Uptake | None = None) -> None:
        """Fill the polygons (n, corners) in order, and again where they cross an edge."""
        depths = self.rng.lognormal(0, 0.16, len(corners))
        shifts = SHEET_UM * np.array([x + 1j * y for x in (-1, 0, 1) for y in (-1, 0, 1)])
        copies = (corners[:, None] + shifts[:, None]).view(float) / _DRAWN_MPP
        points = copies.reshape(len(corners), len(shifts), -1, 2)
        visible = ((points.max(axis=2) > 0) & (points.min(axis=2) < _DRAWN_PX)).all(axis=2)
        shapes, depths = copies[visible].tolist(), depths[visible.nonzero()[0]]
        for dye, layer in enumerate(self.layers):
            pen = ImageDraw.Draw(layer)
            fills = (depths * uptake[dye]).clip(0, 255).astype(int).tolist()
            for shape, fill in zip(shapes, fills, strict=True):
                pen.polygon(shape, fill=fill)
                if rim:
                    pen.line(shape + shape[:2], fill=round(rim[dye]), width=2)

    def nuclei(self, places: np.ndarray, radii: tuple[float, float], depth: float) -> None:
        """Open nuclei: a dark membrane around clumps of chromatin."""
        self.ovals(places, radii, (depth, 45), disorder=0.45, rim=(min(255, depth + 60), 50))
        for _ in range(2):
            offsets = self.rng.normal(0, radii[1] / 2.6, (len(places), 2)) @ np.array([1, 1j])
            self.ovals(places + offsets, (0.8, 0.65), (depth + 70, 60))

    def collagen(self, n: int, uptake: Uptake, width: float) -> None:
        """Wavy fibres that follow the tissue's direction."""
        path = [self.scatter(n)]
        for _ in range(11):
            path.append(path[-1] + 5 * np.exp(1j * self.streaming(path[-1], 0.22)))
        spine = np.stack(path, axis=1)
        side = 0.1j * width * np.gradient(spine, axis=1) * np.sin(np.linspace(0, np.pi, len(path)))
        self.polygons(np.hstack([spine + side, (spine - side)[:, ::-1]]), uptake)

    def vessels(self, n: int) -> None:
        """Capillaries with a few red cells in them."""
        places = self.scatter(n)
        self.ovals(places, (13, 8), (2, 8), disorder=0.3, rim=(90, 150))
        offsets = self.rng.normal(0, 3.2, (7 * n, 2)) @ np.array([1, 1j])
        self.ovals(places.repeat(7) + offsets, (2.8, 2.2), (12, 250), rim=(10, 170))


def _basaloid() -> _Sheet:
    """Crowded oval nuclei with scant cytoplasm."""
    sheet = _Sheet(seed=1, ground=(36, 66))
    cells = sheet.pack(10)
    sheet.ovals(cells, (7.5, 6), (42, 75), disorder=0.5)
    sheet.ovals(sheet.scatter(160), (3.5, 1.6), (10, 25), disorder=0.4)
    sheet.nuclei(cells[len(cells) // 12 :], (4.8, 3.2), depth=135)
    sheet.ovals(sheet.scatter(50), (2.6, 2.2), (235, 70))
    return sheet


def _keratinizing() -> _Sheet:
    """A pavement of large pink cells, around whorled keratin pearls."""
    sheet = _Sheet(seed=2, ground=(16, 115))
    cells = sheet.pack(21)
    sheet.ovals(cells, (15, 12), (14, 120), disorder=0.6, rim=(10, 60))
    sheet.nuclei(cells[len(cells) // 6 :], (4.6, 3.6), depth=95)
    pearls = sheet.pack(216)
    pearls = np.concatenate([pearls, pearls + 70 + 100j])
    turn = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    phases = sheet.rng.uniform(0, 2 * np.pi, (2, len(pearls), 1))
    outline = np.exp(1j * turn) * sheet.rng.uniform(0.55, 1.15, (len(pearls), 1))
    outline *= 1 + 0.14 * np.sin(2 * turn + phases[0]) + 0.06 * np.sin(3 * turn + phases[1])
    for radius in np.arange(44, 2, -3.0):
        rings = pearls[:, None] + outline * sheet.rng.normal(radius, 0.55, outline.shape)
        sheet.polygons(rings, (4 + radius / 3, 215 - radius), rim=(radius, 105))
        if radius > 28:
            flat = rings[:, sheet.rng.integers(len(turn) - 4) :][:, :4]
            sheet.polygons(np.hstack([flat, flat[:, 2:0:-1] + 1.6 + 1.6j]), (165, 80))
    return sheet


def _stromal() -> _Sheet:
    """Collagen with sparse spindle nuclei."""
    sheet = _Sheet(seed=3, ground=(8, 55))
    sheet.collagen(1500, (12, 100), width=4)
    sheet.collagen(700, (3, 18), width=1.6)
    sheet.collagen(900, (14, 140), width=1.6)
    sheet.ovals(sheet.scatter(210), (6.5, 1.4), (165, 60), disorder=0.15)
    sheet.vessels(5)
    return sheet


def _inflamed() -> _Sheet:
    """Loose stroma, overrun by small dark lymphocytes."""
    sheet = _Sheet(seed=4, ground=(12, 40))
    sheet.collagen(1100, (20, 95), width=2)
    sheet.ovals(sheet.scatter(200), (5, 4), (55, 95))
    cells = sheet.pack(7.5)
    sheet.ovals(cells[len(cells) // 3 :], (2.6, 2.35), (215, 55))
    sheet.vessels(4)
    return sheet


@cache
def _sheets() -> tuple[_Sheet, ...]:
    return _basaloid(), _keratinizing(), _stromal(), _inflamed()
