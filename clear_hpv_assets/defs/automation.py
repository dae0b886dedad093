"""The sensor and the schedule, which keep a study up to date unattended."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.defs.jobs import COHORT_TAG, JOBS, NEED_TAG, run_tags
from clear_hpv_assets.defs.liveness import KILLED_TAG, end_killed_runs
from clear_hpv_assets.defs.partitions import partition_key, sync_cohorts
from clear_hpv_assets.pipeline.status import Need, Stage, next_need
from clear_hpv_assets.store.database import refresh_database
from clear_hpv_assets.store.layout import Layout

MANUAL_VARIABLE = "CLEAR_HPV_MANUAL"
STARTED_VARIABLE = "CLEAR_HPV_UI_STARTED"
_MOST_ATTEMPTS = 3
_UNFINISHED = [dg.DagsterRunStatus[s] for s in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


def cohort_sensor(layout: Layout) -> dg.SensorDefinition:
    @dg.sensor(
        name="changed_cohorts",
        jobs=list(JOBS.values()),
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        """Takes a new or changed cohort file or label table to its report, a stage at a time."""
        instance = context.instance
        _tidy(instance, layout)
        if os.environ.get(MANUAL_VARIABLE):
            yield dg.SkipReason("`clear-hpv ui` was started with --manual.")
            return
        if instance.get_runs_count(dg.RunsFilter(statuses=_UNFINISHED)):
            yield dg.SkipReason("A run is under way.")
            return
        requests, held = [], []
        for name in cohort_files(layout.cohorts):
            if need := next_need(layout, name, look_at_files=False):
                if need.stage and not _was_tried(instance, name, need):
                    tags = run_tags(instance, name, need)
                    requests.append(dg.RunRequest(job_name=JOBS[need.stage].name, tags=tags))
                else:
                    held.append(
                        f"{name}: {'its last run failed; ' if need.stage else ''}{need.reason}"
                    )
        yield from requests
        if not requests:
            yield dg.SkipReason("\n".join(held) or "Every cohort is up to date.")

    return sensor


def nightly_schedule(layout: Layout) -> dg.ScheduleDefinition:
    @dg.schedule(
        name="nightly_slides",
        cron_schedule="0 2 * * *",
        execution_timezone=os.environ.get("CLEAR_HPV_TIMEZONE", "UTC"),
        job=JOBS[Stage.PREPARE],
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        """Looks for slides that were added, replaced or removed, and retries what failed once.
        The sensor takes it from there."""
        _tidy(context.instance, layout)
        if os.environ.get(MANUAL_VARIABLE):
            return
        # A cohort that is running is left to finish, or a slide a day could hold it back for ever.
        running = context.instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED))
        busy = {run.tags.get(COHORT_TAG) for run in running}
        for name in (name for name in cohort_files(layout.cohorts) if name not in busy):
            need = next_need(layout, name, look_at_files=True)
            if need and need.stage and not need.is_broken:
                anew = Need(
                    Stage.PREPARE, need.reason, need.key if need.stage is Stage.PREPARE else ""
                )
                yield dg.RunRequest(run_key=name, tags=run_tags(context.instance, name, anew))

    return schedule


def _tidy(instance: dg.DagsterInstance, layout: Layout) -> None:
    end_killed_runs(instance, layout)
    sync_cohorts(instance, layout)
    refresh_database(layout)


def _was_tried(instance: dg.DagsterInstance, name: str, need: Need) -> bool:
    """Whether this very request failed since the UI started. A killed run gets more tries."""
    since = datetime.fromtimestamp(float(os.environ.get(STARTED_VARIABLE, 1)), UTC)
    own = dg.RunsFilter(tags={COHORT_TAG: partition_key(name)}, updated_after=since)
    latest = instance.get_runs(own, limit=_MOST_ATTEMPTS)
    same = [run.tags[NEED_TAG] == need.key for run in latest]
    if not (same and same[0]):
        return False
    gave_up = not latest[0].is_success and KILLED_TAG not in latest[0].tags
    return gave_up or sum(same) == _MOST_ATTEMPTS
