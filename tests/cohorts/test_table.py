import contextlib
import csv
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clear_hpv_assets.cohorts import table
from clear_hpv_assets.cohorts.roster import build_roster
from clear_hpv_assets.cohorts.table import MAX_COLUMNS, MAX_ROWS, read_table
from clear_hpv_assets.errors import UserError
from tests.cohorts.helpers import (
    assert_names,
    cohort_for,
    labels_of,
    refusal,
    roster_of,
    write_table,
)

CLEAN = "case,slide,hpv,age\nP1,Peña 1,HPV+,61.5\nP2,b,HPV-,70\nP3,c,,55\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "pipes": CLEAN.replace(",", "|"),
    "title": "HPV study, 2024, all sites, final, v2\n\n" + CLEAN,
    "padded title": "HPV study,,,\n,,,\n" + CLEAN,
    "cBioPortal": "#Case,Slide,HPV,Age\n#STRING,STRING,STRING,NUMBER\n" + CLEAN,
    "header as a comment": "# " + CLEAN,
    "comments": CLEAN + "# checked, twice, by, two, people\n#P3,c,HPV+,55\n",
    "footer": CLEAN + "\nTotal,,2,\nExported on Monday\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "spaces": CLEAN.replace(",", " ,\u00a0 "),
    "case": CLEAN.replace("case,slide,hpv", "CASE, Slide,HPV ").replace("HPV+", "hpv +"),
    "dash": CLEAN.replace("HPV-", "HPV\u2013"),
    "quoted": "".join('"' + '", "'.join(row) + '"\n' for row in ROWS),
    "index": "".join(f"{i or ''},{','.join(row)}\n" for i, row in enumerate(ROWS)),
    "trailing delimiter": CLEAN.replace("\n", ",\n").replace("age,", "age"),
    "trimmed rows": CLEAN.replace(",70", "").replace(",,55", ""),
    "pasted twice": CLEAN + CLEAN,
    "note of two lines": CLEAN.replace("61.5", '"old,\nvery"'),
    "workbook": {"Notes": [["Read me"]], "Data": [["HPV study"], [], *[[None, *r] for r in ROWS]]},
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_labels(tmp_path, way):
    entries = roster_of(tmp_path, SAVED[way], ["Peña 1", "b", "c"]).entries
    assert [(e.patient_id, e.label) for e in entries] == [("P1", True), ("P2", False), ("P3", None)]


CELLS = st.text("aZ09 ,;'\"#|éüñçßøÅµ°\u2013", min_size=1, max_size=8).map(lambda s: f"x{s}x")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_cells_come_back_as_written(tmp_path_factory, rows, delimiter, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["a", "b", "c"], *rows])
    path = write_table(tmp_path_factory.getbasetemp() / "t.csv", text.getvalue().encode(encoding))
    assert [row.cells for row in read_table(path, ["a", "b"]).rows] == rows


