import pickle
import tracemalloc

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.slides.focus import PROBES, _probes
from clear_hpv_assets.slides.grid import Grid
from clear_hpv_assets.slides.opening import SlideInfo
from clear_hpv_assets.slides.overview import read_overview
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.slides.tiling import estimate_tiles, tile_slide
from tests.slides.helpers import (
    GLASS,
    SMALL_TILES,
    TILE,
    area,
    cells,
    glass,
    plant,
    tissue,
    write_dicom,
    write_mrxs,
    write_repeated,
    write_svs,
)

PENS = {
    "green": (40, 130, 110),
    "blue": (40, 90, 200),
    "black": (30, 30, 33),
    "red": (200, 14, 16),
}


@pytest.fixture
def tile(tmp_path):
    def run(rgb, mpp=0.5, **changes):
        path = write_svs(tmp_path / "s.svs", rgb, mpp)
        return tile_slide(path, TileSettings(size_px=TILE, **changes))

    return run


def blur(rgb, where, sigma):
    rgb[where] = ndimage.gaussian_filter(rgb[where], (sigma, sigma, 0))


def test_planted_tissue_is_found(tile, tmp_path):
    rgb = glass(6, 8)
    planted = plant(rgb, range(1, 4), range(2, 7))
    tiling = pickle.loads(pickle.dumps(tile(rgb)))
    assert cells(tiling) == planted
    assert tiling.xy.dtype == np.int32
    assert (tiling.ink, tiling.n_ink, tiling.n_blurred) == (0, 0, 0)
    assert tiling.mask.shape == rgb.shape[:2]
    assert tiling.mask[area(range(1, 4), range(2, 7))].all()
    assert tiling.mask.mean() == pytest.approx(15 / 48, abs=0.04)
    assert np.array_equal(tiling.overview, read_overview(tmp_path / "s.svs"))
    assert estimate_tiles(tmp_path / "s.svs", SMALL_TILES) == pytest.approx(15, abs=2)


def test_20x_and_40x_scans_give_the_same_tiles(tile):
    rgb = glass(4, 5)
    planted = plant(rgb, range(1, 3), range(1, 4))
    at_20x = tile(rgb)
    at_40x = tile(np.asarray(Image.fromarray(rgb).resize((640, 512))), mpp=0.25)
    assert cells(at_40x) == planted
    assert at_40x.size == 2 * at_20x.size
    assert at_40x.focus == pytest.approx(at_20x.focus, rel=0.15)


def test_a_quarter_of_tissue_keeps_a_tile(tile):
    rgb = glass(3, 5)
    rgb[TILE : 2 * TILE, TILE - 8 : 3 * TILE + 20] = tissue(TILE, 2 * TILE + 28)
    assert cells(tile(rgb)) == {(1, 1), (1, 2), (1, 3)}
    assert cells(tile(rgb, min_tissue=0.5)) == {(1, 1), (1, 2)}


def test_tiles_over_the_edge_count_what_is_missing_as_glass(tile):
    found = cells(tile(tissue(2 * TILE + 10, 2 * TILE + 20)))
    assert found == {(row, column) for row in range(2) for column in range(3)}


def test_a_slide_that_is_all_tissue_keeps_its_dark_and_pale_halves(tile):
    rgb = glass(4, 4)
    dark = plant(rgb, range(4), range(2), (110, 60, 140))
    pale = plant(rgb, range(4), range(2, 4), (232, 205, 225))
    assert cells(tile(rgb, min_tissue=1)) == dark | pale


@pytest.mark.parametrize("colour", [GLASS, (255,) * 3, (205,) * 3, (240, 236, 215), (0, 0, 0)])
def test_a_blank_slide_is_refused(tile, colour):
    with pytest.raises(SlideError, match=r"s\.svs has no usable tissue: it looks blank"):
        tile(glass(4, 4, colour))


@pytest.mark.parametrize("background", [GLASS, (255, 255, 255), (236, 238, 224)])
def test_a_small_pale_fragment_is_kept_beside_dark_tissue(tile, background):
    rgb = glass(6, 8, background)
    dark = plant(rgb, range(1, 5), range(1, 4), (100, 50, 130))
    pale = plant(rgb, range(2, 3), range(6, 7), (236, 222, 234))
    assert cells(tile(rgb)) == dark | pale


def test_grey_shadows_are_not_tissue(tile):
    rgb = glass(4, 6)
    planted = plant(rgb, range(1, 3), range(1, 3))
    rgb[area(range(4), range(4, 6))] = (170, 168, 172)
    assert cells(tile(rgb)) == planted


@pytest.mark.parametrize("padding", [0, 255])
def test_padding_is_neither_tissue_nor_ink(tile, padding):
    rgb = glass(6, 8)
    planted = plant(rgb, range(1, 4), range(2, 6))
    rgb[:, 5 * TILE + 37 :] = rgb[5 * TILE - 5 :] = padding
    tiling = tile(rgb)
    assert cells(tiling) == planted
    assert tiling.ink == 0


def test_bounds_and_transparency_of_a_mirax_slide(tmp_path):
    rgb = glass(9, 12)
    planted = plant(rgb, range(3, 5), range(5, 8))
    tiling = tile_slide(write_mrxs(tmp_path / "s.mrxs", rgb, range(1, 5), range(3, 7)), SMALL_TILES)
    assert tiling.info.bounds == (288, 96, 384, 384)
    assert cells(tiling) == planted
    assert np.abs(tiling.overview.astype(int) - rgb[96:480, 288:672]).mean() < 3


def test_a_dicom_series(tmp_path):
    rgb = glass(4, 6)
    planted = plant(rgb, range(1, 3), range(2, 5))
    assert cells(tile_slide(write_dicom(tmp_path, rgb)[1], SMALL_TILES)) == planted


