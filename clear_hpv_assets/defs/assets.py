"""The asset graph. A step is imported when it runs, since most of them load torch."""

from collections import Counter

import dagster as dg

from clear_hpv_assets.defs.decorators import cohort_asset, fold_asset
from clear_hpv_assets.defs.metadata import Metadata, picture, stored_table, text_table
from clear_hpv_assets.pipeline.alignments import load_alignments
from clear_hpv_assets.pipeline.checks import Check
from clear_hpv_assets.pipeline.headlines import headline_rows
from clear_hpv_assets.pipeline.history import take_over
from clear_hpv_assets.pipeline.intake import save_intake
from clear_hpv_assets.pipeline.listing import take_in
from clear_hpv_assets.pipeline.names import names_notice
from clear_hpv_assets.pipeline.plan import Plan, Trained, Unit
from clear_hpv_assets.pipeline.preflight import check_roster
from clear_hpv_assets.pipeline.runtime import Runtime
from clear_hpv_assets.pipeline.splitting import slide_row, write_slide_table, write_splits
from clear_hpv_assets.pipeline.survey import open_cohort
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.publication import load_publication
from clear_hpv_assets.store.tables import read_rows


@cohort_asset("prepare", [], schemas.SLIDES)
def slides(runtime: Runtime, name: str) -> Metadata:
    """The cohort's slides or feature files, each with its patient and label."""
    cohort = open_cohort(runtime.layout, name)
    intake = take_in(runtime.layout, cohort)
    entries = [member.entry for member in intake.members]
    check_roster(runtime.layout, cohort, entries, intake.positive_name)
    if notice := take_over(runtime.layout, cohort, {entry.slide_id for entry in entries}):
        runtime.display.say(notice)
    save_intake(runtime.layout.states / name, intake)
    for slide in Plan(runtime.layout, intake).slides:
        if slide.lacked_memory:
            slide.forget_failure()
    labels = Counter(entry.label for entry in entries)
    return {
        "dagster/partition_row_count": len(entries),
        "patients": len({entry.patient_id for entry in entries if not entry.excluded}),
        "positive slides": labels[True],
        "negative slides": labels[False],
        "unlabelled slides": labels[None],
        "rows without a file": len(intake.unmatched_rows),
        "preview": text_table([slide_row(slide) for slide in Plan(runtime.layout, intake).slides]),
        "settings": dg.MetadataValue.json(cohort.model_dump(mode="json")),
    }


@cohort_asset("prepare", [slides], schemas.TILES)
def tiles(runtime: Runtime, name: str) -> Metadata:
    """Each slide's tissue mask, and the tiles of one physical size that lie on tissue."""
    from clear_hpv_assets.pipeline.tiling import tile_slides

    plan = Plan.load(runtime.layout, name)
    done = tile_slides(runtime, plan.slides, plan.cohort.tiles)
    plan = Plan(plan.layout, plan.intake)
    rows = [slide_row(slide) for slide in plan.slides if slide.tiles and not slide.failure]
    return _slide_work(plan, done) | {
        "dagster/partition_row_count": sum(row["n_tiles"] for row in rows),
        "by slide": text_table(rows),
    }


@cohort_asset("prepare", [tiles], schemas.EMBEDDINGS, Check.EMBEDDINGS_COMPLETE)
def embeddings(runtime: Runtime, name: str) -> Metadata:
    """Each tile's vector, from the encoder or from another tool's feature file."""
    from clear_hpv_assets.pipeline.embedding import check_embeddings, embed_slides

    plan = Plan.load(runtime.layout, name)
    if any(slide.needs_tiles for slide in plan.slides):
        raise plan.missing("tiles")
    done = embed_slides(runtime, plan.slides, plan.intake, plan.cohort.encoder.weights)
    plan = Plan(plan.layout, plan.intake)
    embedded = list(plan.embedded.values())
    check_embeddings(embedded)
    write_slide_table(plan)
    return _slide_work(plan, done) | {
        "dagster/partition_row_count": sum(slide.bag.n_tiles for slide in embedded),
        "values per tile": embedded[0].bag.width if embedded else 0,
        "encoder": plan.intake.encoder.name if plan.intake.encoder else "feature files",
    }


@cohort_asset(
    "prepare",
    [embeddings],
    schemas.SPLITS,
    Check.ENOUGH_SLIDES,
    Check.ONE_ENCODER,
    Check.PATIENTS_APART,
)
def splits(runtime: Runtime, name: str) -> Metadata:
    """Folds by patient, stratified by label. An external cohort is tested whole in every fold."""
    plan = Plan.load(runtime.layout, name)
    write_splits(plan)
    sizes = [
        {"fold": number} | {side: len(slide_ids) for side, slide_ids in vars(fold).items()}
        for number, fold in enumerate(plan.folds)
    ]
    return stored_table(schemas.SPLITS, [plan.splits]) | {"slides by fold": text_table(sizes, 100)}


