"""Concepts that mostly come from one slide or one site, and so may show no kind of tissue."""

import numpy as np
import pandas as pd

from clear_hpv_assets.evaluation.fractions import slide_fractions
from clear_hpv_assets.evaluation.panel import stack

MOSTLY = 0.5
# A site that gave most of the slides gives most of every concept. To be marked, a source's slides
# must also be this many times as rich in the concept as the others.
ENRICHMENT = 3.0


def concept_sources(fractions: pd.DataFrame, slides: pd.DataFrame) -> pd.DataFrame:
    """The slide and the site that give most of each concept, their shares, and whether to mark it.

    Shares are of the plain fractions, so every slide counts the same whatever its size. `slides`
    has slide_id and site; slides of unknown site are left out of the sites' shares.
    """
    sites = slides.set_index("slide_id")["site"]
    frames = []
    for concept_set, table in slide_fractions(fractions[fractions["weighting"] == "plain"]):
        by_slide = _top_source(table, table.index.to_series(), "slide")
        by_site = _top_source(table, sites.reindex(table.index), "site")
        frames.append(pd.DataFrame(concept_set | {"concept": table.columns} | by_slide | by_site))
    tops = ["top_slide", "top_slide_share", "top_site", "top_site_share"]
    return stack(frames, ["backbone", "method", "concept", *tops, "one_slide", "one_site"])


def _top_source(table: pd.DataFrame, source: pd.Series, kind: str) -> dict[str, np.ndarray]:
    k = table.shape[1]
    top, share, marked = np.full(k, None), np.full(k, np.nan), np.zeros(k, bool)
    by_source = table.groupby(source, observed=True)
    totals, sizes = by_source.sum(), by_source.size().to_numpy()
    for concept, amounts in enumerate(totals.to_numpy(np.float64).T):
        if amounts.sum() > 0:
            best = amounts.argmax()
            top[concept], share[concept] = totals.index[best], amounts[best] / amounts.sum()
            expected = sizes[best] / sizes.sum()
            enriched = share[concept] * (1 - expected) > ENRICHMENT * expected * (
                1 - share[concept]
            )
            marked[concept] = share[concept] > MOSTLY and enriched
    return {f"top_{kind}": top, f"top_{kind}_share": share, f"one_{kind}": marked}
