"""`clear-hpv predict`: slides of no cohort, through a training cohort's folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
from pydantic import ValidationError

from clear_hpv_assets.cohorts.ids import barcode_patient, patient_in_name, patient_key
from clear_hpv_assets.cohorts.roster import Entry
from clear_hpv_assets.errors import UserError, printable
from clear_hpv_assets.evaluation.ensemble import ensemble
from clear_hpv_assets.explainer import Explained, FoldModel, load_predictors, stack_inputs
from clear_hpv_assets.features.finding import SUFFIXES, feature_source
from clear_hpv_assets.pipeline.alignments import load_alignments
from clear_hpv_assets.pipeline.embedding import embed_slides
from clear_hpv_assets.pipeline.intake import Member, identify
from clear_hpv_assets.pipeline.likeness import find_copies
from clear_hpv_assets.pipeline.plan import Plan, Trained
from clear_hpv_assets.pipeline.reporting import report_subject, scan_of
from clear_hpv_assets.pipeline.runtime import Runtime, Task
from clear_hpv_assets.pipeline.slide_outputs import Embedded, Slide, look_up
from clear_hpv_assets.pipeline.splitting import check_same_features
from clear_hpv_assets.pipeline.survey import Listing, open_cohort
from clear_hpv_assets.pipeline.tiling import read_positions, tile_slides
from clear_hpv_assets.pipeline.unpacking import open_bag
from clear_hpv_assets.report.pages import slide_folder
from clear_hpv_assets.report.results import Results
from clear_hpv_assets.report.slide_page import write_slide_page
from clear_hpv_assets.report.slide_view import Concept, Explanation, Share, SlideView, Verdict
from clear_hpv_assets.report.slide_views import concept_predictors
from clear_hpv_assets.report.wording import MODEL, Predictor
from clear_hpv_assets.slides.finding import slide_source
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.store.files import read_json, write_json
from clear_hpv_assets.store.tables import Row
from clear_hpv_assets.store.views import connect

_RESULT_FILE = "prediction.json"


@dataclass(frozen=True)
class _Scorer:
    trained: Trained
    backbone: str
    concepts: dict[str, list[Concept]]
    """By method, the leading one first."""


def predict_files(
    runtime: Runtime, trained: Trained, paths: Sequence[Path], assume_mpp: float | None
) -> list[Row]:
    """One row for each file, in order. A file that cannot be used has only `failure`."""
    layout, intake = runtime.layout, trained.plan.intake
    try:
        tiles = TileSettings(**intake.cohort.tiles.model_dump() | {"assume_mpp": assume_mpp})
    except ValidationError as error:
        raise UserError(
            f"{assume_mpp} microns per pixel cannot be assumed: {error.errors()[0]['msg']}."
        ) from None
    members = [_member(trained.plan, path) for path in paths]

    def stored() -> list[Slide]:
        return [look_up(layout, member, tiles, intake.encoder) for member in members]

    for slide in stored():
        if slide.lacked_memory:
            slide.forget_failure()
    tile_slides(runtime, stored(), tiles)
    # The weights may have moved since training. Their digest is checked as they load.
    weights = open_cohort(layout, intake.cohort.name).encoder.weights
    embed_slides(runtime, stored(), intake, weights)
    slides = stored()
    ready = {index: each for index, slide in enumerate(slides) if (each := slide.embedded())}
    check_same_features(list(ready.values()), trained.plan)

    backbone = intake.cohort.backbones[0]
    with connect(layout, {intake.cohort.name: trained.publication}) as connection:
        subject = report_subject(trained.plan, trained.publication)
        concepts = Results(connection, subject).concepts(backbone)
    score = partial(_score, _Scorer(trained, backbone, concepts))
    pages = layout.results / "predictions" / intake.cohort.name
    folders = {i: pages / f"{Path(slide_folder(s.id)).name}-{s.key[:6]}" for i, s in ready.items()}
    tasks = {to: Task(ready[i].id, partial(score, ready[i], to)) for i, to in folders.items()}
    runtime.run("Scoring", list(tasks.values()))
    return [
        {"file": printable(path), "slide_id": slide.id, "failure": slide.failure}
        | (_result(folders[index]) if index in folders else {})
        for index, (path, slide) in enumerate(zip(paths, slides, strict=True))
    ]


def _result(folder: Path) -> Row:
    return dict(read_json(folder / _RESULT_FILE), page=str(folder / "index.html"))


def _member(training: Plan, path: Path) -> Member:
    if path.suffix.lower() in SUFFIXES:
        source = feature_source(path)
        files = Listing({}, {source.slide_id: source})
    elif training.intake.encoder:
        source = slide_source(path)
        files = Listing({source.slide_id: source}, {})
    else:
        raise UserError(
            f"The cohort {training.cohort.name!r} was trained on another tool's features. Give "
            f"that tool's feature file for {path}, not the slide."
        )
    return identify(training.layout, [Entry(source.slide_id, source.slide_id, None)], files)[0]


def _score(scorer: _Scorer, slide: Embedded, folder: Path) -> None:
    trained, intake = scorer.trained, scorer.trained.plan.intake
    bag = open_bag(trained.plan, slide)
    units = [unit for unit in trained.units if unit.backbone == scorer.backbone]
    folds = [FoldModel.load(unit.models, unit.centroids).explain(bag) for unit in units]
    rows = [
        predictor.rows(stack_inputs([explained.inputs]))[0]
        for unit, explained in zip(units, folds, strict=True)
        for predictor in load_predictors(unit.predictions)
    ]
    shown = concept_predictors(list(scorer.concepts))
    verdicts = tuple(_verdict(each, rows) for each in [MODEL, *shown])
    explanations = tuple(_explanation(scorer, each.method, folds) for each in shown)
    found = [fold.assignments[each.method] for fold in folds for each in shown[:1]]
    shares = [each.unfamiliar_share for each in found if each.unfamiliar_share is not None]
    xy, size = read_positions(slide.tiles_folder) if slide.tiles.has_positions else (None, None)
    seen = _seen_in_training(slide, trained.plan)
    view = SlideView(
        slide_id=slide.id,
        training_cohort=intake.cohort.name,
        backbone=scorer.backbone,
        positive_name=intake.positive_name,
        negative_name=intake.negative_name,
        n_tiles=len(bag),
        verdicts=verdicts,
        explanations=explanations,
        xy=xy,
        tile_size=size,
        scan=scan_of(slide),
        unfamiliar_share=fmean(shares) if shares else None,
        unfamiliar=2 * sum(bool(each.unfamiliar) for each in found) > len(found),
        notices=(seen,) if seen else (),
    )
    write_slide_page(view, folder)
    concepts = [
        {"method": explanation.method, "concept": share.concept.id, "name": share.concept.name}
        | {"plain": share.of_tiles, "attention": share.of_attention}
        | {"contribution": share.contribution}
        for explanation in explanations
        for share in explanation.shares
    ]
    result = {
        "probability": verdicts[0].score,
        "spread": verdicts[0].spread,
        "predicted": intake.positive_name if verdicts[0].positive else intake.negative_name,
        "unfamiliar_share": view.unfamiliar_share,
        "unfamiliar": view.unfamiliar,
        "seen_in_training": seen,
        "concepts": concepts,
    }
    write_json(folder / _RESULT_FILE, result)


def _verdict(predictor: Predictor, rows: list[Row]) -> Verdict:
    """The folds' joint verdict, by the rule that external cohorts are scored by."""

    keys = predictor._asdict()
    own = [row for row in rows if (keys | {"target": "label"}).items() <= row.items()]
    unknown = {"backbone": "", "slide_id": "", "patient_id": "", "truth": None, "label": None}
    joint = ensemble(pd.DataFrame(own).assign(**unknown)).iloc[0]
    return Verdict(*predictor, float(joint.score), float(joint.cutoff), float(joint.spread))


