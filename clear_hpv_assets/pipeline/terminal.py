"""Messages and progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_A_WEEK = 7 * 24 * 3600


def plain_console(stderr: bool = False) -> Console:
    """Users' text is never read as markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class Terminal:
    def __init__(self) -> None:
        self._console = plain_console(stderr=True)

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        columns = [
            TextColumn("  {task.description:<26}"),
            BarColumn(24),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
        ]
        # A slide may take an hour, so the speed is that of the whole step.
        with Progress(
            *columns, console=self._console, speed_estimate_period=_A_WEEK, refresh_per_second=2
        ) as bar:
            advance = partial(bar.advance, bar.add_task(title, total=total))
            advance(0)
            yield advance
