r"""The regression read as a Gaussian process, so that each Q has a standard deviation.

Ridge regression is the mean of a posterior. With F the basis functions' values on an
action's rows, K their values at the centres and lambda the ridge, the standard
deviation of that action's Q at a state whose values are f is

.. math:: \sigma = s \sqrt{\lambda\, f^\top (F^\top F + \lambda K)^{-1} f}

Here s is the prior's standard deviation, which the caller gives. So sigma is about s
where the action was never tried, and shrinks as the log grows. It is measured on a few
draws from the posterior, which cost no more to evaluate than Q does. It says where
evidence is thin, but is no calibrated error: an agent's targets are not independent.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils import gen_batches

from ..data.hashing import hash_rows
from ..storage import stored
from ..validation import Array
from .evidence import action_means, find_pairs, look_up, pair_keys, split_repeats
from .model import draw_centres
from .nystrom import BATCH, Basis, NystromSolver, Setting, at_width

DRAWS = 8  # from the posterior, for each action
NUGGET = 1e-4  # keeps the coefficients small enough for single precision
COMPARED = 0.75  # in a table, this share of the states have had several actions


class Posterior(NamedTuple):
    """Q at n states. Both fields have shape (n, n_actions)."""

    mean: Array
    sigma: Array


@stored("table")
class Table(NamedTuple):
    """What each of a table's c pairs has earned. The arrays have shape (c,)."""

    keys: Array  #: Sorted.
    shrinkage: Array  #: How far Q moves from the smooth fit towards `earned`.
    earned: Array
    untried: float  #: Is added to the sigma of any other pair.

    def correct(self, smooth: Posterior, hashes: Array) -> Posterior:
        """Correct a smooth fit at the states with these `hashes`, (n,).

        A pair of a table may be unlike all the others, as the one step off a cliff is.
        So its own visits speak for it. Without any, it is within half a standard
        deviation of the state's best action, however poor its own is elsewhere. So an
        explorer that adds half a sigma, as the agent's does, will try it.
        """
        pair, known = look_up(self.keys, hashes, smooth.mean.shape[1])
        share = self.shrinkage[pair] * known
        mean = (1 - share) * smooth.mean + share * self.earned[pair]
        gap = smooth.mean.max(axis=1, keepdims=True) - smooth.mean
        doubt = np.where(known, 0, 2 * gap + self.untried)
        return Posterior(mean, np.sqrt(1 - share) * smooth.sigma + doubt)


@stored("process")
class ProcessQ(NamedTuple):
    """A fitted Q and its standard deviation, with m centres and A actions."""

    basis: Basis
    coefficients: Array  #: Shape (m, A).
    means: Array  #: Of each action, shape (A,).
    draws: Array  #: Of the coefficients' errors at a `scale` of 1, (m, A * DRAWS).
    scale: float  #: The s above.
    table: Table | None

    def __call__(self, X: Array, dtype: DTypeLike = float) -> Posterior:
        """Return Q at states, (n, d). They are centred before the cast to `dtype`."""
        mean, spread = np.empty((2, len(X), len(self.means)))
        coefficients = self.coefficients.astype(dtype, copy=False)
        draws = self.draws.astype(dtype, copy=False)
        for rows in gen_batches(len(X), BATCH):
            F = self.basis.heights(self.basis.place(X[rows]).astype(dtype, copy=False))
            mean[rows], spread[rows] = F @ coefficients, _spread(F, draws)
        smooth = Posterior(self.means + mean, self.scale * spread)
        if self.table is None:
            return smooth
        return self.table.correct(smooth, hash_rows(X, 0))


def _spread(F: Array, draws: Array) -> Array:
    """Return the draws' root mean square, (n, A), given basis values, (n, m)."""
    values = (F @ draws).reshape(len(F), -1, DRAWS)
    return np.sqrt(np.einsum("nad,nad->na", values, values) / DRAWS)


class Process:
    """Fit Q and its standard deviation on fixed rows, to one target after another.

    This is the model of `model.py`, but for its rule on repeats. Here states are equal
    only if all their features are, so that a table can show what a metric has wrongly
    merged. And pairs get means of their own only if the whole log is a table. Where
    just some states recur, those would be sure and the others not, and a maximum over
    both would be drawn to the difference.

    Parameters
    ----------
    states : ndarray of shape (u, d)
    at, actions, residuals : ndarray of shape (n,)
        For each row: its place in `states`, its action from 0, and by how much an
        earlier Q missed it. Half of the centres go where that is large.
    n_actions : int
    theta : ndarray of shape (d,)
        The metric.
    setting : Setting
    centres : int
        The most that are drawn with `rng`.
    untried : float
        The standard deviation to add, in a table, for a pair that was never tried.

    Attributes
    ----------
    is_tabular : bool
        Whether most states have been met again, with another action. Such a log is a
        *table*, and a state with an action is one of its *pairs*.
    """

    def __init__(
        self,
        states: Array,
        *,
        at: Array,
        actions: Array,
        residuals: Array,
        n_actions: int,
        theta: Array,
        setting: Setting,
        centres: int,
        untried: float,
        rng: np.random.Generator,
    ) -> None:
        self.untried = untried
        self.hashes, first, self.same, _ = np.unique_all(hash_rows(states, 0))
        states, at = states[first], self.same[at]  # equal states merge
        self.pairs = find_pairs(at, actions, len(states), n_actions)
        actions_tried = np.unique_counts(self.pairs.state).counts
        self.is_tabular = bool(np.mean(actions_tried > 1) > COMPARED)

        acted, of_row = np.unique(at, return_inverse=True)
        surprise = np.bincount(of_row, residuals**2) / np.bincount(of_row)
        chosen = states[draw_centres(acted, surprise, centres, rng)]
        theta = at_width(theta, chosen, setting.width)
        self.basis = Basis.around(chosen, theta, setting.smooth)
        self.features = self.basis(states, np.float32)

        self.solve = NystromSolver(
            self.pairs,
            self.pairs.visits,
            setting,
            self.features.__getitem__,
            self.basis,
            NUGGET,
        )
        self.draws = np.sqrt(setting.ridge) * self.solve.draw(DRAWS, rng)
        spread = _spread(self.features, self.draws.astype(np.float32))
        self.spread = spread.astype(float)

    def fit(
        self, y: Array, one_step: Array, scale: float
    ) -> tuple[ProcessQ, Posterior]:
        """Return Q and its values at the states, given the prior's `scale`.

        The smooth part is fitted to y, (n,), and a table's pairs to `one_step`, (n,).
        """
        pairs = self.pairs
        means = action_means(pairs, y, pairs.visits)
        coefficients = self.solve(pairs.means(y) - means[pairs.action])
        mean = means + self.features @ coefficients.astype(np.float32)
        q, table = Posterior(mean, scale * self.spread), None
        if self.is_tabular:
            scatter = split_repeats(pairs, one_step, mean[pairs.state, pairs.action])
            table = Table(
                keys=pair_keys(self.hashes[pairs.state], pairs.action),
                shrinkage=scatter.shrinkage(pairs.visits),
                earned=pairs.means(one_step),
                untried=self.untried,
            )
            q = table.correct(q, self.hashes)
        model = ProcessQ(self.basis, coefficients, means, self.draws, scale, table)
        return model, Posterior(q.mean[self.same], q.sigma[self.same])
