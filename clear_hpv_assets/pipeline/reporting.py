"""The `report` step."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

from clear_hpv_assets.pipeline.plan import Plan
from clear_hpv_assets.pipeline.runtime import Runtime, Task
from clear_hpv_assets.pipeline.slide_outputs import MASK_FILE, OVERVIEW_FILE, Embedded
from clear_hpv_assets.pipeline.status import REPORT_RECORD, report_key, scans_stamp
from clear_hpv_assets.report.build import ReportSummary, draw_slides, finish_report, plan_report
from clear_hpv_assets.report.slide_view import Scan
from clear_hpv_assets.report.subject import Subject
from clear_hpv_assets.slides.opening import SlideInfo
from clear_hpv_assets.store.files import read_json, write_json
from clear_hpv_assets.store.outputs import changed_files
from clear_hpv_assets.store.publication import Publication, visible_publications
from clear_hpv_assets.store.views import connect

_LIBRARIES = ("clear-hpv", "torch", "timm", "scikit-learn", "openslide-python", "dagster", "duckdb")


def draw_report(runtime: Runtime, plan: Plan) -> tuple[ReportSummary, int]:
    """The summary, and how many slide pages were drawn."""
    layout, name = plan.layout, plan.cohort.name
    publication = visible_publications(layout).get(name)
    if publication is None or publication.key != plan.metrics.name:
        raise plan.missing("metrics")
    subject, folder = report_subject(plan, publication), layout.report(name).parent
    record = layout.states / name / REPORT_RECORD
    # Drawing keeps the files that are there, so the damaged ones go first.
    for damaged in changed_files(folder, read_json(record, {}).get("sizes", {})):
        (folder / damaged).unlink(missing_ok=True)
    record.unlink(missing_ok=True)
    scans = scans_stamp(plan)
    with connect(layout) as connection:
        to_draw = plan_report(connection, subject, folder, layout.results / "thumbnails")
        tasks = [Task(f"The report of {name}", partial(draw_slides, j)) for j in to_draw.slide_jobs]
        runtime.run("Drawing the report", tasks)
        summary = finish_report(connection, subject, folder)
    atlas = (plan.training.publication if plan.training else publication).folders["atlas"]
    files = filter(Path.is_file, folder.rglob("*"))
    write_json(
        record,
        {"key": report_key(plan, publication), "atlas": atlas}
        | {"lacks_pictures": summary.lacks_pictures, "scans": scans}
        | {"sizes": {str(file.relative_to(folder)): file.stat().st_size for file in files}},
    )
    return summary, to_draw.n_pages


def report_subject(plan: Plan, publication: Publication) -> Subject:
    cohort, encoder = plan.cohort, plan.intake.encoder
    # The training cohort's latest intake knows where its slides lie now.
    plans = [plan, Plan.load(plan.layout, cohort.scored_by)] if cohort.scored_by else [plan]
    classes = plan.intake if cohort.labels else plans[-1].intake
    shown = {"backbones", "training", "seed", "concepts"} | ({"tiles"} if encoder else set())
    n_folds = len(publication.folders["predictions"]) // len(cohort.backbones)
    settings = cohort.model_dump(mode="json", include=shown) | {"folds": n_folds}
    settings["encoder"] = encoder.name if encoder else "another tool's feature files"
    if cohort.labels:
        settings["label"] = cohort.labels.label
    if cohort.clam_run:
        settings["clam_run"] = f"its splits, and {len(plan.intake.checkpoints)} checkpoints"
    return Subject(
        layout=plan.layout,
        cohort=cohort.name,
        scored_by=cohort.scored_by,
        positive_name=classes.positive_name,
        negative_name=classes.negative_name,
        backbones=cohort.backbones,
        settings=settings,
        versions={library: version(library) for library in _LIBRARIES},
        fingerprint=str(publication.key),
        scans={
            (each.cohort.name, slide.id): scan
            for each in plans
            for slide in each.embedded.values()
            if (scan := scan_of(slide))
        },
    )


def scan_of(slide: Embedded) -> Scan | None:
    if not (slide.member.slide and slide.tiles.info):
        return None
    folder, tiled_here = slide.tiles_folder, slide.member.features is None
    return Scan(
        slide.member.slide.source.path,
        SlideInfo(**slide.tiles.info),
        key=folder.name,
        overview=folder / OVERVIEW_FILE if tiled_here else None,
        mask=folder / MASK_FILE if tiled_here else None,
    )
