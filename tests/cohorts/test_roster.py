import unicodedata

import pytest

from clear_hpv_assets.cohorts.roster import (
    Entry,
    build_roster,
    refuse_duplicates,
    refuse_shared_patients,
)
from clear_hpv_assets.errors import UserError
from tests.cohorts.helpers import (
    assert_names,
    cohort_for,
    labels_of,
    load,
    refusal,
    roster_of,
    write_table,
)

HEADER = "case,slide,hpv\n"
TWO = HEADER + "P1,a,HPV+\nP2,b,HPV-\n"
BARCODE = "TCGA-BA-4074-01Z-00-DX1"
GDC_NAME = f"{BARCODE}.937DC1B1-C9A4-4E67-B5FD-A0C0C60D2628"


def table_of(*labels):
    return HEADER + "".join(f"P{i},{'abcdef'[i]},{label}\n" for i, label in enumerate(labels))


@pytest.mark.parametrize(
    "gap", ["", "--", "'--", "NA", "n/a", "NaN", "#N/A", "[Not Available]", "not reported", "?"]
)
def test_a_missing_label_is_never_negative(tmp_path, gap):
    entries = roster_of(tmp_path, table_of("HPV+", "HPV-", gap), "abcd").entries
    assert [entry.label for entry in entries] == [True, False, None, None]
    assert [entry.excluded for entry in entries[:2]] == [None, None]
    assert_names(entries[2].excluded, "no label", "row 4")
    assert entries[3].excluded == "no row in study.csv"


def test_a_third_value_is_counted_and_needs_negative(tmp_path):
    table = table_of("HPV+", "HPV-", "hpv-", "Indeterminate")
    message = refusal(roster_of, tmp_path, table, "abcd")
    assert_names(message, "'HPV+' (1)", "'HPV-' (2)", "'Indeterminate' (1)", "`labels.negative`")
    assert labels_of(tmp_path, table, "abcd", negative="HPV-") == [True, False, False, None]


@pytest.mark.parametrize("other", ["Indeterminate", "equivocal", "-", "None", "-99", "HPV pos"])
def test_a_doubtful_second_value_is_not_taken_for_negative(tmp_path, other):
    assert f"not clear that {other!r}" in refusal(roster_of, tmp_path, table_of("HPV+", other))


@pytest.mark.parametrize(
    ("positive", "cells"),
    [
        (1, ["1", "0"]),
        (1, ["1.0", "0.0"]),
        ("yes", ["Yes", "No"]),
        (True, ["TRUE", "FALSE"]),
        ("+", ["+", "-"]),
        ("HPV-", ["HPV-", "HPV+"]),
        (["HPV16", "HPV18"], ["hpv18", "absent"]),
    ],
)
def test_positive_matches_the_table_s_text(tmp_path, positive, cells):
    assert labels_of(tmp_path, table_of(*cells), positive=positive) == [True, False]


def test_a_stated_value_that_the_column_lacks_is_refused(tmp_path):
    assert_names(refusal(roster_of, tmp_path, TWO, positive="yes"), "'yes'", "`labels.positive`")
    assert "`labels.negative`" in refusal(roster_of, tmp_path, TWO, negative="no")
    table = table_of("basaloid", "keratinizing")
    message = refusal(roster_of, tmp_path, table, positive=["basaloid", "keratinising"])
    assert "Did you mean 'keratinizing'" in message


@pytest.mark.parametrize(
    ("rows", "parts"),
    [
        ("P1,a,HPV-\n", ["slide 'a'", "row 2 has 'HPV+'", "row 4 has 'HPV-'"]),
        ("P1,a.svs,HPV-\n", ["slide 'a'", "row 4"]),
        ("P1,a,Indeterminate\n", ["slide 'a'", "row 4"]),
        ("p1,c,HPV-\n", ["patient 'P1'", "row 2", "row 4"]),
        ("P9,a,HPV+\n", ["slide 'a'", "'P1'", "'P9'"]),
        (",c,HPV+\n", ["row 4", "no patient"]),
        (f"TCGA-BA-4075,{BARCODE},HPV+\n", ["row 4", "barcode"]),
    ],
)
def test_rows_that_disagree_are_named(tmp_path, rows, parts):
    message = refusal(roster_of, tmp_path, TWO + rows, [*"abc", BARCODE], negative="HPV-")
    assert_names(message, "study.csv", *parts)


