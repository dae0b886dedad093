"""One job for each stage, and the tags that aim it at a cohort."""

import dagster as dg

from clear_hpv_assets.defs.partitions import count_folds, partition_key
from clear_hpv_assets.engine.graph import Stage
from clear_hpv_assets.store.layout import Layout

COHORT_TAG = "clear_hpv/cohort"
PARTITION_TAG = "dagster/partition"
_RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")

JOBS = {
    stage: dg.define_asset_job(
        f"{stage.name.lower()}_job",
        dg.AssetSelection.groups(stage.group),
        description=stage.value,
    )
    for stage in Stage
}


def run_tags(layout: Layout, name: str, stage: Stage) -> dict[str, str]:
    key = partition_key(name)
    if stage is not Stage.FOLDS:
        return {COHORT_TAG: key, PARTITION_TAG: key}
    ends = (f"{key}|0", f"{key}|{count_folds(layout, name) - 1}")
    return {COHORT_TAG: key, **dict(zip(_RANGE_TAGS, ends, strict=True))}


def is_run_of(run: dg.DagsterRun, name: str) -> bool:
    """Whoever started it."""
    keys = (run.tags.get(tag, "") for tag in (PARTITION_TAG, *_RANGE_TAGS))
    return partition_key(name) in (key.partition("|")[0] for key in keys)
