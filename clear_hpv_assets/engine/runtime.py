"""What the steps of a run share: the study, its workers, and a way to tell the user."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

from filelock import FileLock, Timeout

from clear_hpv_assets.engine.routing import SCHEDULER_VARIABLE, describe_device, resources_for
from clear_hpv_assets.errors import DeviceError, UserError
from clear_hpv_assets.store.layout import Layout

if TYPE_CHECKING:
    from distributed import Client, Future


class Display(Protocol):
    def say(self, message: str) -> None: ...

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Gives a function to call with each amount that is done."""


@dataclass(frozen=True)
class Task:
    """Work that stores its own result, so that it can be lost and run again at any moment."""

    name: str
    work: Callable[[], object]
    size: int = 1
    on_crash: Callable[[], object] | None = None
    """Called instead of failing the run, if the work keeps killing its process."""
    devices: tuple[str, ...] = ()
    """The kinds of GPU that it can use."""


class Runtime(ExitStack):
    """Starts its cluster when there first is work, and stops it on leaving the `with` block."""

    def __init__(self, layout: Layout, display: Display) -> None:
        super().__init__()
        self.layout = layout
        self.display = display
        self._offered: set[str] = set()
        self._devices_told: set[str] = set()
        self._loading: list[Future] = []

    def warm_up(self) -> None:
        """Have our own workers load the slow libraries now, while this process loads its own."""
        if not (self._loading or os.environ.get(SCHEDULER_VARIABLE)):
            self._loading = [
                self._client.submit(
                    _load_libraries, workers=worker, allow_other_workers=True, pure=False
                )
                for worker in self._client.nthreads()
            ]

    @contextmanager
    def locking(self, cohort: str) -> Iterator[None]:
        """One step at a time works on a cohort. The system frees the lock of a killed process."""
        lock = FileLock(self.layout.lock(f"cohort-{cohort}"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self.display.say(f"Waiting for another run of {cohort}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def run(self, title: str, tasks: Sequence[Task], at_once: int | None = None) -> int:
        """Run the tasks, largest first, and count them. One that fails lets the others finish."""
        if not tasks:
            return 0
        tasks = sorted(tasks, key=lambda task: -task.size)
        from distributed import as_completed

        from clear_hpv_assets.engine.cluster import offered_resources

        # First those: two threads that import at once can see a module half loaded.
        list(as_completed(self._loading, loop=self._client.loop))
        # Never fewer: a GPU's tasks wait for its worker while that restarts.
        self._offered |= offered_resources(self._client)
        if any(task.devices for task in tasks):
            self._tell_device(describe_device())
        with self.display.progress(title, sum(task.size for task in tasks)) as advance:
            crashed: list[Task] = []
            errors: list[BaseException] = []
            step = at_once or len(tasks)
            for start in range(0, len(tasks), step):
                more_crashed, more_errors = self._attempt(tasks[start : start + step], advance)
                crashed += more_crashed
                errors += more_errors
            # Dask blames a crash on every task that the worker held, so each gets a turn alone.
            for task in crashed:
                again, more_errors = self._attempt([task], advance)
                errors += more_errors
                if again and task.on_crash:
                    task.on_crash()
                    advance(task.size)
                elif again:
                    errors.append(
                        UserError(
                            f"{task.name} keeps killing its worker, most likely for lack of "
                            "memory. Free some, or give the workers more, and run again."
                        )
                    )
        if errors:
            raise errors[0]
        return len(tasks)

    def width(self, devices: tuple[str, ...]) -> int:
        """How many tasks for those devices run at once."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        needed = resources_for(devices, {name for each in workers for name in each["resources"]})
        return sum(w["nthreads"] for w in workers if w["resources"].keys() >= set(needed or ()))

    def _attempt(
        self, tasks: Sequence[Task], advance: Callable[[int], None]
    ) -> tuple[list[Task], list[BaseException]]:
        from distributed import KilledWorker, as_completed

        futures = {self._submit(task, rank): task for rank, task in enumerate(tasks)}
        crashed, errors = [], []
        try:
            for future in as_completed(list(futures), loop=self._client.loop):
                if future.cancelled():
                    raise UserError(
                        "The Dask scheduler went away. Finished work is kept: run again."
                    )
                task, error = futures.pop(future), future.exception()
                future.release()
                if error is None:
                    advance(task.size)
                elif isinstance(error, KilledWorker):
                    crashed.append(task)
                elif isinstance(error, OSError | DeviceError):
                    # A full disk or a faulty GPU fails every task, but each only after much work.
                    raise error
                else:
                    errors.append(error.with_traceback(future.traceback()))
        finally:
            for future in futures:
                future.release()
        return crashed, errors

    def _submit(self, task: Task, rank: int) -> "Future":
        from clear_hpv_assets.engine.cluster import telling_the_device

        tells = task.devices and os.environ.get(SCHEDULER_VARIABLE)
        return self._client.submit(
            partial(telling_the_device, task.work) if tells else task.work,
            pure=False,
            priority=-rank,
            resources=resources_for(task.devices, self._offered),
        )

    def _tell_device(self, text: str) -> None:
        if text not in self._devices_told:
            self._devices_told.add(text)
            self.display.say(f"Device: {text}")

    @cached_property
    def _client(self) -> "Client":
        from clear_hpv_assets.engine.cluster import DEVICE_TOPIC, open_client

        client = self.enter_context(open_client(self.layout.results))
        client.subscribe_topic(DEVICE_TOPIC, lambda event: self._tell_device(event[1]))
        if not client.nthreads():
            self.display.say("Waiting for a Dask worker to join.")
        return client


def _load_libraries() -> None:
    import clear_hpv_assets.engine.bags  # noqa: F401 - PyTorch, scikit-learn, Arrow and the plan