@fold_asset([splits], schemas.LOSSES, kind="pytorch")
def mil_models(runtime: Runtime, plan: Plan, folds: list[int]) -> Metadata:
    """Each fold's attention MIL models. An external cohort uses its training cohort's."""
    from clear_hpv_assets.pipeline.training import train_models

    done = train_models(runtime, plan, folds)
    losses = [row for unit in _units(plan, folds) for row in read_rows(unit.models, schemas.LOSSES)]
    kept = [row for row in losses if row.pop("kept")]
    return {"computed now": done, "epochs kept": text_table(kept, 500)}


@fold_asset([mil_models], schemas.CENTROIDS)
def concept_centroids(runtime: Runtime, plan: Plan, folds: list[int]) -> Metadata:
    """Concepts, found among the tiles of each fold's training side."""
    from clear_hpv_assets.pipeline.discovery import discover_concepts

    done = discover_concepts(runtime, plan, folds)
    folders = (unit.centroids for unit in _units(plan, folds))
    return {"computed now": done} | stored_table(schemas.CENTROIDS, folders)


@fold_asset([concept_centroids], schemas.FRACTIONS, Check.FRACTIONS_SUM_TO_ONE)
def concept_fractions(runtime: Runtime, plan: Plan, folds: list[int]) -> Metadata:
    """Each held-out slide's share of tiles, of attention and of the model's logit, by concept.
    The preview has each fold's own concept numbers; SQL has the aligned ones."""
    from clear_hpv_assets.pipeline.fractions import explain_held_out

    done = explain_held_out(runtime, plan, folds)
    folders = (unit.fractions for unit in _units(plan, folds))
    return {"computed now": done} | stored_table(schemas.FRACTIONS, folders)


@fold_asset([concept_fractions], schemas.PREDICTIONS)
def predictions(runtime: Runtime, plan: Plan, folds: list[int]) -> Metadata:
    """Held-out scores of the backbone, of classifiers on the fractions, and of two references."""
    from clear_hpv_assets.pipeline.predictions import predict_held_out

    done = predict_held_out(runtime, plan, folds)
    folders = (unit.predictions for unit in _units(plan, folds))
    return {"computed now": done} | stored_table(schemas.PREDICTIONS, folders)


@cohort_asset("results", [predictions], schemas.CONCEPTS)
def concept_atlas(runtime: Runtime, name: str) -> Metadata:
    """One numbering of the concepts for all folds, their stability, and example tiles."""
    from clear_hpv_assets.pipeline.atlas import build_atlas

    plan = Plan.load(runtime.layout, name)
    done = build_atlas(runtime, plan)
    rows = [
        {"backbone": backbone, "method": method, "reference fold": found.reference_fold}
        | {f"C{concept}": value for concept, value in enumerate(found.stability)}
        for backbone in plan.cohort.backbones
        for method, found in load_alignments((plan.training or plan).atlas(backbone)).items()
    ]
    return {"computed now": done, "stability": text_table(rows, 100)}


@cohort_asset("results", [concept_atlas], schemas.SUMMARY, kind="duckdb")
def metrics(runtime: Runtime, name: str) -> Metadata:
    """Metrics per fold and over folds. It publishes all the cohort's results to SQL at once."""
    from clear_hpv_assets.pipeline.metrics import publish_results

    done = publish_results(Plan.load(runtime.layout, name))
    publication = load_publication(runtime.layout, name)
    if publication and (notice := names_notice(runtime.layout, publication)):
        runtime.display.say(notice)
    rows = headline_rows(runtime.layout, [name])
    numbers = {
        f"{row['backbone']}: AUC of {row['method']}": round(row["auc"], 4)
        for row in rows
        if row["auc"] is not None
    }
    return {"computed now": done, "mean over folds": text_table(rows, 100)} | numbers


@cohort_asset("results", [metrics], schemas.MODELS, kind="mlflow")
def registered_models(runtime: Runtime, name: str) -> Metadata:
    """Each fold's model, with its concepts and classifiers, as an MLflow run and version."""
    plan = Plan.load(runtime.layout, name)
    if plan.cohort.scored_by:
        return {"scored by": plan.cohort.scored_by}
    from clear_hpv_assets.pipeline.registration import register_models

    done = register_models(runtime, Trained.load(runtime.layout, name))
    folders = Trained.load(runtime.layout, name).folders("registry")
    return {"computed now": done} | stored_table(schemas.MODELS, folders)


@cohort_asset("results", [metrics], None, kind="matplotlib")
def report(runtime: Runtime, name: str) -> Metadata:
    """Static pages for a pathologist, and one GeoJSON file per slide for QuPath."""
    from clear_hpv_assets.pipeline.reporting import draw_report

    summary, drawn = draw_report(runtime, Plan.load(runtime.layout, name))
    return {
        "answer": summary.headline,
        "path": dg.MetadataValue.path(runtime.layout.report(name)),
        "slide pages drawn now": drawn,
    } | {title: picture(path) for title, path in summary.pictures.items()}


def _units(plan: Plan, folds: list[int]) -> list[Unit]:
    return [unit for unit in plan.units if unit.fold in folds]


def _slide_work(plan: Plan, done: int) -> Metadata:
    failed = [{"slide_id": s.id, "reason": s.failure} for s in plan.slides if s.failure]
    return {"computed now": done, "failed slides": text_table(failed, 1000)}
