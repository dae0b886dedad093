"""Where each output of a cohort belongs: under a fingerprint of everything that shapes it.

A folder that exists there is finished and current, so planning is all that resuming takes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from clear_hpv_assets.cohorts.folds import Fold
from clear_hpv_assets.concepts.settings import CONCEPTS_VERSION
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.mil.settings import TRAINING_VERSION
from clear_hpv_assets.pipeline.intake import Intake, load_intake
from clear_hpv_assets.pipeline.slide_outputs import Embedded, Slide, look_up
from clear_hpv_assets.settings import FINGERPRINTING
from clear_hpv_assets.store.files import read_json
from clear_hpv_assets.store.fingerprints import fingerprint
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import is_finished
from clear_hpv_assets.store.publication import Publication, load_publication

RESULTS_VERSION = 2
"""Raise it whenever the same models give other splits, predictions, alignments or metrics."""

FOLDS_FILE = "folds.json"
UNIT_STEPS = ("models", "centroids", "fractions", "predictions")


@dataclass(frozen=True)
class Unit:
    """One backbone in one fold, and its folders."""

    backbone: str
    fold: int
    models: Path
    centroids: Path
    fractions: Path
    predictions: Path

    @property
    def keys(self) -> dict[str, object]:
        return {"fold": self.fold, "backbone": self.backbone}

    def __str__(self) -> str:
        return f"Fold {self.fold} of {self.backbone}"


@dataclass(frozen=True)
class Trained:
    """A training cohort's published models, which score external cohorts and new slides."""

    plan: "Plan"
    publication: Publication

    @classmethod
    def load(cls, layout: Layout, name: str) -> "Trained":
        publication = load_publication(layout, name)
        if publication and not publication.is_whole(layout):
            raise UserError(
                f"Stored files of {name!r} are missing or damaged. Run `clear-hpv run {name}`."
            )
        intake = load_intake(layout.outputs / publication.prepared) if publication else None
        if not (publication and publication.key and intake):
            raise UserError(f"The cohort {name!r} has no models yet. Run `clear-hpv run {name}`.")
        return cls(Plan(layout, intake), publication)

    def scoring(self) -> "Trained":
        """Itself, once it is sure that this version still makes bags as these models know them."""
        if not self.plan.embedded:
            raise self.plan.missing("embeddings")
        return self

    def folders(self, step: str) -> list[Path]:
        return [self.plan.layout.outputs / folder for folder in self.publication.folders[step]]

    @cached_property
    def units(self) -> list[Unit]:
        folders = list(zip(*map(self.folders, UNIT_STEPS), strict=True))
        backbones = self.plan.cohort.backbones
        names = product(backbones, range(len(folders) // len(backbones)))
        return [Unit(*name, *own) for name, own in zip(names, folders, strict=True)]

    def atlas(self, backbone: str) -> Path:
        return self.folders("atlas")[self.plan.cohort.backbones.index(backbone)]


class Plan:
    """A view of the store at one moment: make a new one after a step has written."""

    def __init__(self, layout: Layout, intake: Intake) -> None:
        self.layout = layout
        self.intake = intake
        self.cohort = intake.cohort

    @classmethod
    def load(cls, layout: Layout, name: str) -> "Plan":
        intake = load_intake(layout.states / name)
        if intake is None:
            raise UserError(f"The cohort {name!r} has not been read yet. Materialize `slides`.")
        return cls(layout, intake)

    def require(self, asset: str, folders: Iterable[Path]) -> None:
        if not all(map(is_finished, folders)):
            raise self.missing(asset)

    def missing(self, asset: str) -> UserError:
        return UserError(
            f"`{asset}` is missing or out of date for the cohort {self.cohort.name!r}. "
            f"Materialize it first, or run `clear-hpv run {self.cohort.name}`."
        )

    @cached_property
    def slides(self) -> list[Slide]:
        tiles, encoder = self.cohort.tiles, self.intake.encoder
        return [look_up(self.layout, member, tiles, encoder) for member in self.intake.members]

    @cached_property
    def embedded(self) -> dict[str, Embedded]:
        return {slide.id: ready for slide in self.slides if (ready := slide.embedded())}

    @cached_property
    def training(self) -> Trained | None:
        """The models that score this cohort, if it is external."""
        name = self.cohort.scored_by
        return Trained.load(self.layout, name).scoring() if name else None

    @cached_property
    def prepared(self) -> Path:
        """The slide table. It is complete once every slide is embedded or has failed."""
        paths = {"slides", "features", "clam_run", "labels", "training_labels", "encoder"}
        intake = self.intake
        return self._output(
            "slides",
            self.cohort.model_dump(exclude=paths, context=FINGERPRINTING),
            (intake.encoder, intake.clinical, intake.positive_name, intake.negative_name),
            (intake.clam_splits, {fold: each.digest for fold, each in intake.checkpoints.items()}),
            [
                (slide.entry, slide.failure, slide.tiles_folder and slide.tiles_folder.name)
                for slide in self.slides
            ],
            [slide.key for slide in self.embedded.values()],
        )

    @cached_property
    def splits(self) -> Path:
        training = self.training and self.training.publication.key
        return self._output("splits", self.prepared.name, training)

    @cached_property
    def folds(self) -> list[Fold]:
        self.require("splits", [self.splits])
        return [Fold(*map(tuple, sides)) for sides in read_json(self.splits / FOLDS_FILE)]

    def held_out(self, fold: int) -> list[Embedded]:
        return self.pick(self.folds[fold].test)

    def training_side(self, fold: int) -> list[Embedded]:
        return self.pick(self.folds[fold].train + self.folds[fold].val)

    def pick(self, slide_ids: Iterable[str]) -> list[Embedded]:
        return [self.embedded[slide_id] for slide_id in slide_ids]

    @cached_property
    def units(self) -> list[Unit]:
        self.require("splits", [self.splits])
        if self.training:
            return [self._scoring_unit(unit) for unit in self.training.units]
        units = []
        for backbone in self.cohort.backbones:
            k = [elbow.name for elbow in self.elbows(backbone)] or self.cohort.concepts.k
            units += [self._unit(backbone, fold, k) for fold in range(len(self.folds))]
        return units

    def units_of(self, backbone: str) -> list[Unit]:
        return [unit for unit in self.units if unit.backbone == backbone]

    def elbows(self, backbone: str) -> list[Path]:
        """One for each fold, under `k: auto`."""
        folds = range(len(self.folds)) if self.cohort.concepts.k == "auto" else []
        return [
            self._output("elbow", CONCEPTS_VERSION, self._model(backbone, f).name) for f in folds
        ]

    def atlas(self, backbone: str) -> Path:
        if self.training:
            concepts: object = self.training.atlas(backbone).name
        else:
            concepts = [unit.centroids.name for unit in self.units if unit.backbone == backbone]
        pixels = [slide.has_pixels for slide in self.embedded.values()]
        return self._output("atlas", concepts, _bags(self.embedded.values()), pixels)

    @cached_property
    def metrics(self) -> Path:
        """Named by the fingerprint of all the cohort's results."""
        atlases = [self.atlas(backbone).name for backbone in self.cohort.backbones]
        predictions = [unit.predictions.name for unit in self.units]
        return self._output("metrics", self.splits.name, atlases, predictions)

    def _model(self, backbone: str, fold: int) -> Path:
        checkpoint = self.intake.checkpoints.get(fold)
        imported = checkpoint.digest if checkpoint and checkpoint.backbone == backbone else None
        sides = [self.folds[fold].train, self.folds[fold].val]
        labelled = [[(each.key, each.entry.label) for each in self.pick(side)] for side in sides]
        recipe = imported or (self.cohort.training, self.cohort.seed)
        key = fingerprint(TRAINING_VERSION, backbone, fold, recipe, labelled)
        return self.layout.output("models", key)

    def _unit(self, backbone: str, fold: int, k: object) -> Unit:
        models = self._model(backbone, fold)
        settings = (k, sorted(self.cohort.concepts.methods), self.cohort.seed)
        centroids = self._output("centroids", CONCEPTS_VERSION, models.name, settings)
        fractions = self._output("fractions", centroids.name, _bags(self.held_out(fold)))
        known = [
            (each.patient_id, each.label, each.site, each.outcomes, each.times)
            for each in (slide.entry for slide in self.training_side(fold) + self.held_out(fold))
        ]
        predictions = self._output("predictions", fractions.name, known)
        return Unit(backbone, fold, models, centroids, fractions, predictions)

    def _scoring_unit(self, trained: Unit) -> Unit:
        fractions = self._output("fractions", trained.centroids.name, _bags(self.embedded.values()))
        predictions = self._output("predictions", fractions.name, trained.predictions.name)
        return replace(trained, fractions=fractions, predictions=predictions)

    def _output(self, step: str, *inputs: object) -> Path:
        return self.layout.output(step, fingerprint(RESULTS_VERSION, inputs))


def unfinished(plan: Plan, step: str, folds: Sequence[int]) -> list[Unit]:
    """The units of those folds that lack the step's folder."""
    return [u for u in plan.units if u.fold in folds and not is_finished(getattr(u, step))]


def _bags(slides: Iterable[Embedded]) -> list[tuple[str, str]]:
    return [(slide.id, slide.key) for slide in slides]
