"""Which slide pages are out of date, and the jobs that draw them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import numpy as np

from clear_hpv_assets.report.pages import slide_folder
from clear_hpv_assets.report.results import Results
from clear_hpv_assets.report.slide_page import write_slide
from clear_hpv_assets.report.slide_queries import shown, slide_views
from clear_hpv_assets.report.slide_view import SlideView
from clear_hpv_assets.report.version import REPORT_VERSION
from clear_hpv_assets.store.files import read_json, write_json
from clear_hpv_assets.store.fingerprints import fingerprint
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import Publication, visible_publications
from clear_hpv_assets.store.views import connect

_RECEIPT = ".drawn.json"
# A job pays for one connection and a few queries, and holds all of its slides' tiles.
_JOB_SLIDES, _JOB_TILES = 32, 500_000


@dataclass(frozen=True)
class PageJob:
    layout: Layout
    cohort: str
    report: Path
    views: tuple[SlideView, ...]
    stamps: tuple[str, ...]
    publications: Mapping[str, Publication]

    def run(self) -> None:
        with connect(self.layout, self.publications) as connection:
            connection.execute("SET threads = 1")
            views = with_tiles(connection, self.cohort, self.views)
        for view, stamp in zip(views, self.stamps, strict=True):
            folder = self.report / slide_folder(view.slide_id)
            (folder / _RECEIPT).unlink(missing_ok=True)
            files = write_slide(view, folder, self.cohort)
            names = [str(file.relative_to(folder)) for file in files]
            write_json(folder / _RECEIPT, {"stamp": stamp, "files": names})


def plan_pages(results: Results, report: Path) -> list[PageJob]:
    subject, views, stale = results.subject, slide_views(results), []
    tile_sums = _tile_sums(
        results, [each.method for view in views[:1] for each in view.explanations]
    )
    for view in views:
        # A slide that only moved is the same slide.
        content = replace(view, scan=None), view.scan and (view.scan.key, view.scan.info)
        stamp = fingerprint(REPORT_VERSION, subject.cohort, content, tile_sums.get(view.slide_id))
        receipt = read_json(report / slide_folder(view.slide_id) / _RECEIPT, {})
        whole = all(file.exists() for file in drawn_files(report, view.slide_id))
        if receipt.get("stamp") != stamp or not whole:
            stale.append((view, stamp))
    visible, jobs = visible_publications(subject.layout), []
    for batch in _batches(stale):
        own, stamps = zip(*batch, strict=True)
        shown = _showing_only(visible, subject.cohort, [view.slide_id for view in own])
        jobs.append(PageJob(subject.layout, subject.cohort, report, own, stamps, shown))
    return jobs


def _showing_only(
    visible: Mapping[str, Publication], cohort: str, slide_ids: list[str]
) -> dict[str, Publication]:
    """Views of every slide of the study would cost each job more than its pages do."""
    wanted = {visible[cohort].scored_by or cohort: [], cohort: slide_ids}
    return {name: visible[name].of_slides(own) for name, own in wanted.items()}


def drawn_files(report: Path, slide_id: str) -> list[Path]:
    """The files that a slide's page was given when it was last drawn."""
    folder = report / slide_folder(slide_id)
    return [folder / name for name in read_json(folder / _RECEIPT, {}).get("files", [])]


def _batches(stale: list[tuple[SlideView, str]]) -> Iterator[list[tuple[SlideView, str]]]:
    batch, n_tiles = [], 0
    for view, stamp in stale:
        batch.append((view, stamp))
        n_tiles += view.n_tiles
        if len(batch) == _JOB_SLIDES or n_tiles >= _JOB_TILES:
            yield batch
            batch, n_tiles = [], 0
    if batch:
        yield batch


def _tile_sums(results: Results, methods: list[str]) -> dict[str, int]:
    """For each slide, a checksum of its tiles' positions, concepts and attention."""
    rows = results.query(
        f"""SELECT slide_id, sum(checksum) AS total FROM (
                SELECT slide_id, hash(tile, x, y, size) AS checksum FROM tiles
                WHERE cohort = $cohort
                UNION ALL
                SELECT slide_id, hash(method, tile, concept, attention)
                FROM {shown("tile_concepts", results.external)} WHERE method IN $methods)
            GROUP BY ALL""",
        backbone=results.subject.backbones[0],
        methods=methods,
    )
    return {row["slide_id"]: row["total"] for row in rows}


def with_tiles(
    connection: duckdb.DuckDBPyConnection, cohort: str, views: Sequence[SlideView]
) -> list[SlideView]:
    values = {"cohort": cohort, "slides": [view.slide_id for view in views]}
    slides = "cohort = $cohort AND slide_id IN $slides"
    tiles = connection.execute(
        f"""SELECT list_position($slides, slide_id) - 1 AS slide, x, y, size FROM tiles
            WHERE {slides} AND x IS NOT NULL AND size IS NOT NULL ORDER BY slide, tile""",
        values,
    ).fetchnumpy()
    if len(tiles["slide"]) == 0:
        return list(views)

    methods = [each.method for each in views[0].explanations]
    concepts = connection.execute(
        f"""SELECT (list_position($slides, slide_id) - 1) * len($methods)
                   + list_position($methods, method) - 1 AS part, concept, attention
            FROM {shown("tile_concepts", external=views[0].held_out_by is None)}
            WHERE {slides} AND method IN $methods ORDER BY part, tile""",
        values | {"backbone": views[0].backbone, "methods": methods},
    ).fetchnumpy()

    parts = iter(_split(concepts, "part", len(views) * len(methods)))
    filled = []
    for view, own in zip(views, _split(tiles, "slide", len(views)), strict=True):
        explanations = tuple(
            replace(explanation, tile_concepts=part["concept"], attention=part["attention"])
            for explanation, part in zip(view.explanations, parts, strict=False)
        )
        if len(own["x"]):
            xy, size = np.column_stack([own["x"], own["y"]]), int(own["size"][0])
            view = replace(view, xy=xy, tile_size=size, explanations=explanations)
        filled.append(view)
    return filled


def _split(columns: dict, by: str, count: int) -> list[dict[str, np.ndarray]]:
    """The rows in which the sorted column `by` is 0, is 1, and so on."""
    ends = np.searchsorted(columns[by], np.arange(count + 1))
    return [
        {name: np.asarray(column[ends[i] : ends[i + 1]]) for name, column in columns.items()}
        for i in range(count)
    ]
