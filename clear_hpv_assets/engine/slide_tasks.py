"""Work on one slide, which fails alone."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from clear_hpv_assets.engine.runtime import Task
from clear_hpv_assets.engine.slide import LACK_OF_MEMORY, Content, Record, Slide
from clear_hpv_assets.engine.snapshot import changed_meanwhile
from clear_hpv_assets.errors import SlideError, UserError, is_a_read_error, is_out_of_memory
from clear_hpv_assets.store.outputs import is_finished, writing_output


def slide_task(slide: Slide, output: Path, work: Callable[[Path], Record], size: int = 1) -> Task:
    """A task that fills `output` by `work`, or stores why this one slide cannot be used."""
    path = slide.contents[0].source.path
    crashed = partial(
        _fail, f"Reading {path} crashed the process: a damaged file, or {LACK_OF_MEMORY}."
    )
    return Task(
        str(path),
        partial(_store, slide, output, work),
        size,
        on_crash=partial(_store, slide, output, crashed),
    )


def _store(slide: Slide, output: Path, work: Callable[[Path], Record]) -> None:
    if is_finished(output):
        return
    with writing_output(output) as folder:
        try:
            record = work(folder)
        except (SlideError, MemoryError, RuntimeError, OSError) as error:
            record = Record(failure=_failure(slide.contents[0].source.path, error))
            for unfinished in folder.iterdir():
                unfinished.unlink()
        for content in filter(Content.has_changed, slide.contents):
            raise changed_meanwhile(content.source.path)
        record.save(folder)


def _failure(path: Path, error: Exception) -> str:
    """What to hold against the slide. An error that is not the slide's is raised."""
    if is_out_of_memory(error):
        return f"This machine had {LACK_OF_MEMORY} for {path}."
    if is_a_read_error(error):
        raise UserError(
            f"Reading {path} failed: {error} That is the disk or the network, so nothing is held "
            "against the slide. Run again."
        ) from error
    if not isinstance(error, SlideError):
        raise error
    return str(error)


def _fail(reason: str, folder: Path) -> Record:
    raise SlideError(reason)
