"""Slides that arrive after their features, or move, while every vector stays the same."""

import h5py
import numpy as np
import pytest

from clear_hpv_assets import Study
from clear_hpv_assets.viewer.app import Viewer
from tests.features.helpers import grid
from tests.studies import copy_of, edit_cohort_file, write_slide_cohort

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_workers")]


def test_positions_renew_the_atlas_and_a_moved_slide_is_still_shown(tmp_path):
    root, atlas = tmp_path / "study", {"k": 4, "methods": ["atlas"]}
    slides = write_slide_cohort(root, "c", 12, concepts=atlas)
    (root / "features").mkdir()
    for number, slide in enumerate(slides):
        with h5py.File(root / "features" / f"{slide.stem}.h5", "w") as file:
            file["feats"] = np.random.default_rng(number).normal(size=(64, 8)).astype("f4")
            file["coords"] = grid(8, 8, 32)
            file.attrs.update(unit="um", tile_size_um=32, extractor="any")
    edit_cohort_file(root, "c", features="../features", slides=None, encoder=None, tiles=None)
    query = "SELECT concept FROM tile_concepts ORDER BY slide_id, tile"
    (study := Study(root)).run()
    unplaced = study.sql(query)

    edit_cohort_file(root, "c", slides="../data/c/slides")
    fresh = copy_of(study, tmp_path / "fresh", results=False)
    for each in (study, fresh):
        each.run()
    assert study.sql(query).equals(fresh.sql(query))
    assert not study.sql(query).equals(unplaced)

    viewer = Viewer(study.layout)
    picture = viewer.picture("c", slides[0].stem, size=64, px=64).body
    slides[0].parent.rename(root / "moved")
    edit_cohort_file(root, "c", slides="../moved")
    study.run()
    assert viewer.picture("c", slides[0].stem, size=64, px=64).body == picture
    assert study.export("c", tmp_path / "model.clearhpv", with_tiles=True).n_slides == 12
