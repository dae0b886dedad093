"""What a cohort file can say."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from clear_hpv_assets.cohorts.values import is_missing, name_key, value_key
from clear_hpv_assets.concepts.settings import ConceptSettings
from clear_hpv_assets.features.settings import EncoderSettings
from clear_hpv_assets.mil.settings import TrainingSettings, backbone_names
from clear_hpv_assets.settings import Settings
from clear_hpv_assets.slides.settings import TileSettings

Column = Annotated[str, Field(min_length=1)]


class ClassSettings(Settings):
    """Which values of a column make up each of two classes."""

    positive: tuple[str, ...] = Field(
        min_length=1, description="The value, or list of values, of the positive class."
    )
    negative: tuple[str, ...] = Field(
        default=(),
        description="The same for the negative class. Needed when the column holds further "
        "values, which then count as missing.",
    )

    @field_validator("positive", "negative")
    @classmethod
    def _are_not_missing(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        for value in values:
            if is_missing(value):
                raise ValueError(f"{value!r} marks a missing value, so it is no class. Remove it")
        return values

    @model_validator(mode="after")
    def _are_apart(self) -> Self:
        positive = {value_key(value) for value in self.positive}
        for value in self.negative:
            if value_key(value) in positive:
                raise ValueError(f"{value!r} is both `positive` and `negative`. Keep it in one")
        return self


class LabelSettings(ClassSettings):
    table: Path = Field(description="The label table: CSV, TSV or a workbook.")
    sheet: str | None = Field(
        default=None, description="The workbook's sheet. Needed when several hold the columns."
    )
    slide: Column | None = Field(
        default=None,
        description="The column of slide ids (in `slide_table`, if that is given). Leave it out "
        "when there is one row per patient and file names start with the patient's id.",
    )
    patient: Column = Field(
        description="The column of patient ids. If every slide is from a different patient, the "
        "column of slide ids will do."
    )
    label: Column = Field(description="The column that holds the label.")
    site: Column | None = Field(
        default=None,
        description="The column that names the hospital or scanner. Without it, TCGA barcodes "
        "give the site.",
    )
    slide_table: Path | None = Field(
        default=None,
        description="A second table, with the `slide` and `patient` columns, that says whose each "
        "slide is when `table` has one row per patient.",
    )

    @model_validator(mode="after")
    def _columns_fit(self) -> Self:
        if self.slide_table and not self.slide:
            raise ValueError("`slide_table` needs `slide`. Add the name of its column of slide ids")
        if self.label in (self.slide, self.patient):
            raise ValueError(f"{self.label!r} cannot hold both ids and labels. Name another column")
        return self


class OutcomeSettings(ClassSettings):
    column: Column = Field(description="The column of the label table that holds the outcome.")
    time: Column | None = Field(
        default=None,
        description="The column of times to the event (`positive`) or to the last follow-up, in "
        "any one unit. Adds a Cox model.",
    )
    unit: Column | None = Field(
        default=None,
        description="That unit, for the charts. By default days, weeks, months or years, if the "
        "column's name says so.",
    )

    @property
    def time_unit(self) -> str | None:
        named = re.findall("day|week|month|year", (self.time or "").casefold())
        return self.unit or (f"{named[0]}s" if len(set(named)) == 1 else None)


class OperatingPoint(Settings):
    """Where the model's calls turn from negative to positive."""

    sensitivity: float | None = Field(
        default=None, gt=0, lt=1, description="The share of positive patients to find, as in 0.95."
    )
    specificity: float | None = Field(
        default=None, gt=0, lt=1, description="Or else the share of negative patients to clear."
    )

    @model_validator(mode="after")
    def _has_one_aim(self) -> Self:
        if (self.sensitivity is None) == (self.specificity is None):
            raise ValueError("give either `sensitivity` or `specificity`")
        return self

    @property
    def share(self) -> float:
        return self.sensitivity or self.specificity or 0

    @property
    def label(self) -> bool:
        """The class that the share is of."""
        return self.sensitivity is not None

    def __str__(self) -> str:
        return f"a {'sensitivity' if self.label else 'specificity'} of {100 * self.share:g}%"


