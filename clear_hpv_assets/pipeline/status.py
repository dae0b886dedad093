"""What a cohort needs next. The command line, the sensor and the schedule all ask here."""

from dataclasses import dataclass
from enum import Enum

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.pipeline.intake import load_intake
from clear_hpv_assets.pipeline.names import names_output
from clear_hpv_assets.pipeline.plan import UNIT_STEPS, Plan
from clear_hpv_assets.pipeline.survey import definition_key, list_files, open_cohort
from clear_hpv_assets.report.version import REPORT_VERSION
from clear_hpv_assets.store.files import read_json
from clear_hpv_assets.store.fingerprints import fingerprint, stamp
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import changed_files, edition, is_finished
from clear_hpv_assets.store.publication import Publication, load_publication
from clear_hpv_assets.store.registry import registry_identity

REPORT_RECORD = "report.json"


class Stage(Enum):
    """Each is a Dagster job."""

    PREPARE = "prepare"
    FOLDS = "folds"
    REPORT = "report"


@dataclass(frozen=True)
class Need:
    stage: Stage | None
    """None while an external cohort waits for its training cohort."""
    reason: str
    key: str = ""
    """Equal as long as running that stage again would go the same way."""
    n_folds: int = 0
    has_results: bool = False
    """Whether the published results are current, and only what follows them is not."""
    is_broken: bool = False


def next_need(layout: Layout, name: str, look_at_files: bool) -> Need | None:
    """None if the cohort is up to date. It writes nothing and reads no slide.

    Without `look_at_files`, the slide folders count as unchanged: they may be large and far away.
    """
    try:
        return _next_need(layout, name, look_at_files)
    except UserError as error:
        files = [path for stem, path in cohort_files(layout.cohorts).items() if stem == name]
        return Need(
            Stage.PREPARE, str(error), fingerprint(str(error), stamp(files)), is_broken=True
        )


def in_running_order(layout: Layout, names: list[str]) -> list[str]:
    """With the cohorts that score them, training cohorts first."""
    trained: dict[str, None] = {}
    scored: dict[str, None] = {}
    for name in names:
        try:
            training = open_cohort(layout, name).scored_by
        except UserError:
            training = None
        trained[training or name] = None
        if training:
            scored[name] = None
    return [*trained, *scored]


def registry_output(layout: Layout, publication: Publication) -> str:
    steps = [publication.folders[step] for step in ("predictions", "atlas")]
    return f"registry/{fingerprint(publication.cohort, registry_identity(layout), steps)}"


def report_key(plan: Plan, publication: Publication) -> str:
    names = (plan.training.publication if plan.training else publication).folders["names"]
    return fingerprint(REPORT_VERSION, publication.key, edition(plan.metrics), names)


def scans_stamp(plan: Plan) -> str:
    """Changes when a slide that the report takes pictures from goes away or comes back."""
    plans = [plan, *(Plan.load(plan.layout, name) for name in [plan.cohort.scored_by] if name)]
    members = (member for each in plans for member in each.intake.members)
    return stamp(file for member in members if member.slide for file in member.slide.source.files)


def report_is_of_other_concepts(layout: Layout, name: str, training: Publication) -> bool:
    """Whether a concept's number in that cohort's report means another concept today."""
    drawn = read_json(layout.states / name / REPORT_RECORD, {})
    return layout.report(name).exists() and drawn.get("atlas") != training.folders["atlas"]


def _next_need(layout: Layout, name: str, look_at_files: bool) -> Need | None:
    cohort = open_cohort(layout, name)
    key = definition = definition_key(cohort)
    if cohort.scored_by:
        ahead = next_need(layout, cohort.scored_by, look_at_files=False)
        if ahead and not ahead.has_results:
            return Need(None, f"waits for {cohort.scored_by}")
        training = load_publication(layout, cohort.scored_by)
        key = fingerprint(definition, training and training.key)

    files = list_files(cohort) if look_at_files else None
    intake = load_intake(layout.states / name)
    if intake is None:
        return Need(Stage.PREPARE, "not run yet", key)
    if intake.definition != definition:
        return Need(Stage.PREPARE, "its settings or a table have changed", key)
    if files and files.key() != intake.listing:
        gone = sum(
            bool(m.contents) for m in intake.members if m.entry.slide_id not in files.primary
        )
        reason = f"{gone} of its slides are gone" if gone else "slides were added or replaced"
        return Need(Stage.PREPARE, reason, key)

    plan = Plan(layout, intake)
    if look_at_files and (again := sum(slide.lacked_memory for slide in plan.slides)):
        return Need(Stage.PREPARE, f"{again} of its slides lacked memory, and can try again", key)
    if waiting := sum(slide.needs_tiles or slide.needs_embedding for slide in plan.slides):
        return Need(Stage.PREPARE, f"{waiting} of its slides to embed", key)
    if not (is_finished(plan.prepared) and is_finished(plan.splits)):
        return Need(Stage.PREPARE, "its folds are to be made", key)
    lacking = {u.fold for u in plan.units for s in UNIT_STEPS if not is_finished(getattr(u, s))}
    if lacking:
        reason = f"{len(lacking)} of {len(plan.folds)} folds to compute"
        return Need(
            Stage.FOLDS, reason, fingerprint(Stage.FOLDS, plan.metrics.name), len(plan.folds)
        )
    return _after_folds(plan)


def _after_folds(plan: Plan) -> Need | None:
    layout, name = plan.layout, plan.cohort.name
    shown = load_publication(layout, name)
    key = fingerprint(plan.metrics.name, stamp([layout.names(plan.cohort.scored_by or name)]))
    if shown is None or shown.key != plan.metrics.name or not shown.is_whole(layout):
        return Need(Stage.REPORT, "its metrics are to be computed", key)
    if not plan.training:
        if shown.folders["names"] != [f"names/{names_output(layout, shown).name}"]:
            return Need(Stage.REPORT, "its concepts' names have changed", key)
        if shown.folders.get("registry") != [registry_output(layout, shown)]:
            return Need(Stage.REPORT, "its models are to be registered", key, has_results=True)
    drawn = read_json(layout.states / name / REPORT_RECORD, {})
    folder = layout.report(name).parent
    if drawn.get("key") != report_key(plan, shown) or changed_files(folder, drawn["sizes"]):
        return Need(Stage.REPORT, "its report is to be drawn", key, has_results=True)
    if drawn["lacks_pictures"] and drawn["scans"] != (scans := scans_stamp(plan)):
        key = fingerprint(key, scans)
        return Need(Stage.REPORT, "its report lacks pictures of slides", key, has_results=True)
    return None
