"""What a step's `describe` may give."""

from dataclasses import dataclass
from typing import Any

from clear_hpv_assets.engine.plan import Plan

ROW_COUNT = "dagster/partition_row_count"

Description = dict[str, Any]
"""Numbers and text, lists of rows, dicts, `Link`s, and the paths of small pictures."""


@dataclass(frozen=True)
class Link:
    """To a place on the server of `clear-hpv ui`, whatever port a tunnel gives it."""

    path: str


def failed_slides(plan: Plan) -> Description:
    failed = [{"slide_id": s.id, "reason": s.failure} for s in plan.slides if s.failure]
    return {"failed slides": failed}
