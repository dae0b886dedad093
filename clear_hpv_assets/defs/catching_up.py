"""Telling Dagster what has changed without a run: a typo was undone, or results were outdated."""

from typing import cast

import dagster as dg
from dagster._core.definitions.data_version import extract_data_version_from_entry
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable
from dagster._core.storage.partition_status_cache import AssetPartitionStatus

from clear_hpv_assets.defs import events
from clear_hpv_assets.defs.partitions import COHORT_FOLDS, COHORTS, partition_key, partition_keys
from clear_hpv_assets.engine.checks import Check
from clear_hpv_assets.engine.graph import STEPS, Stage, Step
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.status import Need, data_version
from clear_hpv_assets.store.layout import Layout


def catch_up(instance: dg.DagsterInstance, layout: Layout, name: str, need: Need | None) -> None:
    current = [step for step in STEPS if need is None or need.spares(step)]
    plan = Plan.load(layout, name) if current else None
    for step in STEPS:
        if plan and step in current:
            _show_as_stored(instance, plan, step)
        if Check.UP_TO_DATE in step.checks:
            # Dagster's own mark for that is never shown on a partition, hence a check.
            verdict = events.verdict(step, Check.UP_TO_DATE, need)
            _show_verdict(instance, step, partition_key(name), verdict)
    if need is None:
        layout.unsettled(name).unlink(missing_ok=True)


def _show_as_stored(instance: dg.DagsterInstance, plan: Plan, step: Step) -> None:
    keys, partitions = (
        partition_keys(plan, step),
        COHORT_FOLDS if step.stage is Stage.FOLDS else COHORTS,
    )
    statuses = instance.get_status_by_partition(
        dg.AssetKey(step.name), [*keys.values()], partitions
    )
    for fold, key in keys.items():
        record = events.latest(instance, step, key)
        shown = record and extract_data_version_from_entry(record.event_log_entry)
        has_failed = (statuses or {}).get(key) is AssetPartitionStatus.FAILED
        if has_failed or shown != dg.DataVersion(data_version(plan, step, fold)):
            instance.report_runless_asset_event(events.materialization(instance, plan, step, fold))
    # A run that failed early leaves red the checks that it never reached. What is stored passed.
    for check in set(step.checks) - {Check.UP_TO_DATE}:
        for shown_check in instance.event_log_storage.get_asset_check_partition_info(
            [dg.AssetCheckKey(dg.AssetKey(step.name), check.name.lower())],
            partition_keys=[*keys.values()],
        ):
            if shown_check.latest_execution_status is AssetCheckExecutionRecordStatus.PLANNED:
                key = str(shown_check.partition_key)
                _show_verdict(instance, step, key, events.verdict(step, check))


def _show_verdict(
    instance: dg.DagsterInstance, step: Step, key: str, result: dg.AssetCheckResult
) -> None:
    check = dg.AssetCheckKey(dg.AssetKey(step.name), str(result.check_name))
    wanted = AssetCheckExecutionRecordStatus["SUCCEEDED" if result.passed else "FAILED"]
    shown = instance.event_log_storage.get_asset_check_partition_info([check], partition_keys=[key])
    is_shown = any(each.is_current and each.latest_execution_status is wanted for each in shown)
    if events.latest(instance, step, key) and not is_shown:
        # Its table has room for one result a partition that no run gave.
        earlier = {"asset_key": check.asset_key.to_string(), "partition": key, "run_id": ""}
        earlier["check_name"] = check.name
        with cast(SqlEventLogStorage, instance.event_log_storage).index_connection() as database:
            database.execute(AssetCheckExecutionsTable.delete().filter_by(**earlier))
        instance.report_runless_asset_event(events.evaluation(instance, step, key, result))
