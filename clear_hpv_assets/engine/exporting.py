"""A cohort's published model as one file, which holds nothing of any patient."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path

from clear_hpv_assets.concepts.settings import in_leading_order
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.plan import Published, Unit
from clear_hpv_assets.explainer import CONCEPTS_FILE, HAZARDS_FILE, PREDICTORS_FILE, WEIGHTS_FILE
from clear_hpv_assets.features.catalog import CATALOG
from clear_hpv_assets.model.alignments import ALIGNMENT_FILE
from clear_hpv_assets.model.card import Card, ConceptCard, HeldOut
from clear_hpv_assets.model.file import fold_folder, write_model_file
from clear_hpv_assets.report import answer
from clear_hpv_assets.report.results import Results, Scorecard
from clear_hpv_assets.report.slide_queries import concept_predictors
from clear_hpv_assets.report.wording import MODEL, REFERENCES

_FOLD_PARTS = {
    WEIGHTS_FILE: graph.MODELS,
    CONCEPTS_FILE: graph.CENTROIDS,
    PREDICTORS_FILE: graph.PREDICTIONS,
    HAZARDS_FILE: graph.PREDICTIONS,
}
_ALWAYS = (
    "For research use only. It is no basis for a patient's care.",
    "All figures come from one cohort. Test it on your own scanners, stains and patients.",
    "Its probability is not calibrated: it was trained as if both classes were equally common.",
    "The file names no patient, so nothing can check that yours were not among them.",
)


def export_model(model: Published, card: Card, path: Path, pictures: Mapping[str, bytes]) -> None:
    backbone = Unit(card.backbone)
    files = {ALIGNMENT_FILE: model.folder(graph.ATLAS, backbone) / ALIGNMENT_FILE}
    for name, output in _FOLD_PARTS.items():
        for fold, folder in enumerate(model.folders(output, backbone)):
            files[f"{fold_folder(fold)}/{name}"] = folder / name
    parts = {name: file.read_bytes() for name, file in files.items() if file.exists()}
    write_model_file(path, card, parts | dict(pictures))


def model_card(model: Published, results: Results, backbone: str, with_names: bool = True) -> Card:
    cohort, encoder = model.cohort, model.snapshot.encoder
    assert cohort.labels
    entries = [slide.entry for slide in model.embedded.values()]
    positive, negative = (
        len({entry.patient_id for entry in entries if entry.label is side})
        for side in (True, False)
    )
    concepts = results.concepts(backbone)
    shown = [MODEL, *concept_predictors(list(concepts))]
    cards = [
        card
        for card in results.joint_scorecards(backbone, "patient")
        if card.predictor in shown or card.predictor.method in REFERENCES
    ]
    tally = answer.Tally(positive, negative, 0, len(entries))
    leading = next(iter(concepts.values()), [])
    known = CATALOG.get(model.features.encoder or "")
    return Card(
        made_by=f"CLEAR-HPV {version('clear-hpv')}",
        cohort=cohort.name,
        label=cohort.labels.label,
        positive=model.class_names[0],
        negative=model.class_names[1],
        outcomes=tuple(cohort.outcomes),
        n_slides=len(entries),
        n_positive_patients=positive,
        n_negative_patients=negative,
        n_sites=len({entry.site for entry in entries if entry.site}),
        held_out=tuple(_held_out(cards)),
        concepts=tuple(
            ConceptCard(
                method=method,
                concept=each.id,
                name=each.name if with_names else None,
                stability=each.stability,
            )
            for method in in_leading_order(concepts)
            for each in concepts[method]
        ),
        limits=(
            *([] if answer.tells_apart(cards[0], tally) else ["It is not shown to beat chance."]),
            *(sentence for beats, sentence in answer.against_references(cards) if not beats),
            *answer.cautions(results.subject, cards[0], tally, leading),
            *_ALWAYS,
        ),
        backbone=backbone,
        n_folds=model.n_folds,
        features=model.features,
        encoder=encoder,
        encoder_licence=known.licence if known else "ask its makers",
        tiles=cohort.tiles.model_copy(update={"assume_mpp": None}),
        training=cohort.training,
        discovery=cohort.concepts,
        seed=cohort.seed,
    )


def _held_out(cards: list[Scorecard]) -> Iterator[HeldOut]:
    for card in cards:
        auc, is_model = card.metrics["auc"], card.predictor == MODEL
        reads_concepts = not is_model and card.predictor.method not in REFERENCES
        yield HeldOut(
            predictor=card.predictor.title,
            auc=auc.value,
            auc_low=auc.low,
            auc_high=auc.high,
            sensitivity=card.metrics["recall"].value if is_model else None,
            specificity=card.metrics["specificity"].value if is_model else None,
            agreement=card.metrics["agreement"].value if reads_concepts else None,
        )
