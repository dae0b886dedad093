"""`clear-hpv predict`: new slides, scored as an external cohort that is never published."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from clear_hpv_assets.cohorts.ids import barcode_patient, patient_in_name, patient_key
from clear_hpv_assets.cohorts.roster import Entry
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.files import CohortFiles, open_cohort
from clear_hpv_assets.engine.likeness import check_same_features, find_copies
from clear_hpv_assets.engine.plan import EVERY_FOLD, Plan, Published
from clear_hpv_assets.engine.publishing import connect_to
from clear_hpv_assets.engine.runtime import Runtime, Task
from clear_hpv_assets.engine.slide import EmbeddedSlide, Slide
from clear_hpv_assets.engine.snapshot import identify
from clear_hpv_assets.errors import UserError, printable
from clear_hpv_assets.features.finding import SUFFIXES, feature_source
from clear_hpv_assets.report.pages import file_stem
from clear_hpv_assets.report.results import Results
from clear_hpv_assets.report.slide_jobs import with_tiles
from clear_hpv_assets.report.slide_page import write_slide
from clear_hpv_assets.report.slide_queries import slide_views
from clear_hpv_assets.report.slide_view import SlideView
from clear_hpv_assets.slides.finding import slide_source
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.steps import (
    concept_fractions,
    embeddings,
    metrics,
    predictions,
    report,
    splits,
    tiles,
)
from clear_hpv_assets.steps.slides import store_clinical
from clear_hpv_assets.store.tables import Row


def predict(
    runtime: Runtime, cohort: str, paths: Sequence[Path], assume_mpp: float | None
) -> list[Row]:
    """One row for each file, in order. A file that cannot be used has only `failure`."""
    layout = runtime.layout
    model = Published.load(layout, open_cohort(layout, cohort).scored_by or cohort)
    given = [_slide(model, path) for path in paths]
    plan = _embed(runtime, model, given, assume_mpp)
    results, tasks = {}, {}
    for view in _score(runtime, plan) if plan.embedded else []:
        slide, slide_id = plan.embedded[view.slide_id], given[int(view.slide_id)].id
        seen = _seen_in_training(slide, slide_id, model)
        folder = layout.predictions / model.cohort.name / f"{file_stem(slide_id)}-{slide.key[:6]}"
        own = replace(view, slide_id=slide_id, patient_id=None, notices=(seen,) if seen else ())
        tasks[folder] = Task(slide_id, partial(write_slide, own, folder, cohort=None))
        results[slide.id] = _result(own) | {"page": str(folder / "index.html")}
    runtime.run("Drawing the pages", list(tasks.values()))
    return [
        {"file": printable(path), "slide_id": own.id, "failure": slide.failure}
        | results.get(slide.id, {})
        for path, own, slide in zip(paths, given, plan.slides, strict=True)
    ]


def _slide(model: Published, path: Path) -> Slide:
    if path.suffix.lower() in SUFFIXES:
        source = feature_source(path)
        files = CohortFiles({}, {source.slide_id: source})
    elif model.snapshot.encoder:
        source = slide_source(path)
        files = CohortFiles({source.slide_id: source}, {})
    else:
        raise UserError(
            f"The cohort {model.cohort.name!r} was trained on another tool's features. Give "
            f"that tool's feature file for {path}, not the slide."
        )
    return identify(model.layout, [Entry(source.slide_id, source.slide_id, None)], files)[0]


def _embed(
    runtime: Runtime, model: Published, given: list[Slide], assume_mpp: float | None
) -> Plan:
    layout, trained = model.layout, model.cohort
    try:
        tiling = TileSettings(**trained.tiles.model_dump() | {"assume_mpp": assume_mpp})
    except ValidationError as error:
        raise UserError(
            f"{assume_mpp} microns per pixel cannot be assumed: {error.errors()[0]['msg']}."
        ) from None
    own: dict[str, object] = {
        "name": "(new slides)",
        "scored_by": trained.name,
        "labels": None,
        "tiles": tiling,
    }
    # The weights may have moved since training. Their digest is checked as they load.
    own |= {
        "backbones": trained.backbones[:1],
        "encoder": open_cohort(layout, trained.name).encoder,
    }
    # By number, since two files may have one name.
    slides = [replace(s, entry=Entry(str(i), str(i), None)) for i, s in enumerate(given)]
    snapshot = model.snapshot.model_copy(
        update={"cohort": trained.model_copy(update=own), "slides": slides}
        | {"clinical": store_clinical(layout, {})}
    )
    Plan(layout, snapshot).forget_failures(only_of_memory=True)
    for step in (tiles.run, embeddings.embed_slides):
        step(runtime, Plan(layout, snapshot))
    return Plan(layout, snapshot)


def _score(runtime: Runtime, plan: Plan) -> list[SlideView]:
    assert plan.scoring_model
    check_same_features(list(plan.embedded.values()), plan.scoring_model)
    embeddings.write_slide_table(plan)
    splits.write_splits(plan, splits.external_folds(plan))
    for step in (concept_fractions, predictions):
        step.run(runtime, plan, [EVERY_FOLD])
    metrics.write_metrics(plan)
    with connect_to(plan, graph.FRACTIONS, graph.PREDICTIONS, graph.METRICS) as connection:
        views = slide_views(Results(connection, report.report_subject(plan)))
        return with_tiles(connection, plan.cohort.name, views)


def _result(view: SlideView) -> Row:
    verdict = view.verdicts[0]
    concepts = [
        {"method": explanation.method, "concept": share.concept.id, "name": share.concept.name}
        | {"plain": share.of_tiles, "attention": share.of_attention}
        | {"contribution": share.contribution}
        for explanation in view.explanations
        for share in explanation.shares
    ]
    return {
        "probability": verdict.score,
        "spread": verdict.spread,
        "predicted": view.positive_name if verdict.positive else view.negative_name,
        "unfamiliar_share": view.unfamiliar_share,
        "unfamiliar": view.unfamiliar,
        "seen_in_training": next(iter(view.notices), None),
        "concepts": concepts,
    }


def _seen_in_training(slide: EmbeddedSlide, slide_id: str, model: Published) -> str | None:
    trained_on = list(model.embedded.values())
    entries = [each.entry for each in trained_on] + model.snapshot.learned_elsewhere
    patients = {patient_key(entry.patient_id) for entry in entries}
    if slide.contents[0].digest in {c.digest for each in trained_on for c in each.contents}:
        who = "This slide"
    elif pair := next(find_copies([slide], trained_on), None):
        who = f"A near copy of this slide, {pair[1].id},"
    elif slide_id in {entry.slide_id for entry in entries}:
        who = "A slide of this name"
    elif patient_in_name(barcode_patient(slide_id) or slide_id, patients):
        who = "Going by the file's name, this patient"
    else:
        return None
    return (
        f"{who} is in the training cohort {model.cohort.name}, so most folds learned from it "
        "and this prediction is no test of the model."
    )
