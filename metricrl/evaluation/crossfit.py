"""Model a log's rewards and actions, each row by a fit that did not see its group."""

from collections.abc import Iterator
from math import comb

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from ..stats import hold_out, margin
from ..validation import Array

RIDGES = np.logspace(-1, 6, 8)
TESTED_ROWS = 2000  # rows on which to test whether the actions were taken at random
WIDEST = 300  # columns that a tree chooses among
LABELS = 100  # of the actions; rarer ones share a column
TREE_ROWS = 20_000  # that a tree of the forest is grown on, at most
FOLDS = 5


def _indicators(labels: Array) -> OneHotEncoder:
    options = {"sparse_output": False, "handle_unknown": "ignore"}
    return OneHotEncoder(max_categories=LABELS, **options).fit(labels[:, None])


def folds(groups: Array, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yield the rows to fit and the rows to predict; `groups` are numbered from 0."""
    for held in hold_out(groups, FOLDS, np.random.default_rng(seed)):
        yield np.flatnonzero(~held), np.flatnonzero(held)


def acts_as_one(logged: Array, groups: Array) -> bool:
    """Say whether every group took one action throughout."""
    pairs = np.unique(groups * (logged.max() + 1) + logged)
    return bool(len(pairs) == groups.max() + 1)


def most_telling(Z: Array, y: Array, rows: Array | slice = slice(None)) -> Array:
    """Of a very wide table, keep the columns that go most with y in some rows."""
    if Z.shape[1] <= WIDEST:
        return Z
    links = np.abs((y[rows] - y[rows].mean()) @ Z[rows])
    return Z[:, np.sort(np.argsort(-links)[:WIDEST])]


def forecast_rewards(
    Z: Array, y: Array, choices: Array, hints: Array, groups: Array, seed: int
) -> Array:
    """Forecast the reward of each of `choices`, (m, n); the first row is the log's.

    Three parts each fit what the last leaves: a ridge regression for all actions, one
    for each action, and boosted trees. They are told whether an action agrees with each
    row of `hints`, the policies' decisions, and so gain from what a policy knows.
    The trees also see the first forecast, so that they can bend a sum of many columns.
    """
    marks = _indicators(choices[0])
    forecasts = np.zeros(choices.shape)
    d = min(Z.shape[1], WIDEST)
    centre, unit = y.mean(), y.std() or 1.0
    y = (y - centre) / unit

    def design(Z: Array, actions: Array, rows: Array) -> Array:
        agrees = actions[rows] == hints[:, rows]
        return np.hstack([Z[rows], marks.transform(actions[rows, None]), agrees.T])

    trees = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_leaf_nodes=8,
        max_bins=64,
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=5,
        random_state=seed,
    )
    for fit, held in folds(groups, seed):
        if len(fit) < trees.min_samples_leaf:  # the mean is all that they can teach
            continue
        S = most_telling(Z, y, fit)
        known, taken = design(S, choices[0], fit), choices[0, fit]
        line = RidgeCV(RIDGES).fit(known, y[fit])
        left = y[fit] - line.predict(known)
        slopes = np.zeros((choices.max() + 1, d))
        for action in np.flatnonzero(np.bincount(taken) >= trees.min_samples_leaf):
            rows = taken == action
            own = RidgeCV(RIDGES, fit_intercept=False).fit(known[rows, :d], left[rows])
            slopes[action] = own.coef_
        left -= np.vecdot(S[fit], slopes[taken])
        trees.fit(np.c_[known, line.predict(known)], left)
        for forecast, actions in zip(forecasts, choices, strict=True):
            asked = design(S, actions, held)
            straight = line.predict(asked)
            tilt = np.vecdot(S[held], slopes[actions[held]])
            forecast[held] = straight + tilt + trees.predict(np.c_[asked, straight])
    return centre + unit * forecasts


def forecast_actions(Z: Array, logged: Array, groups: Array, seed: int) -> Array:
    """Estimate the propensity of each action, numbered from 0, in each state: (n, k).

    A random forest says by what factor a state changes each action's overall share. It
    also sees a linear and a polynomial forecast, since trees cannot add up or multiply
    many columns. Its trees are shallow: deep ones recognise small sets of rows that
    were treated together, such as a classroom, and then find no overlap even in a
    randomised trial.

    The factor is raised to the power that makes the held-out actions likeliest: near 0
    if the log ignored the state, and above 1 where the forest is too timid.
    """
    n, shares = len(logged), np.bincount(logged) / len(logged)
    votes = np.zeros((n, len(shares)))
    forest = RandomForestClassifier(
        40,
        max_depth=3,
        min_samples_leaf=1 + int(n**0.5 / 3),
        max_features=min(1 + Z.shape[1] // 2, WIDEST),
        random_state=seed,
    )
    taken = 1.0 * (logged[:, None] == np.arange(len(shares)))
    curved = _polynomial_forecast(Z, taken, groups, seed)
    for fit, held in folds(groups, seed):
        linear = RidgeCV(RIDGES).fit(Z[fit], taken[fit]).predict(Z)
        S = np.column_stack([Z, linear, curved])
        forest.set_params(max_samples=min(len(fit), TREE_ROWS)).fit(S[fit], logged[fit])
        votes[np.ix_(held, forest.classes_)] = forest.predict_proba(S[held])
    factors = np.log(votes / shares + 1 / forest.n_estimators)  # no vote is not never

    def logs(power: float) -> Array:
        return log_softmax(np.log(shares) + power * factors, axis=1)

    def loss(power: float) -> float:
        return -logs(power)[range(n), logged].mean()

    return np.exp(logs(minimize_scalar(loss, bounds=(0, 3)).x))


def _polynomial_forecast(Z: Array, Y: Array, groups: Array, seed: int) -> Array:
    """Forecast Y, (n, k), by a cross-fitted polynomial in the columns of Z, (n, d).

    It has every square, and products of three or two columns if those are few enough.
    """
    Z = Z[:, ~two_valued(Z)][:, :WIDEST]
    d, forecasts = Z.shape[1], np.zeros(Y.shape)
    if not d:
        return forecasts
    degree = next((k for k in (3, 2) if comb(d + k, k) <= WIDEST), 1)

    def terms(rows: Array) -> Array:
        squashed = np.tanh(Z[rows])  # or their tails would swamp the products
        products = PolynomialFeatures(degree).fit_transform(squashed)
        return np.hstack([products, Z[rows] ** 2])

    rng = np.random.default_rng(seed)
    for fit, held in folds(groups, seed):
        few = rng.permutation(fit)[: 2 * TESTED_ROWS]
        shares = Y[few].mean(axis=0)  # which differ by fold, and so would name it
        model = RidgeCV(RIDGES).fit(terms(few), Y[few] - shares)
        forecasts[held] = model.predict(terms(held)).reshape(len(held), -1)
    return forecasts


def two_valued(Z: Array) -> Array:
    """Mark the columns of Z, (n, d), that have at most two values."""
    return ((Z.min(axis=0) == Z) | (Z.max(axis=0) == Z)).all(axis=0)


def state_sways(Z: Array, logged: Array, groups: Array, seed: int) -> bool:
    """Say whether states predict held-out actions clearly better than their shares."""
    rows = np.random.default_rng(seed).permutation(len(Z))[:TESTED_ROWS]
    logged, groups = (np.unique_inverse(v[rows])[1] for v in (logged, groups))
    if not groups.any():
        return False
    estimated = forecast_actions(Z[rows], logged, groups, seed)
    propensity = estimated[range(len(rows)), logged]
    gain = np.log(propensity * len(rows) / np.bincount(logged)[logged])
    return bool(gain.mean() > 1.5 * margin(gain, groups))  # three standard errors
