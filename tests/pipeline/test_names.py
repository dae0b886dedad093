import pytest

from clear_hpv_assets import UserError
from tests.studies import edit_cohort_file, values, write_bags

NAME = "basaloid <b>'=1+1\""


def telling_concept(study):
    """Slide s000 starts with a tile of the telling tissue."""
    first_tile = "method = 'raw_h' AND slide_id = 's000' AND tile = 0"
    return values(study, f"SELECT concept FROM tile_concepts WHERE {first_tile}")[0]


def named(study):
    return values(
        study, "SELECT (cohort, concept, name) FROM concepts WHERE name <> '' ORDER BY ALL"
    )


def test_a_name_follows_its_tiles_or_is_set_aside(study):
    study.run()
    root, concept = study.layout.root, telling_concept(study)
    study.name_concept("external", concept, "first try", method="raw_h")
    study.name_concept("train", concept, NAME, method="raw_h")
    assert named(study) == [("external", concept, NAME), ("train", concept, NAME)]
    assert set(values(study, "SELECT fold FROM fold_concepts WHERE name = ?", NAME)) == {0, 1, 2}
    assert "basaloid &lt;b&gt;" in "".join(
        page.read_text() for page in (study.layout.reports / "external").glob("*.html")
    )

    (root / "cohorts/external.yaml").unlink()
    edit_cohort_file(root, "train", concepts={"k": 4, "methods": ["aw_h"]})
    study.run()
    assert named(study) == []
    assert "set aside" in study.status()[0].notice

    write_bags(root, "train", range(30))
    edit_cohort_file(root, "train", seed=5, concepts={"k": 4, "methods": ["raw_h"]})
    study.run()
    assert named(study) == [("train", telling_concept(study), NAME)]
    assert study.status()[0].notice is None

    study.name_concept("train", telling_concept(study), "")
    assert named(study) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((4, "x"), "from 0 to 3"),
        ((0, "x", "dirichlet"), "no concepts by 'dirichlet'"),
        ((0, "x" * 81), "at most 80"),
    ],
)
def test_a_name_for_nothing_is_refused(finished, arguments, message):
    with pytest.raises(UserError, match=message):
        finished.name_concept("train", *arguments)
    assert not finished.layout.names("train").exists()
