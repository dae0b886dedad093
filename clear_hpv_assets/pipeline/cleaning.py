"""Finding what no cohort uses any more."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.pipeline.intake import load_intake, take_in
from clear_hpv_assets.pipeline.plan import UNIT_STEPS, Plan
from clear_hpv_assets.pipeline.survey import open_cohort
from clear_hpv_assets.store.files import delete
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
        removed = [folder for folder in layout.states.glob("*") if folder.name not in names]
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
    """So that the next run tries the cohort's failed slides again."""
    if intake := load_intake(layout.states / name):
        for slide in Plan(layout, intake).slides:
            for folder, record in [
                (slide.tiles_folder, slide.tiles),
                (slide.bag_folder, slide.bag),
            ]:
                if folder and record and record.failure and folder.exists():
                    delete(folder)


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
    intakes = [now, load_intake(layout.states / name)]
    for member in now.members:
        if member.problem:
            raise UserError(member.problem)
    if shown := load_publication(layout, name):
        intakes.append(load_intake(layout.outputs / shown.prepared))
        folders = [shown.prepared, *(each for step in shown.folders.values() for each in step)]
        yield from (layout.outputs / folder for folder in folders)
        for files in shown.slide_files.values():
            yield from ((layout.outputs / file).parent for file in files.values())
    for intake in filter(None, intakes):
        plan = Plan(layout, intake)
        yield from (layout.output("clinical", intake.clinical), plan.prepared)
        for slide in plan.slides:
            yield from filter(None, (slide.tiles_folder, slide.bag_folder))
            # Until its tiles are known, any embedding of this slide may turn out to be the one.
            if slide.needs_tiles and intake is now:
                raise UserError(f"The cohort {name!r} has slides to tile. Run it first.")
        with suppress(UserError):  # A cohort that has no folds yet has no outputs of them either.
            yield plan.splits
            yield from (getattr(unit, step) for unit in plan.units for step in UNIT_STEPS)
            for output in (plan.elbow, plan.atlas):
                yield from filter(None, map(output, plan.cohort.backbones))
