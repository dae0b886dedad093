"""Finding what no cohort uses any more."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.pipeline.intake import load_intake, take_in
from clear_hpv_assets.pipeline.plan import UNIT_STEPS, Plan
from clear_hpv_assets.pipeline.survey import open_cohort
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import load_publication


def clean(layout: Layout, delete: bool) -> dict[str, int]:
    """The bytes that nothing uses, by kind.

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
        for parent in (layout.states, layout.reports):
            unused += (folder for folder in parent.glob("*") if folder.name not in names)
        unused += [*layout.scratch.glob("[!.]*"), *layout.results.glob("thumbnails/*")]
        sizes: dict[str, int] = {}
        for path in unused:
            size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
            sizes[path.parent.name] = sizes.get(path.parent.name, 0) + size
            if delete:
                _delete(layout, path)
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
                    _delete(layout, folder)


def _delete(layout: Layout, path: Path) -> None:
    # Moved first: a folder that was deleted by half would pass for finished work.
    bin_ = layout.scratch / ".deleted"
    bin_.mkdir(parents=True, exist_ok=True)
    shutil.move(path, bin_ / f"{path.parent.name}-{path.name}")
    shutil.rmtree(bin_)


@contextmanager
def _no_runs(layout: Layout, names: list[str]) -> Iterator[None]:
    with ExitStack() as locks:
        for name in names:
            try:
                locks.enter_context(FileLock(layout.lock(f"cohort-{name}"), blocking=False))
            except Timeout:
                raise UserError(f"The cohort {name!r} is running. Clean when it is done.") from None
        yield


def _used(layout: Layout, name: str) -> Iterator[Path]:
    intakes = [take_in(layout, open_cohort(layout, name)), load_intake(layout.states / name)]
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
            if slide.needs_tiles and intake is intakes[0]:
                raise UserError(f"The cohort {name!r} has slides to tile. Run it first.")
        with suppress(UserError):  # A cohort that has no folds yet has no outputs of them either.
            yield plan.splits
            yield from (getattr(unit, step) for unit in plan.units for step in UNIT_STEPS)
            yield from filter(None, map(plan.elbow, plan.cohort.backbones))
