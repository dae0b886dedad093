import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from clear_hpv_assets.evaluation.comparisons import comparisons
from clear_hpv_assets.evaluation.subgroups import subgroup_metrics
from tests.evaluation.helpers import one, scored_rows


def delong_error(truth, a, b):
    wins = [np.sign(s[truth, None] - s[~truth]) / 2 for s in (a, b)]
    gaps = wins[0] - wins[1]
    return np.sqrt(sum(gaps.mean(axis).var(ddof=1) / gaps.shape[1 - axis] for axis in (0, 1)))


def test_a_paired_difference_is_delong_s_where_two_intervals_would_overlap():
    rng = np.random.default_rng(0)
    truth = np.arange(400) < 120
    model = truth + rng.normal(size=400)
    other = model + 0.6 * rng.normal(size=400)
    reference = scored_rows(other, truth, method="site").assign(
        weighting=None, classifier="logistic"
    )
    row = one(comparisons(pd.concat([scored_rows(model, truth), reference]), None, 0))
    gap, error = (
        roc_auc_score(truth, model) - roc_auc_score(truth, other),
        delong_error(truth, model, other),
    )
    assert (row.method, row.reference, row.difference) == ("backbone", "site", pytest.approx(gap))
    assert row.ci_high - row.ci_low == pytest.approx(2 * 1.96 * error, rel=0.07)
    assert stats.norm.isf(row.p / 2) == pytest.approx(gap / error, rel=0.07)

    partial = one(comparisons(pd.concat([scored_rows(model, truth), reference[60:]]), None, 0))
    assert partial.own_auc == pytest.approx(roc_auc_score(truth[60:], model[60:]))


def test_every_group_has_its_figures_and_a_weak_one_stands_out():
    rng = np.random.default_rng(0)
    truth, weak = np.arange(300) % 3 == 0, np.arange(300) >= 200
    rows = scored_rows(rng.normal(size=300) + 3 * truth * ~weak - 1, truth)
    organ = np.where(weak, "larynx", "tonsil").astype(object)
    organ[1] = "lip"
    columns = {"organ": organ, "coin": rng.choice(["a", "b"], 300)}
    groups = pd.DataFrame(columns | {"slide_id": rows.slide_id}).melt(
        "slide_id", var_name="grouping"
    )
    table = subgroup_metrics(rows, groups, 0)
    assert table.groupby("grouping").n.sum().tolist() == [300, 300]
    larynx = one(table, value="larynx")
    assert larynx.auc == pytest.approx(roc_auc_score(truth[weak], rows.score[weak]))
    assert larynx.recall_elsewhere == pytest.approx(rows.predicted[truth & ~weak].mean())
    assert larynx.p < 0.001 and table.query("grouping == 'coin'").p.min() > 0.05
    assert np.isnan(one(table, value="lip").auc) and one(table, value="lip").specificity in (0, 1)
