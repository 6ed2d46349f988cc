"""The log of transitions, which keeps each distinct state once, in its own dtype."""

from array import array
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..storage import stored
from ..validation import Array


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
    def no_signal(self) -> bool:
        """Whether every way of acting has earned the same return."""
        ending_matters = self.terminated.any() and self.rewards.any()
        return not (np.ptp(self.rewards) or ending_matters)

    @property
    def blocks(self) -> Array:
        """Number the runs of at most sqrt(n) steps in a row, whose targets overlap."""
        n = len(self.last)
        return np.cumsum(np.roll(self.last, 1) | (np.arange(n) % isqrt(n) == 0)) - 1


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

    def add(
        self,
        before: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        after: ArrayLike,
        terminated: ArrayLike,
        last: ArrayLike,
    ) -> None:
        """Log a step, or several. The arguments are as in `Transitions`."""
        columns = np.array([before, actions, rewards, after, terminated, last], float)
        self.steps.frombytes(columns.T.tobytes())

    def extend(self, data: Transitions) -> None:
        """Log the steps of another log."""
        rows = np.array([self.number(state) for state in data.states])
        before, after = rows[data.before], rows[data.after]
        self.add(before, data.actions, data.rewards, after, data.terminated, data.last)

    def read(self) -> Transitions:
        """Return a copy of the steps so far."""
        states = np.frombuffer(b"".join(self.numbers), self.dtype)
        columns = np.array(self.steps).reshape(-1, 6).T
        before, actions, rewards, after, terminated, last = columns
        jumps = np.append(after[:-1] != before[1:], True)
        return Transitions(
            labels=self.labels,
            states=states.reshape(len(self.numbers), -1),
            before=before.astype(int),
            actions=actions.astype(int),
            rewards=rewards.copy(),
            after=after.astype(int),
            terminated=terminated > 0,
            last=(last > 0) | (terminated > 0) | jumps,
        )
