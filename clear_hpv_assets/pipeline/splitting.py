"""The slide table, and the `splits` step, which is the last gate before training."""

import shutil
from collections.abc import Iterable
from dataclasses import astuple, replace
from statistics import median

from clear_hpv_assets.cohorts.folds import Fold, make_folds
from clear_hpv_assets.cohorts.roster import refuse_shared_patients
from clear_hpv_assets.errors import UserError, listing
from clear_hpv_assets.pipeline.checks import Check, CheckError
from clear_hpv_assets.pipeline.intake import changed_meanwhile, save_intake, splits_digest
from clear_hpv_assets.pipeline.plan import FOLDS_FILE, Plan, Trained
from clear_hpv_assets.pipeline.slide_outputs import EMBEDDINGS_FILE, TILES_FILE, Embedded, Slide
from clear_hpv_assets.store.database import publish
from clear_hpv_assets.store.files import write_json
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.publication import Publication, load_publication
from clear_hpv_assets.store.schemas import CLINICAL, EMBEDDINGS, OUTCOMES, SLIDES, SPLITS, TILES
from clear_hpv_assets.store.tables import Row, table_file, write_rows

_SIDES = ("train", "val", "test")
_TILE_SIZE_TOLERANCE = 0.25
"""Tools that cut by magnification give tiles that differ by a tenth between scanners."""


def slide_row(slide: Slide) -> Row:
    entry, tiles = slide.entry, slide.tiles
    return {
        "slide_id": slide.id,
        "patient_id": entry.patient_id,
        "label": entry.label,
        "status": "excluded" if entry.excluded else "failed" if slide.failure else "ok",
        "reason": entry.excluded or slide.failure,
        "mpp": tiles.info["mpp"] if tiles and tiles.info else None,
        "n_tiles": tiles.n_tiles if tiles and not slide.failure else None,
        "site": entry.site,
        "focus": tiles and tiles.focus,
        "ink": tiles and tiles.ink,
        "n_inked": tiles and tiles.n_inked,
        "n_blurred": tiles and tiles.n_blurred,
    }


def write_slide_table(plan: Plan) -> None:
    if any(slide.needs_tiles or slide.needs_embedding for slide in plan.slides):
        raise plan.missing("embeddings")
    if not is_finished(plan.prepared):
        with writing_output(plan.prepared) as folder:
            save_intake(folder, plan.intake)
            write_rows(folder, SLIDES, map(slide_row, plan.slides))
            outcomes = (
                {"slide_id": s.id, "target": name, "value": value, "time": s.entry.times.get(name)}
                for s in plan.slides
                for name, value in s.entry.outcomes.items()
            )
            write_rows(folder, OUTCOMES, outcomes)
            clinical = plan.layout.output("clinical", plan.intake.clinical)
            plan.require("slides", [clinical])
            shutil.copy(table_file(clinical, CLINICAL), folder)
    _publish_unless_results_show(plan, slides_publication(plan))


def slides_publication(plan: Plan) -> Publication:
    outputs, slides = plan.layout.outputs, plan.embedded.values()
    files = {
        TILES.name: {s.id: s.tiles_folder / TILES_FILE for s in slides},
        EMBEDDINGS.name: {s.id: s.bag_folder / EMBEDDINGS_FILE for s in slides},
    }
    return Publication(
        plan.cohort.name,
        str(plan.prepared.relative_to(outputs)),
        {
            table: {slide_id: str(file.relative_to(outputs)) for slide_id, file in own.items()}
            for table, own in files.items()
        },
    )


def write_splits(plan: Plan) -> None:
    plan.require("embeddings", [plan.prepared])
    if not is_finished(plan.splits):
        _check_failures(plan)
        folds = _scoring_folds(plan, plan.training) if plan.training else _training_folds(plan)
        # These load torch, which the commands that only look at a study do without.
        from clear_hpv_assets.pipeline.likeness import check_no_copies, check_one_encoder

        check_one_encoder(plan)
        check_no_copies(plan)
        rows = [
            {"fold": number, "slide_id": s.id, "patient_id": s.entry.patient_id, "split": side}
            for number, fold in enumerate(folds)
            for side in _SIDES
            for s in plan.pick(getattr(fold, side))
        ]
        check_patients_apart(rows)
        with writing_output(plan.splits) as folder:
            write_rows(folder, SPLITS, rows)
            write_json(folder / FOLDS_FILE, [astuple(fold) for fold in folds])
    publication = slides_publication(plan).showing(plan.layout, "splits", [plan.splits])
    _publish_unless_results_show(plan, publication)


