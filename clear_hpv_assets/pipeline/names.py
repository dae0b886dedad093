"""Names that people give to concepts. A name holds on to tiles, so it survives retraining."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.concepts.settings import in_leading_order
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.pipeline.alignments import SAMPLE_FILE, load_alignments
from clear_hpv_assets.pipeline.plan import Trained
from clear_hpv_assets.store.files import read_json, write_json, write_text
from clear_hpv_assets.store.fingerprints import digest, fingerprint
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.publication import Publication

LEAST_OVERLAP = 1 / 3
"""The Jaccard overlap of two equally large concepts that share half of their tiles."""
_LONGEST_NAME = 80
_FEWEST_TILES = 5
_SET_ASIDE_FILE = "set_aside.json"


class Name(BaseModel):
    name: str
    backbone: str
    method: str
    tiles: dict[str, tuple[str, str]]
    """By slide fingerprint, the numbers of the sampled tiles inside and outside of the concept."""


_NAMES = TypeAdapter(list[Name])


def names_output(layout: Layout, publication: Publication) -> Path:
    file = layout.names(publication.cohort)
    given = digest([file], whole=True) if file.exists() else None
    return layout.output("names", fingerprint(publication.folders["atlas"], given))


def with_names(trained: Trained) -> Publication:
    """The publication with `concepts` and `fold_concepts` as the names now stand."""
    from clear_hpv_assets.store.schemas import CONCEPTS, FOLD_CONCEPTS
    from clear_hpv_assets.store.tables import write_rows

    layout = trained.plan.layout
    output = names_output(layout, trained.publication)
    if not is_finished(output):
        names = _load(trained)
        placed = _place(trained, names)
        concepts, fold_concepts = [], []
        for backbone in trained.plan.cohort.backbones:
            for method, alignment in load_alignments(trained.atlas(backbone)).items():
                for concept, stability in enumerate(alignment.stability):
                    given = placed.get((backbone, method, concept))
                    row = {"backbone": backbone, "method": method, "concept": concept}
                    concepts.append(row | {"name": given and given.name, "stability": stability})
                    for fold, ids in enumerate(alignment.aligned_ids):
                        overlap = alignment.overlap[fold][concept]
                        fold_concepts.append(
                            row
                            | {"fold": fold, "local_concept": ids.index(concept)}
                            | {"is_reference": fold == alignment.reference_fold, "overlap": overlap}
                            | {"name": given.name if given and overlap >= LEAST_OVERLAP else None}
                        )
        with writing_output(output, trained.folders("atlas")) as folder:
            write_rows(folder, CONCEPTS, concepts)
            write_rows(folder, FOLD_CONCEPTS, fold_concepts)
            aside = [each.name for each in names if each not in placed.values()]
            write_json(folder / _SET_ASIDE_FILE, aside)
    return trained.publication.showing(layout, "names", [output])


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
    if "names" in publication.folders and not own.exists():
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


def give_name(
    trained: Trained, backbone: str | None, method: str | None, concept: int, name: str
) -> None:
    """Name a concept, or with an empty name take its name away."""
    cohort = trained.plan.cohort
    backbone = backbone or cohort.backbones[0]
    if backbone not in cohort.backbones:
        raise UserError(
            f"{cohort.name} has no backbone {backbone!r}: {', '.join(cohort.backbones)}."
        )
    alignments = load_alignments(trained.atlas(backbone))
    method = method or next(iter(in_leading_order(alignments)), "")
    if method not in alignments:
        raise UserError(f"{cohort.name} has no concepts by {method!r}: {', '.join(alignments)}.")
    if not 0 <= concept < (k := len(alignments[method].stability)):
        raise UserError(f"{cohort.name} has no concept {concept}. They count from 0 to {k - 1}.")
    name = " ".join(name.split())
    if len(name) > _LONGEST_NAME:
        raise UserError(f"That name has {len(name)} characters. Use at most {_LONGEST_NAME}.")

    names = _load(trained)
    former = _place(trained, names).get((backbone, method, concept))
    names = [each for each in names if each is not former]
    if name:
        tiles: dict[str, tuple[list[str], list[str]]] = {}
        for (grid, tile), own in _sample(trained, backbone, method).items():
            tiles.setdefault(grid, ([], []))[own != concept].append(str(tile))
        if not any(inside for inside, _ in tiles.values()):
            raise UserError(f"Concept {concept} of {cohort.name} holds no tiles. Name another.")
        joined = {grid: (" ".join(inside), " ".join(out)) for grid, (inside, out) in tiles.items()}
        names.append(Name(name=name, backbone=backbone, method=method, tiles=joined))
    write_text(trained.plan.layout.names(cohort.name), _NAMES.dump_json(names, indent=1).decode())


def _load(trained: Trained) -> list[Name]:
    file = trained.plan.layout.names(trained.publication.cohort)
    try:
        return _NAMES.validate_json(file.read_bytes()) if file.exists() else []
    except ValidationError as error:
        raise UserError(
            f"{file} is damaged: {error.errors()[0]['msg']}. Undo the edit, or move the file away."
        ) from error


def _sample(trained: Trained, backbone: str, method: str) -> dict[tuple[str, int], int]:
    """The sampled tiles' concepts under the reference fold. Empty if there are no such concepts."""
    if backbone not in trained.plan.cohort.backbones:
        return {}
    with np.load(trained.atlas(backbone) / SAMPLE_FILE) as sample:
        if f"concept/{method}" not in sample:
            return {}
        tiles = zip(sample["grid"].tolist(), sample["tile"].tolist(), strict=True)
        return dict(zip(tiles, sample[f"concept/{method}"].tolist(), strict=True))


def _place(trained: Trained, names: list[Name]) -> dict[tuple[str, str, int], Name]:
    """Pair names with concepts, best overlap first. Of equals, the newer name wins."""
    pairs = [
        (overlap, age, concept)
        for age, name in enumerate(names)
        for concept, overlap in _overlaps(name, _sample(trained, name.backbone, name.method))
        if overlap >= LEAST_OVERLAP
    ]
    placed: dict[tuple[str, str, int], Name] = {}
    for _, age, concept in sorted(pairs, reverse=True):
        name = names[age]
        if name not in placed.values():
            placed.setdefault((name.backbone, name.method, concept), name)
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
