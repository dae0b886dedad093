"""Merging and excluding concepts, on bags where two artefacts are all that tells the label."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dagster as dg
import h5py
import mlflow
import numpy as np
import pandas as pd
import pytest

from clear_hpv_assets import Model, Study, UserError
from clear_hpv_assets.commands.curate import Curator
from clear_hpv_assets.commands.republish import republish
from clear_hpv_assets.defs.automation import cohort_sensor
from clear_hpv_assets.defs.build import build_definitions
from clear_hpv_assets.defs.runner import open_instance
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.anchors import anchor_of, mostly_within, was_left_out
from clear_hpv_assets.engine.curation import load_curation
from clear_hpv_assets.engine.execution import execute
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.slide import KEPT_FILE
from clear_hpv_assets.engine.terminal import Terminal
from clear_hpv_assets.steps import concept_fractions, slides
from clear_hpv_assets.store.schemas import TABLES
from tests.studies import (
    LABELS,
    copy_of,
    cut_short,
    edit_cohort_file,
    stored,
    values,
    write_cohort_file,
)

pytestmark = pytest.mark.usefixtures("warm_workers")

LOOKS = np.random.default_rng(0).normal(size=(5, 16)) * 2
A, B, C, INK, FOLD = range(5)
WIDE, PX = 12, 256
TRAIN, EXTERNAL = range(30), range(100, 104)


def tissues(number):
    """By tile, in rows. Even slides are positive, and lose half of their tissue to artefacts."""
    n_rows = 4 if number % 2 else 2
    own = np.sort(np.random.default_rng(number).integers(A, C + 1, n_rows * WIDE))
    return own if number % 2 else np.concatenate([[INK] * WIDE, own, [FOLD] * WIDE])


def write_bag(file, number, own):
    file.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng([1, number]).normal(size=(len(own), 16)) * 0.3
    with h5py.File(file, "w") as bag:
        bag["features"] = (LOOKS[own] + noise).astype(np.float32)
        bag["coords"] = PX * np.column_stack(np.divmod(np.arange(len(own)), WIDE)[::-1])


def write_cohort(root, name, numbers):
    for number in numbers:
        if not (file := root / "data" / name / f"s{number:03}.h5").exists():
            write_bag(file, number, tissues(number))
    pd.DataFrame(
        {"slide_id": f"s{n:03}", "case_id": f"p{n:03}", "subtype": "xyz"[n % 3]}
        | {"hpv_status": "HPV-" if n % 2 else "HPV+"}
        for n in numbers
    ).to_csv(root / "data" / name / "labels.csv", index=False)
    return {
        "features": f"../data/{name}",
        "labels": {"table": f"../data/{name}/labels.csv"} | LABELS,
    }


@pytest.fixture(scope="module")
def dirty(cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("dirty")
    settings = {"folds": 3, "concepts": {"k": 5, "methods": ["atlas"]}}
    write_cohort_file(root, "train", write_cohort(root, "train", TRAIN) | settings)
    external = write_cohort(root, "external", EXTERNAL)
    write_cohort_file(root, "external", external | {"scored_by": "train"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLEAR_HPV_DASK_SCHEDULER", cluster.scheduler_address)
        (study := Study(root)).run()
    return study


@pytest.fixture
def study(dirty, tmp_path):
    return copy_of(dirty, tmp_path / "study")


@pytest.fixture
def alone(study):
    (study.layout.cohorts / "external.yaml").unlink()
    return study


def compute(study, cohort="train", up_to=graph.METRICS_STEP):
    """A run's steps without Dagster, the report and MLflow, which take most of its time."""
    with Runtime(study.layout, Terminal()) as runtime:
        for step in graph.STEPS[: graph.STEPS.index(up_to) + 1]:
            execute(runtime, step, cohort)


def curator(study, cohort="train"):
    return Curator(study.layout, cohort)