@pytest.mark.parametrize("pen", PENS)
def test_ink_is_left_out_on_tissue_and_on_glass(tile, pen):
    rgb = glass(6, 8)
    planted = plant(rgb, range(1, 4), range(1, 7))
    stroke = np.s_[:, 3 * TILE + 10 : 4 * TILE - 10]
    rgb[stroke] = rgb[stroke] * np.divide(PENS[pen], GLASS)
    tiling = tile(rgb)
    assert cells(tiling) == {cell for cell in planted if cell[1] != 3}
    assert tiling.n_ink == 6
    assert tiling.ink == pytest.approx(6 * 44 / (18 * 64 + 3 * 44), abs=0.04)
    assert not tiling.mask[:, 3 * TILE + 32].any()


@pytest.mark.parametrize(
    "colour",
    [(175, 35, 50), (200, 45, 55), (50, 30, 90), (60, 55, 135), (230, 70, 130), (140, 95, 60)],
    ids=["blood", "bright blood", "lymphocytes", "haematoxylin", "eosin", "pigment"],
)
def test_strong_stains_are_not_ink(tile, colour):
    rgb = glass(4, 4)
    planted = plant(rgb, range(1, 3), range(1, 3), colour)
    assert cells(tile(rgb)) == planted


def test_a_blue_stain_needs_drop_ink_off(tile):
    rgb = glass(4, 4)
    planted = plant(rgb, range(1, 3), range(1, 3), (80, 140, 200))
    with pytest.raises(SlideError, match=r"4 tiles are under pen ink.*drop_ink"):
        tile(rgb)
    assert cells(tile(rgb, drop_ink=False)) == planted


@pytest.mark.parametrize("sigma", [4, 8])
def test_blurred_tiles_are_left_out(tile, sigma):
    rgb = glass(4, 6)
    planted = plant(rgb, range(4), range(6))
    rgb[:] = np.roll(tissue(32, 48).repeat(8, axis=0).repeat(8, axis=1), (4, 4), (0, 1))
    sharp = tile(rgb)
    blur(rgb, area(range(4), range(4, 6)), sigma)
    tiling = tile(rgb)
    assert cells(sharp) == planted
    assert cells(tiling) == {cell for cell in planted if cell[1] < 4}
    assert tiling.n_blurred == 8

    blur(rgb, area(range(4), range(4)), sigma)
    with pytest.raises(SlideError, match=r"24 tiles are out of focus.*min_focus"):
        tile(rgb)
    assert tile(rgb, min_focus=0).focus < sharp.focus / 2


def test_a_blurred_region_is_traced_from_sparse_probes(tile):
    sharp = tissue(8, 8).repeat(8, axis=0).repeat(8, axis=1)
    soft = ndimage.gaussian_filter(sharp, (6, 6, 0), mode="wrap")
    rgb, where = np.tile(sharp, (36, 36, 1)), area(range(5, 12), range(20, 29))
    rgb[where] = np.tile(soft, (36, 36, 1))[where]
    everything = {(row, column) for row in range(36) for column in range(36)}
    assert len(_probes(np.ones((36, 36), bool))) < len(everything) / 3
    assert everything - cells(tile(rgb)) == {(r, c) for r in range(5, 12) for c in range(20, 29)}


def test_a_huge_slide_gets_few_probes():
    assert PROBES / 2 < len(_probes(np.ones((300, 400), bool))) < 2 * PROBES


def test_tissue_missing_from_level_0_is_damage_but_missing_glass_is_not(tmp_path):
    rgb = glass(5, 5)
    planted = plant(rgb, range(1, 4), range(1, 4))

    def without_stored_tile(index):
        path = write_svs(tmp_path / "s.svs", rgb, tile=TILE)
        with tifffile.TiffFile(path, mode="r+") as tiff:
            counts = list(tiff.pages[0].databytecounts)
            counts[index] = 0
            tiff.pages[0].tags["TileByteCounts"].overwrite(counts)
        return path

    assert cells(tile_slide(without_stored_tile(3), SMALL_TILES)) == planted
    with pytest.raises(SlideError, match="tissue at x=160, y=160 is missing"):
        tile_slide(without_stored_tile(12), SMALL_TILES)


@pytest.mark.slow
def test_a_large_slide_without_a_pyramid_is_tiled_in_bounded_memory(tmp_path):
    path = write_repeated(tmp_path / "s.svs", tissue(512, 512), 40, 60)  # 1.9 GB as RGB
    tracemalloc.start()
    try:
        tiling = tile_slide(path, TileSettings())
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(tiling.xy) == estimate_tiles(path, TileSettings()) == 80 * 120
    assert tiling.overview.shape == (1365, 2048, 3)
    assert peak_bytes < 300 * 2**20
    with pytest.raises(SlideError, match="limit is 1,000,000"):
        tile_slide(path, TileSettings(size_px=16))


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 25), st.integers(1, 4))
def test_coverage_equals_counting_level_0_pixels(x, y, size, scale):
    mask = np.random.default_rng(size).random((7, 11)) < 0.5
    height, width = 7 * scale, 11 * scale
    grid = Grid.over(SlideInfo(200, 200, None, x, y, width, height), size)
    level_0 = np.zeros((200, 200))
    level_0[y : y + height, x : x + width] = mask.repeat(scale, axis=0).repeat(scale, axis=1)
    counted = [
        [level_0[top : top + size, left : left + size].mean() for left in grid.x_edges[:-1]]
        for top in grid.y_edges[:-1]
    ]
    assert np.allclose(grid.coverage(mask), counted)
    assert np.sum(counted) * size**2 == pytest.approx(level_0.sum())
