"""`clear-hpv export`."""

import io
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from clear_hpv_assets.engine.exporting import export_model, model_card
from clear_hpv_assets.engine.files import open_cohort
from clear_hpv_assets.engine.plan import Published
from clear_hpv_assets.engine.runtime import Runtime
from clear_hpv_assets.engine.status import next_need
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.model.card import Card
from clear_hpv_assets.model.file import SUFFIX, is_model_file
from clear_hpv_assets.report.examples import find_examples, travelling_name
from clear_hpv_assets.report.results import Results
from clear_hpv_assets.steps.report import report_subject
from clear_hpv_assets.store.files import atomic_path
from clear_hpv_assets.store.views import connect


def export(
    runtime: Runtime, cohort: str, file: Path, backbone: str | None, with_tiles: bool
) -> Card:
    layout, stated = runtime.layout, open_cohort(runtime.layout, cohort)
    if stated.scored_by:
        raise UserError(f"{cohort!r} has no model of its own: {stated.scored_by!r} scores it.")
    if not is_model_file(file) or file.is_dir():
        raise UserError(f"{file} cannot be a model file. Name a file that ends in {SUFFIX}.")
    with runtime.locking(cohort), connect(layout) as connection:
        model = Published.load(layout, cohort)
        backbone = backbone or model.cohort.backbones[0]
        if backbone not in model.cohort.backbones:
            known = ", ".join(model.cohort.backbones)
            raise UserError(f"{cohort} has no backbone {backbone!r}: {known}.")
        results = Results(connection, report_subject(model))
        card = model_card(model, results, backbone)
        pictures = dict(_pictures(results, card)) if with_tiles else {}
        if with_tiles and not pictures:
            raise UserError(f"{cohort!r} has no pictures of tiles, as it has no slides to show.")
        with atomic_path(file, durable=True) as partial:
            export_model(model, card, partial, pictures)
    if (need := next_need(layout, cohort, look_at_files=False)) and not need.has_results:
        runtime.display.say(f"This is the model of the last complete run. Since: {need.reason}.")
    return card


def _pictures(results: Results, card: Card) -> Iterator[tuple[str, bytes]]:
    wanted = [(card.backbone, each.method, "nearest") for each in card.concepts[:1]]
    for number, example in enumerate(find_examples(results)):
        if (example.backbone, example.method, example.kind) in wanted:
            tile, picture = example.draw(), io.BytesIO()
            assert isinstance(tile, Image.Image)
            tile.save(picture, "JPEG", quality=88)
            yield travelling_name(example.concept, number), picture.getvalue()
