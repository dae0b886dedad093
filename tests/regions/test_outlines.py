"""From an annotation file's text to the tiles in each class."""

import json
import math
from xml.etree.ElementTree import parse

import numpy as np
import pytest
from matplotlib.path import Path as Outline

from clear_hpv_assets.engine.regions import find_annotations
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.regions.formats import parse_outlines
from clear_hpv_assets.regions.outlines import chosen
from clear_hpv_assets.regions.settings import RegionSettings
from tests.cohorts.helpers import assert_names, refusal
from tests.regions.helpers import (
    areas_in,
    asap,
    box,
    feature,
    imagescope,
    layers,
    qupath,
    region,
    shapes_in,
)

WRITERS = [qupath, asap, imagescope]
SLIDE = (0, 0, 1000, 1000)
GRID = np.mgrid[0:1000:20, 0:1000:20].reshape(2, -1).T
SQUARE = box(0, 0, 10, 10)


def inside(text, xy=GRID, size=20, bounds=SLIDE):
    return parse_outlines("a.xml", text).tiles_inside(xy, size, bounds)


def star(random, centre, least, most):
    angles = (np.arange(12) + random.uniform(size=12)) * np.pi / 6
    return centre + random.uniform(least, most, (12, 1)) * np.c_[np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("seed", range(8))
def test_tiles_lie_where_matplotlib_puts_their_centres(write, seed):
    random = np.random.default_rng(seed)
    shapes, expected = [], {}
    for name in random.choice(["Tumor", "Stroma", "Nécrose"], 7).tolist():
        centre = random.uniform(200, 800, 2)
        outer, hole = star(random, centre, 100, 250), star(random, centre, 20, 80)
        holes = [] if write is asap else [hole]
        shapes.append((name, outer, *holes))
        within, *in_holes = (Outline(ring).contains_points(GRID + 10) for ring in (outer, *holes))
        expected[name] = expected.get(name, False) | (within & ~np.any(in_holes, axis=0))
    found = inside(write(shapes))
    assert {k: v.tolist() for k, v in found.items()} == {k: v.tolist() for k, v in expected.items()}


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("corners", "area"),
    [
        ([(0, 0), (10, 10), (10, 0), (0, 10)], 50),  # A figure of eight has both halves.
        ([*SQUARE, (0, 0), (9, 1), (9, 9), (1, 9)], 100),  # Going round twice makes no hole.
        ([*SQUARE, (0, 0), (3, 3), (3, 7), (7, 7), (7, 3), (3, 3)], 84),  # Going back round does.
    ],
)
def test_an_outline_may_cross_itself(write, corners, area):
    assert areas_in(write([("Tumor", corners)])) == {"Tumor": area}


def test_qupath_s_collection_list_and_single_feature_are_alike():
    one = feature("Tumor", SQUARE, box(1, 1, 3, 3))
    for document in ({"type": "FeatureCollection", "features": [one]}, [one], one):
        assert areas_in(json.dumps(document)) == {"Tumor": 96}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"properties": {"classification": {"names": ["Tumor", "G3"]}}}, {"Tumor: G3": 100}),
        ({"properties": {"classification": {"name": "Tumor"}, "name": "left"}}, {"Tumor": 100}),
        ({"properties": {"name": "left"}, "id": "tile_3"}, {"left": 100}),
        ({"properties": None, "id": "PathAnnotationObject"}, {"Unclassified": 100}),
        ({"properties": {}, "id": "PathCellObject"}, {}),
        ({"properties": {"object_type": "detection"}}, {}),
        ({"properties": {"objectType": "cell", "measurements": {"Area": math.nan}}}, {}),
        ({"geometry": {"type": "MultiPoint", "coordinates": SQUARE}}, {}),
        ({"geometry": {"type": "LineString", "coordinates": SQUARE}}, {}),
        ({"geometry": None}, {}),
    ],
)
def test_qupath_s_objects(own, expected):
    assert areas_in(json.dumps([feature("Tumor", SQUARE) | own])) == expected


def test_cells_do_not_count_as_areas_of_their_class():
    cells = [feature("Tumor", box(x, y, x + 15, y + 15), kind="cell") for x, y in GRID.tolist()]
    assert areas_in(json.dumps([*cells, feature("Tumor", SQUARE)])) == {"Tumor": 100}


def test_only_qupath_counts_from_the_corner_of_the_scanned_area():
    bounds, shapes = (300, 200, 700, 800), [("Tumor", box(400, 400, 420, 420))]
    found = [GRID[inside(write(shapes), bounds=bounds)["Tumor"]].tolist() for write in WRITERS]
    assert found == [[[700, 600]], [[400, 400]], [[400, 400]]]


def test_asap_s_shapes():
    assert areas_in(asap([("None", SQUARE)], "Rectangle")) == {"Unclassified": 100}
    assert areas_in(asap([("a", SQUARE)], "PointSet")) == areas_in(asap([("a", [(1, 1)])])) == {}
    assert areas_in(asap([("a", box("0,5", 0, "2,5", 10))])) == {"a": 20}
    angles = np.arange(12) * np.pi / 6
    circle = asap([("a", 100 * np.c_[np.cos(angles), np.sin(angles)])], "Spline")
    assert areas_in(circle)["a"] == pytest.approx(np.pi * 100**2, rel=0.003)  # A polygon has 95%.


def test_asap_s_points_follow_their_order():
    text = asap([("a", [(0, 0), (10, 10), (10, 0), (0, 10)])])
    swapped = text.replace('"1" X', '"x" X').replace('"2" X', '"1" X').replace('"x" X', '"2" X')
    assert areas_in(swapped) == {"a": 100}


