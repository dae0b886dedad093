"""What a cohort was before this run: the slides that it had, and the name that it had."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.cohorts.roster import build_roster
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.pipeline.intake import INTAKE_FILE, Intake, Member, load_intake, save_intake
from clear_hpv_assets.pipeline.slide_outputs import look_up
from clear_hpv_assets.pipeline.survey import list_files, open_cohort
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import load_publication

GONE = "is gone, though the label table lists it"


def with_missing(layout: Layout, cohort: Cohort, members: Sequence[Member]) -> list[Member]:
    """The members, and as failed ones the labelled slides that the cohort had and has no more.

    A drive that is away looks just like slides that were removed on purpose.
    """
    present = {member.entry.slide_id: member for member in members}
    earlier = _earlier_intake(layout, cohort, present)
    if earlier is None:
        return list(members)
    renamed = {member.contents[0].digest for member in members if member.contents}
    missing = {
        seen.entry.slide_id: seen
        for seen in (member.last_seen or member for member in earlier.members)
        if seen.contents
        and not (seen.entry.slide_id in present and present[seen.entry.slide_id].contents)
        and seen.contents[0].digest not in renamed
        # A user who removes a slide that failed is following our advice.
        and not look_up(layout, seen, earlier.cohort.tiles, earlier.encoder).failure
    }
    for slide_id in missing.keys() & present.keys():
        if present[slide_id].problem:
            present[slide_id] = replace(present[slide_id], last_seen=missing[slide_id])
    if gone := missing.keys() - present.keys():
        roster = build_roster(cohort, sorted([*present, *gone]))
        for entry in roster.entries:
            if entry.slide_id in gone and entry.slide_id in roster.clinical and not entry.excluded:
                seen = missing[entry.slide_id]
                problem = (
                    f"{seen.contents[0].source.path} {GONE}. Bring it back; or remove its row, or "
                    "run once with --forget-missing."
                )
                present[entry.slide_id] = Member(entry, problem=problem, last_seen=seen)
    return [present[slide_id] for slide_id in sorted(present)]


def forget_missing(layout: Layout, name: str) -> None:
    cohort = open_cohort(layout, name)
    present = list_files(cohort).primary
    if intake := _earlier_intake(layout, cohort, present):
        members = [member for member in intake.members if member.entry.slide_id in present]
        if members != intake.members:
            take_over(layout, cohort, present)
            changes = {"members": members, "definition": ""}
            save_intake(layout.states / name, intake.model_copy(update=changes))


def former_name(layout: Layout, cohort: Cohort, slide_ids: Collection[str]) -> str | None:
    """For a cohort that is new, the one whose file is gone and that had its slides and label."""
    if (layout.states / cohort.name / INTAKE_FILE).exists():
        return None
    names = cohort_files(layout.cohorts)
    for state in sorted(layout.states.glob("*")):
        if state.name not in names and (intake := load_intake(state)):
            shared = sum(member.entry.slide_id in slide_ids for member in intake.members)
            if _question(intake.cohort) == _question(cohort) and 2 * shared > len(slide_ids):
                return state.name
    return None


def take_over(layout: Layout, cohort: Cohort, slide_ids: Collection[str]) -> str | None:
    """If the cohort's file was renamed, bring its concepts' names along, and say so."""
    former = former_name(layout, cohort, slide_ids)
    if former is None:
        return None
    old, new, notice = layout.names(former), layout.names(cohort.name), None
    if old.exists() and not new.exists():
        old.rename(new)
        notice = f"{cohort.name} was called {former}, so {old.name} is now {new.name}."
    (layout.states / cohort.name).mkdir(exist_ok=True)
    (layout.states / former / INTAKE_FILE).rename(layout.states / cohort.name / INTAKE_FILE)
    return notice


def _question(cohort: Cohort) -> tuple[str | None, bool]:
    return cohort.labels.label if cohort.labels else None, cohort.scored_by is None


def _earlier_intake(layout: Layout, cohort: Cohort, slide_ids: Collection[str]) -> Intake | None:
    name = former_name(layout, cohort, slide_ids) or cohort.name
    if intake := load_intake(layout.states / name):
        return intake
    shown = load_publication(layout, name)
    return load_intake(layout.outputs / shown.prepared) if shown else None