def _explanation(scorer: _Scorer, method: str, folds: list[Explained]) -> Explanation:
    alignment = load_alignments(scorer.trained.atlas(scorer.backbone))[method]
    fold = alignment.reference_fold
    explained, aligned_ids = folds[fold], np.array(alignment.aligned_ids[fold])
    found = explained.assignments[method]
    attention = found.fractions.get("attention")
    shares = tuple(
        Share(
            concept,
            float(found.fractions["plain"][local]),
            None if attention is None else float(attention[local]),
            float(explained.contributions[method][local]),
        )
        for concept, local in zip(scorer.concepts[method], np.argsort(aligned_ids), strict=True)
    )
    concepts = aligned_ids[found.concept]
    return Explanation(
        method, fold, shares, explained.margin, explained.bias, concepts, explained.attention
    )


def _seen_in_training(slide: Embedded, training: Plan) -> str | None:
    entries = [
        each.entry for each in training.embedded.values()
    ] + training.intake.learned_elsewhere
    patients = {patient_key(entry.patient_id) for entry in entries}
    digests = {c.digest for each in training.embedded.values() for c in each.member.contents}
    if slide.member.contents[0].digest in digests:
        who = "This slide"
    elif pair := next(find_copies([slide], list(training.embedded.values())), None):
        who = f"A near copy of this slide, {pair[1].id},"
    elif slide.id in {entry.slide_id for entry in entries}:
        who = "A slide of this name"
    elif patient_in_name(barcode_patient(slide.id) or slide.id, patients):
        who = "Going by the file's name, this patient"
    else:
        return None
    return (
        f"{who} is in the training cohort {training.cohort.name}, so most folds learned from it "
        "and this prediction is no test of the model."
    )
