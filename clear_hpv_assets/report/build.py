"""A cohort's report, in three steps: plan it, run its jobs anywhere, and finish it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import duckdb

from clear_hpv_assets.report.examples import ExampleJob, plan_examples
from clear_hpv_assets.report.pages import slide_folder
from clear_hpv_assets.report.results import Results
from clear_hpv_assets.report.slide_jobs import PageJob, drawn_files, plan_pages
from clear_hpv_assets.report.slide_queries import slide_views
from clear_hpv_assets.report.subject import Subject


@dataclass(frozen=True)
class ReportPlan:
    slide_jobs: list[PageJob | ExampleJob]
    n_pages: int
    """How many slide pages those jobs write."""


@dataclass(frozen=True)
class ReportSummary:
    headline: str
    pictures: dict[str, Path]
    """Small PNG files, by title."""
    lacks_pictures: bool
    """Whether a slide could not be read for one."""


def plan_report(
    connection: duckdb.DuckDBPyConnection, subject: Subject, folder: Path, thumbnails: Path
) -> ReportPlan:
    """Jobs for the slide pages and example tiles that are missing from `folder` or out of date."""
    results = Results(connection, subject)
    pages = plan_pages(results, folder)
    jobs: list[PageJob | ExampleJob] = [*pages, *plan_examples(results, folder, thumbnails)]
    return ReportPlan(jobs, n_pages=sum(len(job.views) for job in pages))


def draw_slides(job: PageJob | ExampleJob) -> None:
    job.run()


def finish_report(
    connection: duckdb.DuckDBPyConnection, subject: Subject, folder: Path
) -> ReportSummary:
    """Write the cohort's own pages, and remove all that no longer belongs to the report."""
    # Workers import this module for `draw_slides`, and have no use for matplotlib.
    from clear_hpv_assets.report.cohort_pages import CohortPages

    results = Results(connection, subject)
    views = slide_views(results)
    pages = CohortPages(results, views, folder)
    headline = pages.write()
    kept = pages.files | {folder / slide_folder(view.slide_id) for view in views}
    kept |= {file for view in views for file in drawn_files(folder, view.slide_id)}
    _remove_others(folder.resolve(), {file.resolve() for file in kept})
    return ReportSummary(headline, pages.pictures, not all(map(Path.exists, kept)))


def _remove_others(folder: Path, kept: set[Path]) -> None:
    holders = {parent for path in kept for parent in path.parents}
    entries = list(folder.iterdir())
    while entries:
        if (entry := entries.pop()) in kept:
            continue
        if entry in holders:
            entries += entry.iterdir() if entry.is_dir() else []
        elif entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
