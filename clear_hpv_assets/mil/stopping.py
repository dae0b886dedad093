"""When training ends."""

import math
from collections.abc import Sequence

from clear_hpv_assets.mil.settings import TrainingSettings

NEAR_CHANCE_LOSS = 0.5
"""Guessing costs 0.69, and luck on a dozen validation slides takes off another 0.1 or so."""


def should_stop(val_losses: Sequence[float], settings: TrainingSettings) -> bool:
    """Whether to stop after epochs with these validation losses."""
    n_epochs = len(val_losses)
    if n_epochs >= settings.max_epochs:
        return True
    on_plateau = all(loss > NEAR_CHANCE_LOSS for loss in val_losses)
    if n_epochs < settings.min_epochs or (on_plateau and n_epochs < settings.plateau_epochs):
        return False
    to_beat, epochs_without_gain = math.inf, 0
    for loss in val_losses:
        epochs_without_gain += 1
        if loss < to_beat:
            to_beat, epochs_without_gain = loss - settings.min_gain, 0
    # No loss is negative, so once a gain would need that, waiting only wastes epochs.
    return epochs_without_gain >= settings.patience or to_beat <= 0
