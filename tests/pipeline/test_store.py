import os
from pathlib import Path

import numpy as np
import pytest

from clear_hpv_assets import Study, UserError
from clear_hpv_assets.store.bags import read_embeddings, write_embeddings
from clear_hpv_assets.store.files import atomic_folder, atomic_path
from clear_hpv_assets.store.fingerprints import digest, digests
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.schemas import TABLES
from clear_hpv_assets.store.setup import DAGSTER_SETTINGS, WORKSPACE, set_up


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("batch", [1, 64, 5000])
def test_embeddings_come_back_whatever_the_batches(tmp_path, dtype, batch):
    bag = np.random.default_rng(0).normal(size=(4100, 6)).astype(dtype)
    batches = (bag[start : start + batch] for start in range(0, len(bag), batch))
    write_embeddings(tmp_path / "bag.parquet", batches, 6, dtype)
    np.testing.assert_array_equal(read_embeddings(tmp_path / "bag.parquet"), bag, strict=True)


def test_a_failed_write_leaves_what_was_there(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyError), atomic_path(tmp_path / "file") as partial:
        partial.write_text("new")
        raise KeyError
    with pytest.raises(KeyError), atomic_folder(tmp_path / "folder") as partial:
        (partial / "half").touch()
        raise KeyError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_of_two_writers_of_one_folder_the_first_to_finish_stands(tmp_path):
    with atomic_folder(tmp_path / "out") as slow:
        (slow / "file").write_text("slow")
        with atomic_folder(tmp_path / "out") as quick:
            (quick / "file").write_text("quick")
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["quick"]


def test_a_digest_follows_content_and_not_name_or_date(tmp_path):
    content = np.random.default_rng(0).bytes(6_000_000)
    variants = {"a": content, "copy": content, "cut": content[:-1], "end": content[:-1] + b"!"}
    for name, data in variants.items():
        (tmp_path / name).write_bytes(data)
    found = {name: digest([tmp_path / name], whole=False) for name in variants}
    assert found["a"] == found["copy"]
    assert len(set(found.values())) == 3


def test_a_file_replaced_under_its_old_size_and_date_is_read_again(tmp_path):
    file, layout = tmp_path / "bag.pt", Layout(tmp_path)
    file.write_text("one")
    before, dates = digests(layout, [[file]], whole=True), file.stat()
    while file.stat().st_ctime_ns == dates.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert digests(layout, [[file]], whole=True) != before


def test_every_view_of_an_empty_study_has_its_declared_columns(tmp_path):
    with Study(tmp_path).connect() as connection:
        for table in TABLES:
            found = [row[:2] for row in connection.sql(f"DESCRIBE {table.name}").fetchall()]
            assert found == [("cohort", "VARCHAR"), *((c.name, c.type) for c in table.columns)]


def test_results_of_a_later_format_are_refused(tmp_path):
    set_up(Layout(tmp_path))
    (tmp_path / "results" / "format.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format version 99"):
        Study(tmp_path)


def test_the_repository_is_set_up_like_any_study():
    root = Path(__file__).parents[2]
    assert (root / "dagster_home" / "dagster.yaml").read_text() == DAGSTER_SETTINGS
    assert (root / "workspace.yaml").read_text() == WORKSPACE
