"""Every step, declared once.

Fingerprints, Dagster's assets, dependencies and data versions, `status`, `clean` and the manual's
table of what a change redoes all follow from this. A step's code is `steps/<name>.py`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from clear_hpv_assets.concepts.settings import ATLAS as SHARED_METHOD
from clear_hpv_assets.concepts.settings import CONCEPTS_VERSION
from clear_hpv_assets.engine.checks import Check
from clear_hpv_assets.engine.curation import stored_exclusion
from clear_hpv_assets.engine.slide import EmbeddedSlide
from clear_hpv_assets.features.settings import EMBEDDING_VERSION
from clear_hpv_assets.mil.settings import TRAINING_VERSION
from clear_hpv_assets.report.version import REPORT_VERSION
from clear_hpv_assets.settings import FINGERPRINTING
from clear_hpv_assets.slides.settings import TILING_VERSION
from clear_hpv_assets.store import schemas
from clear_hpv_assets.store.fingerprints import digest
from clear_hpv_assets.store.registry import registry_identity

if TYPE_CHECKING:
    from clear_hpv_assets.engine.plan import Plan, Unit

RESULTS_VERSION = 4
"""Raise it whenever the same models give other splits, predictions, alignments or metrics."""


class Stage(Enum):
    """Each is a Dagster job, because a job cannot span two ways of partitioning."""

    PREPARE = "From a cohort file to embeddings and folds."
    FOLDS = "Models, concepts and predictions, for all folds in one run."
    REPORT = "Aligned concepts, metrics, registered models and the report."

    @property
    def group(self) -> str:
        return "results" if self is Stage.REPORT else self.name.lower()


@dataclass(frozen=True, eq=False)
class Output:
    """Folders under `results/outputs/<kind>`, each named by a fingerprint of all that shapes it."""

    kind: str
    per: Literal["cohort", "backbone", "fold"] = "cohort"
    version: int = RESULTS_VERSION
    made_from: tuple["Output", ...] = ()
    settings: tuple[str, ...] = ()
    """Keys of the cohort file."""
    reads: Callable[["Plan", "Unit"], object] = lambda plan, unit: None
    """Whatever else shapes it. Naming no more than that is what lets cohorts share work."""
    if_external: Literal["own", "borrowed", "follows"] = "own"
    """A `borrowed` one is the training cohort's, and one that `follows` is also made from that."""
    is_needed: Callable[["Plan"], bool] = lambda plan: True
    is_read_by_all_folds: bool = False
    located: Callable[["Plan"], Iterable[Path | None]] | None = None
    """For those that the snapshot names, such as each slide's."""


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    stage: Stage
    description: str
    to_do: str
    """How `status` says that it is out of date."""
    outputs: tuple[Output, ...]
    after: tuple["Step", ...] = ()
    """Steps that it reads, beyond those that its outputs are `made_from`."""
    table: schemas.Table | None = None
    checks: tuple[Check, ...] = ()
    kind: str = "parquet"

    @property
    def inputs(self) -> list["Step"]:
        read = {source for output in self.outputs for source in output.made_from}
        earlier = STEPS[: STEPS.index(self)]
        return [step for step in earlier if step in self.after or read.intersection(step.outputs)]

    @property
    def version(self) -> int:
        return self.outputs[0].version if self.outputs else REPORT_VERSION


def _bags(slides: Iterable[EmbeddedSlide]) -> list[tuple[str, str]]:
    return [(slide.id, slide.key) for slide in slides]


def _unplaced(plan: "Plan") -> list[object]:
    """The atlas reads each tile's neighbours, and a bag's key does not say whether it has any."""
    slides = [s.id for s in plan.embedded.values() if not s.tiles.has_positions]
    return [slides] if slides and SHARED_METHOD in plan.cohort.concepts.methods else []


def _whole_cohort(plan: "Plan", unit: "Unit") -> object:
    snapshot = plan.snapshot
    paths = {"slides", "features", "clam_run", "labels", "training_labels", "encoder"}
    paths |= {"model_file", "regions"}
    return (
        plan.cohort.model_dump(exclude=paths, context=FINGERPRINTING),
        (snapshot.encoder, snapshot.clinical, snapshot.target),
        (snapshot.clam_splits, {fold: each.digest for fold, each in snapshot.checkpoints.items()}),
        [(s.entry, s.failure, s.tiles_folder and s.tiles_folder.name) for s in plan.slides],
        _bags(plan.embedded.values()),
        [slide.selection_folder.name for slide in plan.slides if slide.selection_folder],
        snapshot.exclusions,
    )


def _labelled_bags(plan: "Plan", unit: "Unit") -> object:
    checkpoint, fold = plan.checkpoint(unit), plan.folds[unit.fold]
    sides = [[(s.key, s.entry.label) for s in plan.pick(side)] for side in (fold.train, fold.val)]
    return checkpoint and checkpoint.digest, sides, *plan.target.class_axis


