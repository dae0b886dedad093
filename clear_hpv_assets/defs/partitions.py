"""Assets are partitioned by cohort, or by cohort and fold. Both sets follow the study."""

from contextlib import suppress

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.definitions.events import AssetKeyPartitionKey

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.cohorts.folds import clam_files
from clear_hpv_assets.engine.files import open_cohort
from clear_hpv_assets.engine.graph import Stage, Step
from clear_hpv_assets.engine.plan import EVERY_FOLD, Plan
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.store.layout import Layout

COHORTS = dg.DynamicPartitionsDefinition(name="cohort")
FOLDS = dg.DynamicPartitionsDefinition(name="fold")
COHORT_FOLDS = dg.MultiPartitionsDefinition({"cohort": COHORTS, "fold": FOLDS})
BACKFILL_TAG = "dagster/backfill"
UNFINISHED = [dg.DagsterRunStatus[s] for s in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


def partition_key(file_stem: str) -> str:
    """A cohort's name, or for a misnamed file something that Dagster can show its error under."""
    return "".join(c if c.isascii() and (c.isalnum() or c in "._-") else "_" for c in file_stem)


def cohort_named(layout: Layout, key: str) -> str:
    names = cohort_files(layout.cohorts)
    return key if key in names else next((n for n in names if partition_key(n) == key), key)


def partition_keys(plan: Plan, step: Step, fold: int = EVERY_FOLD) -> dict[int, str]:
    """The cohort's partitions of that step, by fold."""
    if step.stage is not Stage.FOLDS:
        return {EVERY_FOLD: plan.cohort.name}
    return {
        each: dg.MultiPartitionKey({"cohort": plan.cohort.name, "fold": str(each)})
        for each in range(len(plan.folds))
        if fold in (each, EVERY_FOLD)
    }


def count_folds(layout: Layout, name: str) -> int:
    """As its file now says. 0 for a broken one."""
    with suppress(UserError):
        cohort = open_cohort(layout, open_cohort(layout, name).training_cohort or name)
        return len(clam_files(cohort.clam_run)) if cohort.clam_run else cohort.folds
    return 0


def sync_partitions(instance: dg.DagsterInstance, layout: Layout) -> None:
    names = cohort_files(layout.cohorts)
    most = max([1, *(count_folds(layout, name) for name in names)])
    busy = instance.get_runs_count(dg.RunsFilter(statuses=UNFINISHED))
    for kind, keys in [
        ("cohort", list(map(partition_key, names))),
        ("fold", list(map(str, range(most)))),
    ]:
        known = instance.get_dynamic_partitions(kind)
        # One at a time: ranges of partitions go by the order in which they were added.
        for key in (key for key in keys if key not in known):
            instance.add_dynamic_partitions(kind, [key])
        for key in [] if busy else set(known).difference(keys):
            instance.delete_dynamic_partition(kind, key)


def folds_by_cohort(context: dg.AssetExecutionContext) -> dict[str, list[int]]:
    """The partitions of this run, which may span folds and cohorts."""
    folds: dict[str, list[int]] = {}
    for key in sorted(context.partition_keys):
        cohort, _, fold = key.rpartition("|")
        folds.setdefault(cohort, []).append(int(fold))
    return folds


def drop_absent_folds(context: dg.AssetExecutionContext, layout: Layout) -> None:
    """From this run's backfill, which would wait for ever for fold 9 of a cohort of three."""
    backfill = context.instance.get_backfill(context.run.tags.get(BACKFILL_TAG, ""))
    if backfill is None or not backfill.is_asset_backfill:
        return
    assets = context.repository_def.asset_graph
    data = backfill.get_asset_backfill_data(assets)
    counts = {name: count_folds(layout, name) for name in cohort_files(layout.cohorts)}
    absent = {
        AssetKeyPartitionKey(asset, key)
        for asset, key in data.target_subset.iterate_asset_partitions()
        for name, _, fold in [str(key).partition("|")]
        if fold and int(fold) >= counts.get(name, 0) > 0
    }
    if absent:
        dropped = AssetGraphSubset.from_asset_partition_set(absent, assets)
        data = data._replace(
            target_subset=data.target_subset - dropped,
            requested_subset=data.requested_subset - dropped,
        )
        context.instance.update_backfill(
            backfill.with_asset_backfill_data(data, context.instance, assets)
        )
