"""What Dagster hands to the assets."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from logging import Logger

import dagster as dg
from pydantic import Field

from clear_hpv_assets.defs.liveness import signs_of_life
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.terminal import progress_lines
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.setup import set_up


@dataclass(frozen=True)
class LogDisplay:
    """Messages and progress as entries in the run's event log."""

    log: Logger

    def say(self, message: str) -> None:
        self.log.warning(message)

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        self.log.info(f"{title}.")
        return nullcontext(progress_lines(self.log.info, title, total))


class StudyRuntime(dg.ConfigurableResource[Runtime]):
    """The study folder, and the Dask cluster that works on it."""

    folder: str = Field(description="The study folder.")

    def create_resource(self, context: dg.InitResourceContext) -> Runtime:
        assert context.log is not None
        return Runtime(Layout.find(self.folder), LogDisplay(context.log))

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Runtime]:
        assert context.run is not None
        runtime = self.create_resource(context)
        set_up(runtime.layout)
        with signs_of_life(runtime.layout, context.run.run_id), runtime:
            yield runtime
