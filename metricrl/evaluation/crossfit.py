"""Model a log's rewards and actions, each row by a fit that did not see its group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import RidgeCV
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import OneHotEncoder

from ..stats import hold_out, margin
from ..validation import Array

RIDGES = np.logspace(-1, 6, 8)
TESTED_ROWS = 2000  # rows on which to test whether the actions were taken at random
WIDEST = 300  # columns that a tree chooses among
LABELS = 100  # of the actions; rarer ones share a column
TREE_ROWS = 20_000  # that the propensities' trees are grown on, at most
FOREST_ROWS = 2000  # of those, for each tree of the forest
FEW_TAKEN = 10  # rows of an action, under which no state can be seen to sway it
TREES = 40
NEIGHBOURHOODS = 200
FOLDS = 5
#: The options that the boosted trees of rewards and of actions share.
BOOSTING = {
    "learning_rate": 0.2,
    "max_bins": 64,
    "early_stopping": True,
    "validation_fraction": 0.2,
    "n_iter_no_change": 5,
}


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
        max_leaf_nodes=8, random_state=seed, **BOOSTING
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

    Two models each say by what factor a state changes an action's overall share. The
    factors are raised to the powers that make the held-out actions likeliest: near 0 if
    the log ignored the state, and above 1 where a model is too timid.
    """
    shares = np.bincount(logged) / len(logged)
    cells = _neighbourhoods(Z, groups, seed)
    votes = _chances(_forest(len(Z), Z.shape[1], seed), Z, logged, groups, seed)
    boosted = _chances(_boosted_trees(seed), Z, logged, cells, seed)
    factors = np.log([votes + 1 / TREES, boosted + 1e-12])  # no vote is not never

    def logs(powers: Array) -> Array:
        return log_softmax(np.log(shares) + np.tensordot(powers, factors, 1), axis=1)

    def loss(powers: Array) -> float:
        return -logs(powers)[np.arange(len(Z)), logged].mean()

    return np.exp(logs(minimize(loss, [0.5, 0.5], bounds=[(0, 3)] * 2).x))


def _forest(n: int, d: int, seed: int) -> RandomForestClassifier:
    """Return shallow trees, which cannot recognise a small set of rows."""
    return RandomForestClassifier(
        TREES,
        max_depth=3,
        min_samples_leaf=1 + int(min(n, 2 * FOREST_ROWS) ** 0.5 / 3),
        max_features=min(1 + d // 2, WIDEST),
        max_samples=min(1.0, FOREST_ROWS / n),
        random_state=seed,
    )


def _boosted_trees(seed: int) -> HistGradientBoostingClassifier:
    """Return deep trees, which can follow a curved rule."""
    return HistGradientBoostingClassifier(
        max_iter=200, l2_regularization=1.0, random_state=seed, **BOOSTING
    )


def _neighbourhoods(Z: Array, groups: Array, seed: int) -> Array:
    """Number the rows by the nearest of some states, and keep each group together.

    Deep trees recognise rows that were treated together, such as a classroom, and would
    find no overlap even in a randomised trial. So they are judged only on
    neighbourhoods that they did not see, where a rule still holds.
    """
    Z = np.c_[Z[:, ~two_valued(Z)][:, :WIDEST], np.zeros(len(Z))]
    centres = np.random.default_rng(seed).permutation(len(Z))[:NEIGHBOURHOODS]
    firsts = np.unique_all(groups).indices
    return pairwise_distances_argmin(Z[firsts], Z[centres])[groups]


def _chances(model: Any, Z: Array, logged: Array, groups: Array, seed: int) -> Array:
    """Return a classifier's held-out chances over the actions' shares, (n, k).

    It also sees a linear forecast, since trees cannot add up many columns.
    """
    taken = logged[:, None] == np.arange(logged.max() + 1)
    ratios = np.ones(taken.shape)
    for fit, held in folds(groups, seed):
        fit = np.random.default_rng(seed).permutation(fit)[:TREE_ROWS]
        counts = np.bincount(logged[fit])
        fit, common = fit[counts[logged[fit]] >= FEW_TAKEN], counts >= FEW_TAKEN
        if common.sum() < 2:
            continue
        linear = RidgeCV(RIDGES).fit(Z[fit], taken[fit]).predict(Z)
        S = np.column_stack([most_telling(Z, linear[:, counts.argmax()], fit), linear])
        chances = model.fit(S[fit], logged[fit]).predict_proba(S[held])
        ratios[np.ix_(held, model.classes_)] = chances * len(fit) / counts[common]
    return ratios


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
    return bool(gain.mean() > 1.5 * margin(gain, groups) + 1e-9)  # 3 standard errors
