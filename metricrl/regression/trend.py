r"""A linear trend in the features whose slopes are sure, for what a kernel has missed.

A metric weighs features one at a time. It cannot see a small difference between two
close columns, such as two prices, and it drops effects that count only in their sum.
A ridge regression for each action finds both, in residuals r:

.. math:: \min_{\beta_a} \sum_{j : a_j = a} (r_j - \beta_a^\top z_j)^2
          + \lambda \lVert \beta_a \rVert^2

A slope on a distractor would let that move the actions. So a feature takes part only if
its squared t-values, added over the actions, pass a chi-squared test.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import svd
from scipy.stats import chi2

from ..stats import hold_out, z_score
from ..storage import stored
from ..validation import Array
from .evidence import action_means, find_pairs
from .log import Log
from .nystrom import Setting
from .scaling import fences, per_unit, soften
from .tuning import Folds

PENALTIES = np.logspace(-3, 4, 15)
SURE = 2.0  # the z-score of held-out gain that a trend needs, since it costs invariance
CHANCE = 0.1  # that any of d distractors passes the strictest test
LEVELS = 4  # of that test. Under the third, each has that chance; the last admits all
SLIGHT = 0.01  # the penalty that makes least squares unique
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
    centres: int,
    n_weights: int,
    rng: np.random.Generator,
) -> Trend | None:
    """Return the trend in states, (n, d), or None if held-out rows do not bear it out.

    `log` has the same rows, as the kernel sees them under `theta`. That is not
    tuned yet. It has its usual `centres`, or it would lose to a trend that is worse.
    Two targets are tried: what the kernel leaves, and what each action's mean leaves.
    The kernel's errors are too small, since a metric has fitted `n_weights` to these
    very rows. So they are raised as in Akaike's criterion.
    """
    optimism = 1 + 2 * n_weights / len(X)
    most = np.clip(MOST_WORK / X.shape[1] ** 2, FEWEST_ROWS, MOST_ROWS)
    some = rng.permutation(len(X))[: int(most)]
    kernel = Folds(log.take(some), centres, rng)
    y, actions = kernel.Y[:, 0], kernel.actions
    q = kernel.q_values(theta, Setting())[np.arange(len(y)), actions]
    pairs = find_pairs(np.arange(len(y)), actions, len(y), kernel.n_actions)
    means = action_means(pairs, y, np.ones(len(y)))[actions]
    residuals = np.column_stack([y - q, y - means])

    X = X[some[kernel.rows]]
    limits = fences(X)
    tamed = soften(X, *limits)
    centre, unit = tamed.mean(axis=0), per_unit(tamed.std(axis=0))
    left = Log((tamed - centre) * unit, residuals, actions, kernel.groups)

    # The strictest test comes first. A looser one must clearly gain on that, too.
    best, least = None, optimism * (y - q) ** 2
    for level, misses in enumerate(_misses(left, rng) * np.array([optimism, 1])):
        errors = misses.mean(axis=0)
        penalty, target = np.unravel_index(errors.argmin(), errors.shape)
        if z_score(least - misses[:, penalty, target], kernel.groups) > SURE:
            best, least = (level, penalty, target), misses[:, penalty, target]
    if best is None:
        return None
    slopes = _sure_slopes(left, kernel.n_actions)[best]
    return Trend(fences=limits, centre=centre, per_unit=unit, slopes=slopes)


def _misses(log: Log, rng: np.random.Generator) -> Array:
    """Return each row's held-out squared errors, (levels, n, penalties, targets)."""
    missed = np.tile(log.Y[:, None], (LEVELS, 1, len(PENALTIES), 1))
    by_action = log.by_action()
    for fold in hold_out(np.asarray(log.groups), RIDGE_FOLDS, rng):
        slopes = _sure_slopes(log.take(~fold), log.actions.max() + 1)
        for rows in by_action:
            held, rest = rows[fold[rows]], rows[~fold[rows]]
            if len(rest) and len(held):
                centred = log.Z[held] - log.Z[rest].mean(axis=0)
                own = slopes[..., log.actions[rows[0]], :]
                missed[:, held] -= np.moveaxis(own @ centred.T, -1, 1)
    return missed**2


def _sure_slopes(log: Log, n_actions: int) -> Array:
    """Regress on the sure features: (levels, penalties, targets, n_actions, d).

    The intercepts are left to the kernel regression, which has each action's mean.
    """
    d, targets = log.Z.shape[1], log.Y.shape[1]
    slopes = np.zeros((LEVELS, len(PENALTIES), targets, n_actions, d))
    parts = [log.take(rows) for rows in log.by_action() if len(rows) > 2]
    squares = sum(map(squared_t_values, parts), np.zeros((targets, d)))
    p_values = chi2.sf(squares, max(len(parts), 1))
    levels = [*np.geomspace(CHANCE / d, CHANCE, LEVELS - 1), 1]
    for (level, most), target in product(enumerate(levels), range(targets)):
        sure = p_values[target] < most
        for part in parts if sure.any() else []:
            own = slopes[level, :, target, part.actions[0]]
            own[:, sure] = ridge_slopes(part.Z[:, sure], part.Y[:, target])
    return slopes


def squared_t_values(log: Log) -> Array:
    """Return each slope's square over its variance, (targets, d), by least squares."""
    Z, Y = log.Z - log.Z.mean(axis=0), log.Y - log.Y.mean(axis=0)
    U, s, Vt = _svd(Z)
    gains = s / (s**2 + SLIGHT)
    slopes = (gains * (Y.T @ U)) @ Vt
    freedom = len(Z) - 1 - np.sum(1 - (1 - s * gains) ** 2)
    noise = np.sum((Y - Z @ slopes.T) ** 2, axis=0) / max(freedom, 1e-12)
    return slopes**2 / (
        np.outer(noise, gains**2 @ Vt**2) + 1e-20 * Y.var(axis=0)[:, None] + 1e-300
    )


def _svd(Z: Array) -> tuple[Array, Array, Array]:
    """Decompose Z. The default driver can fail to converge on repeated columns."""
    return svd(Z, full_matrices=False, lapack_driver="gesvd")


def ridge_slopes(Z: Array, y: Array) -> Array:
    """Return the ridge regression of y, (n,), on Z, (n, d), as (penalties, d)."""
    U, s, Vt = _svd(Z - Z.mean(axis=0))
    return (s / (s**2 + PENALTIES[:, None]) * (y @ U)) @ Vt
