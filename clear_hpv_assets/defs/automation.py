"""The sensor and the schedule, which keep a study up to date unattended."""

import json
import os
from collections.abc import Iterator

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.defs.catching_up import catch_up
from clear_hpv_assets.defs.jobs import JOBS, is_run_of, run_tags
from clear_hpv_assets.defs.liveness import KILLED_TAG, end_killed_runs
from clear_hpv_assets.defs.partitions import BACKFILL_TAG, UNFINISHED, sync_partitions
from clear_hpv_assets.engine.graph import Stage
from clear_hpv_assets.engine.status import last_edit, next_need
from clear_hpv_assets.store.database import refresh_database
from clear_hpv_assets.store.fingerprints import fingerprint, stamp
from clear_hpv_assets.store.layout import Layout

MANUAL_VARIABLE = "CLEAR_HPV_MANUAL"
STARTED_VARIABLE = "CLEAR_HPV_UI_STARTED"
TIMEZONE_VARIABLE = "CLEAR_HPV_TIMEZONE"
_MOST_ATTEMPTS = 3
_RUNS_REMEMBERED = 500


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
        end_killed_runs(instance, layout)
        sync_partitions(instance, layout)
        if instance.get_runs_count(dg.RunsFilter(statuses=UNFINISHED)) or _is_backfilling(instance):
            yield dg.SkipReason("A run or a backfill is under way.")
            return
        # Planning opens every slide's records, so it waits until something has happened.
        now, (then, reason) = _signs(instance, layout), json.loads(context.cursor or '["", ""]')
        if now != then:
            requests, reasons = _plan(instance, layout)
            yield from requests
            if requests:
                return
            reason = "\n".join(reasons) or "Every cohort is up to date."
            context.update_cursor(json.dumps([now, reason]))
        yield dg.SkipReason(reason)

    return sensor


def nightly_schedule(layout: Layout) -> dg.ScheduleDefinition:
    @dg.schedule(
        name="nightly_slides",
        cron_schedule="0 2 * * *",
        execution_timezone=os.environ.get(TIMEZONE_VARIABLE) or "UTC",
        job=JOBS[Stage.PREPARE],
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        """Looks for slides that were added, replaced or removed, and retries what failed once.
        The sensor takes it from there."""
        instance = context.instance
        end_killed_runs(instance, layout)
        sync_partitions(instance, layout)
        if os.environ.get(MANUAL_VARIABLE) or _is_backfilling(instance):
            return
        # A cohort that is running is left to finish, or a slide a day could hold it back for ever.
        running = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
        for name in cohort_files(layout.cohorts):
            recent = _runs_since_last_edit(instance, layout, name)
            if any(is_run_of(run, name) for run in running) or _was_cancelled(instance, recent):
                continue
            need = next_need(layout, name, look_at_files=True)
            if need and need.step and not need.is_broken:
                yield dg.RunRequest(run_key=name, tags=run_tags(layout, name, Stage.PREPARE))

    return schedule


def _signs(instance: dg.DagsterInstance, layout: Layout) -> str:
    runs = [(run.run_id, run.status.value) for run in instance.get_runs(limit=1)]
    edits = {name: last_edit(layout, name) for name in cohort_files(layout.cohorts)}
    states = stamp(sorted(layout.states.glob("*/*.json")))
    return fingerprint(runs, edits, states, os.environ.get(STARTED_VARIABLE))


def _plan(instance: dg.DagsterInstance, layout: Layout) -> tuple[list[dg.RunRequest], list[str]]:
    """The runs to start, and why each other cohort that is out of date gets none."""
    refresh_database(layout)
    requests, reasons = [], []
    for name in cohort_files(layout.cohorts):
        need = next_need(layout, name, look_at_files=False)
        catch_up(instance, layout, name, need)
        if need and need.step is None:
            reasons.append(f"{name} {need.reason}.")
        elif need and need.step:
            job = JOBS[need.step.stage].name
            if hold := _hold(instance, _runs_since_last_edit(instance, layout, name), job):
                reasons.append(f"{name} is out of date. {hold}")
            else:
                tags = run_tags(layout, name, need.step.stage)
                requests.append(dg.RunRequest(job_name=job, tags=tags))
    return requests, reasons


def _hold(instance: dg.DagsterInstance, recent: list[dg.RunRecord], job: str) -> str | None:
    """Why not to start that job. A failure counts until the UI restarts, and a kill thrice."""
    if _was_cancelled(instance, recent):
        return "Its last run was cancelled. It goes on when you run it, or change its file."
    started = float(os.environ.get(STARTED_VARIABLE, 0))
    runs = [each.dagster_run for each in recent if each.update_timestamp.timestamp() > started]
    if runs and runs[0].is_failure and KILLED_TAG not in runs[0].tags:
        failures = instance.all_logs(runs[0].run_id, dg.DagsterEventType.STEP_FAILURE)
        errors = (each.get_dagster_event().step_failure_data.error for each in failures)
        cause = next(((error.cause or error).message for error in errors if error), "see its log.")
        return f"Its last run failed: {cause.partition('Failure: ')[2] or cause}".strip()
    if [run.job_name for run in runs[:_MOST_ATTEMPTS]] == [job] * _MOST_ATTEMPTS:
        return f"{_MOST_ATTEMPTS} runs in a row were killed, or did not get it further."
    return "`clear-hpv ui` was started with --manual." if os.environ.get(MANUAL_VARIABLE) else None


def _runs_since_last_edit(
    instance: dg.DagsterInstance, layout: Layout, name: str
) -> list[dg.RunRecord]:
    """The latest first."""
    edited = last_edit(layout, name)
    return [
        record
        for record in instance.get_run_records(limit=_RUNS_REMEMBERED)
        if is_run_of(record.dagster_run, name)
        and (record.start_time or record.create_timestamp.timestamp()) > edited
    ]


def _was_cancelled(instance: dg.DagsterInstance, recent: list[dg.RunRecord]) -> bool:
    if not recent:
        return False
    run = recent[0].dagster_run
    backfill = instance.get_backfill(run.tags.get(BACKFILL_TAG, ""))
    status = backfill.status if backfill else None
    return run.status is dg.DagsterRunStatus.CANCELED or status is BulkActionStatus.CANCELED


def _is_backfilling(instance: dg.DagsterInstance) -> bool:
    """Between its runs too, when the sensor would start the same stage beside it."""
    statuses = [BulkActionStatus.REQUESTED, BulkActionStatus.CANCELING]
    return bool(instance.get_backfills(BulkActionsFilter(statuses=statuses), limit=1))
