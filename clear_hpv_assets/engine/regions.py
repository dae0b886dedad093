"""A cohort's annotation files: matching them to its slides, and keeping their outlines."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clear_hpv_assets.cohorts.classes import describe_counts
from clear_hpv_assets.cohorts.ids import grouped, match_slides
from clear_hpv_assets.cohorts.roster import Entry
from clear_hpv_assets.cohorts.text import read_text
from clear_hpv_assets.cohorts.values import did_you_mean
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.slide import TILES_FILE, Slide, StoredSlide
from clear_hpv_assets.errors import SlideError, UserError, listing
from clear_hpv_assets.regions.settings import RegionSettings, class_key
from clear_hpv_assets.sources import walk
from clear_hpv_assets.store.files import read_json, write_json
from clear_hpv_assets.store.fingerprints import digests, fingerprint
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import is_finished, writing_output

if TYPE_CHECKING:
    from clear_hpv_assets.regions.outlines import Outlines

SUFFIXES = (".geojson", ".json", ".xml")
MOST_BYTES = 10**9
UNANNOTATED = "no annotation file"
NO_POSITIONS = (
    "Annotations need the tiles' positions, which these features lack. Use .h5 files that have "
    "`coords`, and with STAMP's set `slides` too."
)
_OUTLINES_FILE, _CLASSES_FILE = "outlines.json", "classes.json"


def annotation_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(
            f"{folder} is not a folder. Set `regions.folder` to the folder of annotation files."
        )
    found = (file for files in walk(folder, SUFFIXES, lambda *_: False) for file in files)
    return [file for file in found if file.suffix.lower() in SUFFIXES]


def find_annotations(folder: Path, slide_ids: Collection[str]) -> dict[str, Path]:
    """By slide id. A file may be named as its slide with or without the slide's extension."""
    files = annotation_files(folder)
    slides_of = match_slides((file.stem for file in files), slide_ids)
    by_slide: dict[str, Path] = {}
    for file in files:
        if len(own := slides_of.get(file.stem, [])) > 1:
            raise UserError(
                f"The name of {file} fits several slides: {listing(own)}. Outlines belong to one "
                "scan, so give the file that slide's whole name."
            )
        for slide_id in own:
            if by_slide.setdefault(slide_id, file) != file:
                raise UserError(
                    f"{by_slide[slide_id]} and {file} both annotate {slide_id!r}. Keep one."
                )
    if slide_ids and not by_slide:
        has = f" It holds {listing((file.name for file in files), 3)}." if files else ""
        raise UserError(
            f"{folder} holds no .geojson or .xml file that is named as a slide, such as "
            f"{min(slide_ids)}.geojson.{has} Rename the files, or correct `regions.folder`."
        )
    return by_slide


def excluding_unannotated(
    entries: Iterable[Entry], settings: RegionSettings | None, files: Mapping[str, Path]
) -> list[Entry]:
    if not (settings and settings.needs_files):
        return list(entries)
    reason = f"{UNANNOTATED} in {settings.folder.name}"
    return [
        e if e.slide_id in files else replace(e, excluded=e.excluded or reason) for e in entries
    ]


def with_outlines(
    layout: Layout, slides: list[Slide], settings: RegionSettings | None, files: Mapping[str, Path]
) -> list[Slide]:
    """Each slide with the fingerprint of its stored outlines, or with its file's fault."""
    if settings is None:
        return slides
    own = {slide.id: files[slide.id] for slide in slides if slide.contents and slide.id in files}
    contents = dict(zip(own, digests(layout, [[file] for file in own.values()], True), strict=True))
    keys, problems = {}, {}
    for slide_id, file in own.items():
        key = fingerprint(graph.OUTLINES.version, str(contents[slide_id]), file.name)
        try:
            _store(layout.output("outlines", key), file)
            keys[slide_id] = key
        except UserError as error:
            problems[slide_id] = str(error)
    classes = count_classes(layout, keys.values())
    _refuse_absent(settings, classes, list(problems.values()))
    for slide_id, key in keys.items() if settings.keep else ():
        drawn = count_classes(layout, [key])
        if set(map(class_key, drawn)).isdisjoint(map(class_key, settings.keep)):
            problems[slide_id] = (
                f"{own[slide_id].name} has no area of {' or '.join(settings.keep)}, but "
                f"{listing(map(repr, drawn)) or 'none at all'}. Draw one, or remove the file."
            )
    return [
        Slide(s.entry, problem=problems[s.id], last_seen=s, outlines=keys.get(s.id))
        if s.id in problems
        else replace(s, outlines=keys.get(s.id))
        for s in slides
    ]


def count_classes(layout: Layout, keys: Iterable[str]) -> Counter[str]:
    """In how many of those outlines each class is drawn, under its first spelling."""
    files = (read_json(layout.output("outlines", key) / _CLASSES_FILE) for key in keys)
    names = (spelt[0] for own in files for spelt in grouped(own, class_key).values())
    return Counter({spelt[0]: len(spelt) for spelt in grouped(names, class_key).values()})


def load_outlines(layout: Layout, key: str) -> "Outlines":
    from clear_hpv_assets.regions.outlines import Outlines

    return Outlines(**read_json(layout.output("outlines", key) / _OUTLINES_FILE))


def choose_tiles(
    slide: StoredSlide, outlines: "Outlines", settings: RegionSettings
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The numbers of the tiles that are left, and by class, which of all its tiles lie in it."""
    from clear_hpv_assets.regions.outlines import chosen
    from clear_hpv_assets.slides.opening import SlideInfo
    from clear_hpv_assets.store.bags import read_positions

    assert slide.tiles and slide.tiles_folder
    if not slide.tiles.has_positions:
        raise SlideError(NO_POSITIONS)
    bounds = SlideInfo(**slide.tiles.info).bounds if slide.tiles.info else None
    inside = outlines.tiles_inside(*read_positions(slide.tiles_folder / TILES_FILE), bounds)
    if not len(left := np.flatnonzero(chosen(inside, settings, slide.tiles.n_tiles))):
        raise SlideError(
            f"By {outlines.file}, none of its tiles has its centre {settings}. Correct the "
            "annotations, or remove the slide."
        )
    return left, inside


def _store(folder: Path, file: Path) -> None:
    if not is_finished(folder):
        from clear_hpv_assets.regions.formats import parse_outlines  # SciPy is slow to load.

        outlines = parse_outlines(file.name, read_text(file, MOST_BYTES))
        with writing_output(folder) as partial:
            write_json(partial / _OUTLINES_FILE, asdict(outlines))
            write_json(partial / _CLASSES_FILE, list(outlines.areas))


def _refuse_absent(settings: RegionSettings, classes: Counter[str], problems: list[str]) -> None:
    """A slip in `drop` would otherwise leave everything in."""
    for key in ("keep", "drop"):
        for name in getattr(settings, key):
            if class_key(name) not in map(class_key, classes):
                found = f"the classes {describe_counts(classes)}" if classes else "no drawn area"
                unread = f" {len(problems)} cannot be read: {problems[0]}" if problems else ""
                raise UserError(
                    f"`regions.{key}` names {name!r}, but the files in {settings.folder} have "
                    f"{found}.{did_you_mean(name, classes)}{unread or ' Correct it.'}"
                )
