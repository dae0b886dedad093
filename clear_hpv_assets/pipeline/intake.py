"""A cohort as it stood when its run began. Every later step works from this one snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from clear_hpv_assets.cohorts.clam_splits import learned_elsewhere
from clear_hpv_assets.cohorts.folds import clam_files
from clear_hpv_assets.cohorts.roster import Entry, Roster, build_roster, refuse_duplicates
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.features.settings import EMBEDDING_VERSION, Encoder, EncoderSettings
from clear_hpv_assets.pipeline.survey import Listing, definition_key, list_files, still_changing
from clear_hpv_assets.sources import Source
from clear_hpv_assets.store.files import atomic_folder, write_text
from clear_hpv_assets.store.fingerprints import digest, digests, fingerprint, stamp
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.schemas import CLINICAL

INTAKE_FILE = "intake.json"


@dataclass(frozen=True)
class Content:
    """A file as it was when it was fingerprinted."""

    source: Source
    stamp: str
    digest: str
    whole: bool

    def has_changed(self) -> bool:
        files = self.source.files
        if stamp(files) == self.stamp:
            return False
        return not all(map(Path.exists, files)) or digest(files, self.whole) != self.digest


@dataclass(frozen=True)
class Member:
    entry: Entry
    slide: Content | None = None
    features: Content | None = None
    problem: str | None = None

    @property
    def contents(self) -> list[Content]:
        """The feature file first, as that is what the models see. Empty if it takes no part."""
        return [content for content in (self.features, self.slide) if content]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    digest: str
    backbone: str


class Intake(BaseModel):
    cohort: Cohort
    definition: str
    listing: str
    members: list[Member]
    encoder: Encoder | None
    checkpoints: dict[int, Checkpoint]
    clam_splits: str | None
    learned_elsewhere: list[Entry] = []
    """What imported checkpoints were trained on, beyond the members."""
    clinical: str
    unmatched_rows: list[str]
    positive_name: str
    negative_name: str


def load_intake(folder: Path) -> Intake | None:
    file = folder / INTAKE_FILE
    return Intake.model_validate_json(file.read_bytes()) if file.exists() else None


def save_intake(folder: Path, intake: Intake) -> None:
    write_text(folder / INTAKE_FILE, intake.model_dump_json())


def take_in(layout: Layout, cohort: Cohort) -> Intake:
    """Match the cohort's files to its table, and fingerprint them."""
    # Both keys are taken before the reading, so that a change during it is seen next time.
    definition, listing = definition_key(cohort), list_files(cohort)
    listing_key = listing.key()
    roster = build_roster(cohort, list(listing.primary))
    members = identify(layout, roster.entries, listing)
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
        clam_splits=digest([each.splits for each in clam_folds], True) if clam_folds else None,
        learned_elsewhere=learned_elsewhere(cohort, roster.entries),
        clinical=_store_clinical(layout, roster),
        unmatched_rows=roster.unmatched_rows,
        positive_name=roster.positive_name,
        negative_name=roster.negative_name,
    )


def identify(layout: Layout, entries: Sequence[Entry], listing: Listing) -> list[Member]:
    """Each entry with its files' fingerprints, or with what stands in their way."""
    wanted = {entry.slide_id for entry in entries if not entry.excluded}
    copying = still_changing(each for each in listing.sources() if each.slide_id in wanted)

    def contents(files: dict[str, Source], whole: bool) -> dict[str, Content | str]:
        sources = [source for source in files.values() if source.slide_id in wanted]
        found: dict[str, Content | str] = {s.slide_id: s.problem for s in sources if s.problem}
        found |= {s.slide_id: f"{s.path} is still being copied" for s in sources if s in copying}
        sound = [source for source in sources if source.slide_id not in found]
        stamps = [stamp(source.files) for source in sound]
        results = digests(layout, [source.files for source in sound], whole)
        for source, stamped, result in zip(sound, stamps, results, strict=True):
            found[source.slide_id] = (
                f"{source.path} cannot be read: {result.strerror}"
                if isinstance(result, OSError)
                else Content(source, stamped, result, whole)
            )
        return found

    slides, features = contents(listing.slides, False), contents(listing.features, True)
    members = []
    for entry in entries:
        slide, bag = slides.get(entry.slide_id), features.get(entry.slide_id)
        if isinstance(primary := bag or slide, str):
            members.append(Member(entry, problem=primary))
        else:
            usable = [each if isinstance(each, Content) else None for each in (slide, bag)]
            members.append(Member(entry, usable[0], usable[1] if primary else None))
    return members


def refuse_copies(members: Sequence[Member]) -> None:
    digest_of = {m.entry.slide_id: m.contents[0].digest for m in members if m.contents}
    refuse_duplicates([member.entry for member in members], digest_of)


def encoder_pin(layout: Layout, settings: EncoderSettings) -> Path:
    """The study's note of which weights a name stands for, so that a hub update changes nothing."""
    local = digests(layout, [[settings.weights]], whole=True)[0] if settings.weights else None
    key = fingerprint(EMBEDDING_VERSION, settings.name, str(local))
    return layout.results / "encoders" / f"{key}.json"


def pinned_encoder(layout: Layout, settings: EncoderSettings) -> Encoder:
    pin = encoder_pin(layout, settings)
    if not pin.exists():
        from clear_hpv_assets.features.encoders import resolve

        write_text(pin, resolve(settings).model_dump_json())
    return Encoder.model_validate_json(pin.read_bytes())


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
    if not layout.output("clinical", key).exists():
        rows = [{"slide_id": slide_id} | row for slide_id, row in roster.clinical.items()]
        schema = pa.schema((name, pa.string()) for name in (rows[0] if rows else ["slide_id"]))
        with atomic_folder(layout.output("clinical", key)) as folder:
            pq.write_table(pa.Table.from_pylist(rows, schema), table_file(folder, CLINICAL))
    return key
