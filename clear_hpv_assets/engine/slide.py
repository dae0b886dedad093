"""A slide, and what is stored for it under fingerprints that no cohort, path or label enters."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from clear_hpv_assets.cohorts.roster import Entry
from clear_hpv_assets.errors import listing
from clear_hpv_assets.features.settings import EMBEDDING_VERSION, IMPORT_VERSION, Encoder
from clear_hpv_assets.slides.settings import READER_VERSION, TILING_VERSION, TileSettings
from clear_hpv_assets.sources import Source
from clear_hpv_assets.store.files import delete, read_json
from clear_hpv_assets.store.fingerprints import digest, fingerprint, stamp
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import is_finished
from clear_hpv_assets.targets.base import Target

OVERVIEW_FILE = "overview.jpg"
MASK_FILE = "mask.png"
MEAN_FILE = "mean.npy"
TILES_FILE = "tiles.parquet"
EMBEDDINGS_FILE = "embeddings.parquet"
KEPT_FILE = "kept.npy"
LACK_OF_MEMORY = "too little memory"
"""A failure with these words says more about the machine than about the slide."""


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
class Slide:
    """A slide of a cohort: its entry in the label table, and its files."""

    entry: Entry
    scan: Annotated[Content | None, Field(alias="slide")] = None
    features: Content | None = None
    problem: str | None = None
    last_seen: "Slide | None" = None
    """While its file is gone or unreadable: what it was, so that its embeddings are kept."""
    outlines: str | None = None
    """The fingerprint of its annotations."""

    @property
    def id(self) -> str:
        return self.entry.slide_id

    @property
    def contents(self) -> list[Content]:
        """The feature file first, as that is what the models see. Empty if it takes no part."""
        return [content for content in (self.features, self.scan) if content]


@dataclass(frozen=True)
class Record:
    """What a step found out about a slide. A failure is a finding too."""

    failure: str | None = None
    n_tiles: int = 0

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        stored = read_json(folder / "record.json")
        return cls(**stored) if stored and is_finished(folder) else None

    def save(self, folder: Path) -> None:
        (folder / "record.json").write_text(json.dumps(asdict(self)))  # Flushed with its folder.


@dataclass(frozen=True)
class TilesRecord(Record):
    grid: str = ""
    """Fingerprint of the content and the tiles' positions: tile n is the same while this holds."""
    info: dict[str, Any] | None = None
    """The `SlideInfo`, if there is a slide that opens."""
    has_positions: bool = True
    focus: float | None = None
    ink: float | None = None
    n_inked: int | None = None
    n_blurred: int | None = None
    extractor: str | None = None
    tile_um: float | None = None
    unplaced: str | None = None
    """Why the positions in its feature file cannot be used."""
    corrected_up_to_px: float = 0
    """Tiles read at this size or less come from a level that has to be corrected."""


@dataclass(frozen=True)
class BagRecord(Record):
    width: int = 0
    finite: bool = False


@dataclass(frozen=True)
class SelectionRecord(Record):
    """Of the tiles that `max_per_slide`, annotations and excluded concepts leave."""

    kept: str = ""
    """A checksum of their numbers."""
    n_unsampled: int = 0
    n_outside: int = 0
    n_excluded: int = 0


@dataclass(frozen=True)
class StoredSlide(Slide):
    """A slide with whatever is stored for it so far."""

    tiles_folder: Path | None = None
    tiles: TilesRecord | None = None
    bag_folder: Path | None = None
    bag: BagRecord | None = None
    n_sampled: int | None = None
    """How many of its tiles are embedded, if not all."""
    whole_folder: Path | None = None
    """The bag of all that were embedded, where some may be left out. `bag_folder` has the rest."""
    selection_folder: Path | None = None
    selection: SelectionRecord | None = None

    @property
    def failure(self) -> str | None:
        records = filter(None, (self.tiles, self.selection, self.bag))
        return self.problem or next((r.failure for r in records if r.failure), None)

    @property
    def lacked_memory(self) -> bool:
        """If so, the next run tries it again."""
        return LACK_OF_MEMORY in (self.failure or "")

    def forget_failure(self) -> None:
        folders = self.tiles_folder, self.selection_folder, self.bag_folder
        for folder, record in zip(folders, (self.tiles, self.selection, self.bag), strict=True):
            if folder and record and record.failure:
                delete(folder)

    @property
    def needs_tiles(self) -> bool:
        return self.tiles_folder is not None and self.tiles is None

    @property
    def needs_embedding(self) -> bool:
        return self.bag_folder is not None and self.bag is None

    @property
    def needs_selection(self) -> bool:
        return self.selection_folder is not None and self.selection is None

    def embedded(self) -> "EmbeddedSlide | None":
        if self.tiles_folder and self.tiles and self.bag_folder and self.bag and not self.failure:
            return EmbeddedSlide(**vars(self))
        return None


@dataclass(frozen=True, kw_only=True)
class EmbeddedSlide(StoredSlide):
    """A slide that is ready for the models."""

    tiles_folder: Path
    tiles: TilesRecord
    bag_folder: Path
    bag: BagRecord

    @property
    def key(self) -> str:
        return self.bag_folder.name

    @property
    def tiles_file(self) -> Path:
        """With the positions of the tiles in its bag."""
        is_part = self.n_sampled or self.whole_folder not in (None, self.bag_folder)
        return (self.bag_folder if is_part else self.tiles_folder) / TILES_FILE

    def grid_numbers(self) -> np.ndarray:
        """The numbers that its bag's tiles have among all of its tiles."""
        if self.selection_folder:
            return np.load(self.selection_folder / KEPT_FILE)
        return np.arange(self.bag.n_tiles)

    @property
    def has_pixels(self) -> bool:
        """Whether its tiles can be shown."""
        return self.tiles.info is not None and self.tiles.has_positions


