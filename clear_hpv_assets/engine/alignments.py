"""A stored atlas: how each fold's concepts are numbered, and the tiles that showed it."""

from dataclasses import dataclass
from pathlib import Path

from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.store.files import read_json

ALIGNMENT_FILE = "alignment.json"
SAMPLE_FILE = "sample.npz"


@dataclass(frozen=True)
class StoredAlignment:
    reference_fold: int
    aligned_ids: list[list[int]]
    """By fold and the fold's own number."""
    stability: list[float]
    overlap: list[list[float]]
    """With the reference fold, by fold and aligned id."""


Alignments = dict[str, StoredAlignment]
"""By method."""


def load_alignments(atlas: Path) -> Alignments:
    stored = read_json(atlas / ALIGNMENT_FILE)
    return {method: StoredAlignment(**each) for method, each in stored.items()}


def alignments_of(plan: Plan, backbone: str) -> Alignments:
    return load_alignments((plan.scoring_model or plan).folder(graph.ATLAS, Unit(backbone)))
