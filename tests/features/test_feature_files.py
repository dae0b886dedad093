from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.features.files import feature_shape, read_feature_file
from clear_hpv_assets.features.finding import feature_source, find_feature_files
from tests.features.helpers import grid, values, write_h5, write_pt

XY = grid(3, 4, 512, origin=(100, 7))
FEATURES = values(12)
STAMP = {"unit": "um", "tile_size_um": 256.0, "extractor": "uni2", "feat_type": "tile"}


def read(path, slide_mpp=None):
    return read_feature_file(feature_source(path), slide_mpp)


def write_clam(folder, xy=XY):
    return write_h5(folder / "h5_files/a.h5", {"features": values(len(xy)), "coords": xy})


def write_plan(folder, xy=XY, **attrs):
    write_h5(folder / "patches/a.h5", {"coords": xy}, {"coords": attrs})


@pytest.mark.parametrize(
    ("saved", "kept"),
    [
        (torch.float16, np.float16),
        (torch.bfloat16, np.float32),
        (torch.float32, np.float32),
        (torch.float64, np.float32),
    ],
)
def test_a_tensor_keeps_its_values(tmp_path, saved, kept):
    tensor = torch.from_numpy(FEATURES).to(saved).requires_grad_()
    path = write_pt(tmp_path / "a.pt", tensor)
    bag = read(path)
    assert (bag.features.dtype, bag.xy, bag.size) == (kept, None, None)
    assert bag.features.tolist() == tensor.tolist()
    assert feature_shape(feature_source(path)) == (12, 6)


def test_clam_size_is_the_commonest_step_though_pieces_have_their_own_grids(tmp_path):
    xy = np.concatenate([XY, grid(2, 2, 512, origin=(130, 9000)), [[9000, 7]]])
    xy = np.random.default_rng(0).permutation(xy)
    bag = read(write_clam(tmp_path, xy), slide_mpp=0.25)
    assert (bag.size, bag.tile_um, bag.xy.dtype) == (512, 128, np.int32)
    np.testing.assert_array_equal(bag.xy, xy)


def test_a_lone_tile_has_a_position_but_no_size(tmp_path):
    bag = read(write_clam(tmp_path, XY[:1]))
    assert (bag.xy.tolist(), bag.size) == ([[100, 7]], None)


def test_clam_patches_give_the_size_of_overlapping_tiles(tmp_path):
    write_plan(tmp_path, patch_size=256, patch_level=1, downsample=(4.0003, 4.0001))
    assert read(write_clam(tmp_path)).size == 1024


def test_patches_of_another_run_are_ignored(tmp_path):
    write_plan(tmp_path, XY * 2, patch_size=1024, patch_level=0)
    assert read(write_clam(tmp_path)).size == 512


def test_a_short_file_is_caught_by_its_patches(tmp_path):
    write_plan(tmp_path, patch_size=512, patch_level=0)
    with pytest.raises(SlideError, match="first 8 of the 12"):
        read(write_clam(tmp_path, XY[:8]))


def test_a_short_file_is_caught_beside_an_older_tensor(tmp_path):
    write_pt(tmp_path / "pt_files/a.pt", FEATURES)
    assert len(read(write_clam(tmp_path)).features) == 12
    with pytest.raises(SlideError, match="interrupted"):
        read(write_clam(tmp_path, XY[:8]))


def test_trident_states_its_size_and_encoder(tmp_path):
    attrs = {
        "coords": {"patch_size_level0": 1024, "level0_magnification": 40},
        "features": {"encoder": np.bytes_("uni_v2")},
    }
    path = write_h5(tmp_path / "a.h5", {"features": FEATURES, "coords": XY}, attrs)
    bag = read(path)
    assert (bag.size, bag.extractor, bag.tile_um) == (1024, "uni_v2", 256)
    np.testing.assert_array_equal(bag.features, FEATURES)
    assert feature_shape(feature_source(path)) == (12, 6)


def test_stamp_microns_become_level_0_pixels(tmp_path):
    xy = XY * 97
    datasets = {"feats": FEATURES.astype("f2"), "coords": (xy * 0.2527).astype("f4")}
    path = write_h5(tmp_path / "a.h5", datasets, {"/": STAMP})
    bag = read(path, slide_mpp=0.2527)
    np.testing.assert_array_equal(bag.xy, xy)
    assert (bag.size, bag.tile_um, bag.extractor) == (1013, 256, "uni2")
    assert bag.features.dtype == np.float16

    without_slide = read(path)
    assert (without_slide.xy, without_slide.size, without_slide.tile_um) == (None, None, 256)
    assert "Set `slides`" in without_slide.unplaced


def test_stamp_positions_of_unknown_unit_are_left_out_with_the_reason(tmp_path):
    bag = read(write_h5(tmp_path / "a.h5", {"feats": FEATURES, "coords": XY}), 0.5)
    assert (bag.xy, bag.cells) == (None, None)
    assert "no stated unit" in bag.unplaced


