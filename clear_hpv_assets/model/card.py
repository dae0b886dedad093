"""The model card: what a model predicts, what it takes, and how far it can be trusted."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from clear_hpv_assets.concepts.settings import ConceptSettings
from clear_hpv_assets.features.settings import Encoder
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.settings import Settings
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.targets import AnyTarget
from clear_hpv_assets.targets.calibrator import Calibrator
from clear_hpv_assets.targets.metrics import METRIC_TITLES


class Features(Settings):
    """What a slide's features must be like."""

    width: int
    encoder: str | None
    tile_um: float | None


class Figure(Settings):
    value: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        places = 2 if not 0 < abs(self.value) < 0.005 else 5
        ends = (
            f" ({self.low:.{places}f} to {self.high:.{places}f})" if self.low != self.high else ""
        )
        return f"{self.value:.{places}f}{ends}"


class HeldOut(Settings):
    predictor: str
    figures: dict[str, Figure]
    """By metric: cross-validated, pooled over the folds, by patient."""

    def __str__(self) -> str:
        figures = (f"{METRIC_TITLES[metric]} {each}" for metric, each in self.figures.items())
        return f"{self.predictor}: {', '.join(figures) or 'undefined'}"


class Exclusion(Settings):
    """A concept whose tiles are left out of every slide."""

    file: str = Field(pattern=r"^exclusion-[0-9a-f]{24}\.safetensors$")
    """With the atlas and the backbones that define it."""
    concept: int
    title: str
    before: Figure | None
    """The main metric that the person saw who excluded it."""
    before_of: str = ""
    """The backbone that had that figure."""
    held_out_by: dict[str, int] = Field(default_factory=dict)
    """By fingerprints of slides and patients, the fold whose evidence places their tiles."""
    found_in: tuple[str, ...] = ()
    """The encoder or the feature files whose vectors its atlas can read."""

    def fold_of(self, keys: Iterable[str]) -> int | None:
        return next((self.held_out_by[key] for key in keys if key in self.held_out_by), None)

    def travelling(self) -> Self:
        """Without what stands for patients and their files."""
        return self.model_copy(update={"held_out_by": {}, "found_in": ()})


class ConceptCard(Settings):
    method: str
    concept: int
    name: str | None
    stability: float | None


class Card(Settings):
    made_by: str
    cohort: str
    target: AnyTarget
    outcomes: tuple[str, ...]
    n_slides: int
    n_patients: dict[str, int]
    """By the target's strata."""
    n_sites: int
    held_out: tuple[HeldOut, ...]
    concepts: tuple[ConceptCard, ...]
    """The leading method's first."""
    limits: tuple[str, ...]
    exclusions: tuple[Exclusion, ...] = ()
    regions: str | None = None
    """Where its training tiles lay, if annotations chose them."""
    backbone: str
    calibrator: Calibrator
    fold_calibrators: tuple[Calibrator, ...]
    operating_point: str | None
    """What the cut-off was chosen for."""
    n_folds: int = Field(gt=0, le=1000)
    features: Features
    encoder: Encoder | None
    """None for a model of another tool's features."""
    encoder_licence: str
    tiles: TileSettings
    training: TrainingSettings
    discovery: ConceptSettings
    seed: int

    def text(self) -> str:
        """For people to read."""
        tiles = f"{self.tiles.size_px} px at {self.tiles.mpp} microns per pixel"
        if self.tiles.mpp == "native":
            tiles = f"{self.tiles.size_px} px at the scan's own resolution"
        takes = f"slides, in tiles of {tiles}" if self.encoder else "feature files"
        leading = [each for each in self.concepts if each.method == self.concepts[0].method]
        lines = [
            f"The model of {self.cohort}, made by {self.made_by}",
            "",
            f"Predicts:   {self.target.question}",
            f"Takes:      {takes}; {self.features.width} values a tile",
            f"Encoder:    {self.features.encoder or 'not named'} (licence: {self.encoder_licence})",
            f"Model:      {self.backbone}, the mean margin of {self.n_folds} folds",
            *([self._calls()] if self.target.has_two_classes else []),
            f"Trained on: {self.n_slides} slides of {self.target.census(self.n_patients)}"
            + (f", from {self.n_sites} sites" if self.n_sites > 1 else ""),
            "",
            "Held-out patients, each scored by a fold that had not seen them (95% intervals):",
            *(f"  {each}" for each in self.held_out),
            *(["", f"Concepts of the method {leading[0].method}:"] if leading else []),
            *(
                f"  C{each.concept} {each.name or '(no name)'}"
                + ("" if each.stability is None else f", stability {each.stability:.2f}")
                for each in leading
            ),
            "",
            "Limits:",
            *(f"  - {limit}" for limit in self.limits),
        ]
        return "\n".join(lines) + "\n"

    def _calls(self) -> str:
        aim = (
            f"for {self.operating_point}" if self.operating_point else "to weigh both classes alike"
        )
        positive, cutoff = self.target.strata[0], self.calibrator.probability_cutoff
        return f"Calls:      {positive} above a probability of {cutoff:.2g}, {aim}"
