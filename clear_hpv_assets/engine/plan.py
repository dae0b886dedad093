"""Where each output of a cohort belongs: under a fingerprint of everything that shapes it.

A finished folder there is current, so planning is all that resuming takes.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

from clear_hpv_assets.cohorts.folds import Fold, testing_folds
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.graph import Output, Step
from clear_hpv_assets.engine.slide import EmbeddedSlide, StoredSlide, selected
from clear_hpv_assets.engine.snapshot import (
    Checkpoint,
    ModelFile,
    Snapshot,
    load_published,
    load_snapshot,
)
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.model.card import Features
from clear_hpv_assets.model.file import fold_folder
from clear_hpv_assets.store.files import read_json
from clear_hpv_assets.store.fingerprints import fingerprint
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import is_finished, writing_output
from clear_hpv_assets.store.publication import Publication, load_publication
from clear_hpv_assets.targets.base import Target
from clear_hpv_assets.targets.binary import OUTCOME

FOLDS_FILE = "folds.json"
EVERY_FOLD = -1


class Unit(NamedTuple):
    """One backbone in one fold. A field that is left out stands for all of them."""

    backbone: str = ""
    fold: int = EVERY_FOLD

    @property
    def keys(self) -> dict[str, object]:
        return self._asdict()

    def __str__(self) -> str:
        return f"Fold {self.fold} of {self.backbone}"


WHOLE = Unit()


class Plan:
    """A view of the store at one moment: make a new one after a step has written."""

    layout: Layout
    snapshot: Snapshot
    cohort: Cohort

    def __init__(self, layout: Layout, snapshot: Snapshot) -> None:
        self.layout, self.snapshot, self.cohort = layout, snapshot, snapshot.cohort
        self._keys: dict[tuple[str, Unit], str] = {}

    @staticmethod
    def load(layout: Layout, name: str) -> "Plan":
        snapshot = load_snapshot(layout.states / name)
        if snapshot is None:
            raise UserError(f"The cohort {name!r} has not been read yet. Materialize `slides`.")
        return Plan(layout, snapshot)

    @cached_property
    def slides(self) -> list[StoredSlide]:
        found = (self.snapshot.stored(self.layout, slide) for slide in self.snapshot.slides)
        regions, exclusions = self.cohort.regions, self.snapshot.exclusions

        def rule(slide: StoredSlide) -> str:
            keys = self.known_as(slide) if exclusions else ()
            return fingerprint(
                regions and (regions.keep, regions.drop),
                [(each.file, each.concept, each.fold_of(keys)) for each in exclusions],
            )

        return [
            selected(self.layout, s, rule(s)) if s.outlines or s.n_sampled or exclusions else s
            for s in found
        ]

    @property
    def training_regions(self) -> str | None:
        """Those that the model which scores it learnt from."""
        if self.imported:
            return self.imported.card.regions
        return self.training_cohort.cohort.chosen_regions if self.training_cohort else None

    def known_as(self, slide: StoredSlide) -> tuple[str, ...]:
        """To exclusions whose folds learnt from it: by its content too, since ids can change."""
        if self.cohort.scored_by:
            return ()
        return *(each.digest for each in slide.contents[:1]), fingerprint(slide.entry.patient_id)

    @cached_property
    def embedded(self) -> dict[str, EmbeddedSlide]:
        return {slide.id: ready for slide in self.slides if (ready := slide.embedded())}

    @cached_property
    def training_cohort(self) -> "Published | None":
        """The study's own cohort whose published models score this one."""
        if self.cohort.training_cohort is None:
            return None
        model = Published.load(self.layout, self.cohort.training_cohort)
        if not model.embedded:  # An older version made them, and would have made ours otherwise.
            raise model.missing(graph.EMBEDDINGS_STEP)
        return model

    @cached_property
    def imported(self) -> "Imported | None":
        file = self.snapshot.model_file
        return Imported(self.layout, file) if file else None

    @property
    def scoring_model(self) -> "Published | Imported | None":
        """Whose models score this cohort, if it is external."""
        return self.imported or self.training_cohort

    @property
    def target(self) -> Target:
        """A cohort without labels has its model's."""
        target = self.snapshot.target or (self.scoring_model and self.scoring_model.target)
        assert target
        return target

    @property
    def targets(self) -> dict[str, Target]:
        """The label's and the outcomes', as the column `target` names them."""
        trained = self.imported.card if self.imported else (self.training_cohort or self).cohort
        return {"label": self.target} | dict.fromkeys(sorted(trained.outcomes), OUTCOME)

    @cached_property
    def shared_folds(self) -> dict[str, int] | None:
        """For `folds_from`, the fold that tests each of that cohort's patients."""
        if self.cohort.folds_from is None:
            return None
        source = Plan.load(self.layout, self.cohort.folds_from)
        if len(source.folds) != self.cohort.folds:
            raise source.missing(graph.SLIDES_STEP)
        return testing_folds(source.folds, (slide.entry for slide in source.slides))

    @cached_property
    def folds(self) -> list[Fold]:
        if not is_finished(splits := self.folder(graph.SPLITS)):
            raise self.missing(graph.SPLITS_STEP)
        return [Fold(*map(tuple, sides)) for sides in read_json(splits / FOLDS_FILE)]

    @cached_property
    def first_tested(self) -> dict[str, int]:
        """By slide id, the fold whose prediction is shown. CLAM's splits may test a slide twice."""
        return {s: number for number, fold in reversed([*enumerate(self.folds)]) for s in fold.test}

    def held_out(self, fold: int) -> list[EmbeddedSlide]:
        return self.pick(self.folds[fold].test)

    def training_side(self, fold: int) -> list[EmbeddedSlide]:
        return self.pick(self.folds[fold].train + self.folds[fold].val)

    def pick(self, slide_ids: Iterable[str]) -> list[EmbeddedSlide]:
        return [self.embedded[slide_id] for slide_id in slide_ids]

    def checkpoint(self, unit: Unit) -> Checkpoint | None:
        found = self.snapshot.checkpoints.get(unit.fold)
        return found if found and found.backbone == unit.backbone else None

    def units(self, output: Output, within: Unit = WHOLE) -> list[Unit]:
        """The parts of the cohort that each have a folder of that output."""
        if not output.is_needed(self):
            return []
        if output.per == "cohort":
            return [WHOLE]
        backbones = [name for name in self.cohort.backbones if within.backbone in (name, "")]
        if output.per == "backbone":
            return list(map(Unit, backbones))
        folds = [fold for fold in range(len(self.folds)) if within.fold in (fold, EVERY_FOLD)]
        return [Unit(*each) for each in product(backbones, folds)]

    def folder(self, output: Output, unit: Unit = WHOLE) -> Path:
        if output.if_external == "borrowed" and self.scoring_model:
            return self.scoring_model.folder(output, unit)
        if (output.kind, unit) not in self._keys:
            self._keys[output.kind, unit] = fingerprint(
                (output.version, unit, output.reads(self, unit)),
                [getattr(self.cohort, key) for key in output.settings],
                [source.name for source in self._sources(output, unit)],
            )
        return self.layout.output(output.kind, self._keys[output.kind, unit])

    def folders(self, output: Output, within: Unit = WHOLE) -> list[Path]:
        if output.located:
            return list(filter(None, output.located(self)))
        return [self.folder(output, unit) for unit in self.units(output, within)]

    def writing(self, output: Output, unit: Unit = WHOLE) -> AbstractContextManager[Path]:
        return writing_output(self.folder(output, unit), self._sources(output, unit))

    def unfinished(self, output: Output, folds: Iterable[int] = (EVERY_FOLD,)) -> list[Unit]:
        units = (unit for fold in folds for unit in self.units(output, Unit(fold=fold)))
        return [unit for unit in units if not is_finished(self.folder(output, unit))]

    def has_finished(self, step: Step, fold: int = EVERY_FOLD) -> bool:
        folders = (
            each for output in step.outputs for each in self.folders(output, Unit(fold=fold))
        )
        return all(map(is_finished, folders))

    def forget_failures(self, only_of_memory: bool) -> None:
        """So that those slides are tried again."""
        for slide in self.slides:
            if slide.lacked_memory or not only_of_memory:
                slide.forget_failure()

    def missing(self, step: Step) -> UserError:
        return UserError(
            f"`{step.name}` is missing or out of date for the cohort {self.cohort.name!r}. "
            f"Materialize from `{step.name}` on, or run `clear-hpv run {self.cohort.name}`."
        )

    def _sources(self, output: Output, unit: Unit) -> list[Path]:
        sources = [
            folder
            for each in output.made_from
            for folder in self.folders(
                each, Unit(unit.backbone) if each.is_read_by_all_folds else unit
            )
        ]
        if output.if_external == "follows" and self.scoring_model:
            sources.append(self.scoring_model.folder(output, unit))
        return sources