def shown_tiles(study, cohort="train"):
    """Each tile that the results show, with the tissue that was planted in its place."""
    table = "ensemble_" * (cohort == "external") + "tile_concepts"
    tiles = study.sql(f"FROM {table} NATURAL JOIN tiles WHERE cohort = ?", [cohort])
    places = zip(tiles.slide_id, tiles.y // PX * WIDE + tiles.x // PX, strict=True)
    return tiles.assign(tissue=[tissues(int(slide[1:]))[place] for slide, place in places])


def concept_of(study, tissue, cohort="train"):
    tiles = shown_tiles(study, cohort)
    return int(tiles.concept[tiles.tissue == tissue].mode()[0])


def counts(study, cohort="train"):
    return shown_tiles(study, cohort).tissue.value_counts().to_dict()


def planted(numbers, *without):
    every = pd.Series(np.concatenate([tissues(number) for number in numbers]))
    return every[~every.isin(without)].value_counts().to_dict()


def auc(study, method="backbone"):
    return values(
        study,
        """SELECT max(auc_pooled) FROM summary
           WHERE (cohort, method, target, level) = ('train', ?, 'label', 'patient')""",
        method,
    )[0]


def names(study):
    rows = "SELECT (concept, name) FROM concepts WHERE cohort = 'train' AND name NOT NULL"
    return dict(values(study, rows))


def name(study, concept, text, note=None):
    curator(study).name(concept, text, note)
    with Runtime(study.layout, Terminal()) as runtime:
        republish(runtime, "train")


def assert_same_tables(study, other, cohort="train"):
    with study.connect() as one, other.connect() as two:
        for table in (each.name for each in TABLES if not each.name.endswith("models")):
            query = f"FROM {table} WHERE cohort = '{cohort}' ORDER BY ALL"
            assert repr(one.sql(query).fetchall()) == repr(two.sql(query).fetchall()), table


def assert_adds(before, after, first, others):
    """Tables with a `concept`. Every other column that is no float is a key."""
    numbers = list(before.select_dtypes(float))
    keys = [column for column in before if column not in numbers]
    expected = before.assign(concept=before.concept.replace(others, first)).groupby(keys).sum()
    assert len(expected) and len(expected) < len(before)
    pd.testing.assert_frame_equal(after.set_index(keys).sort_index(), expected, atol=1e-6)


def by_concept(predicted):
    rows = predicted.explode("concepts")
    parts = pd.json_normalize(list(rows.concepts)).drop(columns="name")
    return parts.dropna(axis=1, how="all").assign(slide=list(rows.slide_id))


def from_mlflow(study, model, slide):
    """Given all of a slide's tiles, as its feature file has them."""
    with h5py.File(slide) as bag:
        tiles = pd.DataFrame(bag["coords"][()], columns=["x", "y"])
        tiles = tiles.assign(size=PX, embedding=list(bag["features"][()]))
    client = mlflow.MlflowClient(study.mlflow_uri, study.mlflow_uri)
    version = client.get_model_version_by_alias(model, "current")
    return mlflow.pyfunc.load_model(version.source).predict(tiles)


@pytest.mark.slow
def test_a_merge_adds_everywhere_and_can_be_undone(dirty, study, cli, tmp_path):
    first, other = concept_of(study, FOLD), concept_of(study, INK)
    kept = {kind: stored(study, kind) for kind in ("models", "embeddings")}
    assert cli(study, "merge", "external", f"C{first}", other).exit_code == 0
    assert {kind: stored(study, kind) for kind in kept} == kept
    assert [each.to_do for each in study.status()] == [None, None]

    for table in ("fractions", "ensemble_fractions"):
        query = f"""SELECT cohort, slide_id, weighting, concept, fraction, contribution,
                    calibrated_contribution, {"fold" if table == "fractions" else 0} FROM {table}"""
        assert_adds(dirty.sql(query), study.sql(query), first, [other])
    for query in (
        "FROM predictions WHERE method = 'backbone' ORDER BY ALL",
        "FROM familiarity ORDER BY ALL",
    ):
        pd.testing.assert_frame_equal(study.sql(query), dirty.sql(query))
    merged = "SELECT DISTINCT (concept, merged_with) FROM concepts WHERE merged_with NOT NULL"
    assert values(study, merged) == [(first, f"C{other}")]
    assert f"C{other}" not in study.fractions("external")

    folder = study.layout.root / "data/external"
    study.export("train", tmp_path / "merged.clearhpv")
    before = by_concept(dirty.predict("train", folder))
    for found in (
        study.predict("train", folder),
        Model.load(tmp_path / "merged.clearhpv").predict(folder),
    ):
        assert_adds(before, by_concept(found), first, [other])
    for model in ("train-additive", "train-additive-fold1"):
        then, now = (
            from_mlflow(each, model, folder / "s100.h5").query("method == 'atlas'").iloc[0]
            for each in (dirty, study)
        )
        for column in ("fractions", "contributions"):
            expected = np.array(then[column])
            expected[[first, other]] = expected[first] + expected[other], 0
            assert now[column] == pytest.approx(expected, abs=1e-6)

    study.merge("train", other, undo=True)
    assert_same_tables(study, dirty)
    assert_same_tables(study, dirty, "external")


@pytest.mark.slow
def test_a_merge_adds_for_each_of_several_classes(alone, tmp_path):
    labels = {"table": "../data/train/labels.csv", "slide": "slide_id", "patient": "case_id"}
    edit_cohort_file(
        alone.layout.root, "train", labels=labels | {"label": "subtype", "classes": list("xyz")}
    )
    query = "SELECT slide_id, class, concept, contribution FROM class_contributions"
    slide = alone.layout.root / "data/external/s100.h5"
    compute(alone)
    before, predicted = alone.sql(query), by_concept(alone.predict("train", slide))
    curator(alone).merge([3, 0])
    compute(alone)
    assert_adds(before, alone.sql(query), 3, [0])
    alone.export("train", tmp_path / "merged.clearhpv")
    found = by_concept(Model.load(tmp_path / "merged.clearhpv").predict(slide))
    assert "contributions.z" in found
    assert_adds(predicted, found, 3, [0])


@pytest.mark.slow
def test_merges_chain_and_follow_their_tiles_into_another_atlas(alone):
    a, b, c, ink, fold = (concept_of(alone, tissue) for tissue in range(5))
    query = "SELECT slide_id, weighting, concept, fraction FROM fractions"
    before = alone.sql(query)
    name(alone, a, "stroma", "loose")
    name(alone, b, "muscle")
    curator(alone).merge([a, b])
    compute(alone)
    assert names(alone) == {a: "stroma"}
    assert alone.status()[0].notice is None
    with pytest.raises(UserError, match=f"C{b} of train is now part of C{a}"):
        curator(alone).merge([b, c])

    name(alone, a, "soft tissue")
    assert values(alone, "SELECT note FROM concepts WHERE name NOT NULL") == ["loose"]
    name(alone, a, "")
    assert names(alone) == {a: "stroma"}
    curator(alone).unmerge([a])
    compute(alone)
    assert names(alone) == {a: "stroma", b: "muscle"}

    # The second arrives before the first has been run.
    curator(alone).merge([b, c])
    curator(alone).merge([a, c])
    curator(alone).merge([ink, fold])
    with pytest.raises(UserError, match="one concept"):
        curator(alone).merge([b, ink])
    compute(alone)
    after = alone.sql(f"{query} WHERE concept <> ?", [ink])
    assert_adds(before[~before.concept.isin([ink, fold])], after, a, [b, c])

    write_cohort(alone.layout.root, "train", range(36))
    edit_cohort_file(alone.layout.root, "train", concepts={"k": 8, "methods": ["atlas"]})
    compute(alone)
    tiles = shown_tiles(alone)
    assert tiles.slide_id.nunique() == 36
    assert tiles.concept.nunique() == tiles.groupby([tiles.tissue >= INK, "concept"]).ngroups == 2


def test_excluding_the_artefacts_removes_the_false_accuracy(dirty, study, cli, tmp_path):
    ink = concept_of(study, INK)
    assert auc(study) > 0.99
    name(study, ink, "ink")
    curator(study).exclude(ink)
    compute(study)
    assert counts(study) == planted(TRAIN, INK)
    assert auc(study) > 0.99
    assert (names(study), study.status()[1].notice) == ({}, None)

    # Without the ink there is a concept to spare, so the fold may have two.
    folds = sorted(set(shown_tiles(study).query(f"tissue == {FOLD}").concept))
    for concept in folds:
        curator(study).exclude(concept)
    study.run()
    assert counts(study) == planted(TRAIN, INK, FOLD)
    assert counts(study, "external") == planted(EXTERNAL, INK, FOLD)
    assert max(auc(study, method) for method in ("backbone", "atlas", "mean_vector")) < 0.7
    assert stored(dirty, "tiles") == stored(study, "tiles")
    assert stored(dirty, "embeddings") <= stored(study, "embeddings")
    assert values(study, "SELECT n_excluded FROM slides WHERE slide_id = 's100'") == [2 * WIDE]

    # Every way of scoring gives a slide what it gives the same slide without its artefacts.
    slide, clean, inked = (tmp_path / f"{each}.h5" for each in ("slide", "clean", "inked"))
    shutil.copy(study.layout.root / "data/external/s100.h5", slide)
    with h5py.File(slide) as whole, h5py.File(clean, "w") as part:
        for key in whole:
            part[key] = whole[key][WIDE:-WIDE]
    write_bag(inked, 0, np.full(WIDE, INK))
    card = study.export("train", tmp_path / "clean.clearhpv")
    assert "was 1.00" in card.text()
    assert all(not (each.held_out_by or each.found_in) for each in card.exclusions)
    model = "slide_id = 's100' AND method = 'backbone'"
    [score] = values(study, f"SELECT score FROM ensemble_predictions WHERE {model}")
    for found in (
        study.predict("train", slide, clean, inked),
        Model.load(tmp_path / "clean.clearhpv").predict([slide, clean, inked]),
    ):
        assert list(found.score[:2]) == pytest.approx([score] * 2, abs=1e-6)
        assert f"None of its tiles is left without the excluded C{ink} ink" in found.failure[2]
    assert from_mlflow(study, "train-additive", slide).score[0] == pytest.approx(score, abs=1e-6)
    assert [from_mlflow(study, "train-additive-fold1", slide).score[0]] == pytest.approx(
        values(study, f"SELECT score FROM predictions WHERE {model} AND fold = 1"), abs=1e-6
    )

    study.clean(delete=True)
    assert [each.to_do for each in study.status()] == [None, None]
    if ink not in folds:
        assert "Undo that first" in cli(study, "exclude", "train", ink, "--undo").output
    for concept in [*folds, ink]:
        curator(study).include(concept)
    study.layout.names("train").unlink()
    compute(study)
    assert_same_tables(study, dirty)
    assert not list(study.layout.excluded("train").iterdir())


def test_an_exclusion_survives_a_new_name_and_new_slides_but_not_other_features(alone):
    root, cohorts = alone.layout.root, alone.layout.cohorts
    ink, fold = concept_of(alone, INK), concept_of(alone, FOLD)
    curator(alone).merge([ink, fold])
    with pytest.raises(UserError, match="Wait for its run"):
        curator(alone).exclude(ink)
    compute(alone)
    curator(alone).exclude(ink)

    (cohorts / "train.yaml").rename(cohorts / "renamed.yaml")
    write_bag(root / "data/train/s032.h5", 32, np.full(WIDE, FOLD))
    write_cohort(root, "train", range(33))
    compute(alone, "renamed")
    assert counts(alone, "renamed") == planted(range(32), INK, FOLD)
    [status] = alone.status()
    assert (list(status.failed), status.notice) == (["s032"], None)
    assert "None of its tiles is left" in status.failed["s032"]

    for number in range(33):
        write_bag(root / f"data/train/s{number:03}.h5", 1000 + number, tissues(number))
    with pytest.raises(UserError, match="cannot be recognised now"):
        compute(alone, "renamed")

    # The atlas that an exclusion of it would keep has never seen the tiles that come back.
    curator(alone, "renamed").include(ink)
    with pytest.raises(UserError, match="Wait for its run"):
        curator(alone, "renamed").exclude(concept_of(alone, A, "renamed"))


def test_a_slide_s_own_label_has_no_say_in_which_of_its_tiles_leave(alone):
    """With labels at random, the concepts part tiles by what each fold has learnt by heart."""
    root = alone.layout.root
    for number in TRAIN:
        write_bag(root / f"data/train/s{number:03}.h5", number, np.full(WIDE * 3, A))
    compute(alone)
    before = alone.sql("FROM tile_concepts NATURAL JOIN tiles")
    concept = int(before.groupby("concept").evidence.mean().idxmax())
    curator(alone).exclude(concept)
    table = root / "data/train/labels.csv"
    table.write_text(table.read_text().replace(",p0", ",pseudonym-"))
    compute(alone, up_to=graph.EMBEDDINGS_STEP)
    left = {s.id: set(s.grid_numbers()) for s in Plan.load(alone.layout, "train").embedded.values()}
    assert left == before[before.concept != concept].groupby("slide_id").tile.agg(set).to_dict()


def test_acts_that_are_saved_at_once_are_all_kept(study):
    acts = [lambda own, n=n: own.name(n, f"tissue {n}", None) for n in range(5)]
    acts += [lambda own: own.merge([0, 1]), lambda own: own.merge([2, 3])]
    acts += [lambda own: own.exclude(4)]
    together = threading.Barrier(len(acts))

    def save(act):
        own = curator(study)
        together.wait()
        act(own)

    with ThreadPoolExecutor(len(acts)) as pool:
        list(pool.map(save, acts))
    curation = load_curation(study.layout, "train")
    assert sorted(each.title for each in curation.merges) == ["C0 + C1", "C2 + C3"]
    assert [each.concept for each in curation.exclusions] == [4]
    name(study, 0, "renamed")
    assert names(study) == {0: "renamed"} | {n: f"tissue {n}" for n in range(1, 5)}


def test_a_run_that_another_merge_overtakes_ends_with_both(alone, monkeypatch):
    run, second = concept_fractions.run, [curator(alone)]

    def overtaken(runtime, plan, folds):
        done = run(runtime, plan, folds)
        if second:
            second.pop().merge([2, 3])
            slides.run(runtime, "train")  # As the other process's run begins.
        return done

    monkeypatch.setattr(concept_fractions, "run", overtaken)
    alone.merge("train", 0, 1)
    assert list(alone.fractions("train")) == ["C0", "C2", "C4"]
    assert alone.status()[0].to_do is None


@pytest.mark.parametrize("act", [lambda own: own.merge([0, 1]), lambda own: own.exclude(0)])
def test_status_and_the_sensor_see_a_saved_act(dirty, act):
    repository = build_definitions(dirty.layout).get_repository_def()

    def tick(cursor=None):
        with open_instance(dirty.layout) as instance:
            context = dg.build_sensor_context(instance, cursor=cursor, repository_def=repository)
            return cohort_sensor(dirty.layout).evaluate_tick(context)

    assert not (quiet := tick()).run_requests
    act(curator(dirty))
    try:
        assert [each.to_do for each in dirty.status()] == [
            "waits for train",
            "its merged or excluded concepts have changed",
        ]
        assert [each.job_name for each in tick(quiet.cursor).run_requests] == ["prepare_job"]
    finally:
        dirty.layout.curation("train").unlink()
        shutil.rmtree(dirty.layout.excluded("train"), ignore_errors=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("merge train 1", "two or more"),
        ("merge train 1 C1", "two or more"),
        ("merge train 1 5", "from 0 to 4"),
        ("merge train 0 1 2 3 4", "one concept"),
        ("merge train 1 --undo", "not merged"),
        ("merge train 0 1 --backbone abmil", "no backbone 'abmil'"),
        ("exclude train 5", "from 0 to 4"),
        ("exclude train ink", "no concept"),
        ("exclude train 1 --undo", "no excluded C1"),
    ],
)
def test_an_act_on_nothing_is_refused(dirty, cli, arguments, message):
    result = cli(dirty, *arguments.split())
    assert result.exit_code and message in " ".join(result.output.split())
    assert not dirty.layout.curation("train").exists()


