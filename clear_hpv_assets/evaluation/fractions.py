"""Class-averaged fractions: how much of each concept the slides of a group hold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from clear_hpv_assets.evaluation.intervals import bootstrap_interval, ratio, resample_counts
from clear_hpv_assets.evaluation.panel import stack

CONCEPT_SET = ["backbone", "method", "weighting"]


def class_fractions(fractions: pd.DataFrame, groups: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each group's mean fraction of each concept, with an interval that resamples patients.

    `fractions` has fold, backbone, method, weighting, slide_id, concept and fraction. `groups` has
    slide_id, patient_id, grouping (such as 'label') and value; a missing value is no group.
    """
    by_group = list(groups.groupby(["grouping", "value"], observed=True))
    frames = []
    for concept_set, table in slide_fractions(fractions):
        for (grouping, value), members in by_group:
            held_out = members[members["slide_id"].isin(table.index)]
            if held_out.empty:
                continue
            patient, ids = pd.factorize(held_out["patient_id"], sort=True)
            weights = resample_counts(len(ids), seed)[patient]
            shares = table.loc[held_out["slide_id"]].to_numpy(np.float64)
            means = ratio(shares.T @ weights, weights.sum(axis=0))
            low, high = bootstrap_interval(means)
            group = {"grouping": grouping, "value": value, "n_slides": len(held_out)}
            values = {"concept": table.columns, "mean": means[:, 0], "ci_low": low, "ci_high": high}
            frames.append(pd.DataFrame(concept_set | group | values))
    columns = ["grouping", "value", "concept", "n_slides", "mean", "ci_low", "ci_high"]
    return stack(frames, [*CONCEPT_SET, *columns])


def slide_fractions(fractions: pd.DataFrame) -> Iterator[tuple[dict, pd.DataFrame]]:
    """For each CONCEPT_SET, its keys and a table of slides by concepts.

    A slide that several folds scored counts once, with its mean over those folds.
    """
    for keys, rows in fractions.groupby(CONCEPT_SET, dropna=False, observed=True):
        by_fold = rows.pivot(index=["slide_id", "fold"], columns="concept", values="fraction")
        table = by_fold.fillna(0.0).groupby("slide_id", observed=True).mean()
        yield dict(zip(CONCEPT_SET, keys, strict=True)), table
