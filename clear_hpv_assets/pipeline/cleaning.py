"""Finding what no cohort uses any more."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.pipeline.history import former_name
from clear_hpv_assets.pipeline.intake import load_intake
from clear_hpv_assets.pipeline.listing import take_in
from clear_hpv_assets.pipeline.plan import UNIT_STEPS, Plan
from clear_hpv_assets.pipeline.slide_outputs import look_up
from clear_hpv_assets.pipeline.status import REPORT_RECORD
from clear_hpv_assets.pipeline.survey import open_cohort
from clear_hpv_assets.store.files import delete, read_json, write_json
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import load_publication

_KINDS = {"embeddings": "embeddings", "tiles": "tiles and masks", "reports": "reports"}


def clean(layout: Layout, really: bool) -> dict[str, int]:
    """The bytes that nothing uses, by kind. They are deleted if `really`.

    Whatever a cohort shows, is working towards, or would use if it ran now is kept. While a cohort
    is broken or its slides are out of reach that is unknown, and nothing is deleted.
    """
    names = list(cohort_files(layout.cohorts))
    with _no_runs(layout, names):
        try:
            used = {folder for name in names for folder in _used(layout, name)}
        except UserError as error:
            raise UserError(
                f"Nothing is cleaned until every cohort can be read. {error}"
            ) from error
        unused = [folder for folder in layout.outputs.glob("*/*") if folder not in used]
        # Not all of `reports`, where people also keep copies and archives.
        removed = [folder for folder in layout.states.glob("*") if folder not in used]
        unused += [*removed, *filter(Path.exists, (layout.reports / each.name for each in removed))]
        unused += [*layout.scratch.glob("[!.]*"), *layout.results.glob("thumbnails/*")]
        sizes: dict[str, int] = {}
        for path in unused:
            size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
            kind = _KINDS.get(path.parent.name, "earlier results and working files")
            sizes[kind] = sizes.get(kind, 0) + size
            if really:
                delete(path)
        return sizes


def forget_failures(layout: Layout, name: str) -> None:
    """So that the next run tries the cohort's failed slides again, and their pictures."""
    if intake := load_intake(layout.states / name):
        for slide in Plan(layout, intake).slides:
            slide.forget_failure()
    record = layout.states / name / REPORT_RECORD
    if (drawn := read_json(record, {})).get("lacks_pictures"):
        write_json(record, drawn | {"scans": None})


@contextmanager
def _no_runs(layout: Layout, names: list[str]) -> Iterator[None]:
    with ExitStack() as locks:
        of_cohorts = {layout.lock(f"cohort-{name}") for name in names}
        for lock in of_cohorts.union(layout.lock("any").parent.glob("run-*.lock")):
            try:
                locks.enter_context(FileLock(lock, blocking=False))
            except Timeout:
                raise UserError("A run is under way. Clean when it is done.") from None
        yield


def _used(layout: Layout, name: str) -> Iterator[Path]:
    now = take_in(layout, open_cohort(layout, name))
    for member in now.members:
        if member.problem and not member.last_seen:
            raise UserError(member.problem)
    slide_ids = {member.entry.slide_id for member in now.members}
    stored_as = former_name(layout, now.cohort, slide_ids) or name
    yield from (layout.states / name, layout.states / stored_as)
    intakes = [now, load_intake(layout.states / stored_as)]
    if shown := load_publication(layout, stored_as):
        intakes.append(load_intake(layout.outputs / shown.prepared))
        yield from shown.outputs(layout)
        for files in shown.slide_files.values():
            yield from ((layout.outputs / file).parent for file in files.values())
    for intake in filter(None, intakes):
        plan = Plan(layout, intake)
        yield from (layout.output("clinical", intake.clinical), plan.prepared)
        for seen in filter(None, (member.last_seen for member in intake.members)):
            slide = look_up(layout, seen, intake.cohort.tiles, intake.encoder)
            yield from filter(None, (slide.tiles_folder, slide.bag_folder))
        for slide in plan.slides:
            yield from filter(None, (slide.tiles_folder, slide.bag_folder))
            # Until its tiles are known, any embedding of this slide may turn out to be the one.
            if slide.needs_tiles and intake is now:
                raise UserError(f"The cohort {name!r} has slides to tile. Run it first.")
        with suppress(UserError):  # A cohort that has no folds yet has no outputs of them either.
            yield plan.splits
            yield from (getattr(unit, step) for unit in plan.units for step in UNIT_STEPS)
            for backbone in plan.cohort.backbones:
                yield from (*plan.elbows(backbone), plan.atlas(backbone))