FAULTS = {
    "unquoted comma": ("case,slide,n,hpv\nP1,a,1,5,0\nP2,b,2,1\nP3,c,2,0\n", "row 2 has 5 cells"),
    "unquoted comma before a blank": (
        "case,slide,n,hpv,x\nP1,a,1,1,0,\nP2,b,2,1,\nP3,c,2,0,\n",
        "row 2 has 6 cells",
    ),
    "dropped cell": ("case,slide,hpv,smoker\nP1,a,1,0\nP2,b,0,1\nP3,c,1\n", "row 4 has 3 cells"),
    "unquoted comma in a name": (
        "case,slide,age, years,hpv,smoker\nP1,a,60,1,0\nP2,b,70,0,1\n",
        "names 6 columns",
    ),
    "ditto marks": ('case,slide,n,hpv\nP1,a,",1\nP2,b,",0\nP3,c,x,1\n', "row 2 opens"),
    "open quote": ('case,slide,hpv,n\nP1,a,1,"x\nP2,b,0,y\n', "row 2 opens"),
    "no such column": ("case,slide,hpv1\nP1,a,1\n", "`labels.label`", "Did you mean 'hpv1'"),
    "column twice": ("case,slide,hpv,hpv\nP1,a,1,0\n", "2 different columns called 'hpv'"),
    "empty": ("", "no table"),
    "binary": (bytes(range(256)), "UTF-8"),
    "too long": ("case,slide,hpv\n" + "P,a,1\n" * MAX_ROWS, "limit"),
    "too wide": ("case,slide,hpv" + ",x" * MAX_COLUMNS + "\nP,a,1\n", "limit"),
    "two sheets": ({"old": ROWS, "new": ROWS}, "'old', 'new'", "`labels.sheet`"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_table_is_refused(tmp_path, fault):
    table, *parts = FAULTS[fault]
    assert_names(refusal(roster_of, tmp_path, table, positive="1"), "study.", *parts)


def test_no_slip_of_one_character_flips_a_label(tmp_path):
    table = "case,slide,age,hpv,smoker\n" + "".join(
        f"P{i},{slide},5{i},{i % 2},{1 - i % 2}\n" for i, slide in enumerate("abcd")
    )
    cohort = cohort_for(tmp_path, table, positive="1")
    n_read = 0
    for at in range(len(table)):
        for slip in ["", *(table[at] + extra for extra in ',";#\n')]:
            write_table(cohort.labels.table, table[:at] + slip + table[at + 1 :])
            with contextlib.suppress(UserError):
                entries = build_roster(cohort, "abcd").entries
                assert all(entry.label in (None, i % 2) for i, entry in enumerate(entries))
                n_read += 1
    assert n_read > 100


def test_unreadable_files_are_named(tmp_path):
    assert "absent.csv cannot be read" in refusal(read_table, tmp_path / "absent.csv")
    assert "does not open" in refusal(read_table, write_table(tmp_path / "t.xlsx", CLEAN))
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(60_000_000)
    assert "limit of 50 MB" in refusal(read_table, tmp_path / "large.csv")


def test_a_workbook_s_numbers_and_booleans_read_as_shown(tmp_path):
    rows = [["case", "slide", "hpv"], [1, 7, True], [2, "007", False], [3, 1.5, "#N/A"]]
    book = {"old": ROWS, "new": rows}
    labels = labels_of(tmp_path, book, ["7", "007", "1.5"], positive="true", sheet="New")
    assert labels == [True, False, None]


def test_merged_cells_speak_for_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [["case", "slide"], ["P1", "a"], [None, "b"], [None, "c"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "t.xlsx")
    assert [row[0] for row in read_table(tmp_path / "t.xlsx").rows] == ["P1", "P1", ""]


def test_a_stray_cell_far_away_is_refused_but_mere_formatting_is_not(tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active["ZZ20000"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    assert len(read_table(tmp_path / "t.xlsx").rows) == 3
    book.active["ZZ20000"] = "x"
    book.save(tmp_path / "t.xlsx")
    assert "20,000 rows by 702 columns" in refusal(read_table, tmp_path / "t.xlsx")


@pytest.mark.parametrize("empty", ["\n", " \r\n", ",,,\n", '"","",""\n'])
def test_millions_of_empty_rows_are_never_parsed_and_still_count(tmp_path, monkeypatch, empty):
    parsed = []
    monkeypatch.setattr(table, "_row", lambda *row, make=table._row: parsed.append(1) or make(*row))
    count = 8_000_000 // len(empty)
    text = f'{empty * count}id,note\n a,"one\n\ntwo"\n{empty * count}"",b\n{empty * count}'
    (tmp_path / "table.csv").write_text(text, newline="")
    rows = read_table(tmp_path / "table.csv", ["id"]).rows
    assert [(row.number, row.cells) for row in rows] == [
        (count + 2, ["a", "one\n\ntwo"]),
        (2 * count + 5, ["", "b"]),
    ]
    assert len(parsed) < 200


def test_a_second_header_may_not_move_a_column_in_use(tmp_path):
    stacked = "slide,case,hpv,p16,age\na,P1,HPV+,HPV+,60\n{}\nb,P2,HPV-,HPV+,70\n".format
    message = refusal(roster_of, tmp_path, stacked("Slide,case,p16,HPV,age"))
    assert_names(message, "row 3", "second header", "'hpv'")
    others_moved = stacked("slide,case,hpv,age,p16")
    assert labels_of(tmp_path, others_moved, negative="HPV-") == [True, False]
    grouped = {"settings": {"group_by": ["age"]}, "negative": "HPV-"}
    assert "second header" in refusal(roster_of, tmp_path, others_moved, **grouped)


def test_a_name_merged_across_filled_columns_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [["case", None, "hpv"], [None, None, "p16", "RNA"], ["P1", None, "pos", "neg"]]:
        book.active.append(row)
    book.active.merge_cells("A1:B2")
    book.active.merge_cells("C1:D1")
    book.save(tmp_path / "t.xlsx")
    sheet = read_table(tmp_path / "t.xlsx", ["case", "hpv"])
    assert sheet.column("case", "labels.patient") == 0
    assert_names(refusal(sheet.column, "hpv", "labels.label"), "'hpv'", "merged across 2")
    assert read_table(tmp_path / "t.xlsx", ["case", "RNA"]).column("RNA", "labels.label") == 3
