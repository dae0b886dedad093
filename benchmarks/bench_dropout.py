"""Whether our dropout earns its lines: epochs with it, and with torch's own draws in its place."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, timed
from benchmarks.planted_bags import planted_bags
from clear_hpv_assets.mil import training
from clear_hpv_assets.mil.settings import TrainingSettings

CASES = ((35, 192, 20), (1024, 1536, 3))
"""Tiles, values and epochs: the public TCGA bags, and a step's sample of a real slide."""


def run(scratch: Path) -> Iterator[Row]:
    for n_tiles, width, epochs in CASES:
        bags, labels = zip(*planted_bags(40, n_tiles, width, 0.25), strict=True)
        settings = TrainingSettings(min_epochs=epochs, max_epochs=epochs)
        sides = bags[:36], labels[:36], bags[36:], labels[36:]
        train = partial(training.train, "clam", *sides, settings, 0)
        with threadpool_limits(1):
            train()
            ours, our_seconds = timed(train, time.process_time)
            with patch.object(training, "SeededDropout", lambda rng: torch.nn.functional.dropout):
                theirs, their_seconds = timed(train, time.process_time)
        losses = min(ours.val_losses), min(theirs.val_losses)
        yield Row(
            f"training on bags of {n_tiles:,} x {width:,}, against torch's dropout",
            f"{their_seconds:.1f} s",
            f"{our_seconds:.1f} s",
            their_seconds / our_seconds,
            "1.1x",
            "validation loss {:.3f} against {:.3f}".format(*losses),
            abs(losses[0] - losses[1]) < 0.05,
        )
