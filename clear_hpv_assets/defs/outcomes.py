"""How a step's end becomes Dagster events: its metadata, its checks, or a plain failure."""

from collections.abc import Callable, Iterator

import dagster as dg

from clear_hpv_assets.defs.metadata import Metadata, text_table
from clear_hpv_assets.errors import UserError, naming_the_machine_s_faults
from clear_hpv_assets.pipeline.checks import Check, CheckError

Outcome = Iterator[dg.MaterializeResult | dg.AssetCheckResult]


def check_specs(asset: str, *checks: Check) -> list[dg.AssetCheckSpec]:
    return [dg.AssetCheckSpec(c.name.lower(), asset=asset, description=c.value) for c in checks]


def materialize(context: dg.AssetExecutionContext, step: Callable[[], Metadata]) -> Outcome:
    """Run the step. It stores nothing that fails a check, so a step that ends has passed them."""
    try:
        with naming_the_machine_s_faults(context.resources.runtime.layout.root):
            metadata = step()
    except UserError as error:
        if isinstance(error, CheckError):
            offenders = text_table([{"offender": each} for each in error.offenders], most=1000)
            yield dg.AssetCheckResult(
                passed=False,
                check_name=error.check.name.lower(),
                description=str(error),
                metadata={"offenders": offenders},
            )
        raise dg.Failure(str(error), allow_retries=False) from None
    checks = context.assets_def.check_specs
    passed = [dg.AssetCheckResult(passed=True, check_name=check.name) for check in checks]
    yield dg.MaterializeResult(metadata=metadata, check_results=passed)
