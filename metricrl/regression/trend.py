r"""A linear trend in all the features, for what a kernel under a metric has missed.

A metric weighs features one at a time. It cannot see a small difference between two
close columns, such as two prices, and it drops effects that count only in their sum.
A ridge regression for each action finds both, in residuals r:

.. math:: \min_{\beta_a} \sum_{j : a_j = a} (r_j - \beta_a^\top z_j)^2
          + \lambda \lVert \beta_a \rVert^2
"""

from typing import NamedTuple

import numpy as np

from ..stats import hold_out, z_score
from ..storage import stored
from ..validation import Array
from .log import Log
from .nystrom import Setting
from .scaling import fences, per_unit, soften
from .tuning import Folds

PENALTIES = np.logspace(-3, 4, 15)
SURE = 2.0  # the z-score of held-out gain that a trend needs, since it costs invariance
MOST_WORK = 2e9  # rows times features squared
FEWEST_ROWS = 3000  # that it looks at, however many features there are
MOST_ROWS = 12_000
RIDGE_FOLDS = 10  # with few rows for each feature, a third less would cripple it


@stored("trend")
class Trend(NamedTuple):
    """A slope for each of A actions and d features."""

    fences: tuple[Array, Array]  #: Medians, and how far from them outliers begin.
    centre: Array  #: Shape (d,).
    per_unit: Array  #: One over each feature's scale, shape (d,).
    slopes: Array  #: By the standardised features, shape (A, d).

    def __call__(self, X: Array) -> Array:
        """Return what it adds to Q, (n, A), at states, (n, d)."""
        Z = (soften(X, *self.fences) - self.centre) * self.per_unit
        # einsum adds in one order for any batch; a matrix product does not.
        return np.einsum("ni,ai->na", Z, self.slopes)


@np.errstate(under="ignore")
def find_trend(
    X: Array,
    log: Log,
    theta: Array,
    setting: Setting,
    centres: int,
    n_weights: int,
    rng: np.random.Generator,
) -> Trend | None:
    """Return the trend in states, (n, d), or None if held-out rows do not bear it out.

    `log` has the same rows, as the kernel sees them under `theta` and `setting`. It has
    its usual `centres`, or it would lose to a trend that is in truth worse.
    Two targets are tried: what the kernel leaves, and what each action's mean leaves.
    The kernel's errors are too small, since a metric has fitted `n_weights` to these
    very rows. So they are raised as in Akaike's criterion.
    """
    optimism = 1 + 2 * n_weights / len(X)
    most = np.clip(MOST_WORK / X.shape[1] ** 2, FEWEST_ROWS, MOST_ROWS)
    some = rng.permutation(len(X))[: int(most)]
    kernel = Folds(log.take(some), centres, rng)
    y, actions = kernel.Y[:, 0], kernel.actions
    q = kernel.q_values(theta, setting)[np.arange(len(y)), actions]
    residuals = np.column_stack([y - q, y - _means(kernel)])

    X = X[some[kernel.rows]]
    limits = fences(X)
    tamed = soften(X, *limits)
    centre, unit = tamed.mean(axis=0), per_unit(tamed.std(axis=0))
    left = Log((tamed - centre) * unit, residuals, actions, kernel.groups)

    misses = _misses(left, rng) * np.array([optimism, 1])
    errors = misses.mean(axis=0)
    penalty, target = np.unravel_index(errors.argmin(), errors.shape)
    gains = optimism * (y - q) ** 2 - misses[:, penalty, target]
    if z_score(gains, kernel.groups) < SURE:
        return None
    slopes = np.zeros((log.actions.max() + 1, X.shape[1]))
    for rows in left.by_action():
        slopes[actions[rows[0]]] = _slopes(left.take(rows))[penalty, target]
    return Trend(fences=limits, centre=centre, per_unit=unit, slopes=slopes)


def _means(folds: Folds) -> Array:
    """Predict each held-out row, (n,), by its action's mean in the other folds."""
    means = []
    for train, test in zip(folds.train, folds.test, strict=True):
        sums = np.bincount(train.actions, train.Y[:, 0], folds.n_actions)
        counts = np.bincount(train.actions, minlength=folds.n_actions)
        means.append(((sums + train.Y.mean()) / (counts + 1))[test.actions])
    return np.concatenate(means)


def _misses(log: Log, rng: np.random.Generator) -> Array:
    """Return each row's held-out squared errors, (n, penalties, targets)."""
    folds = hold_out(np.asarray(log.groups), RIDGE_FOLDS, rng)
    missed = np.repeat(log.Y[:, None], len(PENALTIES), axis=1)
    for rows in log.by_action():
        for fold in folds:
            held, rest = rows[fold[rows]], rows[~fold[rows]]
            if len(rest) and len(held):
                slopes = _slopes(log.take(rest))
                centred = log.Z[held] - log.Z[rest].mean(axis=0)
                missed[held] -= np.tensordot(centred, slopes, axes=(1, 2))
    return missed**2


def _slopes(log: Log) -> Array:
    """Return one action's ridge regressions, (penalties, targets, d).

    Their intercepts are left to the kernel regression, which has each action's mean.
    """
    U, s, Vt = np.linalg.svd(log.Z - log.Z.mean(axis=0), full_matrices=False)
    gains = s / (s**2 + PENALTIES[:, None])
    return (gains[:, None] * (log.Y.T @ U)) @ Vt