def check_patients_apart(rows: Iterable[Row]) -> None:
    sides: dict[tuple[int, str], set[str]] = {}
    for row in rows:
        sides.setdefault((row["fold"], row["patient_id"]), set()).add(row["split"])
    Check.PATIENTS_APART.refuse(
        (f"{patient} (fold {fold})" for (fold, patient), own in sides.items() if len(own) > 1),
        "These patients are on two sides of a fold",
        "Give each patient's slides one side.",
    )


def check_same_features(slides: list[Embedded], training: Plan) -> None:
    """Refuse bags that the training cohort's models would misread."""
    trained_on = list(training.embedded.values())
    name, width = training.cohort.name, trained_on[0].bag.width
    encoder = next((s.tiles.extractor for s in trained_on if s.tiles.extractor), None)
    sizes = [slide.tiles.tile_um for slide in trained_on if slide.tiles.tile_um]
    tile_um = median(sizes) if sizes else None
    if training.intake.encoder:
        tiles = training.cohort.tiles
        encoder = training.intake.encoder.name
        tile_um = None if tiles.mpp == "native" else tiles.size_px * tiles.mpp
    for slide in slides:
        own, path = slide.tiles, slide.member.contents[0].source.path
        if slide.bag.width != width:
            difference = f"{slide.bag.width} values per tile, not {width}"
        elif encoder and own.extractor and own.extractor.lower() != encoder.lower():
            difference = f"the encoder {own.extractor}, not {encoder}"
        elif tile_um and own.tile_um and abs(own.tile_um / tile_um - 1) > _TILE_SIZE_TOLERANCE:
            difference = f"tiles of {own.tile_um:.0f} µm, not {tile_um:.0f} µm"
        else:
            continue
        raise UserError(
            f"{path} has other features than the cohort {name!r} was trained on: {difference}. "
            "Extract them in the same way as that cohort's."
        )


def _publish_unless_results_show(plan: Plan, publication: Publication) -> None:
    """Earlier results stay on show, whole, until all of the new ones are there."""
    shown = load_publication(plan.layout, plan.cohort.name)
    if shown is None or shown.key is None:
        publish(plan.layout, publication)


def _check_failures(plan: Plan) -> None:
    wanted = [slide for slide in plan.slides if not slide.entry.excluded]
    failed = [f"{slide.id} ({slide.failure})" for slide in wanted if slide.failure]
    # An external cohort trains nothing, so whatever can be scored is.
    limit = 1 if plan.cohort.scored_by else plan.cohort.max_failed_share
    if len(failed) > limit * len(wanted) or not plan.embedded:
        raise CheckError(
            f"{len(failed)} of the {len(wanted)} slides of the cohort {plan.cohort.name!r} failed, "
            f"too many to go on: {listing(failed, 3)}. `clear-hpv status` lists them all. Mend or "
            "remove them, or raise `max_failed_share`.",
            Check.ENOUGH_SLIDES,
            failed,
        )


def _training_folds(plan: Plan) -> list[Fold]:
    entries = [replace(s.entry, excluded=s.entry.excluded or s.failure) for s in plan.slides]
    folds = make_folds(plan.cohort, entries)
    if splits_digest(plan.cohort) != plan.intake.clam_splits:
        raise changed_meanwhile(f"A splits file in {plan.cohort.clam_run}")
    return folds


def _scoring_folds(plan: Plan, trained: Trained) -> list[Fold]:
    training, name = trained.plan, trained.plan.cohort.name
    shared = ("backbones", "concepts", "encoder", "tiles")
    own = {"tiles": {"assume_mpp"}, "encoder": {"weights"}}
    settings = [each.cohort.model_dump(include={*shared}, exclude=own) for each in (plan, training)]
    encoders = {
        each.intake.encoder.weights_sha256 for each in (plan, training) if each.intake.encoder
    }
    if settings[0] != settings[1] or len(encoders) > 1:
        raise UserError(f"The cohort {name!r} has changed since it was trained. Run it first.")
    check_same_features(list(plan.embedded.values()), training)

    seen = {c.digest for slide in training.embedded.values() for c in slide.member.contents}
    Check.PATIENTS_APART.refuse(
        (s.id for s in plan.embedded.values() if seen & {c.digest for c in s.member.contents}),
        f"These slides of {plan.cohort.name!r} are also in {name!r}, whose models score it",
        "Remove them from one of the two.",
    )
    refuse_shared_patients(
        plan.cohort,
        [slide.entry for slide in plan.embedded.values()],
        [slide.entry for slide in training.embedded.values()],
    )
    return [Fold((), (), tuple(plan.embedded))] * (1 + max(unit.fold for unit in trained.units))
