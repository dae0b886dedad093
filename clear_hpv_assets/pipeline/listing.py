"""The `slides` step: a cohort's files, matched to its table and fingerprinted."""

from pathlib import Path

from clear_hpv_assets.cohorts.clam_splits import learned_elsewhere
from clear_hpv_assets.cohorts.folds import clam_files
from clear_hpv_assets.cohorts.roster import Roster, build_roster
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.pipeline.history import with_missing
from clear_hpv_assets.pipeline.intake import (
    Checkpoint,
    Intake,
    identify,
    pinned_encoder,
    refuse_copies,
    splits_digest,
)
from clear_hpv_assets.pipeline.survey import definition_key, list_files
from clear_hpv_assets.store.fingerprints import digest, fingerprint
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.schemas import CLINICAL


def take_in(layout: Layout, cohort: Cohort) -> Intake:
    """Match the cohort's files to its table, and fingerprint them."""
    # Both keys are taken before the reading, so that a change during it is seen next time.
    definition, listing = definition_key(cohort), list_files(cohort)
    listing_key = listing.key()
    roster = build_roster(cohort, list(listing.primary))
    members = with_missing(layout, cohort, identify(layout, roster.entries, listing))
    refuse_copies(members)
    clam_folds = clam_files(cohort.clam_run) if cohort.clam_run else []
    return Intake(
        cohort=cohort,
        definition=definition,
        listing=listing_key,
        members=members,
        encoder=None if cohort.features else pinned_encoder(layout, cohort.encoder),
        checkpoints={
            fold: _checkpoint(cohort, files.checkpoint)
            for fold, files in enumerate(clam_folds)
            if files.checkpoint
        },
        clam_splits=splits_digest(cohort),
        learned_elsewhere=learned_elsewhere(cohort, roster.entries),
        clinical=_store_clinical(layout, roster),
        unmatched_rows=roster.unmatched_rows,
        positive_name=roster.positive_name,
        negative_name=roster.negative_name,
    )


def _checkpoint(cohort: Cohort, path: Path) -> Checkpoint:
    from clear_hpv_assets.mil.clam_checkpoint import checkpoint_backbone

    backbone = checkpoint_backbone(path)
    if backbone not in cohort.backbones:
        raise UserError(
            f"{path} holds a {backbone} model, which the cohort {cohort.name!r} does not list. "
            f"Set `backbones: [{backbone}]`."
        )
    return Checkpoint(path, digest([path], whole=True), backbone)


def _store_clinical(layout: Layout, roster: Roster) -> str:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from clear_hpv_assets.store.tables import table_file

    key = fingerprint([(slide_id, list(row.items())) for slide_id, row in roster.clinical.items()])
    if not is_finished(layout.output("clinical", key)):
        rows = [{"slide_id": slide_id} | row for slide_id, row in roster.clinical.items()]
        schema = pa.schema((name, pa.string()) for name in (rows[0] if rows else ["slide_id"]))
        with writing_output(layout.output("clinical", key)) as folder:
            pq.write_table(pa.Table.from_pylist(rows, schema), table_file(folder, CLINICAL))
    return key
