r"""The model of Q, and its fit.

.. math:: Q(x, a) = (1 - t_{xa}) \big(b_a + f_a(x)\big) + t_{xa}\, \bar y_{xa}

Here b is the action's mean, f is a sum of bumps, and :math:`\bar y` is the mean of
what this very state and action have earned. Each is shrunk by its own evidence. The
trust t is 0 for a pair that was never seen, and 1 in a table without noise.
"""

from typing import NamedTuple

import numpy as np

from ..storage import stored
from ..validation import Array
from .evidence import action_means, find_cells, split_scatter
from .log import hash_rows
from .nystrom import Bumps, CentreSolver, ExactSolver, Setting, batches

CAUTION = 2.0  # standard errors that an action must allow for, to be chosen
KEPT = 2**25  # the most heights of bumps that are kept for a single fit
MOST_WORK = 2e10  # actions times centres cubed: it bounds the time and the memory


@stored("kernel q")
class KernelQ(NamedTuple):
    """A fitted Q, with m bumps, A actions and c cells that have some trust."""

    bumps: Bumps
    coefficients: Array  #: Of f, shape (m, A).
    means: Array  #: The b above, shape (A,).
    doubt: Array  #: `CAUTION` standard errors of each, shape (A,).
    keys: Array  #: The hash of each cell's state, plus its action; sorted, shape (c,).
    trust: Array  #: Shape (c,).
    earned: Array  #: Shape (c,).

    def __call__(self, X: Array, cautious: bool = False) -> Array:
        """Return Q, (n, A), at states, (n, d); less its doubt, if `cautious`."""
        q = np.empty((len(X), len(self.means)))
        for rows in batches(len(X)):
            q[rows] = self.bumps.heights(self.bumps.place(X[rows])) @ self.coefficients
        q += self.means - cautious * self.doubt
        if len(self.keys):
            actions = np.arange(len(self.means), dtype=np.uint64)
            keys = hash_rows(X.take(self.bumps.columns, axis=1), 0)[:, None] + actions
            cell = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
            trust = self.trust[cell] * (self.keys[cell] == keys)
            q = (1 - trust) * q + trust * self.earned[cell]
        return q


class Regression:
    """Fit Q on fixed rows, to one set of targets after another.

    Parameters
    ----------
    states : ndarray of shape (u, d)
    at, actions, y : ndarray of shape (n,)
        For each row: its place in `states`, its action from 0, and a first target.
    n_actions : int
    theta : ndarray of shape (d,)
        The metric. States that differ only where it is 0 are the same state.
    setting : Setting
    centres : int
        How many to draw with `rng`, unless it is cheaper to solve exactly.
    again : bool, default=False
        Whether there will be many fits, so that all the bumps' heights are kept.
    """

    def __init__(
        self,
        states: Array,
        at: Array,
        actions: Array,
        y: Array,
        n_actions: int,
        theta: Array,
        setting: Setting,
        centres: int,
        rng: np.random.Generator,
        again: bool = False,
    ) -> None:
        keys = hash_rows(states.take(np.flatnonzero(theta), axis=1), 0)
        self.keys, first, self.same = np.unique(keys, True, return_inverse=True)
        self.cells = cells = find_cells(self.same[at], actions, len(first), n_actions)
        usual = action_means(cells, y, np.ones(len(cells.visits)))[cells.action]
        self.weights = split_scatter(cells, y, usual).rows_worth(cells.visits)

        chosen, c = np.unique(cells.state), len(cells.visits)
        m = min(centres, len(chosen), int(np.cbrt(MOST_WORK / n_actions)))
        exact = c**3 / 3 <= c * m**2 + 2 * n_actions * m**3
        if not exact:
            chosen = draw_centres(cells.state, (cells.means(y) - usual) ** 2, m, rng)
        self.bumps = Bumps.around(
            states[first[chosen]], theta, setting.width, setting.smooth
        )
        self.states = states[first]
        self.dtype = float if exact or setting.smooth else np.float32
        keep = again or len(first) * len(chosen) <= KEPT
        self.kept = self.bumps(self.states, self.dtype) if keep else None
        problem = cells, self.weights, setting, self.features
        self.solve = (
            ExactSolver(*problem) if exact else CentreSolver(*problem, self.bumps)
        )

    def features(self, rows: Array | slice) -> Array:
        """Return the heights of the bumps at some of the distinct states."""
        return (
            self.bumps(self.states[rows], self.dtype)
            if self.kept is None
            else self.kept[rows]
        )

    def fit(self, y: Array) -> tuple[KernelQ, Array, Array]:
        """Fit targets, (n,). Return Q, and its values and doubts at the states."""
        cells, seen = self.cells, (self.cells.state, self.cells.action)
        earned, means = cells.means(y), action_means(cells, y, self.weights)
        coefficients = self.solve(earned - means[cells.action])
        q = np.tile(means, (cells.n_states, 1))
        for rows in batches(len(q)):
            F = self.features(rows)
            q[rows] += F @ coefficients.astype(F.dtype, copy=False)

        scatter = split_scatter(cells, y, q[seen])
        trust = scatter.trust(cells.visits)
        q[seen] = (1 - trust) * q[seen] + trust * earned
        rows_worth = np.bincount(cells.action, self.weights, cells.n_actions)
        doubt = CAUTION * np.sqrt(sum(scatter) / rows_worth.clip(1))

        keys = self.keys[cells.state] + cells.action.astype(np.uint64)  # in order
        table = (column[trust > 0] for column in (keys, trust, earned))
        model = KernelQ(self.bumps, coefficients, means, doubt, *table)
        return model, q[self.same], (doubt * (1 - cells.tabulate(trust)))[self.same]


def draw_centres(
    state: Array, surprise: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw distinct states from those of the cells, (c,), half by their `surprise`.

    So a rare reward gets a centre of its own.
    """
    chance = np.bincount(state, 1 + surprise / (surprise.mean() or 1))
    count = min(count, int(np.count_nonzero(chance)))
    return rng.choice(len(chance), count, replace=False, p=chance / chance.sum())
