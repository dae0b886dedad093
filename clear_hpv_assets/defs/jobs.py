"""One job per stage, because a job cannot span both ways of partitioning."""

import dagster as dg

from clear_hpv_assets.defs.partitions import ensure_folds, partition_key
from clear_hpv_assets.pipeline.status import Need, Stage

COHORT_TAG = "clear_hpv/cohort"
NEED_TAG = "clear_hpv/need"

_GROUPS = {
    Stage.PREPARE: ("prepare", "From a cohort file to embeddings and folds."),
    Stage.FOLDS: ("folds", "Models, concepts and predictions, for all folds in one run."),
    Stage.REPORT: ("results", "Aligned concepts, metrics, registered models and the report."),
}
JOBS = {
    stage: dg.define_asset_job(
        f"{stage.value}_job", dg.AssetSelection.groups(group), description=text
    )
    for stage, (group, text) in _GROUPS.items()
}


def run_tags(instance: dg.DagsterInstance, name: str, need: Need) -> dict[str, str]:
    """The tags that aim a stage's job at this cohort, and at all of its folds."""
    key = partition_key(name)
    tags = {COHORT_TAG: key, NEED_TAG: need.key}
    if need.stage is not Stage.FOLDS:
        return tags | {"dagster/partition": key}
    ensure_folds(instance, need.n_folds)
    last = len(instance.get_dynamic_partitions("fold")) - 1
    return tags | {
        "dagster/asset_partition_range_start": f"{key}|0",
        "dagster/asset_partition_range_end": f"{key}|{last}",
    }
