"""Telling a run that is going on from one whose process was killed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from clear_hpv_assets.store.layout import Layout

KILLED_TAG = "clear_hpv/killed"
_RUNNING = [dg.DagsterRunStatus[s] for s in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_SECONDS_TO_START = 300


@contextmanager
def signs_of_life(layout: Layout, run_id: str) -> Iterator[None]:
    """Hold a lock, which the system frees however the process ends, and mark that it was held."""
    with FileLock(layout.lock(f"run-{run_id}")):
        _marker(layout, run_id).touch()
        try:
            yield
        finally:
            _marker(layout, run_id).unlink()
    layout.lock(f"run-{run_id}").unlink(missing_ok=True)


def end_killed_runs(instance: dg.DagsterInstance, layout: Layout) -> None:
    """Or they would stay STARTED, and hold up the queue."""
    for record in instance.get_run_records(dg.RunsFilter(statuses=_RUNNING)):
        run = record.dagster_run
        try:
            with FileLock(layout.lock(f"run-{run.run_id}"), blocking=False):
                was_alive = _marker(layout, run.run_id).exists()
        except Timeout:
            continue
        # Without a marker it is starting or just ending, unless that was long ago.
        latest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        seen = (
            latest[0].event_log_entry.timestamp if latest else record.update_timestamp.timestamp()
        )
        if was_alive or time.time() - seen > _SECONDS_TO_START:
            instance.add_run_tags(run.run_id, {KILLED_TAG: "true"})
            instance.report_run_failed(run, "Its process was killed. Finished work is kept.")
            _marker(layout, run.run_id).unlink(missing_ok=True)


def _marker(layout: Layout, run_id: str) -> Path:
    return layout.lock(f"run-{run_id}").with_suffix(".alive")