def test_imagescope_s_shapes():
    corners, triangle = [(20, 10), (0, 0)], [(0, 0), (10, 0), (0, 10)]
    text = layers(
        ("box", region(corners, kind=1)),
        ("oval", region(corners, kind=2)),
        ("freehand", region(triangle, kind=1)),
        ("arrow and ruler", region(corners, kind=3) + region(corners, kind=4)),
        ("", region(triangle).replace('Type="0"', "")),
    )
    expected = {"box": 200, "oval": 50 * np.pi, "freehand": 50, "Layer 5": 50}
    assert areas_in(text) == pytest.approx(expected, rel=1e-3)


def test_a_negative_region_cuts_its_own_layer_and_spares_an_island():
    nested = "".join(region(box(i, i, 10 - i, 10 - i), negative=i % 2) for i in range(4))
    text = layers(("rings", nested), ("other", region(SQUARE)))
    assert areas_in(text) == {"rings": 100 - 64 + 36 - 16, "other": 100}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "is empty"),
        (qupath([("a", SQUARE)])[:-9], "line 1"),
        (asap([("a", SQUARE)])[:-9], "line 2"),
        ('{"scanner": "AT2"}', "no 'geometry'"),
        ("[1, 2]", "no shapes"),
        ("<OME/>", "<OME>"),
        (asap([("a", box(0, 0, "inf", 10))]), "coordinate"),
        (asap([("a", box(0, 0, "1.000,5", 10))]), "1.000"),
        (layers(("a", region(SQUARE, kind="Polygon"))), "HALO"),
    ],
)
def test_other_files_are_refused_with_the_cause(text, cause):
    assert_names(refusal(parse_outlines, "a.xml", text), "a.xml", cause)


@pytest.mark.parametrize(
    "shapes",
    [
        [("a", box(400, 400, 1200, 1200))],  # At twice the scale.
        [("a", box(1010, 0, 1050, 50))],
        [("a", box(0, 0, 900, 900)), ("b", box(5000, 0, 5010, 10))],
    ],
)
def test_a_file_that_lies_outside_its_slide_is_refused(shapes):
    assert_names(refusal(inside, qupath(shapes)), "a.xml lies outside", "1,000 x 1,000 px")


def test_an_outline_may_hang_over_the_edge():
    assert inside(asap([("fold", box(-80, -80, 20, 40))]))["fold"].sum() == 2


def test_without_a_scan_a_file_must_meet_the_tiles():
    assert inside(qupath([("a", box(980, 980, 9000, 9000))]), bounds=None)["a"].sum() == 1
    far = qupath([("a", box(2000, 2000, 9000, 9000))])
    assert_names(refusal(inside, far, bounds=None), "outside the tiles", "`slides`")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"keep": ["TUMOR"]}, [0, 1, 2]),
        ({"drop": ["pen  mark"]}, [0, 2, 3]),
        ({"keep": ["tumor"], "drop": ["Pen mark"]}, [0, 2]),
        ({"keep": ["Stroma"]}, []),
    ],
)
def test_keep_and_drop(rule, expected):
    masks = {"Tumor": [1, 1, 0, 0], "tumor": [0, 0, 1, 0], "Pen mark": [0, 1, 0, 0]}
    masks = {name: np.array(mask, bool) for name, mask in masks.items()}
    assert np.flatnonzero(chosen(masks, RegionSettings(folder="", **rule), 4)).tolist() == expected


def test_a_class_is_found_however_it_was_typed():
    masks = {"Ne\u0301crose\xa0d\u2019origine": np.array([True, False])}
    settings = RegionSettings(folder="", drop=["nécrose d'origine"])
    assert chosen(masks, settings, 2).tolist() == [False, True]


def test_a_real_imagescope_file_has_the_areas_that_it_states(real_data):
    file = real_data / "regions" / "imagescope.xml"
    first, second, third, fourth = (float(r.get("Area")) for r in parse(file).iter("Region"))
    expected = {"CaP": first + second, "Layer 3": third, "Layer 4": fourth}
    assert areas_in(file.read_text()) == pytest.approx(expected, rel=0.002)


def test_a_real_asap_file_s_splines_pass_through_their_points(real_data):
    file = real_data / "regions" / "asap.xml"
    shapes = shapes_in(file.read_text())
    assert list(shapes) == ["background", "tissue"]
    for annotation in parse(file).iter("Annotation"):
        points = [[float(c.get(axis)) for axis in "XY"] for c in annotation.iter("Coordinate")]
        ring = np.array(shapes[annotation.get("PartOfGroup")].exterior.coords)
        assert np.linalg.norm(ring[:, None] - points, axis=2).min(axis=0).max() < 0.01


def test_a_real_qupath_file_s_names_stand_in_for_classes(real_data):
    text = (real_data / "regions" / "qupath.geojson").read_text()
    xy = GRID * 2 + (8000.25, 5000.25)
    first, second, third = (
        Outline(each["geometry"]["coordinates"][0]).contains_points(xy + 20)
        for each in json.loads(text)["features"]
    )
    found = inside(text, xy, 40, (0, 0, 20_000, 20_000))
    assert first.any()
    assert {k: v.tolist() for k, v in found.items()} == {
        "UT": first.tolist(),
        "I": (second | third).tolist(),
    }


def test_a_file_whose_name_fits_two_scans_is_refused(tmp_path):
    (tmp_path / "TCGA-AA-0001-01Z-00-DX1.geojson").touch()
    first, second = (f"TCGA-AA-0001-01Z-00-DX1.{n * 8}-1111-2222-3333-444444444444" for n in "AB")
    assert list(find_annotations(tmp_path, [first])) == [first]
    with pytest.raises(UserError, match="fits several slides"):
        find_annotations(tmp_path, [first, second])
