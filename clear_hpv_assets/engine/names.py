"""Names that people give to concepts. A name holds on to tiles, so it survives retraining."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.concepts.settings import ATLAS
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.alignments import SAMPLE_FILE, alignments_of
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.model.alignments import Alignments
from clear_hpv_assets.store.files import read_json, write_json, write_text
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import Publication
from clear_hpv_assets.store.schemas import CONCEPTS, FOLD_CONCEPTS

LEAST_OVERLAP = 1 / 3
"""The Jaccard overlap of two equally large concepts that share half of their tiles."""
_FEWEST_TILES = 5
_SET_ASIDE_FILE = "set_aside.json"


class Name(BaseModel):
    name: str
    backbone: str
    method: str
    tiles: dict[str, tuple[str, str]]
    """By slide fingerprint, the numbers of the sampled tiles inside and outside of the concept."""
    is_for_atlas_too: bool = True
    """A name from before there was an atlas also goes to the atlas's concept of those tiles."""


_NAMES = TypeAdapter(list[Name])
ConceptKey = tuple[str, str, int]
"""Backbone, method and number."""


def write_concepts(plan: Plan) -> None:
    """The tables `concepts` and `fold_concepts`, as the names now stand."""
    if not plan.unfinished(graph.NAMES):
        return
    names = load_names(plan)
    placed = {concept: given.name for concept, given in place_names(plan, names).items()}
    alignments = {backbone: alignments_of(plan, backbone) for backbone in plan.cohort.backbones}
    with plan.writing(graph.NAMES) as folder:
        write_concept_tables(folder, alignments, placed)
        unplaced = dict.fromkeys(n.name for n in names if n.name not in placed.values())
        write_json(folder / _SET_ASIDE_FILE, list(unplaced))


def write_concept_tables(
    folder: Path, by_backbone: Mapping[str, Alignments], names: Mapping[ConceptKey, str | None]
) -> None:
    from clear_hpv_assets.store.tables import write_rows  # pyarrow, which `status` does without

    concepts, fold_concepts = [], []
    for backbone, alignments in by_backbone.items():
        for method, alignment in alignments.items():
            for concept, stability in enumerate(alignment.stability):
                name = names.get((backbone, method, concept))
                row = {"backbone": backbone, "method": method, "concept": concept}
                concepts.append(row | {"name": name, "stability": stability})
                for fold, ids in enumerate(alignment.aligned_ids):
                    overlap = alignment.overlap[fold][concept]
                    fold_concepts.append(
                        row
                        | {"fold": fold, "local_concept": ids.index(concept)}
                        | {"is_reference": fold == alignment.reference_fold, "overlap": overlap}
                        | {"name": name if overlap >= LEAST_OVERLAP else None}
                    )
    write_rows(folder, CONCEPTS, concepts)
    write_rows(folder, FOLD_CONCEPTS, fold_concepts)


def names_notice(layout: Layout, publication: Publication) -> str | None:
    """Says so if names that were given to this cohort's tiles are not shown."""
    own = layout.names(publication.cohort)
    for folder in publication.folders.get("names", []):
        if names := read_json(layout.outputs / folder / _SET_ASIDE_FILE):
            return (
                f"No concept of {publication.cohort} now holds the tiles that were named "
                f"{', '.join(map(repr, names))}. Those names are set aside in {own}, and return "
                "if their concepts do."
            )
    if {"names", "atlas"} <= publication.folders.keys() and not own.exists():
        owned = map(layout.names, cohort_files(layout.cohorts))
        for stray in sorted({*layout.cohorts.glob(layout.names("*").name)}.difference(owned)):
            with np.load(layout.outputs / publication.folders["atlas"][0] / SAMPLE_FILE) as sample:
                named = (grid for name in read_json(stray, []) for grid in name["tiles"])
                if set(sample["grid"].tolist()).intersection(named):
                    return (
                        f"{stray} belongs to no cohort, and names tiles of {publication.cohort}. "
                        f"To use those names, rename it to {own.name}."
                    )
    return None


def load_names(plan: Plan) -> list[Name]:
    file = plan.layout.names(plan.cohort.name)
    try:
        stored = _NAMES.validate_json(file.read_bytes()) if file.exists() else []
    except ValidationError as error:
        raise UserError(
            f"{file} is damaged: {error.errors()[0]['msg']}. Undo the edit, or move the file away."
        ) from error
    copies = [name.model_copy(update={"method": ATLAS}) for name in stored if name.is_for_atlas_too]
    return [name.model_copy(update={"is_for_atlas_too": False}) for name in copies + stored]


def save_names(plan: Plan, names: list[Name]) -> None:
    write_text(plan.layout.names(plan.cohort.name), _NAMES.dump_json(names, indent=1).decode())


def sampled_concepts(plan: Plan, backbone: str, method: str) -> dict[tuple[str, int], int]:
    """The sampled tiles' concepts, as their pictures show them. Empty if there are no such."""
    with np.load(plan.folder(graph.ATLAS, Unit(backbone)) / SAMPLE_FILE) as sample:
        if f"concept/{method}" not in sample:
            return {}
        tiles = zip(sample["grid"].tolist(), sample["tile"].tolist(), strict=True)
        return dict(zip(tiles, sample[f"concept/{method}"].tolist(), strict=True))


def place_names(plan: Plan, names: list[Name]) -> dict[ConceptKey, Name]:
    """Pair names with concepts, best overlap first. Of equals, the newer name wins.

    A name whose backbone the cohort no longer has looks for its tiles under the first one.
    """
    backbones, pairs = plan.cohort.backbones, []
    for age, name in enumerate(names):
        backbone = name.backbone if name.backbone in backbones else backbones[0]
        for concept, overlap in _overlaps(name, sampled_concepts(plan, backbone, name.method)):
            if overlap >= LEAST_OVERLAP:
                pairs.append(
                    (backbone == name.backbone, overlap, age, (backbone, name.method, concept))
                )
    placed: dict[ConceptKey, Name] = {}
    for _, _, age, key in sorted(pairs, reverse=True):
        if names[age] not in placed.values():
            placed.setdefault(key, names[age])
    return placed


def _overlaps(name: Name, sample: dict[tuple[str, int], int]) -> Iterator[tuple[int, float]]:
    """Each concept's Jaccard overlap with the named one, on the tiles that both samples hold."""
    then, now = [], []
    for grid, sides in name.tiles.items():
        for side, numbers in enumerate(sides):
            for tile in map(int, numbers.split()):
                if (grid, tile) in sample:
                    then.append(side == 0)
                    now.append(sample[grid, tile])
    named, concepts = np.array(then, bool), np.array(now, int)
    total = sum(len(inside.split()) for inside, _ in name.tiles.values())
    if named.sum() >= min(_FEWEST_TILES, total):
        for concept in np.unique(concepts[named]).tolist():
            held = concepts == concept
            yield concept, float((held & named).sum() / (held | named).sum())