@pytest.mark.parametrize("n_tiles", [1, 12])
@pytest.mark.parametrize("names", [["coords"], ["coords_patching"], ["coords", "coords_patching"]])
def test_a_leading_axis_of_one_is_dropped(tmp_path, names, n_tiles):
    features, xy = FEATURES[:n_tiles], XY[:n_tiles]
    coords = {name: xy[None] if name == "coords" else xy for name in names}
    attrs = {names[-1]: {"patch_size_level0": 1024}}
    path = write_h5(tmp_path / "a.h5", {"features": features[None]} | coords, attrs)
    assert (read(path).xy.tolist(), read(path).size) == (xy.tolist(), 1024)
    for file in (path, write_pt(tmp_path / "b.pt", features[None])):
        assert read(file).features.tolist() == features.tolist()
        assert feature_shape(feature_source(file)) == (n_tiles, 6)


def test_the_layout_of_the_public_uni2_features_is_read(real_data):
    bag = read(real_data / "awkward/batch-axis.h5")
    assert (bag.features.shape, bag.xy[-1].tolist(), bag.size) == ((6, 1536), [512, 256], 256)


@pytest.mark.parametrize(
    "array",
    [FEATURES, FEATURES.astype("f2"), FEATURES.astype(">f8"), np.asfortranarray(FEATURES)],
)
def test_a_numpy_array_in_a_pt_file_keeps_its_values(tmp_path, array):
    new, old = tmp_path / "new.pt", tmp_path / "old.pt"
    torch.save(array, new)
    torch.save(array, old, _use_new_zipfile_serialization=False)
    old.write_bytes(old.read_bytes().replace(b"numpy._core", b"numpy.core"))  # As of NumPy 1.
    assert read(new).features.tolist() == read(old).features.tolist() == array.tolist()


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def test_other_arrays_are_refused_and_nothing_in_them_runs(tmp_path):
    allowed = set(torch.serialization.get_safe_globals())
    for array, message in [
        (np.array([[MakesAFolder(tmp_path / "ran")]]), "never loaded"),
        (FEATURES.astype(object), "never loaded"),
        (np.empty(0, "f4"), "no tiles"),
        (XY, "int64"),
    ]:
        torch.save(array, tmp_path / "a.pt")
        with pytest.raises(SlideError, match=message):
            read(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()
    assert set(torch.serialization.get_safe_globals()) == allowed


def spoiled(value):
    features = FEATURES.astype("f8")
    features[7, 2] = value
    return features


@pytest.mark.parametrize(
    ("datasets", "attrs", "message"),
    [
        ({"features": spoiled(np.nan)}, {}, r"1 of its 12 tiles \(rows 7\)"),
        ({"features": spoiled(-np.inf)}, {}, "infinite"),
        ({"features": spoiled(1e300)}, {}, "infinite"),
        ({"features": spoiled(np.nan).astype("f2")}, {}, r"1 of its 12 tiles \(rows 7\)"),
        ({"features": spoiled(-np.inf).astype("f2")}, {}, r"1 of its 12 tiles \(rows 7\)"),
        ({"features": np.zeros(0)}, {}, "no tiles"),
        ({"features": np.zeros(768)}, {}, "one row for each tile"),
        ({"features": np.zeros((2, 12, 6))}, {}, "one row for each tile"),
        ({"features": XY}, {}, "int64"),
        ({"coords": XY}, {}, "holds coords"),
        ({"features": FEATURES, "coords": XY[:8]}, {}, "12 tiles but"),
        ({"features": FEATURES, "coords": XY * np.nan}, {}, "no positions"),
        ({"features": FEATURES, "coords": XY * 2**31}, {}, "no positions"),
        ({"feats": FEATURES[:1]}, {"/": {"feat_type": "slide"}}, "slide-level"),
        ({"feats": FEATURES}, {"/": {"tile_size_um": 0}}, "tile_size_um"),
    ],
)
def test_unusable_h5_files_are_named(tmp_path, datasets, attrs, message):
    with pytest.raises(SlideError, match=rf"a\.h5.*{message}"):
        read(write_h5(tmp_path / "a.h5", datasets, attrs))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (spoiled(np.nan), "NaN"),
        (np.zeros((0, 6)), "no tiles"),
        ({"features": torch.zeros(2, 2)}, "holds dict"),
        (Fraction(1, 2), "never loaded"),
    ],
)
def test_unusable_tensors_are_named(tmp_path, content, message):
    with pytest.raises(SlideError, match=rf"a\.pt.*{message}"):
        read(write_pt(tmp_path / "a.pt", content))


def test_a_file_cut_off_anywhere_fails_as_a_slide(tmp_path):
    legacy = tmp_path / "legacy.pt"
    torch.save(torch.from_numpy(FEATURES), legacy, _use_new_zipfile_serialization=False)
    np.testing.assert_array_equal(read(legacy).features, FEATURES)
    for path in (write_clam(tmp_path), write_pt(tmp_path / "a.pt", FEATURES), legacy):
        whole = path.read_bytes()
        for length in range(0, len(whole), 23):
            path.write_bytes(whole[:length])
            with pytest.raises(SlideError, match=path.name):
                read(path)


def test_the_papers_patients_are_read(real_data):
    sources = find_feature_files(real_data / "tcga/hnsc/features")
    shapes = np.array([read_feature_file(source, None).features.shape for source in sources])
    assert len(sources) == 451
    assert set(shapes[:, 1]) == {192}
    assert shapes[:, 0].min() >= 1
