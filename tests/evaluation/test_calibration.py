import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from clear_hpv_assets.cohorts.settings import OperatingPoint
from clear_hpv_assets.engine.cross_fitting import fit_calibrators, predict_from_covariates
from clear_hpv_assets.evaluation.calibration import (
    LEAST_SLOPE,
    calibration,
    calibration_curve,
    cutoff_for,
    fit_sigmoid,
)
from clear_hpv_assets.evaluation.covariates import encode
from tests.evaluation.helpers import scored_rows


def held_out(seed, n=200):
    rng = np.random.default_rng(seed)
    margin = rng.normal(0, 3, n)
    truth = rng.random(n) < expit(0.5 * margin - 1)
    return scored_rows(expit(margin), truth, fold=np.arange(n) % 5).assign(margin=margin, bias=0.0)


def test_the_sigmoid_is_scikit_learn_s_and_never_turns_a_model_round():
    rows = held_out(0)
    margins, truth = rows[["margin"]].to_numpy(), rows.truth.to_numpy(bool)
    model = FrozenEstimator(LogisticRegression().fit(margins, truth))
    expected = CalibratedClassifierCV(model).fit(margins, truth).predict_proba(margins)[:, 1]
    slopes, intercept = fit_sigmoid(margins, truth, np.ones(200))
    np.testing.assert_allclose(expit(margins @ slopes + intercept), expected, atol=1e-4)
    assert fit_sigmoid(-margins, truth, np.ones(200))[0] == [LEAST_SLOPE]
    assert fit_sigmoid(margins, margins[:, 0] > 0, np.ones(200))[0] < 10


def test_slope_intercept_and_curve_tell_a_true_probability_from_one_too_sure():
    rows = held_out(1, 20_000)
    true, sure = (rows.assign(probability=p) for p in (expit(0.5 * rows.margin - 1), rows.score))
    assert [calibration(true)[key] for key in ("slope", "intercept")] == pytest.approx(
        [1, 0], abs=0.05
    )
    assert calibration(sure)["slope_low"] < 0.5 < calibration(sure)["slope_high"]
    assert calibration(sure)["intercept"] < -1
    brier = brier_score_loss(rows.truth.to_numpy(bool), rows.score)
    assert calibration(sure)["brier"] == pytest.approx(brier)
    curve = pd.DataFrame(calibration_curve(true))
    assert curve.n.sum() == 20_000
    np.testing.assert_allclose(curve.observed, curve.expected, atol=0.05)
    assert np.isnan(calibration(sure.assign(truth=rows.margin > 0))["slope"])


def test_a_cut_off_by_hand():
    scores = np.arange(1, 20) / 20
    assert 0.05 < cutoff_for(scores, 0.9, above=True) < 0.1
    assert cutoff_for(scores, 0.9, above=False) == 0.9
    assert cutoff_for(scores, 0.99, above=True) < 0.05


def test_nothing_fitted_for_a_fold_sees_its_labels():
    rows = held_out(2)
    flipped = rows.assign(truth=rows.truth ^ (rows.fold == 0))
    point = OperatingPoint(sensitivity=0.9)
    one, other = (list(fit_calibrators(each, point)) for each in (rows, flipped))
    assert [a == b for a, b in zip(one, other, strict=True)] == [True] + [False] * 5
    covariates = pd.DataFrame({"age": rows.margin + np.random.default_rng(0).normal(size=200)})
    one, other = (
        pd.DataFrame(predict_from_covariates(each, covariates)).query("method == 'covariates'")
        for each in (rows, flipped)
    )
    assert (one.score == other.score).groupby(one.fold).all().tolist() == [True] + [False] * 4


def test_covariates_are_filled_in_and_scaled_from_the_known_rows_alone():
    table = pd.DataFrame({"age": [10, 30, None, None, 1000], "sex": ["f", "m", None, "m", "x"]})
    design = encode(table, np.array([True, True, True, False, False]))
    age, lacks_age, *sexes = design.T
    assert age[2] == age[3] == 0 and age[1] == pytest.approx(1.5**0.5)
    assert (lacks_age > 0).tolist() == [False, False, True, True, False]
    assert (np.array(sexes) > 0).sum(axis=0).tolist() == [1, 1, 1, 1, 0]