def test_repeats_and_gaps_are_no_disagreement(tmp_path):
    assert labels_of(tmp_path, TWO + "P1,a,hpv+\nP2,b,\nP1,c,\n", "abc") == [True, False, None]


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "07", "7"],
        ["a.x", "a.y", "a"],
        ["s", "s_001", "s_0"],
        ["A", "a", "1.0"],
        ["NA", *"bc"],
    ],
)
def test_ids_are_text(tmp_path, ids):
    table = HEADER + f"P1,{ids[0]},HPV+\nP2,{ids[1]},HPV-\nP3,1,HPV-\n"
    roster = roster_of(tmp_path, table, ids)
    assert [entry.label for entry in roster.entries] == [True, False, None]
    assert roster.unmatched_rows == ["1"]


@pytest.mark.parametrize(
    ("cell", "slide_id"),
    [
        ("x.y.SVS", "x.y"),
        (r"D:\scans\x.ome.tif", "x"),
        ("x", "x.svs"),
        ("X 1", "x 1"),
        ("O\u2019Neil\u00a01", "O'Neil 1"),
        ("#12", "#12"),
        ('"O\'Neil ""2"", A"', 'O\'Neil "2", A'),
        ("José", unicodedata.normalize("NFD", "José")),
        (BARCODE, GDC_NAME),
    ],
)
def test_a_row_finds_its_file(tmp_path, cell, slide_id):
    table = f"slide,case,hpv\n{cell},P1,HPV+\nb,P2,HPV-\n"
    assert labels_of(tmp_path, table, [slide_id, "b"]) == [True, False]


def test_lost_zeros_and_a_wrong_id_column_are_explained(tmp_path):
    assert "'7'" in roster_of(tmp_path, TWO + "P3,7,HPV+\n", ["a", "007"]).entries[1].excluded
    assert_names(refusal(roster_of, tmp_path, TWO, ["x"]), "'a'", "'x'", "`labels.slide`")


def test_file_names_that_start_with_the_patient(tmp_path):
    table = "case,hpv\nP1,HPV+\nP10,HPV-\nP1_2,HPV-\nP7,HPV-\n"
    roster = roster_of(tmp_path, table, ["P1", "p1 HE", "P10-a", "P1_2.x", "P100"], slide=None)
    assert [(entry.patient_id, entry.label) for entry in roster.entries] == [
        ("P1", True),
        ("P1", True),
        ("P10", False),
        ("P1_2", False),
        ("P100", None),
    ]
    assert roster.unmatched_rows == ["P7"]


def test_a_slide_table_links_files_to_patients(tmp_path):
    write_table(tmp_path / "slides.csv", "SLIDE;CASE\na.h5;P2\nb;P1\nc;P3\n")
    roster = roster_of(tmp_path, "case,hpv\nP1,HPV+\nP2,HPV-\n", "abcd", slide_table="slides.csv")
    found = [(entry.patient_id, entry.label) for entry in roster.entries]
    assert found == [("P2", False), ("P1", True), ("P3", None), ("d", None)]
    reasons = [entry.excluded for entry in roster.entries[2:]]
    assert reasons == ["no row in study.csv", "no row in slides.csv"]


def test_barcodes_give_patient_and_site(tmp_path):
    ids = [GDC_NAME, "TCGA-BA-4074-01Z-00-DX2", "TCGA-CV-7263-01Z-00-DX1"]
    table = f"slide,hpv\n{ids[0]},HPV+\n{ids[1]},HPV+\n{ids[2]},HPV-\n"
    entries = roster_of(tmp_path, table, ids, patient="slide").entries
    expected = [("TCGA-BA-4074", "BA")] * 2 + [("TCGA-CV-7263", "CV")]
    assert [(entry.patient_id, entry.site) for entry in entries] == expected


