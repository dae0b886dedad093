from dataclasses import replace

import numpy as np
import pytest

from clear_hpv_assets.concepts import examples
from clear_hpv_assets.concepts.alignment import align_refits
from clear_hpv_assets.concepts.methods.atlas import Model, Patch
from clear_hpv_assets.concepts.model import Assignment, TrainingSide
from clear_hpv_assets.concepts.neighbours import grid_cells, neighbours_of
from tests.concepts.helpers import planted, states


def grid(side):
    return np.stack(np.divmod(np.arange(side * side), side), axis=1)


def test_neighbours_by_hand():
    """Positions from microns are a pixel off. The top of a column does not touch the next one."""
    xy = np.array([[100, 100], [355, 100], [100, 357], [611, 612], [100, 612]])
    found = neighbours_of(grid_cells(xy, 256), np.arange(5))
    assert [sorted(row[row >= 0]) for row in found] == [[1, 2], [0, 2], [0, 1, 4], [], [2]]


def test_some_tiles_of_a_slide_get_the_concepts_that_they_have_in_all_of_it():
    slides = [replace(slide, cells=grid(12)) for slide in planted([144] * 4, spread=4)[0]]
    model, slide = Model.fit(TrainingSide(slides, 6, 0)), slides[0]
    some = np.array([0, 13, 77, 143])
    found = model.concepts(Patch.around(slide.x, slide.cells, some), slide.tile_margin[some])
    assert found.tolist() == model.place(slide).concept[some].tolist()
    assert (model.place(slide).concept != model.place(replace(slide, cells=None)).concept).any()


@pytest.mark.parametrize("distance", [0.0, 3.0], ids=["looks usual", "looks unusual"])
def test_a_scattered_tissue_of_two_tiles_in_a_thousand_that_decides_has_its_own_concept(distance):
    rng = np.random.default_rng(0)
    centres, slides, is_rare = 3 * rng.normal(size=(17, 24)), [], []
    for number in range(12):
        cells = grid(50)
        x = centres[cells[:, 0] // 13 * 4 + cells[:, 1] // 13] + rng.normal(size=(2500, 24))
        rare = np.isin(np.arange(2500), rng.choice(2500, 10 * (number % 2)))
        x[rare] += distance * centres[16]
        margin = np.where(rare, 6, -2) + rng.normal(size=2500)
        slides.append(replace(states(x, np.where(rare, 500, 1), margin), cells=cells))
        is_rare.append(rare)
    model = Model.fit(TrainingSide(slides, 10, 0))
    concept, rare = (
        np.concatenate([model.place(s).concept for s in slides]),
        np.concatenate(is_rare),
    )
    own = np.bincount(concept, rare) > 0.5 * np.bincount(concept)
    assert own[concept][rare].mean() > 0.9
    assert rare[own[concept]].mean() > 0.8


def test_stability_compares_the_refits_with_each_other_by_hand():
    shared = np.array([0, 0, 0, 1, 1, 1])
    refits = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1]])
    found = align_refits(shared, refits, 2)
    assert found.stability == pytest.approx([2 / 3, 3 / 4])
    assert found.aligned_ids.tolist() == [[0, 1], [0, 1]]


def test_examples_come_from_every_patient_before_any_gives_a_second():
    patients = {"a1": "a", "a2": "a", "b1": "b"}
    offered = []
    for slide_id, nearest in {"a1": 1.0, "a2": 2.0, "b1": 9.0}.items():
        distance = nearest + np.array([0.2, 0.0, 0.1])
        found = Assignment(np.zeros(3, int), distance, {}, clearance=np.array([0.0, 5.0, 1.0]))
        offered += examples.candidates(slide_id, "atlas", found, np.ones(3))
    rows = list(examples.choose(offered, patients))
    typical = [(row["slide_id"], row["tile"]) for row in rows if row["kind"] == "nearest"]
    assert typical == [("a1", 1), ("b1", 1), ("a1", 2), ("b1", 2), ("a2", 1), ("a2", 2)]
    assert next(row["tile"] for row in rows if row["kind"] == "borderline") == 0
