"""Showing a cohort's outputs in SQL."""

from collections.abc import Sequence
from dataclasses import replace

from duckdb import DuckDBPyConnection

from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.graph import Output, Step
from clear_hpv_assets.engine.plan import Plan
from clear_hpv_assets.engine.slide import EMBEDDINGS_FILE
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.database import publish
from clear_hpv_assets.store.publication import Publication, load_publication
from clear_hpv_assets.store.views import connect


def publication_up_to(plan: Plan, last: Step) -> Publication:
    steps = graph.STEPS[graph.STEPS.index(graph.SPLITS_STEP) : graph.STEPS.index(last) + 1]
    return _publication(plan, [output for step in steps for output in step.outputs])


def connect_to(plan: Plan, *outputs: Output) -> DuckDBPyConnection:
    """The views as they would be with only those outputs published."""
    shown = {plan.cohort.name: _publication(plan, outputs)}
    if training := plan.training_cohort:
        # Only its models are read, so its slides need not be whole.
        shown[training.name] = training.publication.of_slides([])
    return connect(plan.layout, shown)


def is_published(plan: Plan, step: Step) -> bool:
    shown = load_publication(plan.layout, plan.cohort.name)
    wanted = publication_up_to(plan, step).folders
    return shown is not None and all(shown.folders.get(kind) == wanted[kind] for kind in wanted)


def publish_up_to(plan: Plan, step: Step) -> None:
    """Earlier results stay on show, whole, until all of the new ones are there."""
    publication = publication_up_to(plan, step)
    shown = load_publication(plan.layout, plan.cohort.name)
    if shown and shown.key:
        if publication.key is None:
            return
        if shown.key == publication.key and shown.is_whole(plan.layout):
            publication = replace(publication, folders=shown.folders | publication.folders)
    publish(plan.layout, publication)


def _publication(plan: Plan, outputs: Sequence[Output]) -> Publication:
    root, slides = plan.layout.outputs, plan.embedded.values()
    tiles = {s.id: str(s.tiles_file.relative_to(root)) for s in slides}
    bags = {s.id: str(s.bag_folder.relative_to(root) / EMBEDDINGS_FILE) for s in slides}
    publication = Publication(
        plan.cohort.name,
        str(plan.folder(graph.SLIDE_TABLE).relative_to(root)),
        {schemas.TILES.name: tiles, schemas.EMBEDDINGS.name: bags},
        key=plan.folder(graph.METRICS).name if graph.METRICS in outputs else None,
    )
    for output in outputs:
        # The views take a training cohort's tables from its own publication. A file has none.
        is_own = output.if_external != "borrowed" or not plan.cohort.scored_by
        if output.is_needed(plan) and (is_own or (plan.imported and output is graph.NAMES)):
            publication = publication.showing(plan.layout, output.kind, plan.folders(output))
    if graph.NAMES in outputs and (model := plan.training_cohort):
        return replace(publication, scored_by=model.name, training_key=model.publication.key)
    return publication
