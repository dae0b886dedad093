"""The slides that the viewer can show: a cohort's, or those that one model has predicted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from threading import RLock

import numpy as np

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.plan import Plan, Published, Unit
from clear_hpv_assets.engine.predicted import RECORD_FILE, predicted_by
from clear_hpv_assets.engine.slide import EMBEDDINGS_FILE, Content
from clear_hpv_assets.engine.snapshot import SNAPSHOT_FILE, load_published
from clear_hpv_assets.errors import UserError, listing
from clear_hpv_assets.report.results import Results, Row, grouped
from clear_hpv_assets.report.slide_queries import slide_views
from clear_hpv_assets.report.slide_view import SlideView
from clear_hpv_assets.report.subject import Subject
from clear_hpv_assets.report.tile_values import TileValues, tile_values
from clear_hpv_assets.steps.report import scan_of
from clear_hpv_assets.store.bags import read_positions
from clear_hpv_assets.store.fingerprints import stamp
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import load_publication, visible_publications
from clear_hpv_assets.store.views import connect, fetch_rows

PREDICTED = "predict:"
_EXAMPLES_OF_A_KIND = 4


@dataclass(frozen=True)
class Shelved:
    """A slide, without its tiles."""

    view: SlideView
    scan: Content | None
    bag: Path
    atlas: str
    """The fingerprint of the concepts that explain it."""


class Shelf(ABC):
    name: str
    training: str | None
    """The study's own cohort whose concepts these are."""
    slides: Mapping[str, Shelved]

    def slide(self, key: str) -> Shelved:
        if key not in self.slides:
            raise UserError(f"{self.name} has no results for a slide {key!r}.")
        return self.slides[key]

    @abstractmethod
    def positions(self, key: str) -> tuple[np.ndarray, int] | None:
        """Its tiles' top-left corners and their edge."""

    @abstractmethod
    def values(self, key: str) -> TileValues: ...


class CohortShelf(Shelf):
    def __init__(self, layout: Layout, name: str) -> None:
        visible = visible_publications(layout)
        publication = visible.get(name)
        snapshot = publication and load_published(layout, publication.prepared)
        if not (publication and publication.key and snapshot):
            raise UserError(f"The cohort {name!r} has no results. Run `clear-hpv run {name}`.")
        cohort = snapshot.cohort
        self.plan = Plan(layout, snapshot) if cohort.scored_by else Published.load(layout, name)
        self.name, self.training = name, None if cohort.model_file else cohort.scored_by or name
        self._connection = connect(layout, {n: visible[n] for n in {name, self.training or name}})
        embedded = self.plan.embedded
        scans = {(name, each.id): scan for each in embedded.values() if (scan := scan_of(each))}
        target, backbones = self.plan.target, cohort.backbones
        subject = Subject(layout, name, cohort.scored_by, target, backbones, {}, {}, "", scans)
        self.atlas = self.plan.folder(graph.ATLAS, Unit(backbones[0])).name
        self.slides = {
            slide.id: Shelved(view, slide.scan, slide.bag_folder / EMBEDDINGS_FILE, self.atlas)
            for view in slide_views(Results(self._connection, subject))
            if (slide := embedded.get(view.slide_id))
        }
        if not self.slides:
            raise self.plan.missing(graph.EMBEDDINGS_STEP)

    def positions(self, key: str) -> tuple[np.ndarray, int] | None:
        slide = self.plan.embedded[key]
        return read_positions(slide.tiles_file) if slide.tiles.has_positions else None

    def values(self, key: str) -> TileValues:
        return tile_values(self._connection.cursor(), self.name, self.slide(key).view)

    @cached_property
    def examples(self) -> dict[tuple[str, int], list[Row]]:
        """The atlas's tiles, by method and concept."""
        rows = fetch_rows(
            self._connection.cursor(),
            """SELECT method, concept, kind, slide_id, tile FROM concept_examples
               WHERE cohort = ? AND backbone = ? AND kind IN ('nearest', 'random') AND rank < ?
               ORDER BY kind, rank""",
            [self.name, self.plan.cohort.backbones[0], _EXAMPLES_OF_A_KIND],
        )
        shown = [row for row in rows if row["slide_id"] in self.slides]
        for key, own in grouped(shown, "slide_id").items():
            if positions := self.positions(key):
                for row in own:
                    row["place"] = place_of(self, key, positions, row["tile"])
        return grouped((row for row in shown if "place" in row), "method", "concept")