def test_sites_groups_and_clinical_columns(tmp_path):
    table = (
        ",case,slide,hpv,Site,stage,Stage,cohort,drug\n0,P1,a,HPV+,Oslo,II,2,x,A\n"
        "1,P2,b,HPV-,oslo,--,,y,A\n2,P1,a,HPV+,Oslo,II,2,x,B\n"
    )
    roster = roster_of(tmp_path, table, site="site", settings={"group_by": ["stage"]})
    found = [(entry.site, entry.groups) for entry in roster.entries]
    assert found == [("Oslo", {"stage": "II"}), ("Oslo", {"stage": None})]
    assert roster.clinical["a"] == {
        **{"case": "P1", "hpv": "HPV+", "Site": "Oslo", "stage": "II"},
        **{"Stage_2": "2", "cohort_2": "x", "drug": None},
    }
    assert roster.target.strata == ("HPV+", "HPV-")


def survival(folder, delimiter, first, second):
    rows = [
        ["case", "slide", "hpv", "os", "months"],
        ["P1", "a", "HPV+", "1:DECEASED", f'"{first}"'],
        ["P2", "b", "HPV-", "0:LIVING", f'"{second}"'],
    ]
    outcomes = {"death": {"column": "os", "positive": "1:DECEASED", "time": "months"}}
    table = "\n".join(map(delimiter.join, rows))
    return roster_of(folder, table, settings={"outcomes": outcomes}).entries


@pytest.mark.parametrize(
    ("delimiter", "cells", "times"),
    [
        (",", ["12.5", "[Not Available]"], [12.5, None]),
        (";", ["12,5", "0"], [12.5, 0]),
        (";", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["1.234,5", "1 234"], [1234.5, 1234]),
        (",", ["1.234", "1,234.5"], [1.234, 1234.5]),
        (",", ["1.234", "1e3"], [1.234, 1000]),
    ],
)
def test_outcomes_with_times(tmp_path, delimiter, cells, times):
    entries = survival(tmp_path, delimiter, *cells)
    assert [entry.outcomes["death"] for entry in entries] == [True, False]
    assert [entry.times["death"] for entry in entries] == times


@pytest.mark.parametrize(
    ("delimiter", "cell"),
    [
        (",", "1,234"),
        (";", "1.234"),
        (",", "-3"),
        (",", ">60"),
        (",", "1e999"),
        (",", "2020-01-02"),
    ],
)
def test_an_ambiguous_or_impossible_time_is_refused(tmp_path, delimiter, cell):
    assert_names(refusal(survival, tmp_path, delimiter, cell, "7"), "row 2", repr(cell))


def external(folder, table, **labels):
    cohort_for(folder, table_of("rich", "poor"), "train", positive="rich")
    return roster_of(folder, table, settings={"scored_by": "train"}, **labels).entries


@pytest.mark.parametrize(
    ("cell", "labels", "label"),
    [
        ("HPV-", {}, False),
        ("HPV+", {}, True),
        ("HPV-", {"negative": "HPV-"}, False),
        ("poor", {"positive": "rich"}, False),
        ("", {}, None),
    ],
)
def test_an_external_cohort_may_have_one_class_or_none(tmp_path, cell, labels, label):
    entries = external(tmp_path, table_of(cell), **labels)
    assert [(entry.label, entry.excluded) for entry in entries] == [(label, None), (None, None)]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["Positive"], {}),
        (["HPV-associated"], {}),
        (["rich"], {}),
        (["Positive", "HPV-"], {"negative": "HPV-"}),
    ],
)
def test_a_wrong_positive_does_not_make_an_external_cohort_negative(tmp_path, cells, labels):
    assert "`labels.positive`" in refusal(external, tmp_path, table_of(*cells), **labels)


