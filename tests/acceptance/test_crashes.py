"""Killed processes, a second run, a cluster and a full disk change no number."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
import pytest
from distributed import Client

from clear_hpv_assets import Study
from clear_hpv_assets.defs.runner import open_instance
from tests.acceptance.processes import answers, free_port, kill, running, wait_for
from tests.studies import (
    COMMAND,
    QUICK,
    assert_same_results,
    copy_of,
    stored,
    values,
    write_slide_cohort,
)

pytestmark = pytest.mark.slow
DASK = Path(COMMAND).with_name("dask")

CRASHING_READER = """
import os
import openslide

def open_or_crash(self, path, original=openslide.OpenSlide.__init__):
    if "crasher" in str(path):
        os.abort()
    original(self, path)

openslide.OpenSlide.__init__ = open_or_crash
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = tmp_path_factory.mktemp("unbroken")
    training = QUICK["training"] | {"max_epochs": 10}
    write_slide_cohort(root, "a", 20, grid=(5, 5), folds=8, backbones=["clam"], training=training)
    subprocess.run([COMMAND, "run"], cwd=root, check=True)
    return Study(root)


@pytest.fixture
def study(unbroken, tmp_path):
    return copy_of(unbroken, tmp_path / "study", results=False)


def statuses(study):
    with open_instance(study.layout) as instance:
        return [run.status for run in instance.get_runs(ascending=True)]


def test_kill_9_in_each_long_step_loses_nothing(study, unbroken):
    kept = {}
    for step, total in [("embeddings", 20), ("models", 8), ("centroids", 8)]:
        with running(COMMAND, "run", cwd=study.layout.root) as run:
            wait_for(lambda step=step: stored(study, step) or run.poll() is not None, pause=0.005)
            kill(run)
        kept[step] = stored(study, step)
        assert 0 < len(kept[step]) < total
    subprocess.run([COMMAND, "run"], cwd=study.layout.root, check=True)

    assert all(kept[step] < stored(study, step) for step in kept)
    assert_same_results(study, unbroken)
    failure, success = dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.SUCCESS
    assert statuses(study) == [failure, success, failure, failure, success, success]


def test_ctrl_c_ends_a_run_with_one_line(study):
    options = {"cwd": study.layout.root, "stderr": subprocess.PIPE, "text": True}
    # As in a terminal, even where this test's own shell has SIGINT ignored.
    with subprocess.Popen(
        ["env", "--default-signal=INT", COMMAND, "run"], start_new_session=True, **options
    ) as run:
        wait_for(lambda: stored(study, "embeddings") or run.poll() is not None, pause=0.005)
        os.killpg(run.pid, signal.SIGINT)
        messages = run.communicate(timeout=120)[1]
    assert run.returncode == 130
    assert "Traceback" not in messages
    assert "Finished work is kept" in messages
    assert study.failed_slides("a") == {}


def test_two_runs_at_once_both_finish(study, unbroken):
    with ExitStack() as stack:
        runs = [stack.enter_context(running(COMMAND, "run", cwd=study.layout.root)) for _ in "ab"]
        assert [run.wait(600) for run in runs] == [0, 0]
    assert_same_results(study, unbroken)
    assert set(values(study, "SELECT mlflow_version FROM models")) == {1}


def test_a_separate_cluster_gives_the_same_though_workers_die(study, unbroken, tmp_path):
    root, address = study.layout.root, f"tcp://127.0.0.1:{(port := free_port())}"
    (tmp_path / "crashing_reader.py").write_text(CRASHING_READER)
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [DASK, "worker", address, *local, "--nthreads", 1, "--memory-limit", 0]
    worker += ["--preload", tmp_path / "crashing_reader.py"]
    there = {"cwd": root, "CLEAR_HPV_DASK_SCHEDULER": address}
    with (
        running(
            *(DASK, "scheduler", "--port", port, *local),
            DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="1",
        ),
        running(*worker) as doomed,
        running(*worker),
    ):
        with Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        with running(COMMAND, "run", **there) as run:
            wait_for(lambda: stored(study, "embeddings"), pause=0.01)
            kill(doomed)
            assert run.wait(600) == 0
        assert_same_results(study, unbroken)

        slides = root / "data/a/slides"
        (slides / "crasher.svs").write_bytes(min(slides.iterdir()).read_bytes() + b"\0")
        with (root / "data/a/labels.csv").open("a") as table:
            table.write("P999,crasher,HPV+,Site A,Alive,1\n")
        with running(COMMAND, "run", **there) as run:
            assert run.wait(600) == 0
    assert list(failed := study.failed_slides("a")) == ["crasher"]
    assert "crashed" in failed["crasher"]


def test_models_go_to_a_named_mlflow_server_once_it_answers(unbroken, tmp_path):
    study = copy_of(unbroken, tmp_path / "study")
    address = f"http://127.0.0.1:{(port := free_port())}"
    there = {"cwd": study.layout.root, "env": os.environ | {"MLFLOW_TRACKING_URI": address}}
    result = subprocess.run([COMMAND, "run"], capture_output=True, text=True, **there)
    assert result.returncode == 1
    assert "Check MLFLOW_TRACKING_URI" in result.stderr
    assert_same_results(study, unbroken)

    server = [DASK.with_name("mlflow"), "server", "--host", "127.0.0.1", "--port", port]
    with running(*server, "--workers", 1, cwd=tmp_path, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: answers(f"{address}/health"))
        subprocess.run([COMMAND, "run"], check=True, **there)
    assert len(list(tmp_path.glob("mlartifacts/**/backbone.safetensors"))) == 8


@contextmanager
def small_disk(folder, size):
    """Gives a function that changes the options of a file system at `folder`."""
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "tmpfs", folder, "-o"]
    if os.geteuid() != 0 or subprocess.run([*mount, f"size={size}"]).returncode != 0:
        pytest.skip("It takes a small file system, which only root can mount.")
    try:
        yield lambda options: subprocess.run([*mount, f"remount,{options}"], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def refusal(root, *command):
    result = subprocess.run([COMMAND, *command], cwd=root, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(unbroken, tmp_path):
    with small_disk(tmp_path / "disk", "100m") as remount:
        root = copy_of(unbroken, tmp_path / "disk/study", results=False).layout.root
        # Under Dagster's first SQLite files, under its event log, and under the outputs.
        for room in (150_000, 900_000, 2_000_000):
            remount(f"size={shutil.disk_usage(root).used + room}")
            assert "The disk is full" in refusal(root, "run")
        remount("size=100m")
        subprocess.run([COMMAND, "run"], cwd=root, check=True)
        assert_same_results(Study(root), unbroken)


def test_a_read_only_study_can_be_read_and_says_what_it_is(unbroken, tmp_path):
    with small_disk(tmp_path / "disk", "100m") as remount:
        root = shutil.copytree(unbroken.layout.root, tmp_path / "disk/study")
        remount("ro")
        assert_same_results(Study(root), unbroken)
        for command in ("status", "report"):
            subprocess.run([COMMAND, command], cwd=root, env={"BROWSER": "true"}, check=True)
        slide = min(root.glob("data/a/slides/*"))
        for command in ["run", "check", "clean", "ui", "name a 0 x", f"predict a {slide}"]:
            assert "cannot be written to" in refusal(root, *command.split())
