"""`clear-hpv status`."""

from dataclasses import dataclass

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.engine.names import names_notice
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.slide import StoredSlide
from clear_hpv_assets.engine.snapshot import load_snapshot
from clear_hpv_assets.engine.status import next_need
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import damage_notice, visible_publications


@dataclass(frozen=True)
class CohortStatus:
    cohort: str
    to_do: str | None
    """What is out of date, or None."""
    has_results: bool
    """Whether SQL shows results. While there is something to do, they are the earlier ones."""
    n_embedded: int
    n_excluded: int
    failed: dict[str, str]
    """By slide id, the reason."""
    notice: str | None


def cohort_statuses(layout: Layout) -> list[CohortStatus]:
    shown, statuses = visible_publications(layout), []
    for name in cohort_files(layout.cohorts):
        need, slides = next_need(layout, name, look_at_files=True), _slides(layout, name)
        to_do = need.reason if need else None
        if need and damage_notice(layout, shown, [name]):
            to_do = f"stored files are missing or damaged; {to_do}"
        statuses.append(
            CohortStatus(
                name,
                to_do,
                has_results=name in shown and shown[name].key is not None,
                n_embedded=sum(slide.embedded() is not None for slide in slides),
                n_excluded=sum(slide.entry.excluded is not None for slide in slides),
                failed={slide.id: slide.failure for slide in slides if slide.failure},
                notice=names_notice(layout, shown[name]) if name in shown else None,
            )
        )
    return statuses


def failed_slides(layout: Layout, name: str) -> dict[str, str]:
    return {slide.id: slide.failure for slide in _slides(layout, name) if slide.failure}


def _slides(layout: Layout, name: str) -> list[StoredSlide]:
    snapshot = load_snapshot(layout.states / name)
    return Plan(layout, snapshot).slides if snapshot else []
