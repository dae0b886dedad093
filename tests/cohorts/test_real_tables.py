import csv
from collections import Counter

import pytest
import yaml

from clear_hpv_assets.cohorts.folds import make_folds
from clear_hpv_assets.cohorts.proposal import propose_cohort_file
from clear_hpv_assets.cohorts.roster import build_roster
from tests.cohorts.helpers import load


@pytest.fixture
def tcga(real_data):
    return real_data / "tcga"


@pytest.fixture
def slide_ids(tcga):
    return sorted(path.stem for path in (tcga / "hnsc/features").glob("*.pt"))


def hnsc(folder, table, settings=None, **labels):
    labels = {"table": str(table), "positive": "positive", **labels}
    return load(folder, yaml.safe_dump({"features": "f", "labels": labels, **(settings or {})}))


@pytest.mark.parametrize("with_slide_table", [False, True])
def test_one_row_per_patient(tmp_path, tcga, slide_ids, with_slide_table):
    linked = {"slide": "FILENAME", "slide_table": str(tcga / "tables/TCGA-HNSC-DX_SLIDE.csv")}
    labels = {"patient": "PATIENT", "label": "HPV_status", **(linked if with_slide_table else {})}
    table = tcga / "tables/TCGA-HNSC-DX_CLINI.csv"
    cohort = hnsc(tmp_path, table, {"folds": 5, "folds_by_site": True}, **labels)
    entries = build_roster(cohort, slide_ids).entries
    assert Counter(entry.label for entry in entries) == {True: 50, False: 388, None: 13}
    patients = {entry.patient_id: entry.label for entry in entries if not entry.excluded}
    assert Counter(patients.values()) == {True: 49, False: 371}
    sites = [{slide_id[5:7] for slide_id in fold.test} for fold in make_folds(cohort, entries)]
    assert sum(map(len, sites)) == len(set.union(*sites))


def test_cbioportal(tmp_path, tcga, slide_ids):
    outcomes = {"death": {"column": "OS_STATUS", "positive": "1:DECEASED", "time": "OS_MONTHS"}}
    table = tcga / "tables/data_clinical_patient.txt"
    labels = {"patient": "PATIENT_ID", "label": "HPV_STATUS_P16"}
    entries = build_roster(
        hnsc(tmp_path, table, {"outcomes": outcomes}, **labels), slide_ids
    ).entries
    assert Counter(entry.label for entry in entries) == {True: 27, False: 47, None: 377}
    with table.open() as file:
        rows = {row["PATIENT_ID"]: row for row in csv.DictReader(list(file)[4:], delimiter="\t")}
    for entry in (entry for entry in entries if not entry.excluded):
        row = rows[entry.slide_id[:12]]
        assert entry.outcomes["death"] == (row["OS_STATUS"] == "1:DECEASED")
        months = None if row["OS_MONTHS"] == "[Not Available]" else float(row["OS_MONTHS"])
        assert entry.times["death"] == months


def test_a_workbook_agrees_with_the_text_table(tmp_path, tcga, slide_ids):
    def sexes(name):
        labels = {"patient": "PATIENT", "label": "gender", "positive": "male"}
        cohort = hnsc(tmp_path, tcga / "tables" / name, **labels)
        return [entry.label for entry in build_roster(cohort, slide_ids).entries]

    pairs = zip(sexes("TCGA-HNSC-DX_CLINI.xlsx"), sexes("TCGA-HNSC-DX_CLINI.csv"), strict=True)
    agreement = [first == second for first, second in pairs if first is not None]
    assert len(agreement) > 400
    assert all(agreement)


@pytest.mark.parametrize(
    ("table", "counts"),
    [("hnsc/labels.csv", (38, 61)), ("tables/TCGA-HNSC-DX_CLINI.csv", (50, 388))],
)
def test_proposals_run_unedited(tmp_path, tcga, slide_ids, table, counts):
    proposal = propose_cohort_file(tmp_path / "a.yaml", None, tcga, tcga / table, slide_ids)
    found = Counter(e.label for e in build_roster(load(tmp_path, proposal.text), slide_ids).entries)
    assert (found[True], found[False]) == counts


def test_a_clam_run(tmp_path, tcga, slide_ids):
    labels = {"slide": "slide_id", "patient": "case_id", "label": "hpv_status", "positive": "HPV+"}
    cohort = hnsc(
        tmp_path, tcga / "hnsc/labels.csv", {"clam_run": str(tcga / "clam_run")}, **labels
    )
    folds = make_folds(cohort, build_roster(cohort, slide_ids).entries)
    with (tcga / "clam_run/expected.csv").open() as file:
        expected = {(int(row["fold"]), row["slide_id"]) for row in csv.DictReader(file)}
    assert {(i, each) for i, fold in enumerate(folds) for each in fold.test} == expected
