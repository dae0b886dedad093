"""What every benchmark shares: a stopwatch, and the row that it reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    case: str
    baseline: str
    ours: str
    ratio: float
    target: str
    agreement: str
    """How closely the outputs of the two sides agree, as measured."""
    agrees: bool


def timed(work: Callable[[], T], clock: Callable[[], float] = time.perf_counter) -> tuple[T, float]:
    """The result of `work`, and the seconds that it took."""
    start = clock()
    result = work()
    return result, clock() - start
