"""The folds' joint verdict on the slides of an external cohort."""

import pandas as pd

from clear_hpv_assets.evaluation.intervals import bootstrap_interval, resample_counts
from clear_hpv_assets.evaluation.metrics import METRICS, measure
from clear_hpv_assets.evaluation.panel import KEYS, panels, stack


def ensemble(scored: pd.DataFrame) -> pd.DataFrame:
    """One row for each predictor and slide, with the spread of its score over the folds.

    The score is the mean of score minus cut-off, decided at 0. For the label, the backbone keeps
    its own scale: the mean probability, decided at its cut-off.
    """
    is_probability = (scored["method"] == "backbone") & (scored["target"] == "label")
    shift = scored["cutoff"].where(~is_probability, 0.0)
    centred = scored.assign(score=scored["score"] - shift, cutoff=scored["cutoff"] - shift)
    joint = centred.groupby([*KEYS, "slide_id", "patient_id"], dropna=False, observed=True).agg(
        score=("score", "mean"),
        spread=("score", "std"),
        cutoff=("cutoff", "mean"),
        truth=("truth", "first"),
        label=("label", "first"),
    )
    joint.insert(3, "predicted", joint["score"] > joint["cutoff"])
    return joint.reset_index()


def ensemble_metrics(ensembled: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The metrics of `ensemble`'s result, each with an interval that resamples patients."""
    names = [metric + end for end in ("", "_ci_low", "_ci_high") for metric in METRICS]
    frames = []
    for panel in panels(ensembled.assign(fold=0)):
        values = measure(panel, panel.score, resample_counts(panel.patient.max() + 1, seed))
        low, high = bootstrap_interval(values)
        columns = dict(zip(names, [*values[..., 0], *low, *high], strict=True))
        table = pd.DataFrame({"level": panel.level, "n": panel.n_known()} | columns)
        frames.append(panel.predictors.join(table))
    return stack(frames, [*KEYS, "level", "n", *names])
