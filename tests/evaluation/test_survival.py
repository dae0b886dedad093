import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from clear_hpv_assets.evaluation.survival import concordance, fit_cox, hazard_ratios, kaplan_meier


def cox_risks(training, time, event, fractions, patients=None):
    cox = fit_cox(training, time, event, patients)
    return cox and fractions @ cox[0] + cox[1]


def planted(seed, n):
    """Concept 0 raises the hazard, and concept 3 is empty."""
    rng = np.random.default_rng(seed)
    fractions = np.column_stack([rng.dirichlet(np.ones(3), n), np.zeros(n)])
    death, censoring = rng.exponential(np.exp(-4 * fractions[:, 0])), rng.exponential(1, n)
    return fractions, np.minimum(death, censoring), death < censoring


def risk_rows(risk, time, event, fold=0, patients=None):
    keys = {"backbone": "clam", "method": "aw_h", "weighting": "plain", "target": "death"}
    patients = [f"p{i}" for i in range(len(risk))] if patients is None else list(patients)
    cases = {"fold": fold, "patient_id": patients, "risk": risk, "time": time, "event": event}
    return pd.DataFrame(keys | cases)


def test_many_patients_give_the_unpenalised_fit_despite_collinear_fractions():
    fractions, time, event = planted(0, 600)
    risks = cox_risks(fractions, time, event, fractions)
    plain = fractions[:, :2] @ PHReg(time, fractions[:, :2], status=event).fit().params
    np.testing.assert_allclose(risks, plain - np.median(plain), atol=0.02)
    assert (risks > 0).sum() == 300


def test_a_patient_counts_once_in_the_fit_and_unknown_outcomes_not_at_all():
    fractions, time, event = planted(1, 40)
    rows = np.r_[0:40, 0:5, 0:5]
    expected = cox_risks(fractions, time, event, fractions)
    twice = cox_risks(fractions[rows], time[rows], event[rows], fractions, [f"p{i}" for i in rows])
    np.testing.assert_allclose(twice, expected, atol=1e-6)
    unknown = cox_risks(fractions[rows], [*time, *[None] * 10], [*event, *[None] * 10], fractions)
    np.testing.assert_allclose(unknown, expected, atol=1e-6)


def test_nothing_is_fitted_without_events_or_variation():
    fractions, time, event = planted(2, 20)
    assert cox_risks(fractions, time, np.zeros(20, bool), fractions) is None
    assert cox_risks(np.full((20, 4), 0.25), time, event, fractions) is None


def test_perfect_separation_gives_finite_risks():
    share = np.linspace(0, 1, 12)
    fractions = np.column_stack([share, 1 - share])
    risk = cox_risks(fractions, 1 - share, np.ones(12, bool), fractions)
    assert np.isfinite(risk).all() and (np.diff(risk) > 0).all()


def test_concordance_by_hand():
    # a comes before b, c and d, and b before c, which is censored that day, and d.
    # Ranked rightly: a-b, a-c, b-c. Tied: a-d. Ranked wrongly: b-d.
    rows = risk_rows([4, 2, 2, 1, 3], [1, 1, 2, 2, 5], [1, 1, 1, 0, 0], patients="aabcd")
    row = concordance(rows, seed=0).iloc[0]
    assert (row.n_patients, row.n_events, row.c_index) == (4, 2, 3.5 / 5)
    assert np.isnan(concordance(rows.assign(event=False), 0).c_index[0])


def test_folds_that_agree_by_chance_do_not_narrow_the_interval():
    fractions, time, event = planted(6, 30)
    rows = risk_rows(np.tile(fractions[:, 0], 2), np.tile(time, 2), np.tile(event, 2))
    row = concordance(rows.assign(fold=np.arange(60) // 30), 0).iloc[0]
    assert row.c_index_sd == 0 and row.ci_high - row.ci_low > 0.1


def test_a_harmful_model_scores_under_a_half():
    fractions, time, event = planted(3, 200)
    risk = cox_risks(*planted(4, 200), fractions)
    rows = risk_rows(risk, time, event, fold=np.arange(200) % 5)
    good = concordance(rows, 0).iloc[0]
    harmful = concordance(rows.assign(risk=-risk), 0).iloc[0]
    assert 0.6 < good.ci_low < good.c_index < good.ci_high
    assert harmful.c_index == pytest.approx(1 - good.c_index)


def test_curves_match_statsmodels_and_count_a_patient_once():
    fractions, time, event = planted(5, 80)
    time, risk = np.ceil(time * 20), fractions[:, 0] - 0.3
    curves = kaplan_meier(pd.concat([risk_rows(risk, time, event, fold) for fold in range(2)]))
    for name, members in {"high": risk > 0, "low": risk <= 0}.items():
        expected = SurvfuncRight(time[members], event[members])
        curve = curves[curves.risk_group == name].set_index("time")
        assert curve.loc[0, ["survival", "at_risk"]].tolist() == [1, members.sum()]
        np.testing.assert_allclose(curve.survival[expected.surv_times], expected.surv_prob)
        np.testing.assert_array_equal(curve.at_risk[expected.surv_times], expected.n_risk)


def test_one_event_gives_a_c_index_but_no_interval():
    row = concordance(risk_rows([15.5, *range(20)], range(1, 22), [1] + [0] * 20), 0).iloc[0]
    assert row.c_index == pytest.approx(0.8) and row[["ci_low", "ci_high"]].isna().all()


def test_hazard_ratios_match_statsmodels_and_a_confounder_takes_its_part():
    rng = np.random.default_rng(0)
    age = rng.normal(size=300)
    risk, death = age + rng.normal(size=300), rng.exponential(np.exp(-age))
    time, event, high = np.minimum(death, 2), death < 2, risk > 0
    rows = risk_rows(risk, time, event)
    row = hazard_ratios(rows, pd.DataFrame({"age": age}, rows.patient_id)).iloc[0]
    for kind, columns in {"": [high], "adjusted_": [high, age]}.items():
        fit = PHReg(time, np.column_stack(columns).astype(float), status=event).fit()
        found = row[[f"{kind}hazard_ratio{end}" for end in ("", "_low", "_high")]].tolist()
        assert found == pytest.approx(np.exp([fit.params[0], *fit.conf_int()[0]]), rel=1e-3)
    assert row.hazard_ratio_low > 1 > row.adjusted_hazard_ratio_low
    sides = (stats.CensoredData.right_censored(time[s], ~event[s]) for s in (high, ~high))
    assert np.log(row.logrank_p) == pytest.approx(np.log(stats.logrank(*sides).pvalue), rel=0.01)


@pytest.mark.parametrize("event", [[0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1]])
def test_groups_that_do_not_overlap_in_time_give_no_ratio(event):
    rows = risk_rows([1, 1, -1, -1], [1, 2, 3, 4], event)
    assert np.isnan(hazard_ratios(rows, pd.DataFrame()).hazard_ratio.astype(float)[0])