class Published(Plan):
    """A training cohort as SQL shows it, which an earlier version or other settings may have made.

    Its models score external cohorts and new slides. Only their names can still change.
    """

    def __init__(self, layout: Layout, snapshot: Snapshot, publication: Publication) -> None:
        super().__init__(layout, snapshot)
        self.publication = publication

    @staticmethod
    def load(layout: Layout, name: str) -> "Published":
        publication = load_publication(layout, name)
        if publication and not publication.is_whole(layout):
            raise UserError(
                f"Stored files of {name!r} are missing or damaged. Run `clear-hpv run {name}`."
            )
        snapshot = load_published(layout, publication.prepared) if publication else None
        if not (publication and publication.key and snapshot):
            raise UserError(f"The cohort {name!r} has no models yet. Run `clear-hpv run {name}`.")
        return Published(layout, snapshot, publication)

    def folder(self, output: Output, unit: Unit = WHOLE) -> Path:
        if output is graph.NAMES:
            return super().folder(output, unit)
        folders = self.publication.folders[output.kind]
        # The first release stored one elbow for all folds.
        return self.layout.outputs / folders[self.units(output).index(unit) % len(folders)]

    @property
    def name(self) -> str:
        return self.cohort.name

    @property
    def n_folds(self) -> int:
        return len(self.folds)

    @property
    def features(self) -> Features:
        slides, tiles = list(self.embedded.values()), self.cohort.tiles
        if not slides:
            raise self.missing(graph.EMBEDDINGS_STEP)
        encoder = next((s.tiles.extractor for s in slides if s.tiles.extractor), None)
        sizes = [slide.tiles.tile_um for slide in slides if slide.tiles.tile_um]
        tile_um = median(sizes) if sizes else None
        if self.snapshot.encoder:
            encoder = self.snapshot.encoder.name
            tile_um = None if tiles.mpp == "native" else tiles.size_px * tiles.mpp
        return Features(width=slides[0].bag.width, encoder=encoder, tile_um=tile_um)


class Imported:
    """A model file in the store. It stands in for a training cohort's outputs."""

    def __init__(self, layout: Layout, file: ModelFile) -> None:
        card = self.card = file.card
        self.name, self.n_folds, self.features = card.cohort, card.n_folds, card.features
        self.target: Target = card.target
        self.root = layout.output(graph.MODEL_FILE.kind, file.digest)

    def folder(self, output: Output, unit: Unit = WHOLE) -> Path:
        """Each fold has one for all of its outputs, and the rest share another."""
        return self._fold(unit.fold) if output.per == "fold" else self.root

    def folders(self, output: Output, within: Unit = WHOLE) -> list[Path]:
        return self.folders_of_parts()[1:] if output.per == "fold" else [self.root]

    def folders_of_parts(self) -> list[Path]:
        return [self.root, *map(self._fold, range(self.n_folds))]

    def _fold(self, fold: int) -> Path:
        return self.root.with_name(f"{self.root.name}-{fold_folder(fold)}")
