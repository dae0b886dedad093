"""Every table, declared once. Its Parquet schema, its SQL view and its reference page follow."""

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    description: str


class Kind(Enum):
    """How a view is made from its files."""

    PLAIN = auto()
    ALIGNED = auto()
    """The files hold each fold's own concept numbers, and the view translates them."""
    PER_SLIDE = auto()
    """One file per slide, named by content. The view adds `slide_id`."""
    OPEN = auto()
    """The files hold further columns of the user's."""


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]
    kind: Kind = Kind.PLAIN
    of_model: bool = False
    """It describes the models, so an external cohort shows its training cohort's rows."""

    @property
    def stored_columns(self) -> tuple[Column, ...]:
        from_the_view = "slide_id" if self.kind is Kind.PER_SLIDE else None
        return tuple(column for column in self.columns if column.name != from_the_view)


def _text(name: str, description: str) -> Column:
    return Column(name, "VARCHAR", description)


def _integer(name: str, description: str) -> Column:
    return Column(name, "INTEGER", description)


def _number(name: str, description: str) -> Column:
    return Column(name, "DOUBLE", description)


def _flag(name: str, description: str) -> Column:
    return Column(name, "BOOLEAN", description)


_SLIDE = _text("slide_id", "the file's name without its extension")
_PATIENT = _text("patient_id", "the patient")
_TILE = _integer("tile", "the tile's number in its slide, from 0")
_FOLD = _integer("fold", "the fold's number, from 0")
_BACKBONE = _text("backbone", "the MIL model")
_METHOD = _text("method", "the concept method")
_WEIGHTING = _text("weighting", "`plain` or `attention`")
_CONCEPT = _integer("concept", "the concept's number, the same in every fold")
_TARGET = _text("target", "`label`, or an outcome's name")
_LEVEL = _text("level", "`slide` or `patient`")
_COUNT = _integer("n", "slides or patients scored")
_LABEL = _flag("label", "true if positive; NULL if unknown")
_PREDICTED = _flag("predicted", "score > cutoff")
_INTERVAL = (
    _number("ci_low", "95% interval, from resampled patients"),
    _number("ci_high", "upper end of that interval"),
)
_PREDICTOR = (
    _BACKBONE,
    _text("method", "a concept method, `backbone`, or the references `mean_vector` and `site`"),
    _text("weighting", "`plain` or `attention`; NULL where there are no fractions"),
    _text("classifier", "`rule`, `logistic` or `distilled`; NULL for the backbone"),
    _TARGET,
)
_RISK_MODEL = (_BACKBONE, _METHOD, _WEIGHTING, _TARGET)

METRIC_DESCRIPTIONS = {
    "accuracy": "share classified correctly",
    "auc": "area under the ROC curve",
    "precision": "share of predicted positives that are positive",
    "recall": "sensitivity",
    "specificity": "share of negatives classified correctly",
    "f1": "harmonic mean of precision and recall",
    "recovery": "1 / (1 + distance from the backbone's six metrics)",
    "agreement": "share on which it makes the backbone's call",
}


def _per_metric(**suffixes: str) -> tuple[Column, ...]:
    return tuple(
        _number(f"{metric}_{suffix}", description)
        for metric in METRIC_DESCRIPTIONS
        for suffix, description in suffixes.items()
    )


_METRICS = tuple(_number(*metric) for metric in METRIC_DESCRIPTIONS.items())
_SUMMARY = (
    _LEVEL,
    _integer("n_folds", "folds with held-out slides"),
    _COUNT,
    *_per_metric(
        mean="mean over folds",
        sd="standard deviation over folds",
        ci_low="95% interval of the mean",
        ci_high="upper end of that interval",
        pooled="over all held-out slides at once, each score minus its fold's cut-off",
        pooled_low="95% interval of the pooled value, from resampled patients",
        pooled_high="upper end of that interval",
    ),
)

