"""How good the folds' joint verdict on an external cohort is."""

import pandas as pd

from clear_hpv_assets.evaluation.intervals import bootstrap_interval, resample_counts
from clear_hpv_assets.evaluation.metrics import METRICS, measure
from clear_hpv_assets.evaluation.panel import KEYS, panels, stack


def ensemble_metrics(ensembled: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The metrics of the ensemble's predictions, each with an interval that resamples patients."""
    names = [metric + end for end in ("", "_ci_low", "_ci_high") for metric in METRICS]
    frames = []
    for panel in panels(ensembled.assign(fold=0)):
        values = measure(panel, panel.score, resample_counts(panel.patient.max() + 1, seed))
        low, high = bootstrap_interval(values)
        columns = dict(zip(names, [*values[..., 0], *low, *high], strict=True))
        table = pd.DataFrame({"level": panel.level, "n": panel.n_known()} | columns)
        frames.append(panel.predictors.join(table))
    return stack(frames, [*KEYS, "level", "n", *names])