class Cohort(Settings):
    name: str = Field(description="The cohort file's name less its extension. Not a key.")
    slides: Path | None = Field(
        default=None, description="The folder of slides, searched recursively."
    )
    features: Path | None = Field(
        default=None,
        description="A folder of another tool's feature files, used instead of embedding. With "
        "`slides` too, pictures show the tissue.",
    )
    labels: LabelSettings | None = Field(
        default=None,
        description="The label table and its columns. An external cohort may leave it out.",
    )
    tiles: TileSettings = Field(default=TileSettings(), description="How slides are cut up.")
    encoder: EncoderSettings = Field(
        default=EncoderSettings(), description="The frozen model that turns tiles into vectors."
    )
    backbones: tuple[str, ...] = Field(
        default=("additive",),
        min_length=1,
        description="The slide-level models to train and explain. With `clam_run` the default is "
        "`clam`.",
    )
    training: TrainingSettings = Field(
        default=TrainingSettings(),
        description="How the backbones other than `additive` are trained.",
    )
    folds: int = Field(
        default=10, ge=2, le=100, description="The number of cross-validation folds."
    )
    folds_by_site: bool = Field(
        default=False, description="Test all of a site's patients in the same fold."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="Seeds every random choice.")
    concepts: ConceptSettings = Field(
        default=ConceptSettings(), description="How concepts are discovered."
    )
    outcomes: dict[str, OutcomeSettings] = Field(
        default={}, description="Further binary outcomes to predict from the concepts, by name."
    )
    group_by: tuple[Column, ...] = Field(
        default=(),
        description="Columns that part the patients into subgroups, for metrics and mean "
        "fractions. A column of more than eight different numbers is cut into thirds.",
    )
    covariates: tuple[Column, ...] = Field(
        default=(),
        description="Columns, such as age, that the model is compared with and added to, and that "
        "hazard ratios are adjusted for. In an external cohort they only adjust.",
    )
    regroup: dict[str, dict[str, tuple[str, ...]]] = Field(
        default={},
        description="For a column of `group_by` or `covariates`, new groups by name, each with its "
        "values. The values left over become `other`.",
    )
    cut_at: dict[str, tuple[float, ...]] = Field(
        default={}, description="For a column of `group_by`, the numbers at which ranges start."
    )
    operating_point: OperatingPoint | None = Field(
        default=None,
        description="Moves the cut-off to meet a sensitivity or a specificity. Without it the "
        "cut-off weighs both classes alike.",
    )
    clam_run: Path | None = Field(
        default=None,
        description="The results folder of a CLAM run. Its splits replace `folds`, and its "
        "checkpoints, where present, replace training.",
    )
    scored_by: str | None = Field(
        default=None,
        description="Makes this an external cohort, which takes its models and all their "
        "settings from the cohort of that name, or from that `.clearhpv` file.",
    )
    model_file: Path | None = Field(
        default=None, description="Where `scored_by` lies, if it is a file. Not a key."
    )
    ids_are_different_patients: bool = Field(
        default=False,
        description="Allows ids that the training cohort has too, because they are other people.",
    )
    features_are_from_one_encoder: bool = Field(
        default=False,
        description="Skips the check that all feature files come from one encoder.",
    )
    max_failed_share: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The largest share of slides that may fail, or be named by `clam_run` and "
        "not found, before the run stops. An external cohort is scored however many fail.",
    )
    training_labels: LabelSettings | ClassSettings | None = Field(
        default=None, description="The `labels` of the cohort in `scored_by`. Not a key."
    )

    @property
    def training_cohort(self) -> str | None:
        """The cohort of this study whose models score this one."""
        return None if self.model_file else self.scored_by

    @model_validator(mode="before")
    @classmethod
    def _import_into_clam(cls, values: Any) -> Any:
        imports = isinstance(values, dict) and values.get("clam_run")
        return {"backbones": ("clam",)} | values if imports else values

    @field_validator("backbones")
    @classmethod
    def _are_known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        known = backbone_names()
        for name in names:
            if name not in known:
                raise ValueError(f"{name!r} is no backbone. Choose from [{', '.join(known)}]")
        return tuple(dict.fromkeys(names))

    @field_validator("regroup", "cut_at", mode="before")
    @classmethod
    def _accept_one_value(cls, stated: Any) -> Any:
        if isinstance(stated, dict):
            return {
                k: [v] if isinstance(v, str) else cls._accept_one_value(v)
                for k, v in stated.items()
            }
        return stated

    @field_validator("regroup")
    @classmethod
    def _are_apart(cls, columns: dict[str, dict[str, tuple[str, ...]]]) -> object:
        for groups in columns.values():
            seen: dict[str, str] = {}
            for group, value in ((g, value) for g, values in groups.items() for value in values):
                if seen.setdefault(value_key(value), group) != group:
                    raise ValueError(f"{value!r} is in two groups. Keep it in one")
        return columns

    @field_validator("cut_at")
    @classmethod
    def _are_in_order(cls, columns: dict[str, tuple[float, ...]]) -> object:
        return {name: tuple(sorted(set(cuts))) for name, cuts in columns.items()}

    @field_validator("outcomes")
    @classmethod
    def _have_own_names(cls, outcomes: dict[str, OutcomeSettings]) -> dict[str, OutcomeSettings]:
        for name in outcomes:
            if name.casefold() == "label" or not name.replace("-", "").replace("_", "").isalnum():
                raise ValueError(
                    f"{name!r} cannot name an outcome. Use letters, digits, - and _, "
                    "and not the word 'label'"
                )
        return outcomes

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        if not (self.slides or self.features):
            raise ValueError("there is no `slides` or `features`. Add one, with its folder")
        if not self.labels and not self.scored_by:
            raise ValueError(
                "there is no `labels`. Add it to train on this cohort, or add `scored_by` to "
                "score it with another cohort's models"
            )
        if not self.labels and (self.outcomes or self.group_by or self.covariates):
            raise ValueError(
                "`outcomes`, `group_by` and `covariates` name columns of a table. Add `labels`"
            )
        taken = {name: outcome.column for name, outcome in self.outcomes.items()}
        taken |= {"label": self.labels.label} if self.labels else {}
        for name in self.group_by:
            if name_key(taken.get(name, name)) != name_key(name):
                raise ValueError(
                    f"`group_by` names the column {name!r}, but results call the classes of "
                    f"{taken[name]!r} by that name. Rename the column"
                )
        if self.clam_run and self.folds_by_site:
            raise ValueError("`clam_run` and `folds_by_site` both choose the folds. Remove one")
        if self.scored_by and (self.clam_run or self.folds_by_site):
            raise ValueError(
                "an external cohort has no folds of its own. Move `clam_run` or `folds_by_site` "
                f"to the cohort {self.scored_by!r}"
            )
        if self.scored_by and self.operating_point:
            raise ValueError(
                f"an external cohort takes its cut-off from {self.scored_by!r}. Move "
                "`operating_point` to the cohort that trains the model"
            )
        return self

    @model_validator(mode="after")
    def _variables_fit(self) -> Self:
        answers = [each for o in self.outcomes.values() for each in (o.column, o.time or "")]
        answers.append(self.labels.label if self.labels else "")
        for name in self.covariates:
            if name_key(name) in map(name_key, answers):
                raise ValueError(f"{name!r} is predicted, so it is no covariate. Remove it there")
        for key, columns in {
            "regroup": self.group_by + self.covariates,
            "cut_at": self.group_by,
        }.items():
            for name in getattr(self, key):
                if name_key(name) not in map(name_key, columns):
                    raise ValueError(f"`{key}` names {name!r}. Add that column to `group_by`")
        if both := set(map(name_key, self.regroup)) & set(map(name_key, self.cut_at)):
            raise ValueError(f"{min(both)!r} is in both `regroup` and `cut_at`. Keep it in one")
        return self


NOT_KEYS = frozenset({"name", "model_file", "training_labels"})
"""Fields of `Cohort` that loading fills in, and that a file may not state."""