SLIDES = Table(
    "slides",
    "Every slide or feature file found, used or not.",
    (
        _SLIDE,
        _PATIENT,
        _LABEL,
        _text("status", "`ok`, `excluded` or `failed`"),
        _text("reason", "why it is not `ok`"),
        _number("mpp", "the scan's microns per pixel"),
        _integer("n_tiles", "tiles kept"),
        _text("site", "the hospital, where known"),
        _number("focus", "sharpness of the tissue; higher is sharper"),
        _number("ink", "share of the tissue and ink that is pen ink"),
        _integer("n_inked", "tiles left out for ink"),
        _integer("n_blurred", "tiles left out as out of focus"),
    ),
)
CLINICAL = Table(
    "clinical", "The label table's other columns, as text, by slide.", (_SLIDE,), Kind.OPEN
)
OUTCOMES = Table(
    "outcomes",
    "The cohort file's `outcomes`, by slide.",
    (_SLIDE, _TARGET, _flag("value", "true if positive"), _number("time", "follow-up time")),
)
TILES = Table(
    "tiles",
    "Where each tile lies. Positions are NULL for feature files that hold none.",
    (
        _SLIDE,
        _TILE,
        _integer("x", "left edge, in level-0 pixels"),
        _integer("y", "top edge, in level-0 pixels"),
        _integer("size", "edge length, in level-0 pixels"),
    ),
    Kind.PER_SLIDE,
)
EMBEDDINGS = Table(
    "embeddings",
    "Each tile's vector. Filter by `cohort` and `slide_id` to read only that slide.",
    (_SLIDE, _TILE, Column("embedding", "FLOAT[]", "the encoder's output")),
    Kind.PER_SLIDE,
)
SPLITS = Table(
    "splits",
    "Which slides each fold trains, validates and tests on.",
    (_FOLD, _SLIDE, _PATIENT, _text("split", "`train`, `val` or `test`")),
)
MODELS = Table(
    "models",
    "Each fold's registered MLflow model.",
    (
        _FOLD,
        _BACKBONE,
        _text("mlflow_name", "the registered name"),
        _integer("mlflow_version", "the version behind these results"),
    ),
    of_model=True,
)
ENSEMBLE_MODELS = Table(
    "ensemble_models",
    "The registered MLflow model that holds all folds together, as `export` writes them.",
    MODELS.columns[1:],
    of_model=True,
)
LOSSES = Table(
    "losses",
    "Training curves.",
    (
        _FOLD,
        _BACKBONE,
        _integer("epoch", "the epoch's number, from 0; for `additive` ten steps count as one"),
        _number("train_loss", "mean over the epoch's steps"),
        _number(
            "val_loss", "on the validation slides, classes weighing alike; NULL for `additive`"
        ),
        _flag("kept", "the epoch whose weights were kept"),
    ),
    of_model=True,
)
ELBOW = Table(
    "elbow",
    "Each fold's within-cluster sum of squares by K, for `k: auto`.",
    (
        _BACKBONE,
        _integer("k", "number of concepts"),
        _number("inertia", "within-cluster sum of squares"),
        _flag("chosen", "true for the K that the fold chose"),
        _FOLD,
    ),
    of_model=True,
)
CENTROIDS = Table(
    "centroids",
    "Concept centres. But for `atlas`, each fold has its own space, so they do not compare.",
    (_FOLD, _BACKBONE, _METHOD, _CONCEPT, Column("centroid", "FLOAT[]", "the centre")),
    Kind.ALIGNED,
    of_model=True,
)
CONCEPTS = Table(
    "concepts",
    "The concepts, with the names that people gave them.",
    (
        _BACKBONE,
        _METHOD,
        _CONCEPT,
        _text("name", "from `clear-hpv name`, or NULL"),
        _number(
            "stability", "Jaccard overlap of the tiles that two folds give it, each on its own"
        ),
    ),
    of_model=True,
)
FOLD_CONCEPTS = Table(
    "fold_concepts",
    "How each fold's concepts match those of the reference fold. Those of `atlas` are the same.",
    (
        _FOLD,
        _BACKBONE,
        _METHOD,
        _CONCEPT,
        _integer("local_concept", "its number inside the fold's own model"),
        _flag("is_reference", "whether this is the reference fold"),
        _number("overlap", "Jaccard overlap with the reference fold's concept"),
        _text("name", "the concept's name, or NULL where the overlap is under 1/3"),
    ),
    of_model=True,
)
CONCEPT_EXAMPLES = Table(
    "concept_examples",
    "Example tiles of each concept, from as many patients as possible.",
    (
        _BACKBONE,
        _METHOD,
        _CONCEPT,
        _text("kind", "`nearest` to the centroid, most `attended`, `random` or `borderline`"),
        _integer("rank", "from 0, best first"),
        _SLIDE,
        _TILE,
    ),
)
CONCEPT_SOURCES = Table(
    "concept_sources",
    "Whether a concept comes mostly from one slide or one site.",
    (
        _BACKBONE,
        _METHOD,
        _CONCEPT,
        _text("top_slide", "the slide that gives most of it"),
        _number("top_slide_share", "that slide's share"),
        _text("top_site", "the site that gives most of it"),
        _number("top_site_share", "that site's share"),
        _flag("one_slide", "mostly from one slide"),
        _flag("one_site", "mostly from one site"),
    ),
)
CONCEPT_ABLATIONS = Table(
    "concept_ablations",
    "What the model loses when a concept's tiles are left out of every held-out slide.",
    (
        _BACKBONE,
        _METHOD,
        _CONCEPT,
        _number("auc_without", "the pooled AUC by patient without it"),
        _number("auc_lost", "the model's AUC minus that"),
        *_INTERVAL,
        _number("calls_changed", "share of patients who then get the other call"),
    ),
)
TILE_CONCEPTS = Table(
    "tile_concepts",
    "Each held-out tile's concept and attention.",
    (
        _FOLD,
        _BACKBONE,
        _METHOD,
        _SLIDE,
        _TILE,
        _CONCEPT,
        Column("attention", "FLOAT", "with mean 1 in every slide"),
    ),
    Kind.ALIGNED,
)
FRACTIONS = Table(
    "fractions",
    "What each held-out slide is made of.",
    (
        _FOLD,
        _BACKBONE,
        _METHOD,
        _WEIGHTING,
        _SLIDE,
        _CONCEPT,
        _number("fraction", "share of the slide's tiles, or of its attention; sums to 1"),
        _number(
            "contribution",
            "its part of the slide's log-odds, under either weighting",
        ),
        _number("margin_without", "the slide's log-odds when the concept's tiles are left out"),
    ),
    Kind.ALIGNED,
)
FAMILIARITY = Table(
    "familiarity",
    "How far each held-out slide lies from the training tiles.",
    (
        _FOLD,
        _BACKBONE,
        _METHOD,
        _SLIDE,
        _number("unfamiliar_share", "share of tiles farther from every concept than in training"),
        _flag("unfamiliar", "true if over 30% of the tiles, and at least three, are"),
    ),
)
PREDICTIONS = Table(
    "predictions",
    "Each held-out slide's scores.",
    (
        _FOLD,
        *_PREDICTOR,
        _SLIDE,
        _number("score", "higher is more positive; the backbone's is its probability"),
        _PREDICTED,
        _number("cutoff", "fitted on the training set, or fixed by the classifier"),
        _number("margin", "the backbone's positive logit minus its negative one"),
        _number("bias", "margin minus the sum of the contributions; NULL for `transmil`"),
    ),
)
METRICS = Table(
    "metrics",
    "Metrics per fold. An undefined one is NULL.",
    (_FOLD, *_PREDICTOR, _LEVEL, _COUNT, *_METRICS),
)
SUMMARY = Table("summary", "Metrics over folds.", (*_PREDICTOR, *_SUMMARY))
SUMMARY_BY_LABEL = Table(
    "summary_by_label",
    "`summary` for the outcomes, within each label class.",
    (_LABEL, *_PREDICTOR, *_SUMMARY),
)
CLASS_FRACTIONS = Table(
    "class_fractions",
    "Mean fractions of groups of held-out slides.",
    (
        _BACKBONE,
        _METHOD,
        _WEIGHTING,
        _text("grouping", "`label`, an outcome's name, or a column in `group_by`"),
        _text("value", "the group; `positive` or `negative` for the label and outcomes"),
        _CONCEPT,
        _integer("n_slides", "slides in the group"),
        _number("mean", "mean fraction"),
        *_INTERVAL,
    ),
)
ENSEMBLE_PREDICTIONS = Table(
    "ensemble_predictions",
    "An external cohort's scores from all folds together.",
    (
        *_PREDICTOR,
        _SLIDE,
        _number("score", "mean of score minus cut-off; probabilities are averaged as log-odds"),
        _number("spread", "standard deviation over folds"),
        _number("cutoff", "0, or 0.5 for the backbone's probability"),
        _PREDICTED,
        *PREDICTIONS.columns[-2:],
    ),
)
ENSEMBLE_FRACTIONS = Table(
    "ensemble_fractions",
    "`fractions` from all folds together. Its contributions explain `ensemble_predictions`.",
    FRACTIONS.columns[1:],
)
ENSEMBLE_TILE_CONCEPTS = Table(
    "ensemble_tile_concepts",
    "`tile_concepts` from all folds together, as an external cohort's maps show them.",
    TILE_CONCEPTS.columns[1:],
)
ENSEMBLE_FAMILIARITY = Table(
    "ensemble_familiarity",
    "`familiarity` under the leading method: the folds' mean share, and their majority's flag.",
    FAMILIARITY.columns[1:],
)
ENSEMBLE_METRICS = Table(
    "ensemble_metrics",
    "Metrics of `ensemble_predictions`.",
    (
        *_PREDICTOR,
        _LEVEL,
        _COUNT,
        *_METRICS,
        *_per_metric(
            ci_low="95% interval, from resampled patients", ci_high="upper end of that interval"
        ),
    ),
)
SURVIVAL_RISKS = Table(
    "survival_risks",
    "Each held-out slide's risk under a Cox model on the fractions.",
    (
        _FOLD,
        *_RISK_MODEL,
        _SLIDE,
        _number("risk", "log hazard, centred on the training set"),
        _flag("high_risk", "above the training set's median"),
    ),
)
SURVIVAL = Table(
    "survival",
    "How well those risks order patients. Under 0.5 is worse than chance.",
    (
        *_RISK_MODEL,
        _integer("n_patients", "patients with a time"),
        _integer("n_events", "events among them"),
        _number("c_index", "Harrell's concordance"),
        _number("c_index_sd", "standard deviation over folds"),
        *_INTERVAL,
    ),
)
SURVIVAL_CURVES = Table(
    "survival_curves",
    "Kaplan-Meier curves of the held-out risk groups.",
    (
        *_RISK_MODEL,
        _text("risk_group", "`high` or `low`"),
        _number("time", "in the table's unit"),
        _number("survival", "share without the event"),
        _integer("at_risk", "patients still followed"),
    ),
)

TABLES = tuple(value for value in list(globals().values()) if isinstance(value, Table))
