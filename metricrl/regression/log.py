"""A log as the learners see it: scaled states, targets and numbered actions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data.hashing import number_rows
from ..problem import rows_by_label
from ..validation import Array

MAX_ROWS = 100_000  # that a metric or a setting is chosen on; more rarely change it


class Log(NamedTuple):
    """One row for each decision. A group of rows is always held out whole."""

    Z: Array  #: States, shape (n, d).
    Y: Array  #: Targets, shape (n, m). A regression takes one column.
    actions: Array  #: Numbered from 0, shape (n,).
    groups: Array | None = None  #: Numbered from 0, shape (n,).

    def take(self, rows: Array) -> "Log":
        """Return some of the rows."""
        groups = None if self.groups is None else self.groups[rows]
        return Log(self.Z[rows], self.Y[rows], self.actions[rows], groups)

    def sample(self, size: int, rng: np.random.Generator) -> "Log":
        """Draw rows of one target each. A matrix's columns become its actions."""
        cells = rng.permutation(self.Y.size)[:size]
        rows, column = np.divmod(cells, self.Y.shape[1])
        drawn = self.take(rows)
        return drawn._replace(
            Y=self.Y[rows, column, None], actions=drawn.actions + column
        )

    def growing(self, size: int, rng: np.random.Generator) -> Iterator["Log"]:
        """Yield `size` random rows, then four times as many, and so on up to all."""
        order = rng.permutation(len(self.Z))[:MAX_ROWS]
        while 2 * size <= len(order):
            yield self.take(order[:size])
            size *= 4
        yield self.take(order)

    def by_action(self) -> list[Array]:
        """Return the row numbers of each action."""
        return rows_by_label(self.actions)

    def originals(self) -> Array:
        """Return the rows that are left once a copying of the whole log is undone.

        If the rarest state and action has k rows, and every row comes in a multiple of
        k, then one in k is kept.
        """
        cell = number_rows(self.Z) * (self.actions.max() + 1) + self.actions
        copies = np.unique_counts(cell).counts.min()
        kind = number_rows(np.column_stack([cell, self.Y]))
        if copies == 1 or (np.bincount(kind) % copies).any():
            return np.arange(len(kind))
        return np.sort(np.argsort(kind, kind="stable")[::copies])

    def without_copies(self) -> "Log":
        """Return the `originals`, since copies add no evidence."""
        rows = self.originals()
        return self if len(rows) == len(self.Z) else self.take(rows)

    def held_together(self) -> "Log":
        """Return the log with groups: if it has none, the rows of each state.

        Any metric predicts a state from its own copy, which proves nothing of new
        states. But a state that came back, to the same action and also to another
        outcome, was met on separate occasions as in a table. Its rows are left apart.
        """
        if self.groups is not None:
            return self
        state = number_rows(self.Z)

        def distinct(*columns: Array) -> Array:
            """Count the distinct values that come with each state."""
            kinds = number_rows(np.column_stack([state, *columns]))
            return np.bincount(state[np.unique_all(kinds).indices])

        came_back = np.bincount(state) > distinct(self.actions)
        apart = came_back & (distinct(self.actions, self.Y) > 1)
        own = len(apart) + np.arange(len(state))
        return self._replace(groups=np.where(apart[state], own, state))
