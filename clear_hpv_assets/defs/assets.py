"""An asset for each step of `engine.graph`."""

import sys
import warnings
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import dagster as dg

from clear_hpv_assets.defs import events
from clear_hpv_assets.defs.partitions import (
    BACKFILL_TAG,
    COHORT_FOLDS,
    COHORTS,
    cohort_named,
    drop_absent_folds,
    folds_by_cohort,
    partition_keys,
)
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.checks import Check, CheckError
from clear_hpv_assets.engine.execution import execute, refuse_old_snapshot, train_first
from clear_hpv_assets.engine.graph import STEPS, Stage, Step
from clear_hpv_assets.engine.plan import EVERY_FOLD, Plan
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.status import data_version, next_need
from clear_hpv_assets.errors import UserError, naming_the_machine_s_faults

TERMINAL_TAG = "clear_hpv/from_a_terminal"

Events = Iterator[Any]


def build_assets() -> list[dg.AssetsDefinition]:
    by_fold = [step for step in STEPS if step.stage is Stage.FOLDS]
    with warnings.catch_warnings():
        for category in (dg.BetaWarning, dg.PreviewWarning):
            warnings.simplefilter("ignore", category)
        return [
            *(_cohort_asset(step) for step in STEPS if step not in by_fold),
            _fold_assets(by_fold),
        ]


def _cohort_asset(step: Step) -> dg.AssetsDefinition:
    @dg.multi_asset(name=step.name, **_specs([step], COHORTS))
    def asset(context: dg.AssetExecutionContext, runtime: dg.ResourceParam[Runtime]) -> Events:
        name = cohort_named(runtime.layout, context.partition_key)
        done = yield from _execute(context, runtime, step, name, [EVERY_FOLD])
        with runtime.locking(name):  # Another run may be drawing the report anew.
            plan, metadata = Plan.load(runtime.layout, name), {"computed now": done}
            metadata |= events.metadata(plan, step)
            is_checked = Check.UP_TO_DATE in step.checks
            need = next_need(runtime.layout, name, False) if is_checked else None
        yield dg.MaterializeResult(
            metadata=metadata,
            data_version=dg.DataVersion(data_version(plan, step)),
            check_results=[events.verdict(step, check, need) for check in step.checks],
        )

    return asset


def _fold_assets(steps: Sequence[Step]) -> dg.AssetsDefinition:
    """One op for them all. It reports each fold itself, and so none that a cohort lacks."""

    @dg.multi_asset(
        name="folds",
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
        **_specs(steps, COHORT_FOLDS),
    )
    def assets(context: dg.AssetExecutionContext, runtime: dg.ResourceParam[Runtime]) -> Events:
        selected = [step for step in steps if dg.AssetKey(step.name) in context.selected_asset_keys]
        for name, folds in folds_by_cohort(context).items():
            for step in selected:
                yield from _execute(context, runtime, step, name, folds)
                plan = Plan.load(runtime.layout, name)
                for fold, partition in partition_keys(plan, step).items():
                    if fold in folds:
                        yield events.materialization(context.instance, plan, step, fold)
                        for result in (events.verdict(step, check) for check in step.checks):
                            yield events.evaluation(context.instance, step, partition, result)
            if selected and max(folds) >= len(plan.folds):
                context.log.warning(f"{name} has only {len(plan.folds)} folds.")

    return assets


def _execute(
    context: dg.AssetExecutionContext, runtime: Runtime, step: Step, name: str, folds: list[int]
) -> Generator[Any, None, int]:
    """Run the step, and return how much it computed. A mistake becomes one message."""
    layout, instance = runtime.layout, context.instance
    in_this_run = {key.path[-1] for key in context.job_def.asset_layer.executable_asset_keys}
    is_first = step is next(each for each in STEPS if each.name in in_this_run)
    vars(sys).pop("tracebacklimit", None)
    try:
        with naming_the_machine_s_faults(layout.root):
            layout.unsettled(name).touch()
            drop_absent_folds(context, layout)
            if is_first and step is not graph.SLIDES_STEP:
                refuse_old_snapshot(Plan.load(layout, name))
            if step is graph.SPLITS_STEP:
                # Dagster cannot order partitions, and a backfill is about to read both cohorts.
                train_first(runtime, name, look_at_files=BACKFILL_TAG in context.run.tags)
            return execute(runtime, step, name, folds)
    except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
        if TERMINAL_TAG in context.run.tags:  # Or Dagster would call Ctrl-C a failure.
            instance.report_run_canceling(context.run)
        raise
    except UserError as error:
        if isinstance(error, CheckError):
            for key in context.partition_keys:
                if cohort_named(layout, key.partition("|")[0]) == name:
                    yield events.evaluation(instance, step, key, events.refusal(step, error))
        message = str(error)
    sys.tracebacklimit = 0  # Dagster records the stack of any error, and has no other switch.
    raise dg.Failure(message, allow_retries=False)


def _specs(steps: Sequence[Step], partitions: dg.PartitionsDefinition) -> dict[str, Any]:
    assets = [
        dg.AssetSpec(
            step.name,
            deps=[each.name for each in step.inputs],
            description=step.description,
            metadata=_schema(step),
            group_name=step.stage.group,
            code_version=str(step.version),
            kinds={step.kind},
            partitions_def=partitions,
            skippable=step.stage is Stage.FOLDS,
        )
        for step in steps
    ]
    checks = [
        dg.AssetCheckSpec(
            check.name.lower(),
            asset=step.name,
            description=check.value,
            blocking=check.stops_the_run,
            partitions_def=partitions,
        )
        for step in steps
        for check in step.checks
    ]
    return {"specs": assets, "check_specs": checks}


def _schema(step: Step) -> dict[str, Any]:
    if step.table is None:
        return {}
    columns = [dg.TableColumn("cohort", "VARCHAR", "the cohort file's name")]
    columns += (dg.TableColumn(c.name, c.type, c.description) for c in step.table.columns)
    return {"dagster/column_schema": dg.TableSchema(columns), "dagster/table_name": step.table.name}
