r"""The model of Q, and its fit.

.. math:: Q(x, a) = (1 - t_{xa}) \big(b_a + f_a(x)\big) + t_{xa}\, \bar y_{xa}

Here b is the action's mean, f is a kernel regression, and :math:`\bar y` is the mean of
what this very state and action have earned. Each is shrunk by its own evidence. The
shrinkage t is 0 for a pair that was never seen, and 1 in a table without noise.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from ..data.hashing import hash_rows
from ..storage import stored
from ..validation import Array
from .evidence import (
    action_means,
    find_pairs,
    look_up,
    pair_keys,
    split_scatter,
    squared_errors,
)
from .log import Log
from .nystrom import BATCH, Basis, ExactSolver, NystromSolver, Setting, at_width

LOWER_BOUND = 2.0  # standard errors below Q: the confidence bound that a policy uses
KEPT = 2**25  # the most values of basis functions that are kept for a single fit
SLOPE_ROWS = 500  # the most over which squared slopes are averaged
MOST_WORK = 2e10  # actions times centres cubed: it bounds the time and the memory


@stored("kernel regression")
class KernelQ(NamedTuple):
    """A fitted Q, with m centres, A actions and c pairs whose own means count."""

    basis: Basis
    coefficients: Array  #: Of f, shape (m, A).
    means: Array  #: The b above, shape (A,).
    margins: Array  #: `LOWER_BOUND` standard errors of each, shape (A,).
    keys: Array  #: The hash of each pair's state, plus its action; sorted, shape (c,).
    shrinkage: Array  #: The t above, shape (c,).
    earned: Array  #: Each pair's own mean, shape (c,).

    def __call__(self, X: Array, lower_bound: bool = False) -> Array:
        """Return Q, (n, A), at states, (n, d); less its margins, for a lower bound."""
        q = np.empty((len(X), len(self.means)))
        for rows in gen_batches(len(X), BATCH):
            q[rows] = self.basis.heights(self.basis.place(X[rows])) @ self.coefficients
        q += self.means - self.margins if lower_bound else self.means
        if len(self.keys):
            hashes = hash_rows(X.take(self.basis.columns, axis=1), 0)
            pair, known = look_up(self.keys, hashes, len(self.means))
            shrinkage = self.shrinkage[pair] * known
            q = (1 - shrinkage) * q + shrinkage * self.earned[pair]
        return q

    def squared_slopes(self, X: Array) -> tuple[Array, Array]:
        r"""Return the mean squared slopes by each feature, over states X, (n, d).

        With V the mean of Q over actions, they are two arrays of shape (d,):

        .. math:: \overline{(\partial V / \partial x_i)^2}, \qquad
                  \sum_a \overline{(\partial (Q_a - V) / \partial x_i)^2}
        """
        X, shared = X[:SLOPE_ROWS], self.coefficients.mean(axis=1, keepdims=True)
        slopes = self.basis.squared_slopes
        return slopes(X, shared), slopes(X, self.coefficients - shared)


class Regression:
    """Fit Q on the states and actions of a log, to one set of targets after another.

    Parameters
    ----------
    log : Log
        Its one target sets the rows' weights, and where the centres go.
    theta : ndarray of shape (d,)
        The metric. States that differ only where it is 0 are the same state.
    setting : Setting
    n_actions : int
    centres : int
        How many to draw with `rng`, unless it is cheaper to solve exactly.
    many_fits : bool, default=False
        Whether to keep the basis functions' values, however many there are.
    """

    def __init__(
        self,
        log: Log,
        theta: Array,
        setting: Setting,
        *,
        n_actions: int,
        centres: int,
        rng: np.random.Generator,
        many_fits: bool = False,
    ) -> None:
        # Equal states merge, and so do the rows of a state and an action: a pair.
        hashes = hash_rows(log.Z.take(np.flatnonzero(theta), axis=1), 0)
        self.hashes, first, self.state_of_row, _ = np.unique_all(hashes)
        self.states = log.Z[first]
        pairs = find_pairs(self.state_of_row, log.actions, len(first), n_actions)
        self.pairs, y = pairs, log.Y[:, 0]
        usual = action_means(pairs, y, np.ones(len(pairs.visits)))[pairs.action]
        self.weights = split_scatter(pairs, y, usual).rows_worth(pairs.visits)

        # Every state is a centre, unless a sample of m costs less.
        chosen = np.arange(len(self.states))
        m = min(centres, len(chosen), int(np.cbrt(MOST_WORK / n_actions)))
        exact = exact_is_cheaper(len(pairs.visits), m, n_actions)
        if not exact:
            surprise = (pairs.means(y) - usual) ** 2
            chosen = draw_centres(pairs.state, surprise, m, rng)
        theta = at_width(theta, self.states[chosen], setting.width)
        self.basis = Basis.around(self.states[chosen], theta, setting.smooth)

        # Single precision will do for Nyström's method with the Laplace kernel.
        dtype = float if exact or setting.smooth else np.float32
        keep = many_fits or len(self.states) * len(chosen) <= KEPT
        kept = self.basis(self.states, dtype) if keep else None
        # No method of this object, or the cycle would keep its matrices after the fit.
        self.features = partial(_heights, self.basis, self.states, dtype, kept)
        self.solve = (
            ExactSolver(pairs, self.weights, setting, self.features)
            if exact
            else NystromSolver(pairs, self.weights, setting, self.features, self.basis)
        )

    def fit(self, y: Array) -> tuple[KernelQ, Array]:
        """Fit targets, (n,). Return Q, and its values at the log's states, (n, A)."""
        pairs = self.pairs
        earned = pairs.means(y)

        # The smooth part, b + f.
        means = action_means(pairs, y, self.weights)
        coefficients = self.solve(earned - means[pairs.action])
        q = np.tile(means, (pairs.n_states, 1))
        for rows in gen_batches(len(q), BATCH):
            F = self.features(rows)
            q[rows] += F @ coefficients.astype(F.dtype, copy=False)
        smooth = q[pairs.state, pairs.action]

        # What it leaves is partly noise, and partly each pair's own.
        scatter = split_scatter(pairs, y, smooth)
        shrinkage = scatter.shrinkage(pairs.visits)
        q[pairs.state, pairs.action] = (1 - shrinkage) * smooth + shrinkage * earned
        residuals = y - smooth[pairs.of_row]
        errors = squared_errors(pairs, residuals, scatter.rows_worth(pairs.visits))

        own = shrinkage > 0
        model = KernelQ(
            basis=self.basis,
            coefficients=coefficients,
            means=means,
            margins=LOWER_BOUND * np.sqrt(errors),
            keys=pair_keys(self.hashes[pairs.state], pairs.action)[own],
            shrinkage=shrinkage[own],
            earned=earned[own],
        )
        return model, q[self.state_of_row]


