"""Making assets of functions that take a cohort and return metadata."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from clear_hpv_assets.defs.metadata import Metadata, table_schema
from clear_hpv_assets.defs.outcomes import Outcome, check_specs, materialize
from clear_hpv_assets.defs.partitions import (
    COHORT_FOLDS,
    COHORTS,
    cohort_named,
    folds_by_cohort,
)
from clear_hpv_assets.pipeline.checks import Check
from clear_hpv_assets.pipeline.plan import Plan
from clear_hpv_assets.pipeline.runtime import Runtime
from clear_hpv_assets.store.schemas import Table

CohortStep = Callable[[Runtime, str], Metadata]
FoldStep = Callable[[Runtime, Plan, list[int]], Metadata]


def cohort_asset(
    group: str, deps: Sequence[Any], table: Table | None, *checks: Check, kind: str = "parquet"
) -> Callable[[CohortStep], dg.AssetsDefinition]:
    def decorate(step: CohortStep) -> dg.AssetsDefinition:
        @dg.asset(partitions_def=COHORTS, **_options(step, group, deps, table, checks, kind))
        def asset(context: dg.AssetExecutionContext, runtime: dg.ResourceParam[Runtime]) -> Outcome:
            with runtime.locking(context.partition_key):
                name = cohort_named(runtime.layout, context.partition_key)
                yield from materialize(context, lambda: step(runtime, name))

        return asset

    return decorate


def fold_asset(
    deps: Sequence[Any], table: Table, *checks: Check, kind: str = "parquet"
) -> Callable[[FoldStep], dg.AssetsDefinition]:
    """All of a run's folds go to one call, which spreads them over the workers."""

    def decorate(step: FoldStep) -> dg.AssetsDefinition:
        def run(runtime: Runtime, requested: dict[str, list[int]]) -> Metadata:
            metadata: Metadata = {}
            for name, folds in requested.items():
                with runtime.locking(name):
                    plan = Plan.load(runtime.layout, name)
                    own = step(runtime, plan, folds)
                if unused := sorted(fold for fold in folds if fold >= len(plan.folds)):
                    own["unused folds"] = f"{unused}: this cohort has {len(plan.folds)}"
                prefix = f"{name}: " if len(requested) > 1 else ""
                metadata |= {prefix + key: value for key, value in own.items()}
            return metadata

        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            as_asset = dg.asset(
                partitions_def=COHORT_FOLDS,
                backfill_policy=dg.BackfillPolicy.single_run(),
                **_options(step, "folds", deps, table, checks, kind),
            )

        @as_asset
        def asset(context: dg.AssetExecutionContext, runtime: dg.ResourceParam[Runtime]) -> Outcome:
            yield from materialize(context, lambda: run(runtime, folds_by_cohort(context)))

        return asset

    return decorate


def _options(
    step: Callable[..., Metadata],
    group: str,
    deps: Sequence[Any],
    table: Table | None,
    checks: Sequence[Check],
    kind: str,
) -> dict[str, Any]:
    return {
        "name": step.__name__,
        "description": " ".join((step.__doc__ or "").split()),
        "group_name": group,
        "deps": deps,
        "kinds": {kind},
        "metadata": table_schema(table) if table else None,
        "check_specs": check_specs(step.__name__, *checks),
        "output_required": False,
    }
