"""`clear-hpv name`."""

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.concepts.settings import in_leading_order
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.alignments import alignments_of
from clear_hpv_assets.engine.execution import execute
from clear_hpv_assets.engine.files import open_cohort
from clear_hpv_assets.engine.names import (
    Name,
    load_names,
    place_names,
    sampled_concepts,
    save_names,
    write_concepts,
)
from clear_hpv_assets.engine.plan import Plan, Published
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.status import in_running_order, next_need
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.store.database import publish
from clear_hpv_assets.store.files import read_json

_LONGEST_NAME = 80


def name_concept(
    runtime: Runtime, cohort: str, concept: int, name: str, method: str | None, backbone: str | None
) -> None:
    """Name a concept, or with an empty name take its name away, and draw the reports again."""
    layout = runtime.layout
    stated = open_cohort(layout, cohort)
    if stated.model_file:
        raise UserError(
            f"The concepts of {cohort!r} have their names from {stated.model_file}. Name them in "
            "the study that trained it, and export it again."
        )
    training = stated.scored_by or cohort
    with runtime.locking(training):
        model = Published.load(layout, training)
        drawn = read_json(layout.report_record(cohort), {})
        if (
            layout.report(cohort).exists()
            and drawn.get("atlas") != model.publication.folders["atlas"]
        ):
            raise UserError(
                f"The concepts have changed since the report of {cohort!r} was drawn. Run "
                f"`clear-hpv run {cohort}`, and take the number from the new report."
            )
        _give_name(model, backbone, method, concept, name)
        write_concepts(model)
        publish(layout, model.publication.showing(layout, "names", model.folders(graph.NAMES)))
    for each in in_running_order(layout, list(cohort_files(layout.cohorts))):
        need = next_need(layout, each, look_at_files=False)
        if need and need.has_results:
            execute(runtime, graph.REPORT_STEP, each)
        elif need and each in (training, cohort):
            runtime.display.say(f"The report of {each} will show it after the next run.")


def _give_name(
    plan: Plan, backbone: str | None, method: str | None, concept: int, name: str
) -> None:
    cohort = plan.cohort
    backbone = backbone or cohort.backbones[0]
    if backbone not in cohort.backbones:
        raise UserError(
            f"{cohort.name} has no backbone {backbone!r}: {', '.join(cohort.backbones)}."
        )
    alignments = alignments_of(plan, backbone)
    method = method or next(iter(in_leading_order(alignments)), "")
    if method not in alignments:
        raise UserError(f"{cohort.name} has no concepts by {method!r}: {', '.join(alignments)}.")
    if not 0 <= concept < (k := len(alignments[method].stability)):
        raise UserError(f"{cohort.name} has no concept {concept}. They count from 0 to {k - 1}.")
    name = " ".join(name.split())
    if len(name) > _LONGEST_NAME:
        raise UserError(f"That name has {len(name)} characters. Use at most {_LONGEST_NAME}.")

    names = load_names(plan)
    former = place_names(plan, names).get((backbone, method, concept))
    names = [each for each in names if each is not former]
    if name:
        tiles: dict[str, tuple[list[str], list[str]]] = {}
        for (grid, tile), own in sampled_concepts(plan, backbone, method).items():
            tiles.setdefault(grid, ([], []))[own != concept].append(str(tile))
        if not any(inside for inside, _ in tiles.values()):
            raise UserError(f"Concept {concept} of {cohort.name} holds no tiles. Name another.")
        joined = {grid: (" ".join(inside), " ".join(out)) for grid, (inside, out) in tiles.items()}
        names.append(
            Name(name=name, backbone=backbone, method=method, tiles=joined, is_for_atlas_too=False)
        )
    save_names(plan, names)
