"""The log of transitions, which keeps each distinct state once, in its own dtype."""

import warnings
from array import array
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.ensemble import RandomForestClassifier

from .. import validation as check
from ..storage import stored
from ..threads import FILTERS
from ..validation import Array

PREDICTABLE = 0.95  # a log whose actions can be guessed this often compares none


@stored("transitions")
class Transitions(NamedTuple):
    """The u distinct states, (u, d), and arrays of shape (n,) for the n steps."""

    labels: Array  #: Of the actions, shape (n_actions,).
    states: Array
    before: Array  #: The row of `states` that the step began in.
    actions: Array  #: Numbered from 0.
    rewards: Array
    after: Array  #: The row of `states` that it led to.
    terminated: Array
    last: Array  #: True where the following step does not go on from this one.

    @property
    def flat(self) -> bool:
        """Whether every way of acting has earned the same return."""
        ending_matters = self.terminated.any() and self.rewards.any()
        return not (np.ptp(self.rewards) or ending_matters)

    @property
    def stretches(self) -> Array:
        """Number the runs of at most sqrt(n) steps in a row, whose targets overlap."""
        n = len(self.last)
        return np.cumsum(np.roll(self.last, 1) | (np.arange(n) % isqrt(n) == 0)) - 1

    def take(self, kept: Array) -> "Transitions":
        """Return the steps that a mask, (n,), keeps, with all the states."""
        steps = self._replace(last=self.last | ~np.roll(kept, -1))[2:]
        return Transitions(self.labels, self.states, *(each[kept] for each in steps))


class Replay:
    """Transitions that can be added to. `labels`, (n_actions,), name the actions."""

    def __init__(self, labels: Array, dtype: DTypeLike) -> None:
        self.labels, self.dtype = labels, np.dtype(dtype)
        self.numbers: dict[bytes, int] = {}
        self.steps = array("d")  # six numbers a step, in the order of Transitions

    def __len__(self) -> int:
        return len(self.steps) // 6

    def number(self, state: Array) -> int:
        """Return the row of a state, (d,), adding it if it is new."""
        key = state.astype(self.dtype, copy=False).tobytes()
        return self.numbers.setdefault(key, len(self.numbers))

    def add(self, *columns: ArrayLike) -> None:
        """Log a step, or several, from the last six fields of `Transitions`."""
        self.steps.frombytes(np.array(columns, float).T.tobytes())

    def extend(self, data: Transitions) -> None:
        """Log the steps of another log."""
        rows = np.array([self.number(state) for state in data.states])
        self.add(*data._replace(before=rows[data.before], after=rows[data.after])[2:])

    def read(self) -> Transitions:
        """Return a copy of the steps so far."""
        states = np.frombuffer(b"".join(self.numbers), self.dtype)
        columns = np.array(self.steps).reshape(-1, 6).T
        types = int, int, float, int, bool, bool
        data = Transitions(
            self.labels,
            states.reshape(len(self.numbers), -1),
            *map(np.ndarray.astype, columns, types),
        )
        data.last[:-1] |= data.terminated[:-1] | (data.after[:-1] != data.before[1:])
        data.last[-1] = True
        return data


def check_table(X: ArrayLike, name: str) -> Array:
    """Return finite states, (n, d). An array of numbers keeps its dtype."""
    numeric = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"
    if numeric and np.size(X) and np.isfinite(X).all():
        return np.asarray(X)
    return check.check_states(X, name)


def check_log(
    states: Array,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None,
) -> Transitions:
    """Return a user's transitions, whose states are already checked."""
    n = len(states)
    labels, codes = np.unique(check.check_actions(actions, n), return_inverse=True)
    rewards = check.check_values(rewards, n, "rewards")
    ended = check.check_flags(terminated, n, "terminated")
    cut = ended if truncated is None else check.check_flags(truncated, n, "truncated")
    following = np.asarray(next_states)
    if following.shape != states.shape:
        raise ValueError(
            f"next_states has shape {following.shape}, but the states have "
            f"{states.shape}."
        )
    # What follows termination is never used, so it may be missing.
    known = following.dtype.kind in "fiub" and np.isfinite(following).all(axis=1)
    following = np.where((ended & np.logical_not(known))[:, None], states, following)
    following = check_table(following, "next_states")
    labels = labels.astype(int) if labels.dtype.kind == "f" else labels
    log = Replay(labels, np.result_type(states, following))
    before, after = (list(map(log.number, table)) for table in (states, following))
    log.add(before, codes, rewards, after, ended, cut)
    return log.read()


def warn_if_misleading(data: Transitions, offline: bool, seed: int) -> None:
    """Warn of a log that compares no actions, or that has rows which are no steps."""
    ends = np.flatnonzero(data.terminated[:-1])
    resets = (data.before[ends + 1] == data.after[ends]) & ~data.terminated[ends + 1]
    if offline and np.sum(resets & (data.rewards[ends + 1] == 0)) > len(ends) / 2:
        warnings.warn(
            "After an episode ends, the next row starts from its last state and pays "
            "0. If those are the rows that a vector environment's autoreset adds, they "
            "are no real steps and mislead Q: leave them out.",
            stacklevel=4,
        )
    if data.flat:
        cause = "every way of acting in it earns the same return"
    elif offline and _predictable(data, seed):
        cause = "each kind of state nearly always got the same action"
    else:
        return
    warnings.warn(
        f"The log cannot tell the actions apart: {cause}. The policy may be poor. "
        "It needs steps that try other actions, and that fare better and worse.",
        stacklevel=4,
    )


def _predictable(data: Transitions, seed: int) -> bool:
    """Say whether the state gives the action away, and not just its being common."""
    steps = np.random.default_rng(seed).permutation(len(data.actions))[:8000]
    if len(steps) < 100:  # too few to say
        return False
    X, y = data.states[data.before[steps]].astype(float), data.actions[steps]
    X = (X - X[0]) / np.where(np.ptp(X, axis=0), np.ptp(X, axis=0), 1)
    forest = RandomForestClassifier(20, max_depth=12, random_state=seed % 2**32)
    with FILTERS:
        right = forest.fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    commonest = np.bincount(y).max() / len(y)
    return right >= max(PREDICTABLE, (1 + commonest) / 2)
