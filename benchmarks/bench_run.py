"""Whole runs through the command line: beside CLAM's training alone, and at ten times the size."""

import csv
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
import yaml

from benchmarks.bench_training import FOLDS, N_TILES, WIDTH, baseline_seconds
from benchmarks.harness import Row
from benchmarks.planted_bags import planted_bags
from clear_hpv_assets import Study

COMMAND = Path(sysconfig.get_path("scripts"), "clear-hpv")
N_SLIDES = 100
TELLING_SHARE = 0.005
SCALING_FOLDS = 2
"""Folds do not share work or memory, and ten of them on 2 million tiles take half an hour."""
LEAST_AUC = 0.98


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    auc: float


def run(scratch: Path) -> Iterator[Row]:
    small, large = (_run(scratch, tiles, SCALING_FOLDS) for tiles in (2_000, 20_000))
    yield Row(
        f"Whole run of {SCALING_FOLDS} folds, 2 million tiles against 200,000",
        f"{small.seconds:.0f} s, {small.peak_gb:.1f} GB",
        f"{large.seconds:.0f} s, {large.peak_gb:.1f} GB",
        large.seconds / small.seconds,
        "at most 11x, 6 GB",
        f"AUC {large.auc:.3f} and {small.auc:.3f}",
        min(small.auc, large.auc) >= LEAST_AUC,
    )
    theirs, ours = baseline_seconds(scratch), _run(scratch, N_TILES, FOLDS)
    yield Row(
        f"Whole run to the report, {N_SLIDES} x {N_TILES:,} x {WIDTH:,}, {FOLDS} folds, "
        f"telling tissue {TELLING_SHARE:.1%}",
        f"{theirs:,.0f} s of training alone (timed epochs, scaled)",
        f"{ours.seconds:.0f} s, {ours.peak_gb:.1f} GB (all of it timed)",
        theirs / ours.seconds,
        "5x",
        f"AUC {ours.auc:.3f} on planted tissue",
        ours.auc >= LEAST_AUC,
    )


def write_study(root: Path, n_slides: int, n_tiles: int, width: int, **settings: object) -> None:
    for folder in ("features", "cohorts"):
        (root / folder).mkdir(parents=True)
    with (root / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "label"])
        bags = planted_bags(n_slides, n_tiles, width, TELLING_SHARE)
        for number, (bag, positive) in enumerate(bags):
            torch.save(torch.from_numpy(bag), root / "features" / f"s{number}.pt")
            table.writerow([f"s{number}", "yes" if positive else "no"])
    labels = {"slide": "id", "patient": "id", "label": "label", "positive": "yes"}
    cohort = {"features": "../features", "labels": labels | {"table": "../labels.csv"}}
    (root / "cohorts" / "planted.yaml").write_text(yaml.safe_dump(cohort | settings))


def _run(scratch: Path, n_tiles: int, folds: int) -> Run:
    root = scratch / "study"
    write_study(root, N_SLIDES, n_tiles, WIDTH, folds=folds)
    start, peak = time.perf_counter(), 0
    with psutil.Popen([COMMAND, "run"], cwd=root, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _own_memory(process))
            time.sleep(0.25)
    seconds = time.perf_counter() - start
    summary = Study(root).sql("FROM summary WHERE method = 'backbone' AND level = 'slide'")
    shutil.rmtree(root)
    return Run(seconds, peak / 1e9, summary.auc_mean.item())


def _own_memory(process: psutil.Process) -> int:
    """Resident bytes of the run and its workers, mapped files aside. It needs Linux."""
    with suppress(psutil.NoSuchProcess):
        usage = [each.memory_info() for each in [process, *process.children(recursive=True)]]
        return sum(each.rss - each.shared for each in usage)
    return 0
