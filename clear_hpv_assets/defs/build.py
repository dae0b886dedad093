"""A study's Dagster definitions."""

import dagster as dg

from clear_hpv_assets.defs.assets import build_assets
from clear_hpv_assets.defs.automation import cohort_sensor, nightly_schedule
from clear_hpv_assets.defs.jobs import JOBS
from clear_hpv_assets.defs.resources import StudyRuntime
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.store.layout import Layout


def build_definitions(layout: Layout, runtime: Runtime | None = None) -> dg.Definitions:
    """With `runtime`, all runs share its cluster. Otherwise each starts its own."""
    return dg.Definitions(
        assets=build_assets(),
        jobs=list(JOBS.values()),
        sensors=[cohort_sensor(layout)],
        schedules=[nightly_schedule(layout)],
        resources={"runtime": runtime or StudyRuntime(folder=str(layout.root))},
        # Dask does the parallel work, and a process for each asset would only add start-up time.
        executor=dg.in_process_executor,
    )
