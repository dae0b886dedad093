import subprocess
import sys

import pytest

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.slides.finding import find_slides, slide_source
from tests.slides.helpers import tissue, write_dicom, write_mrxs


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def ids(folder):
    return [source.slide_id for source in find_slides(folder)]


def test_nested_folders_upper_case_and_clutter(tmp_path):
    touch(
        tmp_path,
        *("uuid-1/TCGA-AA.1F.svs", "uuid-1/logs/TCGA-AA.1F.svs.parcel", "a/b/LOUD.NDPI"),
        *("._LOUD.NDPI", "__MACOSX/._x.svs", ".trash/old.svs", "@eaDir/x.svs", "notes.txt"),
        *("named.svs/inner.tiff", "half.svs.partial"),
    )
    assert ids(tmp_path) == ["LOUD", "TCGA-AA.1F", "inner"]


def test_bigtiff_and_argos_files_are_slides(tmp_path):
    touch(tmp_path, "a.btf", "b.avs")
    assert ids(tmp_path) == ["a", "b"]


def test_ids_are_the_names_as_they_are(tmp_path):
    names = ["007", "07", "7", "a.x", "a.y", "s", "s_001", "é 'q' [1]"]
    touch(tmp_path, *(f"{name}.svs" for name in names))
    assert ids(tmp_path) == names


@pytest.mark.parametrize("other", ["b/s.svs", "a/s.tif"])
def test_two_files_with_one_name_are_both_named(tmp_path, other):
    touch(tmp_path, "a/s.svs", other, "t.svs")
    twice, fine = find_slides(tmp_path)
    assert str(tmp_path / "a/s.svs") in twice.problem
    assert str(tmp_path / other) in twice.problem
    assert fine.problem is None


def test_links_are_followed_once_and_a_broken_one_is_a_problem(tmp_path):
    touch(tmp_path, "elsewhere/s.svs", "slides/t.svs")
    slides = tmp_path / "slides"
    (slides / "linked").symlink_to(tmp_path / "elsewhere")
    (slides / "loop").symlink_to(slides)
    (slides / "gone.svs").symlink_to(tmp_path / "nothing.svs")
    problems = {source.slide_id: source.problem for source in find_slides(slides)}
    assert "missing" in problems.pop("gone")
    assert problems == {"s": None, "t": None}


def test_mrxs_is_one_slide_with_its_data_files(tmp_path):
    path = write_mrxs(tmp_path / "case [1].mrxs", tissue(96, 96), range(1), range(1))
    touch(tmp_path, "case [1]/._Data0000.dat", "case [1]/export.tif")
    (source,) = find_slides(tmp_path)
    names = [file.name for file in source.files]
    assert names == ["case [1].mrxs", "Slidedat.ini", "Data0000.dat", "Index.dat"]
    assert source == slide_source(path)


def test_mrxs_without_its_folder_says_so(tmp_path):
    touch(tmp_path, "alone.mrxs")
    assert "Slidedat.ini is missing" in find_slides(tmp_path)[0].problem


def test_vms_has_the_images_that_it_names(tmp_path):
    touch(tmp_path, "s(0,0).jpg", "s_map.jpg", "other.jpg")
    (tmp_path / "s.vms").write_text(
        "[Virtual Microscope Specimen]\nImageFile=s(0,0).jpg\nMapFile=s_map.jpg\n"
    )
    (source,) = find_slides(tmp_path)
    assert [file.name for file in source.files] == ["s.vms", "s(0,0).jpg", "s_map.jpg"]


def test_a_dicom_series_in_its_own_folder_takes_that_name(tmp_path):
    first = write_dicom(tmp_path / "case-1", tissue(256, 256), series="1.2.1")
    write_dicom(tmp_path / "case-2", tissue(256, 256), series="1.2.2")
    assert ids(tmp_path) == ["case-1", "case-2"]
    source = find_slides(tmp_path)[0]
    assert source.files == tuple(first)
    assert slide_source(first[1]) == source


def test_dicom_series_in_one_folder_are_told_apart(tmp_path):
    a = write_dicom(tmp_path, tissue(256, 256), "a", "1.2.1")
    b = write_dicom(tmp_path, tissue(256, 256), "b", "1.2.2")
    (tmp_path / "junk.dcm").write_text("not DICOM")
    files = {source.slide_id: list(source.files) for source in find_slides(tmp_path)}
    assert files == {"a1": a, "b1": b, "junk": [tmp_path / "junk.dcm"]}


def test_wrong_paths_get_a_message(tmp_path):
    with pytest.raises(UserError, match="holds no slides"):
        find_slides(tmp_path)
    with pytest.raises(UserError, match="not a folder"):
        find_slides(tmp_path / "typo")
    with pytest.raises(UserError, match="not a file"):
        slide_source(tmp_path / "typo.svs")


def test_finding_and_settings_import_nothing_heavy():
    code = (
        "import sys, clear_hpv_assets.slides.finding, clear_hpv_assets.slides.settings;"
        "assert not {'torch', 'scipy', 'numpy', 'openslide', 'pydicom'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("stray", ["thumbnail.tif", "label.dcm", "1_9.dcm"])
def test_a_stray_file_does_not_rename_a_dicom_series(tmp_path, stray):
    write_dicom(tmp_path / "57", tissue(256, 256), "1_")
    touch(tmp_path / "57", stray)
    assert set(ids(tmp_path)) == {"57", stray.partition(".")[0]}


def test_a_series_among_other_slides_keeps_its_name_unless_that_is_in_doubt(tmp_path):
    for folder, stem, series in (("", "2_", "1.2"), ("batch", "a", "1.3"), ("57", "1_", "1.4")):
        write_dicom(tmp_path / folder, tissue(256, 256), stem, series)
    touch(tmp_path, "x.svs", "batch/y.svs", "57/export.tif")
    problems = {source.slide_id: source.problem for source in find_slides(tmp_path)}
    assert "could be '57' or '1_1'" in problems.pop("1_1")
    assert problems == dict.fromkeys(["2_1", "a1", "export", "x", "y"])
