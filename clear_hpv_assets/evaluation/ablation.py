"""A test of the explanation: what the model loses without each concept."""

import pandas as pd
from scipy.special import expit

from clear_hpv_assets.evaluation.intervals import bootstrap_interval, resample_counts
from clear_hpv_assets.evaluation.metrics import METRICS, measure
from clear_hpv_assets.evaluation.panel import patient_panels, stack

_COLUMNS = ["auc_without", "auc_lost", "ci_low", "ci_high", "calls_changed"]


def concept_ablations(margins: pd.DataFrame, seed: int) -> pd.DataFrame:
    """By backbone, method and concept, pooled over the folds and by patient.

    `margins` has fold, backbone, method, concept, slide_id, patient_id, truth, margin,
    margin_without and cutoff. The interval is paired: both AUCs have the same resampled patients.
    """
    whole = margins.drop_duplicates(["fold", "backbone", "slide_id"])
    # Each model that lacks a concept is measured as one more predictor.
    scored = pd.concat(
        [
            whole.assign(method="backbone", weighting=-1, score=expit(whole["margin"])),
            margins.assign(weighting=margins["concept"], score=expit(margins["margin_without"])),
        ]
    ).assign(classifier=None, target="label", predicted=lambda t: t["score"] > t["cutoff"])
    frames = []
    for panel in patient_panels(scored):
        values = measure(panel, panel.score, resample_counts(panel.patient.max() + 1, seed))
        auc, agreement = (values[METRICS.index(name)] for name in ("auc", "agreement"))
        is_whole = (panel.predictors["method"] == "backbone").to_numpy()
        lost = auc[is_whole] - auc
        columns = [auc[:, 0], lost[:, 0], *bootstrap_interval(lost), 1 - agreement[:, 0]]
        table = pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)))
        frames.append(
            panel.predictors.rename(columns={"weighting": "concept"}).join(table)[~is_whole]
        )
    return stack(frames, ["backbone", "method", "concept", *_COLUMNS])