def test_the_last_concept_stays_and_a_damaged_exclusion_is_refused(alone):
    for concept in range(4):
        curator(alone).exclude(concept)
    with pytest.raises(UserError, match="leave no tiles"):
        curator(alone).exclude(4)
    [file] = alone.layout.excluded("train").iterdir()
    cut_short(file)
    with pytest.raises(UserError, match="missing or damaged"):
        compute(alone)


def test_bringing_back_an_earlier_concept_spares_a_later_one_of_its_number(alone):
    curator(alone).exclude(0)
    compute(alone)
    curator(alone).exclude(0)
    first, second = load_curation(alone.layout, "train").exclusions
    with pytest.raises(UserError, match="Undo that first"):
        curator(alone).include(0, first.file)
    curator(alone).include(0, second.file)
    assert load_curation(alone.layout, "train").exclusions == [first]


def test_a_few_old_tiles_do_not_draw_new_tissue_into_a_merge():
    then = {("slide", tile): tile // 100 for tile in range(300)}
    now = then | {("slide", tile): 3 for tile in [*range(6), *range(300, 900)]}
    assert list(mostly_within(anchor_of(then, 0, 1), now)) == [0, 1]


def test_tiles_that_are_only_not_sampled_do_not_count_as_left_out(tmp_path):
    def slide(kept):
        tiles = SimpleNamespace(grid="slide", n_tiles=100)
        return SimpleNamespace(tiles=tiles, whole_folder=tmp_path, grid_numbers=lambda: kept)

    np.save(tmp_path / KEPT_FILE, sampled := np.arange(0, 100, 4))
    anchor = anchor_of({("slide", tile): tile // 50 for tile in range(100)}, 0)
    assert not was_left_out(anchor, [slide(sampled)])
    assert was_left_out(anchor, [slide(sampled[sampled > 40])])
