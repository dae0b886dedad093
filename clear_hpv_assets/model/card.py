"""The model card: what a model predicts, what it takes, and how far it can be trusted."""

from pydantic import Field

from clear_hpv_assets.concepts.settings import ConceptSettings
from clear_hpv_assets.features.settings import Encoder
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.model.calibrator import Calibrator
from clear_hpv_assets.settings import Settings
from clear_hpv_assets.slides.settings import TileSettings


class Features(Settings):
    """What a slide's features must be like."""

    width: int
    encoder: str | None
    tile_um: float | None


class HeldOut(Settings):
    """Cross-validated figures, pooled over the folds, by patient."""

    predictor: str
    auc: float | None
    auc_low: float | None
    auc_high: float | None
    sensitivity: float | None
    specificity: float | None
    kappa: float | None
    """Of its agreement with the model."""


class ConceptCard(Settings):
    method: str
    concept: int
    name: str | None
    stability: float | None


class Card(Settings):
    made_by: str
    cohort: str
    label: str
    positive: str
    negative: str
    outcomes: tuple[str, ...]
    n_slides: int
    n_positive_patients: int
    n_negative_patients: int
    n_sites: int
    held_out: tuple[HeldOut, ...]
    concepts: tuple[ConceptCard, ...]
    """The leading method's first."""
    limits: tuple[str, ...]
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
            f"Predicts:   {self.label}: {self.positive} or {self.negative}",
            f"Takes:      {takes}; {self.features.width} values a tile",
            f"Encoder:    {self.features.encoder or 'not named'} (licence: {self.encoder_licence})",
            f"Model:      {self.backbone}, the mean log-odds of {self.n_folds} folds",
            f"Calls:      {self.positive} above a probability of "
            f"{self.calibrator.probability_cutoff:.2g}, "
            + (
                f"for {point}" if (point := self.operating_point) else "to weigh both classes alike"
            ),
            f"Trained on: {self.n_slides} slides of {self.n_positive_patients} {self.positive} and "
            f"{self.n_negative_patients} {self.negative} patients"
            + (f", from {self.n_sites} sites" if self.n_sites > 1 else ""),
            "",
            "Held-out patients, each scored by a fold that had not seen them (95% intervals):",
            *(f"  {each.predictor}: {_figures(each)}" for each in self.held_out),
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


def _figures(held_out: HeldOut) -> str:
    figures = []
    if held_out.auc is not None:
        low, high = held_out.auc_low, held_out.auc_high
        figures.append(
            f"AUC {held_out.auc:.2f}"
            + (f" ({low:.2f} to {high:.2f})" * (low != high) if low is not None else "")
        )
    shares = {"sensitivity": held_out.sensitivity, "specificity": held_out.specificity}
    figures += (f"{name} {share:.0%}" for name, share in shares.items() if share is not None)
    if held_out.kappa is not None:
        figures.append(f"agreement with the model's calls {held_out.kappa:.2f} (kappa)")
    return ", ".join(figures)
