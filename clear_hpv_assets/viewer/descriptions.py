"""What the page is told of a slide and its concepts."""

from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from clear_hpv_assets.commands.curate import Curator
from clear_hpv_assets.concepts.settings import ATLAS
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.alignments import alignments_of
from clear_hpv_assets.engine.curation import load_curation
from clear_hpv_assets.engine.names import ConceptKey, Name, load_names, place_names
from clear_hpv_assets.engine.reviews import load_reviews
from clear_hpv_assets.report import colours, maps, wording
from clear_hpv_assets.report.pages import slide_folder
from clear_hpv_assets.report.results import Row
from clear_hpv_assets.report.slide_view import Share, SlideView
from clear_hpv_assets.store.fingerprints import stamp
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.viewer.shelves import CohortShelf, Shelf, Shelved


def describe_slide(shelf: Shelf, key: str, training: CohortShelf | None) -> Row:
    slide = shelf.slide(key)
    view, positions = slide.view, shelf.positions(key)
    target, verdict, notices = view.target, view.verdicts[0], list(view.notices)
    scan = view.scan
    if scan and (not slide.scan or slide.scan.has_changed()):
        scan = None
        notices.append(
            f"{view.slide_id}'s file has been moved or changed, so its tissue is not shown."
        )
    elif not positions:
        notices.append("Its features hold no positions, so there is no map.")
    elif not scan:
        notices.append("To see the tissue, add `slides` to the cohort file, and run it.")
    if view.unfamiliar:
        notices.append("This slide is unfamiliar. Do not trust its prediction.")
    model = training if training and training.atlas == slide.atlas and view.explanations else None
    page = f"/reports/{shelf.name}/{slide_folder(key)}/index.html"
    return {
        "title": view.slide_id,
        "page": page if isinstance(shelf, CohortShelf) else None,
        "call": view.call(verdict),
        "inWords": ". ".join(target.explain(verdict.score, verdict.cutoff)) + ".",
        "label": None if view.label is None else target.describe(view.label),
        "isWrong": view.is_wrong,
        "notices": notices,
        "scan": scan and {"key": scan.key, **asdict(scan.info)},
        "tileSize": positions[1] if positions and view.explanations else None,
        "sides": ("Against", f"For {view.call(verdict)}") if target.class_axis else target.sides,
        "places": target.places,
        "attention": {"range": maps.ATTENTION_RANGE, "ramp": colours.ATTENTION_RAMP},
        "concepts": _concepts(slide, model) if view.explanations else [],
        "sum": _sum(view),
        "curation": model and _curation(model, view),
    }


def tile_table(shelf: Shelf, key: str) -> bytes:
    """Five rows of float32, which holds every position exactly: x, y, and the `TileValues`."""
    view, positions = shelf.slide(key).view, shelf.positions(key)
    if not (positions and view.explanations):
        return b""
    return np.array([*positions[0].T, *shelf.values(key)], "<f4").tobytes()


def _concepts(slide: Shelved, model: CohortShelf | None) -> list[Row]:
    view, method = slide.view, slide.view.explanations[0].method
    # From the saved file, since SQL shows a name only some seconds later.
    names = _names(model, saved_version(model.plan.layout, model.name)) if model else {}
    owners = alignments_of(model.plan, view.backbone)[method].owners if model else []

    def describe(share: Share) -> Row:
        concept, note, examples = share.concept, "", []
        if model and not concept.differs:
            given = names.get((view.backbone, method, concept.id))
            name, note = (given.name, given.note) if given else (None, "")
            concept = replace(concept, name=name)
            examples = model.examples.get((method, concept.id), [])
        return {
            "id": concept.id,
            "name": concept.name or "",
            "title": concept.title,
            "note": note,
            "colour": colours.concept_colour(concept.id),
            "marks": {mark: wording.MARKS[mark] for mark in concept.marks},
            "share": share.of_tiles,
            "contribution": share.contribution,
            "mergedWith": [n for n, own in enumerate(owners) if own == concept.id != n],
            "examples": [{"kind": wording.EXAMPLES[e["kind"]]} | e["place"] for e in examples],
        }

    return list(map(describe, view.explanations[0].shares))


def _sum(view: SlideView) -> str:
    name, places = view.target.margin_name, view.target.places
    if view.bias is None:
        return f"Each contribution is the change in {name} when the concept's tiles are left out."
    bias, margin = (wording.signed(value, places) for value in (view.bias, view.margin))
    return f"With the bias of {bias}, the contributions add up to {margin}: {name}."


def _curation(model: CohortShelf, view: SlideView) -> Row:
    layout = model.plan.layout
    saved = load_curation(layout, model.name)
    return {
        "training": model.name,
        "atlas": model.atlas,
        "trained": model.plan.folders(graph.MODELS)[0].name,
        "isAtlas": view.explanations[0].method == ATLAS,
        "needsRun": _needs_run(model, saved_version(layout, model.name)),
        "excluded": [{"id": e.concept, "title": e.title, "file": e.file} for e in saved.exclusions],
        "reviewers": [each.reviewer for each in load_reviews(layout, model.name)],
        "canReview": layout.report(model.name).with_name("review.html").exists(),
    }


def saved_version(layout: Layout, training: str) -> str:
    """Changes with each act on its concepts."""
    return stamp(filter(Path.is_file, layout.saved_with(training)))


@lru_cache(4)
def _names(model: CohortShelf, _version: str) -> dict[ConceptKey, Name]:
    return place_names(model.plan, load_names(model.plan))


@lru_cache(4)
def _needs_run(model: CohortShelf, _version: str) -> bool:
    return Curator(model.plan.layout, model.name).needs_run
