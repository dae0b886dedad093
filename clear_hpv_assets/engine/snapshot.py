"""A cohort as it stood when its run began. Every later step works from this one snapshot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError, model_validator

from clear_hpv_assets.cohorts.folds import clam_files
from clear_hpv_assets.cohorts.roster import Entry, refuse_duplicates
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.engine.curation import Merge
from clear_hpv_assets.engine.files import CohortFiles, still_changing
from clear_hpv_assets.engine.slide import Content, Slide, StoredSlide, look_up
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.features.settings import EMBEDDING_VERSION, Encoder, EncoderSettings
from clear_hpv_assets.model.card import Card, Exclusion
from clear_hpv_assets.slides.settings import TILING_VERSION
from clear_hpv_assets.sources import Source, refuse_dangling
from clear_hpv_assets.store.files import read_json, write_text
from clear_hpv_assets.store.fingerprints import digest, digests, fingerprint, stamp
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.targets import AnyTarget

SNAPSHOT_FILE = "intake.json"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    digest: str
    backbone: str

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise unless what is read in the block is the file that was fingerprinted."""
        before = stamp([self.path])
        if not self.path.exists() or digest([self.path], whole=True) != self.digest:
            raise changed_meanwhile(self.path)
        yield
        if stamp([self.path]) != before:
            raise changed_meanwhile(self.path)


@dataclass(frozen=True)
class ModelFile:
    """The file that scores an external cohort, as it was unpacked into the store."""

    digest: str
    card: Card


class Snapshot(BaseModel, validate_by_name=True):
    cohort: Cohort
    definition: str
    listing: str
    slides: list[Slide] = Field(alias="members")
    encoder: Encoder | None
    checkpoints: dict[int, Checkpoint]
    clam_splits: str | None
    learned_elsewhere: list[Entry] = []
    """What imported checkpoints were trained on, beyond the slides."""
    clinical: str
    unmatched_rows: list[str]
    target: AnyTarget | None
    """None without `labels`."""
    model_file: ModelFile | None = None
    merges: list[Merge] = []
    exclusions: list[Exclusion] = []
    """An external cohort has its model's."""
    tiling_version: int = 2
    """Its results rest on the tiles that this version chose. The first release did not state it."""

    @property
    def has_earlier_tiling(self) -> bool:
        return self.tiling_version != TILING_VERSION and not self.cohort.features

    def stored(self, layout: Layout, slide: Slide) -> StoredSlide:
        return look_up(layout, slide, self.cohort.tiles, self.encoder, self.tiling_version)

    @property
    def sources_of_vectors(self) -> set[str]:
        """Snapshots that share one of these have vectors of one kind."""
        if self.encoder:
            tiles = self.cohort.tiles
            return {fingerprint(self.encoder.identity(), tiles.size_px, tiles.mpp)}
        return {slide.features.digest for slide in self.slides if slide.features}

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        """The first release knew only two classes."""
        if "positive_name" not in stored:
            return stored
        labels = stored["cohort"]["labels"]
        names = {side: stored[f"{side}_name"] for side in ("positive", "negative")}
        return stored | {"target": labels and {"kind": "binary", "name": labels["label"]} | names}


def load_snapshot(folder: Path) -> Snapshot | None:
    try:
        return Snapshot.model_validate_json((folder / SNAPSHOT_FILE).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def load_published(layout: Layout, prepared: str) -> Snapshot | None:
    """The one behind published results, with its scans where the latest run found them."""
    if not (snapshot := load_snapshot(layout.outputs / prepared)):
        return None
    latest = load_snapshot(layout.states / snapshot.cohort.name) or snapshot
    scans = {(s.id, s.scan.digest): s.scan for s in latest.slides if s.scan}
    slides = [
        replace(s, scan=scans.get((s.id, s.scan.digest), s.scan)) if s.scan else s
        for s in snapshot.slides
    ]
    return snapshot.model_copy(update={"slides": slides})


def save_snapshot(folder: Path, snapshot: Snapshot) -> None:
    write_text(folder / SNAPSHOT_FILE, snapshot.model_dump_json(by_alias=True))


def splits_digest(cohort: Cohort) -> str | None:
    folds = clam_files(cohort.clam_run) if cohort.clam_run else []
    return digest([fold.splits for fold in folds], whole=True) if folds else None


def changed_meanwhile(file: object) -> UserError:
    return UserError(f"{file} changed during the run. Run again when it is complete.")


def identify(layout: Layout, entries: Sequence[Entry], listing: CohortFiles) -> list[Slide]:
    """Each entry with its files' fingerprints, or with what stands in their way."""
    wanted = {entry.slide_id for entry in entries if not entry.excluded}
    used = [source for source in listing.sources() if source.slide_id in wanted]
    refuse_dangling(source.path for source in used if source.problem)
    copying = still_changing(used)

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

    scans, features = contents(listing.slides, False), contents(listing.features, True)
    slides = []
    for entry in entries:
        scan, bag = scans.get(entry.slide_id), features.get(entry.slide_id)
        if isinstance(primary := bag or scan, str):
            slides.append(Slide(entry, problem=primary))
        else:
            usable = [each if isinstance(each, Content) else None for each in (scan, bag)]
            slides.append(Slide(entry, usable[0], usable[1] if primary else None))
    return slides


def refuse_copies(slides: Sequence[Slide]) -> None:
    digest_of = {m.entry.slide_id: m.contents[0].digest for m in slides if m.contents}
    refuse_duplicates([slide.entry for slide in slides], digest_of)


def encoder_pin(layout: Layout, settings: EncoderSettings) -> Path:
    """The study's note of which weights a name stands for, so that a hub update changes nothing."""
    local = digests(layout, [[settings.weights]], whole=True)[0] if settings.weights else None
    key = fingerprint(EMBEDDING_VERSION, settings.name, str(local))
    return layout.results / "encoders" / f"{key}.json"


def pinned_encoder(layout: Layout, settings: EncoderSettings) -> Encoder:
    pin = encoder_pin(layout, settings)
    if read_json(pin) is None:
        from clear_hpv_assets.features.encoders import resolve

        encoder = resolve(settings)
        if encoder_pin(layout, settings) != pin:
            raise changed_meanwhile(settings.weights)
        write_text(pin, encoder.model_dump_json())
    return Encoder.model_validate_json(pin.read_bytes())
