import subprocess
import sys

import pytest

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.features.finding import feature_source, find_feature_files


def found(folder, *names, under=""):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("content")
    return {source.slide_id: source for source in find_feature_files(folder / under)}


def test_ids_keep_their_dots_and_come_sorted(tmp_path):
    sources = found(tmp_path, "z/a.x.h5", "a.y.pt", "a.h5", "notes.txt")
    assert list(sources) == ["a", "a.x", "a.y"]
    assert not any(source.problem for source in sources.values())


def test_hidden_files_and_folders_are_passed_over(tmp_path):
    assert list(found(tmp_path, "a.h5", "._a.h5", ".ipynb_checkpoints/a.h5")) == ["a"]


def test_clam_twins_are_one_source_with_its_patches(tmp_path):
    names = [f"{kind}/a.{part}.h5" for kind in ("h5_files", "patches") for part in "xy"]
    sources = found(tmp_path, *names, "pt_files/a.x.pt", "pt_files/a.y.pt", "pt_files/b.pt")
    assert list(sources) == ["a.x", "a.y", "b"]
    assert sources["a.y"].files == (tmp_path / "h5_files/a.y.h5", tmp_path / "patches/a.y.h5")
    assert not any(source.problem for source in sources.values())


@pytest.mark.parametrize("under", ["", "h5_files"])
def test_a_killed_clam_run_leaves_an_unfinished_slide(tmp_path, under):
    sources = found(tmp_path, "h5_files/a.h5", "pt_files/a.pt", "h5_files/b.h5", under=under)
    assert sources["a"].problem is None
    assert "cut short" in sources["b"].problem


@pytest.mark.parametrize("name", ["h5_files/a.h5", "pt_files/a.pt"])
def test_either_clam_folder_will_do_alone(tmp_path, name):
    assert found(tmp_path, name)["a"].problem is None


def test_a_trident_job_gives_only_its_tile_features(tmp_path):
    sources = found(
        tmp_path,
        "20x/patches/a_patches.h5",
        "20x/slide_features_titan/a.h5",
        *(f"20x/features_uni/{name}" for name in ("a.h5", "b.h5", "b.h5.lock", "c.h5.lock")),
    )
    assert list(sources) == ["a", "b", "c"]
    assert sources["a"].problem is None
    assert "b.h5.lock" in sources["b"].problem
    assert "c.h5.lock" in sources["c"].problem
    assert all(file.exists() for source in sources.values() for file in source.files)


def test_two_encoders_in_one_folder_are_never_mixed(tmp_path):
    problem = found(tmp_path, "features_uni/a.h5", "features_virchow/a.h5")["a"].problem
    assert "features_uni" in problem
    assert "features_virchow" in problem


def test_empty_files_and_broken_links_fail_alone(tmp_path):
    (tmp_path / "b.h5").touch()
    (tmp_path / "c.h5").symlink_to(tmp_path / "gone")
    (tmp_path / "loop").symlink_to(tmp_path)
    sources = found(tmp_path, "a.h5")
    assert sources["a"].problem is None
    assert "empty" in sources["b"].problem
    assert "broken link" in sources["c"].problem


def test_nothing_to_find_is_an_error(tmp_path):
    with pytest.raises(UserError, match="holds no"):
        find_feature_files(tmp_path)
    with pytest.raises(UserError, match="not a folder"):
        find_feature_files(tmp_path / "gone")
    assert "missing" in feature_source(tmp_path / "gone.h5").problem


def test_listing_needs_no_heavy_library():
    code = (
        "import sys; from clear_hpv_assets.features import catalog, files, finding, settings;"
        "assert not {'torch', 'timm', 'scipy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
