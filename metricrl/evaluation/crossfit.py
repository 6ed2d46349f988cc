"""Model a log's rewards and actions, each row by a fit that did not see its group."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ..policy.seen import cells, numbers
from ..stats import margin
from ..validation import Array

FOLDS = 5
RIDGES = np.logspace(-1, 6, 8)
SAMPLE = 2000  # rows on which to test whether the actions were taken at random
LABELS = 100  # of the actions, or of a column of text; rarer ones share a column


def encode(X: ArrayLike) -> Array:
    """Return states as standardised numbers, with columns that mark text and gaps."""
    table = cells(X)
    values = numbers(table)
    absent = np.isnan(values)
    parts = [SimpleImputer(keep_empty_features=True).fit_transform(values)]
    for column in np.flatnonzero(absent.any(axis=0)):
        labels = np.where(absent[:, column], table[:, column].astype(str), "")
        parts.append(_indicators(labels).transform(labels[:, None]))
    # Clipped, so that a wild cell cannot carry a linear forecast with it.
    return np.asarray(StandardScaler().fit_transform(np.hstack(parts))).clip(-5, 5)


def _indicators(labels: Array) -> OneHotEncoder:
    options = {"sparse_output": False, "handle_unknown": "ignore"}
    return OneHotEncoder(max_categories=LABELS, **options).fit(labels[:, None])


def _folds(groups: Array, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yield masks of the rows to fit and the rows to predict."""
    fold = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % FOLDS
    return ((fold != k, fold == k) for k in np.unique(fold))


def forecast_rewards(
    Z: Array, y: Array, choices: Array, hints: Array, groups: Array, seed: int
) -> Array:
    """Forecast the reward of each of `choices`, (m, n); the first row is the log's.

    Three parts each fit what the last leaves: a ridge regression for all actions, one
    for each action, and boosted trees. They are told whether an action agrees with each
    row of `hints`, the policies' decisions, and so gain from what a policy knows.
    """
    marks, forecasts = _indicators(choices[0]), np.zeros(choices.shape)
    centre, unit, d = y.mean(), y.std() or 1.0, Z.shape[1]
    y = (y - centre) / unit

    def design(actions: Array, rows: Array) -> Array:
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
    for fit, held in _folds(groups, seed):
        if fit.sum() < trees.min_samples_leaf:  # the mean is all that they can teach
            continue
        known, taken = design(choices[0], fit), choices[0, fit]
        line = RidgeCV(RIDGES).fit(known, y[fit])
        left, slopes = y[fit] - line.predict(known), np.zeros((choices.max() + 1, d))
        for action in np.flatnonzero(np.bincount(taken) >= trees.min_samples_leaf):
            own = known[taken == action, :d], left[taken == action]
            slopes[action] = RidgeCV(RIDGES, fit_intercept=False).fit(*own).coef_
        trees.fit(known, left - np.vecdot(Z[fit], slopes[taken]))
        for forecast, actions in zip(forecasts, choices, strict=True):
            asked = design(actions, held)
            tilt = np.vecdot(Z[held], slopes[actions[held]])
            forecast[held] = line.predict(asked) + tilt + trees.predict(asked)
    return centre + unit * forecasts


def forecast_actions(Z: Array, logged: Array, groups: Array, seed: int) -> Array:
    """Estimate the chance of each action, numbered from 0, in each state: (n, k).

    A random forest says by what factor a state changes each action's overall share.
    The factor is raised to the power that makes the held-out actions likeliest: near 0
    if the log ignored the state, and above 1 where the forest is too timid.
    """
    n, shares = len(logged), np.bincount(logged) / len(logged)
    votes = np.zeros((n, len(shares)))
    forest = RandomForestClassifier(
        40, min_samples_leaf=1 + int(n**0.5 / 3), max_features=0.5, random_state=seed
    )
    for fit, held in _folds(groups, seed):
        forest.fit(Z[fit], logged[fit])
        votes[np.ix_(held, forest.classes_)] = forest.predict_proba(Z[held])
    factors = np.log(votes / shares + 1 / forest.n_estimators)  # no vote is not never

    def logs(power: float) -> Array:
        return log_softmax(np.log(shares) + power * factors, axis=1)

    best = minimize_scalar(lambda b: -logs(b)[range(n), logged].mean(), bounds=(0, 3))
    return np.exp(logs(best.x))


def state_sways(Z: Array, logged: Array, groups: Array, seed: int) -> bool:
    """Say whether states predict held-out actions clearly better than their shares."""
    rows = np.random.default_rng(seed).permutation(len(Z))[:SAMPLE]
    logged, groups = (np.unique_inverse(v[rows])[1] for v in (logged, groups))
    if not groups.any():
        return False
    chance = forecast_actions(Z[rows], logged, groups, seed)[range(len(rows)), logged]
    gain = np.log(chance * len(rows) / np.bincount(logged)[logged])
    return bool(gain.mean() > 1.5 * margin(gain, groups))  # three standard errors
