"""The commands that should answer at once, on a finished study of 1,000 slides.

There is no other tool to time here, so the baseline is the time allowed.
"""

import statistics
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench_run import COMMAND, write_study
from benchmarks.harness import Row, timed

CASES = [
    (["run"], 5.0, "evidence_h"),
    (["status"], 5.0, "1000 embedded"),
    (["--help"], 0.3, "predict"),
    (["sql", "FROM summary"], 1.0, "evidence_h"),
]


def run(scratch: Path) -> Iterator[Row]:
    write_study(scratch, 1000, 16, 32, training={"max_epochs": 1, "hidden_width": 32})
    subprocess.run([COMMAND, "run"], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    for arguments, allowed, expected in CASES:
        call = partial(subprocess.run, cwd=scratch, check=True, capture_output=True, text=True)
        results, times = zip(
            *(timed(partial(call, [COMMAND, *arguments])) for _ in range(5)), strict=True
        )
        seconds = statistics.median(times)
        yield Row(
            f"`clear-hpv {' '.join(arguments)}`, 1,000 slides, nothing to do",
            f"{allowed} s allowed",
            f"{seconds:.2f} s",
            allowed / seconds,
            "1x",
            f"prints `{expected}`",
            all(expected in result.stdout for result in results),
        )
