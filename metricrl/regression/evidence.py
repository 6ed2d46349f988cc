"""How much has this been seen? Rows of one state and action merge into a pair."""

from typing import NamedTuple

import numpy as np

from ..validation import Array


class Pairs(NamedTuple):
    """The c distinct pairs of a state and an action among n rows."""

    of_row: Array  #: The pair of each row, shape (n,).
    state: Array  #: The number of each pair's state, shape (c,).
    action: Array  #: Its action, shape (c,).
    visits: Array  #: How many rows it has, shape (c,).
    n_states: int
    n_actions: int

    def means(self, y: Array) -> Array:
        """Return each pair's mean, (c,), of the rows' targets, (n,)."""
        return np.bincount(self.of_row, y) / self.visits

    def tabulate(self, values: Array) -> Array:
        """Lay out a value for each pair by state and action, with 0 elsewhere."""
        table = np.zeros((self.n_states, self.n_actions))
        table[self.state, self.action] = values
        return table


def find_pairs(state: Array, action: Array, n_states: int, n_actions: int) -> Pairs:
    """Merge the rows that have the same numbers of state and of action, both (n,)."""
    codes, of_row, visits = np.unique(
        state * n_actions + action, return_inverse=True, return_counts=True
    )
    return Pairs(
        of_row=of_row,
        state=codes // n_actions,
        action=codes % n_actions,
        visits=visits,
        n_states=n_states,
        n_actions=n_actions,
    )


def pair_keys(hashes: Array, actions: Array) -> Array:
    """Name pairs by their states' hashes and their actions, in an order that sorts."""
    return hashes + actions.astype(np.uint64)


def look_up(keys: Array, hashes: Array, n_actions: int) -> tuple[Array, Array]:
    """Find the pairs of states, (n,), among sorted `keys`.

    Returns each one's place, and whether it is there at all: both (n, n_actions).
    """
    wanted = pair_keys(hashes[:, None], np.arange(n_actions))
    place = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return place, keys[place] == wanted


class Scatter(NamedTuple):
    r"""The variance of a row about a prediction, in two parts.

    A pair's mean then has the variance :math:`\tau^2 + \sigma^2 / n`, for n visits.
    """

    own: float  #: Tau squared: what belongs to the pair, and comes back on each visit.
    noise: float  #: Sigma squared: what differs from one visit to the next.

    def rows_worth(self, visits: Array) -> Array:
        """Return how many independent rows each pair is worth: from 1 to its visits."""
        if not self.noise:
            return np.ones(len(visits))
        return (self.own + self.noise) / (self.own + self.noise / visits)

    def shrinkage(self, visits: Array) -> Array:
        """Return the share of each pair's residual that is its own, and not noise."""
        if not self.noise:
            return np.ones(len(visits))
        return self.own / (self.own + self.noise / visits)


def split_scatter(pairs: Pairs, y: Array, predicted: Array) -> Scatter:
    """Split the scatter of targets, (n,), about a prediction for each pair, (c,).

    Repeats of a pair show the noise. A state that was seen only once shows nothing, so
    all its scatter counts as noise: where no state recurs, no pair's own mean counts.
    """
    total = float(np.mean((y - predicted[pairs.of_row]) ** 2))
    within = np.sum((y - pairs.means(y)[pairs.of_row]) ** 2)
    lone = np.count_nonzero(np.bincount(pairs.state, pairs.visits) == 1)
    repeats = len(y) - len(pairs.visits)
    noise = float((within + lone * total) / (repeats + lone or 1))
    return Scatter(own=max(total - noise, 0.0), noise=noise)


def split_repeats(pairs: Pairs, y: Array, predicted: Array) -> Scatter:
    """Split the scatter as `split_scatter` does, for a log that is known to be a table.

    Only repeats speak for the noise, and every pair counts once, however often it was
    visited. So the few pairs that an agent dwells in do not speak for the others.
    """
    earned = pairs.means(y)
    noise = np.sum((y - earned[pairs.of_row]) ** 2) / max(len(y) - len(earned), 1)
    own = np.mean((earned - predicted) ** 2 - noise / pairs.visits)
    return Scatter(own=max(float(own), 0.0), noise=float(noise))


def squared_errors(pairs: Pairs, residuals: Array, weights: Array) -> Array:
    """Return the squared standard error, (A,), of each action's mean.

    The rows' `residuals`, (n,), count by their pairs' `weights`, (c,). Each action has
    its own variance, with that of all the actions as a prior worth one row.
    """
    squares = weights * pairs.means(residuals**2)
    rows = np.bincount(pairs.action, weights, pairs.n_actions).clip(1)
    own = np.bincount(pairs.action, squares, pairs.n_actions)
    return (own + squares.sum() / weights.sum()) / rows**2


def action_means(pairs: Pairs, y: Array, weights: Array) -> Array:
    r"""Return each action's mean, (A,), shrunk towards that of all the actions.

    The targets y, (n,), count by their pairs' `weights`, (c,). An action keeps the
    share :math:`v / (v + e^2)` of its difference, where v is the variance between the
    actions and e the standard error of its own mean.
    """
    earned = pairs.means(y)
    rows = np.bincount(pairs.action, weights, pairs.n_actions)
    pooled = np.average(earned, weights=weights)
    sums = np.bincount(pairs.action, weights * (earned - pooled), pairs.n_actions)
    differences = sums / rows.clip(1)
    freedom = max(rows.sum() - rows @ rows / rows.sum(), 1)
    between = rows @ differences**2 / freedom
    residuals = y - pooled - differences[pairs.action[pairs.of_row]]
    spread = between + squared_errors(pairs, residuals, weights)
    return pooled + differences * between / np.where(spread, spread, 1)
