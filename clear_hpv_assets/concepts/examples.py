"""Choosing the tiles that stand for a concept."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from clear_hpv_assets.concepts.model import Assignment

EXAMPLES = 12
_PER_SLIDE = 2


class Candidate(NamedTuple):
    method: str
    concept: int
    kind: str
    cost: float
    slide_id: str
    tile: int


def candidates(
    slide_id: str, method: str, found: Assignment, attention: np.ndarray
) -> Iterator[Candidate]:
    """A slide's best tiles of each concept and kind."""
    lots = np.random.default_rng(zlib.crc32(slide_id.encode())).random(len(attention))
    costs = {"nearest": found.distance, "attended": -attention, "random": lots}
    if found.clearance is not None:
        costs["borderline"] = found.clearance
    for concept in np.unique(found.concept).tolist():
        tiles = np.flatnonzero(found.concept == concept)
        for kind, cost in costs.items():
            for tile in tiles[np.argsort(cost[tiles], kind="stable")[:_PER_SLIDE]].tolist():
                yield Candidate(method, concept, kind, float(cost[tile]), slide_id, tile)


def choose(offered: Iterable[Candidate], patients: Mapping[str, str]) -> Iterator[dict]:
    """Rows of `concept_examples`. No patient gives a second tile before each has given one."""
    turns: Counter[tuple] = Counter()
    ranked: dict[tuple, list[tuple[int, Candidate]]] = {}
    for each in sorted(offered):
        turns[key := (each[:3], patients[each.slide_id])] += 1
        ranked.setdefault(each[:3], []).append((turns[key], each))
    for own in ranked.values():
        for rank, (_, each) in enumerate(sorted(own)[:EXAMPLES]):
            yield each._asdict() | {"rank": rank}
