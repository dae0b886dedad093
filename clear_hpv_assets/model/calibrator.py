"""What turns a backbone's margin into a probability, and its score into a call."""

import math
from typing import Any

from pydantic import Field

from clear_hpv_assets.settings import Settings


class Calibrator(Settings):
    """The defaults change nothing, for the models that the first release trained."""

    slope: float = Field(default=1.0, gt=0)
    intercept: float = 0.0
    cutoff: float = Field(default=0.5, gt=0, lt=1)
    """Of the backbone's own score."""

    def log_odds(self, margin: float) -> float:
        return self.slope * margin + self.intercept

    def probability(self, margin: float) -> float:
        odds = math.exp(min(self.log_odds(margin), 700))
        return odds / (1 + odds)

    @property
    def margin_cutoff(self) -> float:
        return math.log(self.cutoff / (1 - self.cutoff))

    @property
    def probability_cutoff(self) -> float:
        return self.probability(self.margin_cutoff)

    def applied_to(self, row: dict[str, Any]) -> dict[str, Any]:
        """A stored row of `predictions`, as the view shows it."""
        cutoff, probability = row["cutoff"], None
        if (row["method"], row["target"]) == ("backbone", "label"):
            cutoff, probability = self.cutoff, self.probability(row["margin"])
        elif row["classifier"] == "distilled":
            cutoff = self.margin_cutoff
        bias = None if row["bias"] is None else self.log_odds(row["bias"])
        changes = {"cutoff": cutoff, "predicted": row["score"] > cutoff}
        return row | changes | {"probability": probability, "calibrated_bias": bias}
