import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from clear_hpv_assets.evaluation.ablation import concept_ablations


def test_what_is_lost_matches_scikit_learn():
    rng = np.random.default_rng(0)
    truth = np.arange(80) % 2 == 0
    margin = 2.0 * truth - 1 + rng.normal(size=80)
    noise = rng.normal(size=80)
    slides = {"slide_id": range(80), "patient_id": range(80), "fold": np.arange(80) // 20}
    slides |= {"backbone": "additive", "method": "atlas", "truth": truth, "margin": margin}
    slides["cutoff"] = 0.5
    margins = pd.concat(
        pd.DataFrame(slides | {"concept": concept, "margin_without": without})
        for concept, without in enumerate([noise, margin])
    )
    needed, spare = concept_ablations(margins, seed=0).itertuples()
    assert needed.auc_without == pytest.approx(roc_auc_score(truth, noise))
    assert needed.auc_lost == pytest.approx(roc_auc_score(truth, margin) - needed.auc_without)
    assert 0 < needed.ci_low < needed.auc_lost < needed.ci_high
    assert needed.calls_changed == pytest.approx(np.mean((noise > 0) != (margin > 0)))
    assert (spare.concept, spare.ci_low, spare.ci_high, spare.calls_changed) == (1, 0, 0, 0)