class PredictedShelf(Shelf):
    def __init__(self, layout: Layout, name: str) -> None:
        self._layout, self.name = layout, name
        found = predicted_by(layout, name.removeprefix(PREDICTED))
        self._kept = {Path(each.place).name: each for each in found}
        self.training = next((each.training for each in self._kept.values()), None)
        self.slides = {
            key: Shelved(
                replace(each.view, notices=each.notices),
                each.scan,
                layout.output("embeddings", each.bag) / EMBEDDINGS_FILE,
                each.atlas,
            )
            for key, each in self._kept.items()
        }

    def positions(self, key: str) -> tuple[np.ndarray, int] | None:
        size = self._kept[key].view.tile_size
        return (self._kept[key].arrays(self._layout)["xy"], size) if size else None

    def values(self, key: str) -> TileValues:
        arrays = self._kept[key].arrays(self._layout)
        concept = arrays[f"concept/{self.slide(key).view.explanations[0].method}"]
        return TileValues(concept, arrays["attention"], arrays["evidence"])


def place_of(shelf: Shelf, key: str, positions: tuple[np.ndarray, int], tile: int) -> Row:
    """All that the page needs to picture a tile, and to fly there."""
    (x, y), view = positions[0][tile].tolist(), shelf.slides[key].view
    own = {"cohort": shelf.name, "slide": key, "title": view.slide_id}
    return own | {"x": x, "y": y, "size": positions[1], "scan": view.scan and view.scan.key}


class Shelves:
    """Reads a shelf again only when its results have changed."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._lock = layout, RLock()
        self._read: dict[str, tuple[str, Shelf]] = {}
        self._published = lru_cache(64)(self._read_published)

    def names(self) -> list[str]:
        layout = self._layout
        cohorts = [name for name in cohort_files(layout.cohorts) if layout.report(name).exists()]
        cohorts.sort(
            key=lambda name: bool((own := load_publication(layout, name)) and own.scored_by)
        )
        records = layout.predicted_slides.glob(f"*/*/{RECORD_FILE}")
        places = (file.parent.relative_to(layout.predicted_slides) for file in records)
        models = {place.parent.name for place in places if (layout.predictions / place).exists()}
        return cohorts + [PREDICTED + model for model in sorted(models)]

    def version(self, name: str) -> str:
        layout = self._layout
        if name.startswith(PREDICTED):
            model = name.removeprefix(PREDICTED)
            return stamp(sorted((layout.predicted_slides / model).glob(f"*/{RECORD_FILE}")))
        # Every picture asks, so a file is parsed only once it has changed.
        key, training = self._published(name, stamp([layout.publication(name)]))
        paths = stamp([layout.states / name / SNAPSHOT_FILE])
        return f"{key} {paths} {training and self.version(training)}"

    def _read_published(self, name: str, _stamp: str) -> tuple[str | None, str | None]:
        own = load_publication(self._layout, name)
        return (own.key, own.scored_by) if own else (None, None)

    def __getitem__(self, name: str) -> Shelf:
        with self._lock:
            if name not in self._read and name not in self.names():
                known = listing(self.names()) or "nothing yet. Run `clear-hpv run`"
                raise UserError(f"There are no results of {name!r}. The viewer can show {known}.")
            version = self.version(name)
            if name not in self._read or self._read[name][0] != version:
                kind = PredictedShelf if name.startswith(PREDICTED) else CohortShelf
                self._read[name] = version, kind(self._layout, name)
            return self._read[name][1]

    def last_read(self, name: str) -> Shelf:
        """An external cohort has no results between its training cohort's run and its own."""
        return self._read[name][1] if name in self._read else self[name]

    def training_of(self, shelf: Shelf) -> CohortShelf | None:
        training = self[shelf.training] if shelf.training in self.names() else None
        return training if isinstance(training, CohortShelf) else None
