"""The one regression, against scikit-learn, finite differences and its own formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.kernel_ridge import KernelRidge

from metricrl.regression.evidence import action_means, find_pairs, split_scatter
from metricrl.regression.log import Log
from metricrl.regression.model import regress
from metricrl.regression.nystrom import (
    Basis,
    ExactSolver,
    NystromSolver,
    Setting,
    at_width,
    ridge_path,
)
from metricrl.regression.tuning import Folds

rng = np.random.default_rng(0)
X, y, actions = rng.normal(size=(60, 3)), rng.normal(size=60), np.arange(60) % 3
theta, weights = np.array([1.0, 0.1, 0.0]), rng.uniform(1, 5, 60)
pairs = find_pairs(np.arange(60), actions, 60, 3)


@pytest.mark.parametrize(
    ("smooth", "kernel"), [(False, Matern(nu=0.5)), (True, RBF(0.5**0.5))]
)
def test_the_kernels_are_laplace_and_gauss(smooth, kernel):
    Z = X * theta**0.5
    Z /= 2 * np.sqrt(np.mean(np.sum((Z[:20, None] - Z[:20]) ** 2, axis=2)))
    ours = Basis.around(X[:20] + 1e3, at_width(theta, X[:20], 2), smooth)(X[20:] + 1e3)
    assert np.allclose(ours, kernel(Z[20:], Z[:20]), atol=1e-3)


@given(st.floats(0.01, 10), st.floats(0.01, 1000))
def test_both_solvers_agree_with_scikit_learn(ridge, sharing):
    basis, setting = Basis.around(X, at_width(theta, X, 1)), Setting(ridge, sharing)
    F = basis(X)
    K = F * ((actions == actions[:, None]) + (sharing - 1) / 3)
    expected = KernelRidge(ridge, kernel="precomputed").fit(K, y, weights).predict(K)
    problem = pairs, weights, setting, F.__getitem__
    for solve in (ExactSolver(*problem), NystromSolver(*problem, basis)):
        assert np.allclose((F @ solve(y))[range(60), actions], expected, atol=1e-4)


@pytest.mark.parametrize("smooth", [False, True])
def test_slopes_match_finite_differences(smooth):
    log = Log(X[:30], y[:30, None], actions[:30])
    q = regress(log, theta, Setting(smooth=smooth), 30, seed=0)
    # The Laplace kernel has a tip at each centre, where it has no slope.
    away = X[30:][smooth | (q.basis(X[30:]).max(axis=1) < 0.98)]
    assert len(away) > 5
    slopes = np.array([approx_fprime(x, lambda x: q(x[None])[0]) for x in away])
    shared = slopes.mean(axis=1, keepdims=True)
    expected = [(s**2).mean(axis=0).sum(axis=0) for s in (shared, slopes - shared)]
    assert np.allclose(q.squared_slopes(away), expected, atol=1e-5)


def test_a_path_of_ridges_agrees_with_scikit_learn():
    basis, Y = Basis.around(X, theta), np.c_[y, X[:, 0]]
    for ridge, w in zip((0.1, 3), ridge_path(basis, X, Y, (0.1, 3)), strict=True):
        expected = KernelRidge(ridge, kernel="precomputed").fit(basis(X), Y)
        assert np.allclose(w, expected.dual_coef_, atol=1e-5)


def test_the_judge_of_a_metric_is_the_policys_regression():
    log = Log(X, np.sin(X[:, :1]), 0 * actions, np.arange(60))
    folds = Folds(log, 60, np.random.default_rng(0), 1)
    metrics = [at_width(theta, folds.train[0].Z, Setting().width)]
    (judged,) = folds.forecast(metrics, [Setting().ridge])
    assert np.allclose(judged, folds.q_values(theta, Setting()), atol=1e-6)


def test_repeats_split_the_scatter_into_its_two_variances():
    rng, state = np.random.default_rng(0), np.arange(20_000) // 4
    y = rng.normal(0, 2, 5000)[state] + rng.normal(0, 3, 20_000)
    scatter = split_scatter(find_pairs(state, 0 * state, 5000, 1), y, np.zeros(5000))
    assert scatter == pytest.approx((4, 9), rel=0.1)
    assert scatter.shrinkage(np.array([1, 9])) == pytest.approx([4 / 13, 0.8], abs=0.03)


def test_where_no_state_recurs_no_cell_has_a_mean_of_its_own():
    assert not split_scatter(pairs, y, np.zeros(60)).shrinkage(pairs.visits).any()


def test_shrunk_means_err_less_than_raw_ones():
    rng = np.random.default_rng(0)
    truth, taken = rng.normal(0, 0.3, 200), np.arange(1000) % 200
    y = truth[taken] + rng.normal(size=1000)
    shrunk = action_means(
        find_pairs(np.arange(1000), taken, 1000, 200), y, np.ones(1000)
    )
    assert np.std(shrunk - truth) < 0.8 * np.std(np.bincount(taken, y) / 5 - truth)


def test_folds_part_the_groups_and_predict_each_row_once():
    log = Log(X, y[:, None], actions, np.arange(60) // 6)
    folds = Folds(log, 60, np.random.default_rng(0))
    assert sorted(np.concatenate([test.Y[:, 0] for test in folds.test])) == sorted(y)
    for train, test in zip(folds.train, folds.test, strict=True):
        assert len(train.Z) + len(test.Z) == 60
        assert not set(train.groups) & set(test.groups)


def test_tuning_follows_the_noise():
    rng = np.random.default_rng(0)
    Z, noise = rng.uniform(-1, 1, (300, 2)), rng.normal(size=(300, 1))
    logs = (
        Log(Z, np.sin(3 * Z[:, :1]) + size * noise, np.zeros(300, int), np.arange(300))
        for size in (0.001, 2)
    )
    quiet, loud = (Folds(log, 300, rng).tune(np.ones(2)) for log in logs)
    assert quiet.smooth and quiet.ridge < 0.01 < loud.ridge


def test_copies_are_held_together_and_the_rows_of_a_table_are_not():
    Z = np.repeat([[0.0], [1], [2]], 3, axis=0)
    taken = np.array([0, 0, 0, 0, 1, 2, 0, 0, 1])
    groups = Log(Z, np.zeros((9, 1)), taken).held_together().groups
    assert [len(set(state)) for state in groups.reshape(3, 3)] == [1, 1, 3]


def test_round_counts_are_not_taken_for_copies():
    clicks = np.repeat([[1.0], [0.0]], [300, 700], axis=0)
    log = Log(np.zeros((1000, 1)), clicks, np.zeros(1000, int))
    assert len(log.without_copies().Z) == 1000