def test_nor_does_a_wrong_positive_make_all_its_patients_survive(tmp_path):
    outcomes = {"outcomes": {"death": {"column": "os", "positive": "dead"}}}
    cohort_for(tmp_path, TWO, "train", outcomes)
    table, settings = "case,slide,hpv,os\nP1,a,HPV+,Deceased\n", {**outcomes, "scored_by": "train"}
    assert "`outcomes.death.positive`" in refusal(roster_of, tmp_path, table, settings=settings)


def test_one_slide_under_two_patients_is_caught():
    entries = [Entry("a", "P1", True), Entry("b", "P1", True), Entry("c", "P2", False)]
    refuse_duplicates(entries, {"a": "x", "b": "x", "c": "y"})
    assert_names(refusal(refuse_duplicates, entries, {"a": "x", "c": "x"}), "'a'", "'c'", "'P2'")


@pytest.mark.parametrize("slide_id", ["p1", "P1_new", "a", GDC_NAME])
def test_an_external_cohort_shares_no_patient(tmp_path, slide_id):
    cohort_for(tmp_path, TWO, "train")
    training = [
        Entry("a", "P1", True),
        Entry("b", "TCGA-BA-4074", False),
        Entry("c", "P3", None, excluded="no label"),
    ]
    cohort = load(tmp_path, "slides: s\nscored_by: train\n")
    refuse_shared_patients(cohort, build_roster(cohort, ["P10", "P3"]).entries, training)
    entries = build_roster(cohort, [slide_id]).entries
    assert "shares patients" in refusal(refuse_shared_patients, cohort, entries, training)
    allowed = cohort.model_copy(update={"ids_are_different_patients": True})
    refuse_shared_patients(allowed, entries, training)


@pytest.mark.parametrize("ids", [("007", "7"), ("7", "7.0"), ("P 01", "P01"), ("P-01", "p01")])
def test_two_spellings_of_a_patient_are_refused(tmp_path, ids):
    table = HEADER + "{},a,HPV+\n{},b,HPV-\n".format(*ids)
    assert_names(refusal(roster_of, tmp_path, table), *map(repr, ids))


@pytest.mark.parametrize("ids", [("1.1", "1.10"), ("1 12", "11 2"), ("7", "70"), ("1-2", "12")])
def test_patients_that_are_only_similar_stay_apart(tmp_path, ids):
    entries = roster_of(tmp_path, HEADER + "{},a,HPV+\n{},b,HPV-\n".format(*ids)).entries
    assert tuple(entry.patient_id for entry in entries) == ids


def test_a_name_that_fits_a_longer_id_but_for_its_separators_is_refused(tmp_path):
    table = "case,hpv\nH-13,HPV+\nH-13-2,HPV-\n"
    assert labels_of(tmp_path, table, ["H-13_HE", "H-13-2_HE"], slide=None) == [True, False]
    with pytest.raises(UserError, match="could be of the patient 'H-13' or 'H-13-2'"):
        roster_of(tmp_path, table, ["H-13_HE", "H-13_2_HE"], slide=None)


def test_normal_tissue_takes_no_label_from_its_patient(tmp_path):
    ids = [BARCODE, "TCGA-BA-4074-11A-01-TS1", "TCGA-CV-7263-01Z-00-DX1"]
    by_patient = "case,hpv\nTCGA-BA-4074,HPV+\nTCGA-CV-7263,HPV-\n"
    entries = roster_of(tmp_path, by_patient, ids, slide=None).entries
    assert [entry.label for entry in entries] == [True, None, False]
    assert "normal tissue" in entries[1].excluded
    by_slide = "case,hpv\n{},HPV+\n{},HPV+\n{},HPV-\n".format(*ids)
    for slide in ("case", None):
        assert labels_of(tmp_path, by_slide, ids, slide=slide) == [True, True, False]