def look_up(
    layout: Layout,
    slide: Slide,
    tiles: TileSettings,
    encoder: Encoder | None,
    tiling_version: int = TILING_VERSION,
) -> StoredSlide:
    if not slide.contents:
        return StoredSlide(**vars(slide))
    contents = [content.digest for content in slide.contents]
    if slide.features:
        tiles_key = _import_key(layout, contents, tiles.assume_mpp)
    else:
        whole = tiles.model_copy(update={"max_per_slide": None})
        tiles_key = fingerprint(tiling_version, contents, whole)
    tiles_folder = layout.output("tiles", tiles_key)
    tiled = TilesRecord.load(tiles_folder)
    stored = StoredSlide(**vars(slide), tiles_folder=tiles_folder, tiles=tiled)
    if tiled is None or tiled.failure or not (encoder or slide.features):
        return stored
    bag_folder = bag_output(layout, tiled, None if slide.features else encoder)
    if (most := tiles.max_per_slide) and most < tiled.n_tiles and not slide.features:
        # Its name starts as the whole bag's does, by which other samples find it.
        bag_folder = bag_folder.with_name(f"{bag_folder.name}-{most}")
        stored = replace(stored, n_sampled=most)
    return replace(stored, bag_folder=bag_folder, bag=BagRecord.load(bag_folder))


def _import_key(layout: Layout, contents: list[str], assume_mpp: float | None) -> str:
    """What the first release read whole keeps its key, so that its models go on predicting."""
    key = fingerprint(IMPORT_VERSION, contents, assume_mpp)
    if (first := TilesRecord.load(layout.output("tiles", key))) and not first.failure:
        is_older_stamp = first.extractor and not (first.has_positions or first.tile_um)
        lacks_mpp = len(contents) > 1 and (first.info or {}).get("mpp") in (None, assume_mpp)
        if not (is_older_stamp or lacks_mpp):
            return key
    return fingerprint(key, "read anew")


def numbers_in(bag: Path, n_tiles: int) -> np.ndarray:
    """Which of a slide's tiles were embedded into that folder."""
    return np.load(bag / KEPT_FILE) if (bag / KEPT_FILE).exists() else np.arange(n_tiles)


def describe_unplaced(reasons: Mapping[str, str | None]) -> str:
    """For each reason, the slides whose feature files' positions it makes unusable."""
    return " ".join(
        f"{listing((s for s, own in reasons.items() if own == reason), 3)}: {reason}"
        for reason in dict.fromkeys(filter(None, reasons.values()))
    )


def selected(layout: Layout, slide: StoredSlide, rule: object) -> StoredSlide:
    """The slide with only the tiles that its outlines and the `rule` leave, as far as known."""
    if not (slide.bag and slide.bag_folder) or slide.failure:
        return slide
    whole, n_tiles = slide.bag_folder, slide.bag.n_tiles
    # The scan can place a feature file's tiles, and its annotations, though it changes no vector.
    placed = slide.features and slide.tiles_folder and slide.tiles_folder.name
    folder = layout.output("selections", fingerprint(whole.name, placed, slide.outlines, rule))
    record = SelectionRecord.load(folder)
    slide = replace(slide, whole_folder=whole, selection_folder=folder, selection=record)
    if record is None or record.failure:
        return replace(slide, bag_folder=None, bag=None)
    if record.n_tiles == n_tiles:
        return slide
    part = layout.output("embeddings", fingerprint(whole.name, placed, record.kept))
    return replace(slide, bag_folder=part, bag=BagRecord.load(part))


def bag_output(layout: Layout, tiles: TilesRecord, encoder: Encoder | None) -> Path:
    """Keyed by the tiles themselves, so a setting that leaves them as they are embeds nothing."""
    recipe = (READER_VERSION, EMBEDDING_VERSION, encoder.identity()) if encoder else IMPORT_VERSION
    if encoder and encoder.resize_px <= tiles.corrected_up_to_px:
        # A study may hold embeddings of the same tiles, made from the wrong pixels.
        return layout.output("embeddings", fingerprint(tiles.grid, recipe, "corrected"))
    return layout.output("embeddings", fingerprint(tiles.grid, recipe))


def slide_row(slide: StoredSlide, target: Target | None) -> dict[str, Any]:
    """As the `slides` table has it."""
    entry, tiles = slide.entry, slide.tiles
    label = target.stored(entry.label) if target and entry.label is not None else {}
    return {
        "slide_id": slide.id,
        "patient_id": entry.patient_id,
        "label": None,
        **label,
        "status": "excluded" if entry.excluded else "failed" if slide.failure else "ok",
        "reason": entry.excluded or slide.failure,
        "mpp": tiles.info["mpp"] if tiles and tiles.info else None,
        "n_tiles": (slide.selection or tiles).n_tiles if tiles and not slide.failure else None,
        "n_unsampled": slide.selection and slide.selection.n_unsampled,
        "n_outside": slide.selection and slide.selection.n_outside,
        "n_excluded": slide.selection and slide.selection.n_excluded,
        "site": entry.site,
        "focus": tiles and tiles.focus,
        "ink": tiles and tiles.ink,
        "n_inked": tiles and tiles.n_inked,
        "n_blurred": tiles and tiles.n_blurred,
    }