def _heights(
    basis: Basis, states: Array, dtype: Any, kept: Array | None, rows: Array | slice
) -> Array:
    """Return the values of the basis functions at some of the distinct states."""
    return basis(states[rows], dtype) if kept is None else kept[rows]


def regress(
    log: Log,
    theta: Array,
    setting: Setting,
    centres: int,
    seed: int | np.random.Generator,
    n_actions: int | None = None,
) -> KernelQ:
    """Fit Q once, to the one target of a log. The arguments are as in `Regression`."""
    regression = Regression(
        log,
        theta,
        setting,
        n_actions=n_actions or log.actions.max() + 1,
        centres=centres,
        rng=np.random.default_rng(seed),
    )
    return regression.fit(log.Y[:, 0])[0]


def exact_is_cheaper(n_pairs: int, centres: int, n_actions: int) -> bool:
    """Compare one factorisation over the pairs with Nyström's Gram matrices."""
    return n_pairs**3 / 3 <= n_pairs * centres**2 + 2 * n_actions * centres**3


def draw_centres(
    state: Array, surprise: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw distinct states from those of the pairs, (c,), half by their `surprise`.

    So a rare reward gets a centre of its own.
    """
    odds = np.bincount(state, 1 + surprise / (surprise.mean() or 1))
    count = min(count, int(np.count_nonzero(odds)))
    return rng.choice(len(odds), count, replace=False, p=odds / odds.sum())
