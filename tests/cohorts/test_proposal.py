import csv
import io

import pytest
import yaml

from clear_hpv_assets.cohorts.proposal import propose_cohort_file
from clear_hpv_assets.cohorts.roster import build_roster
from tests.cohorts.helpers import assert_names, load, refusal, write_table

OPEN = "FILL_IN"


def propose(folder, table, slide_ids="abc"):
    labels = write_table(folder / "labels.csv", table)
    return propose_cohort_file(folder / "study.yaml", folder / "wsi", None, labels, slide_ids)


@pytest.mark.parametrize(
    ("table", "slide_ids", "expected"),
    [
        (
            "My study\n\nCase ID;file;HPV status;sex\nP1;a.svs;pos;m\nP2;b.svs;neg;f\n",
            "ab",
            {"slide": "file", "patient": "Case ID", "label": "HPV status", "positive": "pos"},
        ),
        (
            "#who,what\nid,hpv\nP1,1\nP2,0\nP3,Equivocal\n",
            ["P1_a", "P2_a"],
            {"patient": "id", "label": "hpv", "positive": "1", "negative": "0"},
        ),
        (
            "case_id,slide_id,label\nP1,a,rich\nP2,b,poor\n",
            "ab",
            {"slide": "slide_id", "patient": "case_id", "label": "label", "positive": OPEN},
        ),
        (
            "slide,hpv_p16,hpv_ish\na,1,1\nb,0,1\n",
            "ab",
            {"slide": "slide", "patient": OPEN, "label": OPEN, "positive": OPEN},
        ),
        (
            "n,code,smoker\n1,X,yes\n2,Y,no\n",
            "12",
            {"slide": OPEN, "patient": OPEN, "label": OPEN, "positive": OPEN},
        ),
    ],
)
def test_only_sure_columns_are_proposed(tmp_path, table, slide_ids, expected):
    proposal = propose(tmp_path, table, slide_ids)
    assert yaml.safe_load(proposal.text)["labels"] == {"table": "labels.csv", **expected}
    assert len(proposal.text.splitlines()) <= 22
    still_open = [f"`labels.{key}`" for key, value in expected.items() if value == OPEN]
    assert [question.partition(":")[0] for question in proposal.open_questions] == still_open
    if still_open:
        assert_names(refusal(load, tmp_path, proposal.text), *still_open)
    else:
        entries = build_roster(load(tmp_path, proposal.text), slide_ids).entries
        assert [entry.label for entry in entries] == [True, False]


@pytest.mark.parametrize("text", ["a: b # c", "'\"", "*x", "[é]", "x\nfolds: 2", "x\u2028y", "- z"])
def test_users_text_stays_text(tmp_path, text):
    table = io.StringIO()
    rows = [["case", "slide", f"{text} hpv"], ["P1", "a", f"{text}+"], ["P2", "b", f"{text}-"]]
    csv.writer(table).writerows(rows)
    cohort = load(tmp_path, propose(tmp_path, table.getvalue(), "ab").text)
    assert (cohort.labels.label, cohort.folds) == (f"{text} hpv", 10)
    assert [entry.label for entry in build_roster(cohort, "ab").entries] == [True, False]


def test_paths_inside_the_study_are_relative(tmp_path):
    path = tmp_path / "study" / "cohorts" / "a.yaml"
    proposal = propose_cohort_file(path, tmp_path / "study" / "wsi", tmp_path / "h5", None, "a")
    stated = yaml.safe_load(proposal.text)
    assert (stated["slides"], stated["features"]) == ("../wsi", str(tmp_path / "h5"))
    assert stated["labels"]["table"] == OPEN


def test_an_external_cohort_needs_no_labels(tmp_path):
    proposal = propose_cohort_file(tmp_path / "a.yaml", tmp_path, None, None, "a", "2024")
    assert yaml.safe_load(proposal.text) == {"slides": ".", "scored_by": "2024"}
    assert not proposal.open_questions