def _labels_and_outcomes(plan: "Plan", unit: "Unit") -> object:
    entries = (slide.entry for slide in plan.training_side(unit.fold) + plan.held_out(unit.fold))
    return [(each.patient_id, each.label, each.site, each.outcomes, each.times) for each in entries]


def _bags_and_pixels(plan: "Plan", unit: "Unit") -> object:
    slides = plan.embedded.values()
    return _bags(slides), [(slide.has_pixels, slide.entry.patient_id) for slide in slides]


def _scored_by_all_folds(plan: "Plan", unit: "Unit") -> object:
    assert plan.scoring_model
    classifiers = [folder.name for folder in plan.scoring_model.folders(PREDICTIONS, unit)]
    return _bags_and_pixels(plan, unit), classifiers, *_unplaced(plan)


def _given_names(plan: "Plan", unit: "Unit") -> object:
    files = plan.layout.names(plan.cohort.name), plan.layout.reviews(plan.cohort.name)
    return [digest([file], whole=True) if file.exists() else None for file in files]


def _held_out_bags_and_merges(plan: "Plan", unit: "Unit") -> object:
    merges = [(m.tiles, m.first) for m in plan.snapshot.merges if m.backbone == unit.backbone]
    bags = (_bags(plan.held_out(fold)) for fold in range(len(plan.folds)))
    return [*bags, *merges, *_unplaced(plan)]


CLINICAL = Output(
    "clinical", located=lambda plan: [plan.layout.output("clinical", plan.snapshot.clinical)]
)
MODEL_FILE = Output(
    "model_files",
    located=lambda plan: plan.imported.folders_of_parts() if plan.imported else [],
)
OUTLINES = Output(
    "outlines",
    located=lambda plan: (
        plan.layout.output("outlines", s.outlines) for s in plan.snapshot.slides if s.outlines
    ),
)
EXCLUSIONS = Output(
    "exclusions",
    located=lambda plan: (
        stored_exclusion(plan.layout, each.file).parent for each in plan.snapshot.exclusions
    ),
)
SLIDES_STEP = Step(
    "slides",
    Stage.PREPARE,
    "The cohort file as it is now, and its slides or feature files with their patients and labels.",
    "its tables are to be read",
    (CLINICAL, MODEL_FILE, OUTLINES, EXCLUSIONS),
    table=schemas.SLIDES,
)

TILES = Output(
    "tiles",
    version=TILING_VERSION,
    settings=("tiles",),
    located=lambda plan: (s.tiles_folder for s in plan.slides),
)
TILES_STEP = Step(
    "tiles",
    Stage.PREPARE,
    "Each slide's tissue mask, and the tiles of one physical size that lie on tissue.",
    "it has slides to tile",
    (TILES,),
    after=(SLIDES_STEP,),
    table=schemas.TILES,
)

EMBEDDINGS = Output(
    "embeddings",
    version=EMBEDDING_VERSION,
    settings=("encoder",),
    located=lambda plan: (f for s in plan.slides for f in (s.whole_folder, s.bag_folder)),
)
SELECTIONS = Output(
    "selections",
    settings=("regions",),
    located=lambda plan: (slide.selection_folder for slide in plan.slides),
)
SLIDE_TABLE = Output("slides", reads=_whole_cohort)
EMBEDDINGS_STEP = Step(
    "embeddings",
    Stage.PREPARE,
    "Each tile's vector, from the encoder or from another tool's feature file. Annotations and "
    "excluded concepts then choose among the tiles.",
    "its slides are to be embedded or listed",
    (EMBEDDINGS, SELECTIONS, SLIDE_TABLE),
    after=(SLIDES_STEP, TILES_STEP),
    table=schemas.EMBEDDINGS,
    checks=(Check.EMBEDDINGS_COMPLETE,),
)

SPLITS = Output(
    "splits",
    made_from=(SLIDE_TABLE,),
    settings=("folds", "folds_by_site", "folds_from", "seed"),
    reads=lambda plan, unit: plan.shared_folds,
    if_external="follows",
)
SPLITS_STEP = Step(
    "splits",
    Stage.PREPARE,
    "Folds by patient, stratified by label. An external cohort is tested whole in every fold.",
    "its folds are to be made",
    (SPLITS,),
    table=schemas.SPLITS,
    checks=(Check.ENOUGH_SLIDES, Check.ONE_ENCODER, Check.PATIENTS_APART),
)

MODELS = Output(
    "models",
    "fold",
    TRAINING_VERSION,
    settings=("training", "seed"),
    reads=_labelled_bags,
    if_external="borrowed",
)
MODELS_STEP = Step(
    "mil_models",
    Stage.FOLDS,
    "Each fold's attention MIL models. An external cohort uses its training cohort's.",
    "to train",
    (MODELS,),
    after=(EMBEDDINGS_STEP, SPLITS_STEP),
    table=schemas.LOSSES,
    kind="pytorch",
)

