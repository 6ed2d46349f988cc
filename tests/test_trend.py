"""KernelPolicy beside a ridge regression for each action, and columns with codes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder
from statsmodels.api import OLS

from metricrl import FittedQ, KernelPolicy, QMetric, from_log
from metricrl.regression import trend
from metricrl.regression.log import Log
from metricrl.regression.scaling import fences

N = 1000


def logged(X, effect, value=0.0, noise=0.3):
    """Log the first N states, where action 1 gains twice the effect."""
    rng = np.random.default_rng(1)
    actions = rng.integers(2, size=len(X))
    y = value + (2 * actions - 1) * effect + rng.normal(0, noise, len(X))
    return X[:N], y[:N], actions[:N]


def accuracy(policy, X, effect):
    return np.mean(policy.predict(X[N:]) == (effect[N:] > 0))


@pytest.fixture(scope="module")
def prices():
    """Action 1 pays where a rival's price, which is close to ours, is the higher."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    X[:, 0] = rng.uniform(10, 200, 3000)
    X[:, 1] = X[:, 0] + rng.normal(0, 3, 3000)
    effect = np.sign(X[:, 1] - X[:, 0])
    states, y, actions = logged(X, effect, value=2 * X[:, 2])
    policy = KernelPolicy(QMetric(), random_state=0).fit(states, y, actions=actions)
    return policy, X, effect


def test_the_gap_between_two_close_columns_is_found(prices):
    policy, X, effect = prices
    assert accuracy(policy, X, effect) > 0.9
    assert set(np.argsort(-abs(policy.trend_[1]))[:2]) == {0, 1}


def test_distractors_that_shift_hardly_move_a_trend(prices):
    policy, X, _ = prices
    assert np.count_nonzero(policy.trend_[1, 3:]) <= 1  # of nine distractors
    shifted = X + 3 * (np.arange(12) > 2) * (policy.trend_[1] == 0)
    assert np.mean(policy.predict(X) != policy.predict(shifted)) < 0.06


def test_the_trend_survives_a_pickle_and_a_new_action(prices):
    policy, X, effect = prices
    opened = pickle.loads(pickle.dumps(policy))
    assert np.array_equal(opened.q_values(X), policy.q_values(X))
    opened.partial_fit(X[:40], np.full(40, -50.0), actions=np.full(40, -1))
    assert opened.trend_.shape == (3, 12) and accuracy(opened, X, effect) > 0.9


def test_the_report_names_the_columns_of_a_trend(prices):
    _, X, effect = prices
    states, y, actions = logged(X, effect, 2 * X[:, 2])
    log = pd.DataFrame(states[:, :2], columns=["ours", "theirs"])
    log = log.assign(**{f"x{i}": states[:, i] for i in range(2, 12)})
    log = log.assign(action=actions, reward=y, probability=0.5)
    found = from_log(log, random_state=0)
    said = " ".join(str(found).split()).partition("a linear trend in")[2]
    assert "'ours'" in said and "'theirs'" in said


def behind_a_ridge_regression(rng):
    """Return the accuracy that we lose to it, on a log with 200 faint effects."""
    X = rng.normal(size=(3000, 200))
    effect = X @ rng.normal(size=200) / 200**0.5
    states, y, actions = logged(X, effect, noise=0.5)
    ours = KernelPolicy(QMetric(), random_state=0).fit(states, y, actions=actions)
    ridge = RidgeCV(np.logspace(-2, 4, 13))
    q = [ridge.fit(states[actions == a], y[actions == a]).predict(X) for a in (0, 1)]
    theirs = np.mean((q[1] > q[0])[N:] == (effect[N:] > 0))
    return theirs - accuracy(ours, X, effect)


def test_many_faint_effects_do_nearly_as_well_as_under_a_ridge_regression():
    streams = np.random.default_rng(0).spawn(4)
    # Over forty logs the gap is 0.006, with a deviation of 0.01. So this is three
    # standard errors. A trend that never takes every feature is 0.027 behind.
    assert np.mean(list(map(behind_a_ridge_regression, streams))) < 0.021


def test_the_slopes_are_scikit_learns():
    rng = np.random.default_rng(0)
    Z, y = rng.normal(size=(20, 30)), rng.normal(size=20)
    for slopes, penalty in zip(trend.ridge_slopes(Z, y), trend.PENALTIES, strict=True):
        assert np.allclose(slopes, Ridge(penalty).fit(Z, y).coef_)


def test_the_t_values_are_those_of_statsmodels():
    rng = np.random.default_rng(0)
    Z, y = rng.normal(size=(60, 5)), rng.normal(size=60)
    (found,) = trend.squared_t_values(Log(Z, y[:, None], np.zeros(60, int)))
    theirs = OLS(y, np.c_[Z, np.ones(60)]).fit().tvalues[:5]
    assert np.allclose(found, theirs**2, atol=0.01)


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
def test_a_code_for_missing_does_not_hide_a_column(share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 8))
    effect = np.sign(X[:, 3])
    X[:N, 3][rng.random(N) < share] = -999
    states, y, actions = logged(X, effect)
    policy = KernelPolicy(QMetric(), random_state=0).fit(states, y, actions=actions)
    assert accuracy(policy, X, effect) > 0.95


@pytest.mark.parametrize("column", [0, 1])
def test_nor_does_it_blind_an_agent_on_a_fixed_log(column):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    effect = np.sign(X[:, 0])
    X[:N:3, column] = -999
    states, y, actions = (part[:300] for part in logged(X, effect))
    ends = {"next_states": states, "terminated": np.ones(300, bool)}
    agent = FittedQ(random_state=0).fit(states, actions=actions, rewards=y, **ends)
    assert accuracy(agent, X, effect) > 0.9


def test_a_rare_level_is_no_outlier():
    X = np.c_[np.arange(100) < 2, np.arange(100) % 3].astype(float)
    median, bound = fences(X)
    assert (abs(X - median) <= bound).all()


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_a_target_encoder_works_beside_a_metric(groups):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    X["shop"] = rng.choice(["x", "y", "z"], 300)
    actions = rng.integers(2, size=300)
    y = (actions - 0.5) * X.a + (X.shop == "x")
    parts = (TargetEncoder(), ["shop"]), (QMetric(), ["a", "b", "c"])
    policy = KernelPolicy(make_column_transformer(*parts), random_state=0)
    q = policy.fit(X, y, actions=actions, groups=groups).q_values(X)
    assert np.mean(policy.predict(X) == (X.a > 0)) > 0.9
    assert np.array_equal(
        q, policy.fit(X, y, actions=actions, groups=groups).q_values(X)
    )


def test_a_target_encoder_whose_folds_take_no_groups_is_refused_by_name():
    X, actions = np.random.default_rng(0).integers(3, size=(60, 2)), np.arange(60) % 2
    parts = (TargetEncoder(cv=KFold(3)), [0]), (QMetric(), [1])
    with pytest.raises(ValueError, match="GroupKFold"):
        KernelPolicy(make_column_transformer(*parts)).fit(X, X[:, 1], actions=actions)
