"""What the pages say of notes, exclusions and annotations, and where the atlas's tiles lead."""

import re
from dataclasses import replace
from html import unescape
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd
import pytest

from clear_hpv_assets.demo.slides import write_slide
from clear_hpv_assets.model.card import Exclusion, Figure
from clear_hpv_assets.report import answer
from clear_hpv_assets.report.slide_view import Scan
from clear_hpv_assets.slides.opening import slide_info
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.tables import write_rows
from tests.report.helpers import TILE_SIZE, build, write_cohort
from tests.report.test_build import assert_links_hold, text_of

SLIDE = "s0 &x=1"
INK = Exclusion(
    file=f"exclusion-{'0' * 24}.safetensors",
    concept=7,
    title="C7 <i>ink",
    before=Figure(value=0.91, low=0.8, high=0.97),
    before_of="clam",
)


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    """Each slide has 20 tiles in use, 24 outside the annotations, and 6 of an excluded concept."""
    root = tmp_path_factory.mktemp("study")
    path = root / "slide.svs"
    write_slide(path, np.full((4 * TILE_SIZE, 5 * TILE_SIZE, 3), 180, np.uint8), 0.5)
    subject = write_cohort(
        root,
        "train",
        {SLIDE: True, "s1": False, "s2": True, "s3": False},
        backbones=("clam", "abmil"),
        methods=("aw_h", "evidence_h", "raw_h"),
        scans={("train", SLIDE): Scan(path, slide_info(path), "pixels")},
    )
    folder = subject.layout.output("made_up", "train")
    for table, columns in {
        "slides": {"n_unsampled": None, "n_outside": 24, "n_excluded": 6},
        "concepts": {"note": ["<b>dense"] + [None] * 17},
    }.items():
        file = folder / f"{table}.parquet"
        pd.read_parquet(file).assign(**columns).to_parquet(file)
    overlaps = [(0, "<u>Tumour", 9, 0.75, 0.9), (1, "<u>Tumour", 1, 0.05, 0.1)]
    overlaps += [(0, "Stroma", 0, 0.0, 0.0), (1, "Stroma", 4, 0.2, 1.0)]
    names = "concept", "class", "n_tiles", "share_of_concept", "share_of_class"
    rows = [dict(zip(names, row, strict=True), backbone="clam", method="aw_h") for row in overlaps]
    write_rows(folder, schemas.CONCEPT_REGIONS, rows)
    return replace(subject, exclusions=(INK,), regions="inside <u>Tumour", n_unannotated=1)


@pytest.fixture(scope="module")
def report(subject):
    return build(subject)[0]


def test_the_overview_gives_the_figures_around_an_exclusion(report):
    index, other = (text_of(report / name) for name in ("index.html", "index-abmil.html"))
    assert "1 concept was excluded, with 12% of the tiles. The tiles of the former" in index
    assert "“C7 <i>ink” are left out of every slide. AUC was 0.91 (95% interval 0.80 to" in index
    assert re.search(r"before, and is 1.00 \(.*?\) now. That choice was made after seeing", index)
    assert "AUC of clam was 0.91 (95% interval 0.80 to 0.97) before. That choice" in other
    assert "Only tiles inside <u>Tumour are used. That leaves out 48% of the tiles." in index
    assert "1 slide has no annotations and is used whole." in index


def test_the_concepts_page_has_notes_overlaps_and_exclusions(report):
    page = text_of(report / "concepts.html")
    assert "Excluded: the former “C7 <i>ink”." in page and "C0 <b>dense" in page
    overlaps = re.findall(r"In the annotated slides (.*?) (?:C\d|Class-averaged)", page)
    assert [each.rpartition("class's tiles ")[2] for each in overlaps] == [
        "<u>Tumour 75% 90% None of its tiles lies in Stroma.",
        "Stroma 20% 100% <u>Tumour 5% 10%",
        "None of its tiles lies in <u>Tumour or Stroma.",
    ]
    assert "review" not in page and not (report / "review.html").exists()


@pytest.mark.parametrize(
    ("page", "end"),
    [
        ("concepts", "/index.html#method=aw_h"),
        ("concepts-clam-evidence_h", "/index.html#method=evidence_h"),
        ("concepts-clam-raw_h", ".jpg"),
        ("concepts-abmil-aw_h", ".jpg"),
    ],
)
def test_a_tile_opens_its_slide_only_where_that_shows_its_concept(report, page, end):
    assert_links_hold(report)
    tile = r'<a href="([^"]*)"(?: data-view="([^"]*)")? title'
    links, views = zip(*re.findall(tile, (report / f"{page}.html").read_text()), strict=True)
    assert [link.endswith(end) for link in links] == [True] * 3
    assert [dict(parse_qsl(unescape(view))) for view in views if view] == [
        {"cohort": "train", "slide": SLIDE, "x": x, "y": "16", "concept": concept}
        for concept, x in {"0": "16", "1": "48", "2": "80"}.items()
        if page == "concepts"
    ]


@pytest.mark.parametrize(
    ("learnt", "given", "words"),
    [
        ("inside Tumour", None, "on tiles inside Tumour, but here scores whole slides. Tissue"),
        (None, "outside Fat", "on whole slides, but here scores tiles outside Fat."),
        ("inside Tumour", "inside tumour", None),
        (None, None, None),
    ],
)
def test_an_external_cohort_of_other_regions_is_a_caution(subject, learnt, given, words):
    regions = {"training_regions": learnt, "regions": given, "n_unannotated": 0}
    slides = [
        {"status": "ok", "n_tiles": 1, "n_unsampled": None, "n_outside": None, "n_excluded": None}
    ]
    found = answer.tiles_left_out(replace(subject, scored_by="other", **regions), slides)
    assert [words in text for needs_care, text in found if needs_care] == [True] * bool(words)