ELBOWS = Output(
    "elbow",
    "fold",
    CONCEPTS_VERSION,
    made_from=(MODELS,),
    if_external="borrowed",
    is_needed=lambda plan: plan.cohort.concepts.k == "auto",
    is_read_by_all_folds=True,
)
SHARED_CONCEPTS = Output(
    "shared_concepts",
    "backbone",
    CONCEPTS_VERSION,
    made_from=(MODELS, ELBOWS),
    settings=("concepts", "seed"),
    reads=_held_out_bags_and_merges,
    if_external="borrowed",
    is_needed=lambda plan: SHARED_METHOD in plan.cohort.concepts.methods,
)
CENTROIDS = Output(
    "centroids",
    "fold",
    CONCEPTS_VERSION,
    made_from=(MODELS, ELBOWS, SHARED_CONCEPTS),
    settings=("concepts", "seed"),
    if_external="borrowed",
)
CENTROIDS_STEP = Step(
    "concept_centroids",
    Stage.FOLDS,
    "Concepts: one atlas for all folds, and each fold's own from its training set.",
    "to find concepts in",
    (CENTROIDS, ELBOWS, SHARED_CONCEPTS),
    after=(SPLITS_STEP,),
    table=schemas.CENTROIDS,
)

FRACTIONS = Output(
    "fractions",
    "fold",
    made_from=(MODELS, CENTROIDS),
    reads=lambda plan, unit: [*_bags(plan.held_out(unit.fold)), *_unplaced(plan)],
)
FRACTIONS_STEP = Step(
    "concept_fractions",
    Stage.FOLDS,
    "Each held-out slide's share of tiles, of attention and of the model's logit, by concept. "
    "The preview has the fold's own concept numbers; SQL has the aligned ones.",
    "to explain",
    (FRACTIONS,),
    after=(SPLITS_STEP,),
    table=schemas.FRACTIONS,
    checks=(Check.FRACTIONS_SUM_TO_ONE,),
)

PREDICTIONS = Output(
    "predictions",
    "fold",
    made_from=(CENTROIDS, FRACTIONS),
    settings=("outcomes",),
    reads=_labels_and_outcomes,
    if_external="follows",
)
PREDICTIONS_STEP = Step(
    "predictions",
    Stage.FOLDS,
    "Held-out scores of the backbone, of classifiers on the fractions, and of two references.",
    "to score",
    (PREDICTIONS,),
    after=(SPLITS_STEP,),
    table=schemas.PREDICTIONS,
)

ATLAS = Output(
    "atlas",
    "backbone",
    made_from=(MODELS, CENTROIDS),
    reads=_bags_and_pixels,
    if_external="borrowed",
)
ENSEMBLE = Output(
    "ensemble",
    "backbone",
    made_from=(MODELS, CENTROIDS, ATLAS),
    reads=_scored_by_all_folds,
    is_needed=lambda plan: plan.cohort.scored_by is not None,
)
ATLAS_STEP = Step(
    "concept_atlas",
    Stage.REPORT,
    "One numbering of the concepts for all folds, their stability, and example tiles. An "
    "external cohort is explained here by all folds together.",
    "its concepts are to be aligned",
    (ATLAS, ENSEMBLE),
    table=schemas.CONCEPTS,
)

CALIBRATION = Output(
    "calibration",
    made_from=(SPLITS, PREDICTIONS),
    settings=("operating_point", "covariates"),
    is_needed=lambda plan: plan.cohort.scored_by is None,
)
METRICS = Output(
    "metrics",
    made_from=(SPLITS, FRACTIONS, PREDICTIONS, ATLAS, ENSEMBLE, CALIBRATION),
    settings=("group_by", "regroup", "cut_at"),
    if_external="follows",
)
NAMES = Output("names", made_from=(ATLAS,), reads=_given_names, if_external="borrowed")
METRICS_STEP = Step(
    "metrics",
    Stage.REPORT,
    "Calibrated probabilities, and metrics by fold, over folds and by subgroup. It publishes all "
    "the cohort's results to SQL at once.",
    "its metrics or its concepts' names are to be published",
    (METRICS, NAMES, CALIBRATION),
    table=schemas.SUMMARY,
    checks=(Check.UP_TO_DATE,),
    kind="duckdb",
)

REPORT_STEP = Step(
    "report",
    Stage.REPORT,
    "Static pages for a pathologist, and one GeoJSON file per slide for QuPath.",
    "its report is to be drawn",
    (),
    after=(METRICS_STEP,),
    checks=(Check.UP_TO_DATE,),
    kind="matplotlib",
)

REGISTRY = Output(
    "registry",
    made_from=(METRICS,),
    reads=lambda plan, unit: registry_identity(plan.layout),
    is_needed=lambda plan: plan.cohort.scored_by is None,
)
REGISTRY_STEP = Step(
    "registered_models",
    Stage.REPORT,
    "The cohort's model, and each fold's, with concepts and classifiers, as MLflow versions.",
    "its models are to be registered",
    (REGISTRY,),
    table=schemas.MODELS,
    kind="mlflow",
)

STEPS = tuple(value for value in list(globals().values()) if isinstance(value, Step))
"""In running order."""
OUTPUTS = tuple(output for step in STEPS for output in step.outputs)
