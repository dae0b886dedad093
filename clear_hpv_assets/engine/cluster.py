"""The Dask cluster that slides and folds run on: a local one, or the user's."""

import logging
import os
import resource
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, WorkerPlugin
from distributed.system import memory_limit

from clear_hpv_assets.errors import UserError

SCHEDULER_VARIABLE = "CLEAR_HPV_DASK_SCHEDULER"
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


def local_workers(gpus: list[str], cores: int, memory_bytes: int) -> list[dict[str, Any]]:
    """Options for each worker. They depend on the machine alone, and so do the results."""
    if gpus:
        # Two tasks at once, so that one slide is read while another's last batch is encoded.
        return [{"nthreads": 2, "env": {"CUDA_VISIBLE_DEVICES": gpu}} for gpu in gpus]
    count = max(1, min(cores, memory_bytes // _BYTES_PER_WORKER, _MOST_CPU_WORKERS))
    return [{"nthreads": 1}] * count


@contextmanager
def _local_cluster() -> Iterator[SpecCluster]:
    workers = local_workers(_visible_gpus(), CPU_COUNT, memory_limit())
    threads = max(1, CPU_COUNT // len(workers))
    environment = {f"{library}_NUM_THREADS": threads for library in ("OMP", "MKL", "OPENBLAS")}
    # Dask's default hands freed memory back at once, so that every tensor starts with page faults.
    environment |= {"MALLOC_TRIM_THRESHOLD_": 2**29, "MALLOC_MMAP_THRESHOLD_": 2**25}
    settings = {
        "distributed.nanny.pre-spawn-environ": environment,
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
    shared["preload"] = ["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"]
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


def _visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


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
