"""What Dagster is told of one partition of a step: its data version, metadata and checks."""

import base64
import re
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions import data_version as versions
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)

from clear_hpv_assets.defs.partitions import partition_keys
from clear_hpv_assets.engine.checks import Check, CheckError
from clear_hpv_assets.engine.execution import code_of
from clear_hpv_assets.engine.graph import Step
from clear_hpv_assets.engine.plan import EVERY_FOLD, Plan, Unit
from clear_hpv_assets.engine.previews import ROW_COUNT, Description, Link
from clear_hpv_assets.engine.status import Need, data_version
from clear_hpv_assets.store.tables import count_rows, read_rows, table_file

_PREVIEW_ROWS, _MOST_ROWS = 10, 1000


def metadata(plan: Plan, step: Step, fold: int = EVERY_FOLD) -> dict[str, Any]:
    shown: Description = {}
    folders = plan.folders(step.outputs[0], Unit(fold=fold)) if step.outputs else []
    if (
        step.table
        and folders
        and not step.outputs[0].located
        and table_file(folders[0], step.table).exists()
    ):
        shown[ROW_COUNT] = sum(count_rows(table_file(folder, step.table)) for folder in folders)
        shown["preview"] = read_rows(folders[0], step.table, _PREVIEW_ROWS)
    if describe := getattr(code_of(step), "describe", None):
        shown |= describe(plan, fold)
    return {title: _value(value) for title, value in shown.items()}


def materialization(
    instance: dg.DagsterInstance, plan: Plan, step: Step, fold: int
) -> dg.AssetMaterialization:
    """Made by hand, since Dagster would give all partitions of a run one data version."""
    tags = {
        versions.DATA_VERSION_TAG: data_version(plan, step, fold),
        versions.CODE_VERSION_TAG: str(step.version),
    }
    for source in step.inputs:
        key, read = (
            dg.AssetKey(source.name),
            latest(instance, source, *partition_keys(plan, source, fold).values()),
        )
        tags[versions.get_input_data_version_tag(key)] = data_version(plan, source, fold)
        tags[versions.get_input_event_pointer_tag(key)] = str(
            read.storage_id if read else versions.NULL_EVENT_POINTER
        )
    partition = partition_keys(plan, step, fold)[fold]
    return dg.AssetMaterialization(step.name, None, metadata(plan, step, fold), partition, tags)


def latest(instance: dg.DagsterInstance, step: Step, *partitions: str) -> dg.EventLogRecord | None:
    own = dg.AssetRecordsFilter(dg.AssetKey(step.name), list(partitions))
    return next(iter(instance.fetch_materializations(own, limit=1).records), None)


def verdict(step: Step, check: Check, need: Need | None = None) -> dg.AssetCheckResult:
    """Of a step that has run. One that fails a check which stops the run does not get here."""
    lag = need.reason if need and check is Check.UP_TO_DATE and not need.spares(step) else None
    return dg.AssetCheckResult(
        passed=lag is None,
        check_name=check.name.lower(),
        asset_key=step.name,
        description=lag and _as_text(f"Out of date: {lag}"),
    )


def refusal(step: Step, error: CheckError) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        passed=False,
        check_name=error.check.name.lower(),
        asset_key=step.name,
        description=_as_text(str(error)),
        metadata={"offenders": _value([{"offender": each} for each in error.offenders])},
    )


def evaluation(
    instance: dg.DagsterInstance, step: Step, partition: str, result: dg.AssetCheckResult
) -> dg.AssetCheckEvaluation:
    """The result for one partition. Dagster heeds it only if it names what it was checked on."""
    record = latest(instance, step, partition)
    target = record and AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )
    return dg.AssetCheckEvaluation(
        dg.AssetKey(step.name),
        str(result.check_name),
        result.passed,
        result.metadata,
        target or None,
        description=result.description,
        blocking=Check[str(result.check_name).upper()].stops_the_run,
        partition=partition,
    )


def _as_text(message: str) -> str:
    """A description is shown as Markdown, and may quote a file's name."""
    return re.sub(r"[\\\[\]<>*_]", r"\\\g<0>", message)


def _value(value: Any) -> Any:
    if isinstance(value, Link):
        return dg.MetadataValue.url(value.path)
    if isinstance(value, Path):
        content = base64.b64encode(value.read_bytes()).decode()
        return dg.MetadataValue.md(f"![](data:image/{value.suffix[1:]};base64,{content})")
    if not isinstance(value, list):
        return value
    # A table and not Markdown, so that users' text stays text.
    rows = value[:_MOST_ROWS]
    names = dict.fromkeys(name for row in rows for name in row)
    records = [dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows]
    schema = dg.TableSchema([dg.TableColumn(name) for name in names])
    return dg.MetadataValue.table(records, schema) if rows else "none"


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)} values"
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
