"""Running the command of the first release beside today's."""

import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import psutil

RELEASE = "25fd74b"
TODAY = Path(__file__).parents[1]
_MAIN = "from clear_hpv_assets.cli.main import main; main()"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.peak_gb:.1f} GB"


def check_out(scratch: Path) -> Path:
    """Its code, which runs on today's libraries."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "clear_hpv_assets"], cwd=TODAY)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(scratch / RELEASE, filter="data")
    return scratch / RELEASE


def command(code: Path, study: Path, *arguments: object) -> Cost:
    """`clear-hpv` from that code, timed whole."""
    line = [sys.executable, "-c", _MAIN, *arguments]
    return cost_of(line, cwd=study, env=os.environ | {"PYTHONPATH": str(code)})


def cost_of(arguments: Sequence[object], **options: Any) -> Cost:
    """Watching the memory takes time too, so a baseline is run in the same way."""
    start, peak, line = time.perf_counter(), 0, list(map(str, arguments))
    with psutil.Popen(line, stdout=subprocess.DEVNULL, **options) as process:
        while process.poll() is None:
            peak = max(peak, _own_memory(process))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return Cost(time.perf_counter() - start, peak / 1e9)


def _own_memory(process: psutil.Process) -> int:
    """Resident bytes of the run and its workers, mapped files aside. It needs Linux."""
    with suppress(psutil.NoSuchProcess):
        usage = [each.memory_info() for each in [process, *process.children(recursive=True)]]
        return sum(each.rss - each.shared for each in usage)
    return 0
