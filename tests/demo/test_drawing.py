import numpy as np
import openslide
import pandas as pd
import pytest

from clear_hpv_assets.cohorts.file import cohort_files, load_cohort
from clear_hpv_assets.demo.cohorts import write_cohort, write_demo
from clear_hpv_assets.demo.sections import GLASS, draw_section
from clear_hpv_assets.demo.slides import write_slide
from clear_hpv_assets.demo.textures import TISSUES, Stain


def section(shape_px=(1030, 1301), mpp=0.5, **shares):
    return draw_section(shape_px, mpp, shares, Stain(), np.random.default_rng(0))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("mpp", [0.25, None])
def test_openslide_reads_back_the_picture_at_every_level(tmp_path, mpp):
    y, x = np.mgrid[:600, :1000]
    rgb = np.dstack([x // 4, y // 3, 255 - x // 4]).astype(np.uint8)
    write_slide(tmp_path / "a.svs", rgb, mpp)
    with openslide.OpenSlide(tmp_path / "a.svs") as slide:
        assert slide.properties["openslide.vendor"] == "aperio"
        assert slide.properties.get("openslide.mpp-x") == (mpp and str(mpp))
        assert slide.level_dimensions == ((1000, 600), (250, 150))
        for level, step in enumerate((1, 4)):
            read = slide.read_region((0, 0), level, slide.level_dimensions[level]).convert("RGB")
            assert abs(np.asarray(read, int) - rgb[::step, ::step]).mean() < 3


def test_tissues_take_their_shares_and_the_rest_is_stroma():
    tissue = section(basaloid=0.4, keratinizing=0, inflamed=0.25).tissue
    shares = np.bincount(tissue[tissue != GLASS]) / (tissue != GLASS).sum()
    np.testing.assert_allclose(shares, [0.4, 0, 0.35, 0.25], atol=0.005)


@pytest.mark.parametrize("mpp", [0.5, 0.6])
def test_the_picture_shows_each_tissue_where_the_map_has_it(mpp):
    drawn = section(mpp=mpp, basaloid=0.3, keratinizing=0.3, inflamed=0.2)
    assert drawn.rgb.shape == (1030, 1301, 3)
    corners = drawn.rgb[:: drawn.patch_px, :: drawn.patch_px]
    assert (corners[drawn.tissue == GLASS] == 244).all()
    red = {name: corners[drawn.tissue == index, 0] for index, name in enumerate(TISSUES)}
    assert red["basaloid"].mean() < red["inflamed"].mean() < red["stromal"].mean()
    assert red["inflamed"].std() > 1.5 * red["keratinizing"].std()


def test_the_label_follows_from_the_planted_tissue(tmp_path):
    slide_ids = write_cohort(tmp_path, 6, seed=0, grid=(5, 6), tile_px=64, second_slides=1)
    labels = pd.read_csv(tmp_path / "labels.csv").set_index("slide_id")
    assert list(labels.index) == slide_ids == sorted(path.stem for path in tmp_path.glob("*/*.svs"))
    assert (len(labels), labels.case_id.nunique()) == (7, 6)
    truth = pd.read_csv(tmp_path / "truth.csv")
    counts = pd.crosstab(truth.slide_id, truth.tissue)
    assert list(counts.basaloid > counts.keratinizing) == list(labels.hpv_status == "HPV+")

    with openslide.OpenSlide(tmp_path / "slides" / f"{slide_ids[0]}.svs") as slide:
        for tile in truth[truth.slide_id == slide_ids[0]].itertuples():
            green = np.asarray(slide.read_region((tile.x, tile.y), 0, (64, 64)))[..., 1]
            assert (green < 230).mean() == pytest.approx(tile.covered, abs=0.1)


def test_the_seed_alone_decides_the_bytes(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_cohort(tmp_path / name, 2, seed, tile_px=32)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


@pytest.mark.slow
def test_the_demo_is_two_valid_cohorts_and_is_drawn_once(tmp_path):
    assert write_demo(tmp_path) == ["demo", "demo_external"]
    training, external = map(load_cohort, cohort_files(tmp_path / "cohorts").values())
    assert (training.folds, external.encoder.name) == (5, "resnet18.a1_in1k")
    assert 2000 < sum(len(pd.read_csv(path)) for path in tmp_path.glob("demo/*/truth.csv")) < 2600
    labels = pd.read_csv(training.labels.table)
    assert (pd.crosstab(labels.hpv_status, labels.vital_status) >= 3).all(axis=None)

    (tmp_path / "cohorts/demo.yaml").write_text("# edited\n")
    before = contents(tmp_path)
    kept = {path: path.stat().st_mtime_ns for path in training.slides.iterdir()}
    next(external.slides.iterdir()).unlink()
    write_demo(tmp_path)
    assert contents(tmp_path) == before
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
