"""The checked log, which every learner and the judge take."""

from typing import Any, NamedTuple

import numpy as np

from .. import validation as check
from ..validation import Array
from .hashing import number_rows
from .tables import take_rows

ESTIMATE = 'If the log did not record them, pass probabilities="estimate".'


class Decisions(NamedTuple):
    """The n decisions of a log. Each array but `labels` has shape (n,)."""

    states: Any  #: A table of any kind.
    labels: Array  #: Of the actions, sorted.
    actions: Array  #: Numbered from 0.
    rewards: Array
    propensities: Array | None = None  #: Of those actions, if they were recorded.
    groups: Array | None = None  #: Numbered from 0, if the caller named any.
    #: Where an episode ends, if actions have later effects. Rows are then in order.
    last: Array | None = None

    @property
    def taken(self) -> Array:
        """The label of each action."""
        return self.labels[self.actions]

    @property
    def ends(self) -> Array:
        """Where an episode ends. A single decision is an episode of one step."""
        return np.ones(len(self.actions), bool) if self.last is None else self.last

    @property
    def episode(self) -> Array:
        """Each row's episode, numbered from 0."""
        return self.ends.cumsum() - self.ends

    @property
    def step(self) -> Array:
        """How many steps of its episode came before each row."""
        starts = np.flatnonzero(np.roll(self.ends, 1))
        return np.arange(len(self.actions)) - starts[self.episode]

    def take(self, rows: Array) -> "Decisions":
        """Return some rows, which hold whole episodes. Actions are numbered afresh."""
        labels, actions = np.unique(self.taken[rows], return_inverse=True)
        rest = self.rewards, self.propensities, self.groups, self.last
        parts: Any = (None if each is None else each[rows] for each in rest)
        return Decisions(take_rows(self.states, rows), labels, actions, *parts)


def read_decisions(
    X: Any,
    y: Any,
    actions: Any,
    probabilities: Any = "estimate",
    groups: Any = None,
    name: str = "y",
) -> Decisions:
    """Check the columns of a log against its states X. `name` is the caller's for y."""
    n = X.shape[0] if hasattr(X, "shape") else len(X)
    rewards = check.check_values(y, n, name)
    labels, codes = np.unique(check.check_actions(actions, n), return_inverse=True)
    return Decisions(
        states=X,
        labels=labels,
        actions=codes,
        rewards=rewards,
        propensities=check_probabilities(probabilities, n),
        groups=check.check_groups(groups, n),
    )


def find_copies(states: Array, log: Decisions) -> Array:
    """Number the rows of a log, with `states` (n, d), so that copies share a number.

    A join may repeat a row, and so may chance in a table of few states. Equal rows are
    copies if no other row has their state; or if none has their reward, though others
    have their state and action.
    """
    state = number_rows(states)
    pair = number_rows(np.column_stack([state, log.actions]))
    row = number_rows(np.column_stack([pair, log.rewards]))

    def is_own(key: Array) -> Array:
        return np.bincount(key[np.unique_all(row).indices])[key] == 1

    copied = is_own(state) | is_own(number_rows(log.rewards[:, None])) & ~is_own(pair)
    return number_rows(np.where(copied, row, -1 - np.arange(len(row)))[:, None])


def check_probabilities(
    given: Any, n: int, rows: Array | slice = slice(None)
) -> Array | None:
    """Return the propensities in some `rows` of n, or None for "estimate"."""
    if isinstance(given, str) and given == "estimate":
        return None
    if given is None or isinstance(given, str) or np.shape(given)[1:] not in [(), (1,)]:
        raise ValueError(
            "probabilities must hold one number a row: the chance of the action that "
            f"was logged. Of a matrix, take that action's column. {ESTIMATE}"
        )
    each = given if np.ndim(given) else np.full(n, given)
    p = check.check_values(each, n, "probabilities")[rows]
    if not ((p > 0) & (p <= 1 + 1e-6)).all():  # rounding in float32 may pass 1
        raise ValueError(
            "probabilities must be above 0 and at most 1; they run from "
            f"{p.min():.8g} to {p.max():.8g}."
        )
    return p.clip(max=1)
