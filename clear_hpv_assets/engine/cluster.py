"""The Dask cluster that slides and folds run on: a local one, or the user's."""

import logging
import os
import resource
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, WorkerPlugin, get_worker
from distributed.system import memory_limit

from clear_hpv_assets.engine.routing import SCHEDULER_VARIABLE
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.hardware import DEVICE_VARIABLE, YOUNG_OBJECTS, Choice, chosen

DEVICE_TOPIC = "clear-hpv-device"
_BYTES_PER_WORKER = 6 * 2**30
_MOST_CPU_WORKERS = 10
_OPEN_FILES = 10_240
_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


@contextmanager
def open_client(study: Path) -> Iterator[Client]:
    with ExitStack() as stack:
        address = os.environ.get(SCHEDULER_VARIABLE)
        cluster = address or stack.enter_context(_local_cluster())
        try:
            client = stack.enter_context(Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at {address} ({error}). Start it, or unset "
                f"{SCHEDULER_VARIABLE} to run on this machine."
            ) from error
        client.register_plugin(_RoomForBags())
        if blind := [name for name, sees in client.run(study.exists).items() if not sees]:
            raise UserError(
                f"The Dask workers {', '.join(blind)} cannot see {study}. The study and the slides "
                "must lie on a shared file system, under the same paths."
            )
        yield client


def offered_resources(client: Client) -> set[str]:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return {name for worker in workers for name in worker["resources"]}


def telling_the_device(work: Callable[[], object]) -> object:
    """Workers that the user starts choose for themselves, and may join at any time."""
    get_worker().log_event(DEVICE_TOPIC, chosen().text)
    return work()


def cpu_workers(cores: int, memory_bytes: int) -> int:
    """It depends on the machine alone, and so do the results."""
    return max(1, min(cores, memory_bytes // _BYTES_PER_WORKER, _MOST_CPU_WORKERS))


def local_workers(choice: Choice, n_cpu: int, cores: int) -> list[dict[str, Any]]:
    """Options for the CPU's workers and for one on each GPU. Each sees its own device alone."""

    def worker(kind: str, card: str, tasks: int, threads: int) -> dict[str, Any]:
        environment = {DEVICE_VARIABLE: kind, "CUDA_VISIBLE_DEVICES": card} | _threads(threads)
        return {"nthreads": tasks, "resources": {kind: tasks}, "env": environment}

    # PyTorch's optimisers open a context on any card that they see, even for work on the CPU.
    on_cpu = [worker("cpu", "", 1, cores // n_cpu)] * n_cpu
    if choice.kind == "cpu":
        # Dask hands out tasks that need a resource all at once, and not as workers come free.
        return [options | {"resources": {}} for options in on_cpu]
    if choice.kind == "mps":
        return [*on_cpu, worker("mps", "", 1, cores)]
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = [named.split(",")[number].strip() if named else str(number) for number in choice.cards]
    # Two tasks at once, so that one slide is read while another's last batch is encoded.
    return [*on_cpu, *(worker("cuda", card, 2, cores // len(cards)) for card in cards)]


def _threads(count: int) -> dict[str, int]:
    return {f"{library}_NUM_THREADS": max(1, count) for library in ("OMP", "MKL", "OPENBLAS")}


@contextmanager
def _local_cluster() -> Iterator[SpecCluster]:
    n_cpu = cpu_workers(CPU_COUNT, memory_limit())
    workers = local_workers(chosen(), n_cpu, CPU_COUNT)
    environment = _threads(CPU_COUNT // n_cpu)  # NumPy loads before a worker's own are set.
    # Dask's default hands freed memory back at once, so that every tensor starts with page faults.
    environment |= {"MALLOC_TRIM_THRESHOLD_": 2**29, "MALLOC_MMAP_THRESHOLD_": 2**25}
    settings = {
        "distributed.nanny.pre-spawn-environ": environment,
        # By default a worker that takes 15 s to restart is closed, and its tasks wait for ever.
        "distributed.deploy.lost-worker-timeout": "24h",
        "distributed.scheduler.allowed-failures": 1,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    # Whoever reaches a scheduler can run code as its owner, and other users reach 127.0.0.1.
    security = Security.temporary()
    listening = _LOOPBACK | {"protocol": "tls", "security": security}
    # Mapped bags count as a worker's memory though the system can drop them, hence no limit.
    shared = listening | {"memory_limit": 0, "silence_logs": logging.CRITICAL}
    # Ctrl-C reaches the workers too. They wait to be closed, or each would print a traceback.
    shared["preload"] = [
        "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)",
        f"import atexit, gc\ngc.set_threshold({YOUNG_OBJECTS})\natexit.register(gc.freeze)",
    ]
    with (
        dask.config.set(settings),
        _leaving_the_caller_alone(),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": listening | {"port": 0}},
            workers={i: {"cls": Nanny, "options": shared | own} for i, own in enumerate(workers)},
            security=security,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _leaving_the_caller_alone() -> Iterator[None]:
    """Workers would run the user's script again as they start, and Dask edits our environment."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


class _RoomForBags(WorkerPlugin):
    """Each mapped bag holds a file open, and the usual limit is 1,024."""

    name = "clear-hpv-open-files"

    def setup(self, worker: object) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
