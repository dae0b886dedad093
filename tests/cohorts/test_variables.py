import pytest

from clear_hpv_assets.cohorts.folds import make_folds
from clear_hpv_assets.cohorts.roster import build_roster
from tests.cohorts.helpers import assert_names, cohort_for, refusal, roster_of

AGES = ["41", "45,5", "50", "55", "60", "62", "70", "75", "80", "NA"]


def read(folder, cells, **settings):
    rows = (f"P{i};s{i};HPV{'+-'[i % 2]};{cell}\n" for i, cell in enumerate(cells))
    slides = [f"s{i}" for i in range(len(cells))]
    return roster_of(folder, "case;slide;hpv;X\n" + "".join(rows), slides, settings).entries


def groups(*arguments, **settings):
    return [entry.groups["x"] for entry in read(*arguments, group_by=["x"], **settings)]


def covariates(*arguments, **settings):
    return [entry.covariates["x"] for entry in read(*arguments, covariates="x", **settings)]


def test_numbers_are_cut_into_ranges_and_nothing_is_dropped(tmp_path):
    thirds = ["under 55"] * 3 + ["55 to under 70"] * 3 + ["70 and over"] * 3
    assert groups(tmp_path, [*AGES, ">89"]) == [*thirds, None, ">89"]
    assert (
        groups(tmp_path, ["-1", "60", "61"], cut_at={"X": "60"})
        == ["under 60"] + ["60 and over"] * 2
    )
    assert groups(tmp_path, ["1", "2", "2.0", "2"]) == ["1", "2", "2", "2"]


def test_values_are_regrouped_however_they_are_spelled(tmp_path):
    cells = ["Tonsil", "base of  tongue", "Larynx", ""]
    regroup = {"X": {"oropharynx": ["tonsil", "Base of tongue"]}}
    expected = ["oropharynx", "oropharynx", "other", None]
    assert groups(tmp_path, cells, regroup=regroup) == expected
    assert covariates(tmp_path, cells, regroup=regroup) == expected
    message = refusal(groups, tmp_path, cells, regroup={"x": {"a": "Tonsils"}})
    assert_names(message, "never holds", "Did you mean 'Tonsil'")


def test_a_covariate_is_numbers_or_categories_and_never_half_of_each(tmp_path):
    assert covariates(tmp_path, AGES)[:2] == [41, 45.5] and covariates(tmp_path, AGES)[-1] is None
    assert covariates(tmp_path, ["\u22121,5", "2", "-"]) == [-1.5, 2, None]
    assert covariates(tmp_path, ["M", "m", "F", "M", "?"]) == ["M", "M", "F", "M", None]
    assert_names(refusal(covariates, tmp_path, [*AGES, ">89"]), "row 12", "'>89'")
    assert "bare numbers" in refusal(covariates, tmp_path, [f"{n} years" for n in range(40, 60)])
    assert "is empty" in refusal(covariates, tmp_path, ["", "NA"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"covariates": ["HPV"]}, "is predicted"),
        ({"regroup": {"x": {"a": "1"}}}, "Add that column to `group_by`"),
        ({"group_by": "x", "regroup": {"x": {"a": "1", "b": "1.0"}}}, "in two groups"),
        ({"group_by": "x", "regroup": {"x": ["a"]}}, "`regroup.x` is"),
        ({"group_by": "x", "cut_at": {"x": "old"}}, "be a number"),
        ({"operating_point": {"sensitivity": "95"}}, "less than 1"),
        ({"operating_point": {"sensitivity": "95%"}}, "be a number"),
        ({"operating_point": {"sensitivity": 0.9, "specificity": 0.9}}, "either"),
    ],
)
def test_a_setting_that_cannot_work_is_named(tmp_path, settings, words):
    assert words in refusal(read, tmp_path, ["1", "2"], **settings)


def test_an_operating_point_needs_enough_patients(tmp_path):
    table = "case,slide,hpv\n" + "".join(f"P{i},s{i},HPV{'+-'[i >= 20]}\n" for i in range(60))

    def folds(**point):
        cohort = cohort_for(tmp_path, table, settings={"operating_point": point})
        return make_folds(cohort, build_roster(cohort, [f"s{i}" for i in range(60)]).entries)

    assert_names(refusal(folds, sensitivity=0.95), "takes 19 positive", "are 18", "at most 0.94")
    assert len(folds(sensitivity=0.94)) == len(folds(specificity=0.95)) == 10
