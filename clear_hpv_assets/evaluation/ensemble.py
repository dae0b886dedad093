"""How good the folds' joint verdict on an external cohort is."""

import pandas as pd

from clear_hpv_assets.evaluation.intervals import resample_counts
from clear_hpv_assets.evaluation.metrics import METRICS, estimate
from clear_hpv_assets.evaluation.panel import KEYS, panels, stack


def ensemble_metrics(ensembled: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The metrics of the ensemble's predictions, each with an interval over patients."""
    names = [metric + end for end in ("", "_ci_low", "_ci_high") for metric in METRICS]
    frames = []
    for panel in panels(ensembled.assign(fold=0)):
        values = estimate(panel, resample_counts(panel.patient.max() + 1, seed))
        columns = dict(zip(names, values.reshape(len(names), -1), strict=True))
        table = pd.DataFrame({"level": panel.level, "n": panel.n_known()} | columns)
        frames.append(panel.predictors.join(table))
    return stack(frames, [*KEYS, "level", "n", *names])
