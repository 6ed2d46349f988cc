"""The one reader of logged steps: which rows are real, and where episodes end."""

from typing import Any, NamedTuple

import numpy as np

from .. import validation as check
from ..data.hashing import hash_rows
from ..validation import Array
from .tables import as_numbers

NEARLY_ALL = 0.9  # the share of a log's rows that shows how it was written
MOST_ENVIRONMENTS = 1024  # that may take turns in the log of a vector environment
PROBED_ROWS = 2000  # from which that number is found


class Steps(NamedTuple):
    """The m real steps of a log. Each field but `labels` has shape (m,)."""

    rows: Array  #: Their places in the caller's log, one environment after another.
    labels: Array  #: Of the actions, sorted: shape (n_actions,).
    actions: Array  #: Numbered from 0.
    rewards: Array
    terminated: Array
    last: Array  #: True where the following step does not go on from this one.
    truncated: Array  #: True where the log itself says that it cut the episode short.
    lost: Array  #: True where it was cut, and the next state is missing or a reset's.


class Rows(NamedTuple):
    """All n rows of a log, as the search for those that are no steps needs them."""

    before: Array  #: The states, as numbers: shape (n, d).
    after: Array  #: The next states.
    source: Array  #: A hash of each state, shape (n,).
    target: Array  #: A hash of each next state.
    actions: Array
    rewards: Array
    ended: Array  #: Terminated or truncated.


def read_steps(
    states: Any,
    actions: Any,
    rewards: Any,
    next_states: Any,
    terminated: Any,
    truncated: Any,
) -> Steps:
    """Check a log, and find its real steps.

    Rows of zeros that pad an episode are left out, and so are the rows that a vector
    environment adds as it resets. Environments that take turns are put one after
    another. Rows in any other order stay in it, and most are then `last`.

    Parameters
    ----------
    states, next_states : table of n rows
        Arrays, images or data frames, which may hold text and gaps. A next state may
        be missing where an episode ends.
    actions, rewards, terminated : array-like of shape (n,)
    truncated : array-like of shape (n,), or None
    """
    check.check_same_columns(states, next_states)
    before, after = _read_states(states, next_states)
    n = len(before)
    taken = check.check_actions(actions, n)
    paid = check.check_values(rewards, n, "rewards")
    over = check.check_flags(terminated, n, "terminated")
    cut = np.zeros(n, bool)
    if truncated is not None:
        cut = check.check_flags(truncated, n, "truncated") & ~over

    log = Rows(
        before=before,
        after=after,
        source=hash_rows(before, 0),
        target=hash_rows(after, 0),
        actions=taken,
        rewards=paid,
        ended=over | cut,
    )
    rows = _by_environment(log)
    rows = rows[~_padding(log, rows)]
    rows = rows[~_autoresets(log, rows)]

    missing = np.all(np.isnan(after), axis=1)[rows]
    unexplained = rows[missing & ~log.ended[rows]]
    if len(unexplained) and not np.isnan(before).all(axis=1).any():
        raise ValueError(
            f"next_states is missing (NaN) in row {unexplained[0]}, where the episode "
            "does not end."
        )
    labels, codes = np.unique(taken[rows], return_inverse=True)
    return Steps(
        rows=rows,
        labels=labels.astype(int) if labels.dtype.kind == "f" else labels,
        actions=codes,
        rewards=paid[rows],
        terminated=over[rows],
        last=log.ended[rows] | ~_leads_on(log, rows),
        truncated=cut[rows],
        lost=cut[rows] & (missing | _stores_resets(log, rows, cut[rows])),
    )


def _read_states(states: Any, next_states: Any) -> tuple[Array, Array]:
    """Return both tables as numbers of one precision, each (n, d)."""
    for name, table in {"states": states, "next_states": next_states}.items():
        shape = table.shape if hasattr(table, "shape") else np.shape(table)
        if len(shape) < 2 or 0 in shape:
            raise ValueError(
                f"{name} has shape {shape}, but must be a 2D array or a table, with "
                "one row for each step. Reshape a single feature to (n, 1)."
            )
    before, after = as_numbers(states), as_numbers(next_states)
    if before.shape != after.shape:
        raise ValueError(
            f"next_states has shape {after.shape}, but the states have {before.shape}."
        )
    if before.dtype != after.dtype and np.float32 in (before.dtype, after.dtype):
        return before.astype(np.float32), after.astype(np.float32)
    return before, after


def _leads_on(log: Rows, rows: Array) -> Array:
    """Mark those of `rows` whose next state is the state of the following one."""
    return np.append(log.target[rows[:-1]] == log.source[rows[1:]], False)


def _by_environment(log: Rows) -> Array:
    """Order the rows by environment, if k of those wrote every k-th row each."""
    n = len(log.ended)
    going = np.flatnonzero(~log.ended[: n // 2])[:PROBED_ROWS]
    if not len(going):
        return np.arange(n)
    counts = range(1, min(MOST_ENVIRONMENTS, n // 2) + 1)
    linked = [np.mean(log.target[going] == log.source[going + k]) for k in counts]
    count = counts[np.argmax(linked)] if linked[0] < NEARLY_ALL < max(linked) else 1
    return np.argsort(np.arange(n) % count, kind="stable")


def _padding(log: Rows, rows: Array) -> Array:
    """Mark those of `rows` that only fill an episode up with zeros."""
    at_zero = ~np.any(log.before, axis=1)[rows]
    to_zero = ~np.any(log.after, axis=1)[rows]
    ended, idle = log.ended[rows], to_zero & (log.rewards[rows] == 0)
    # The first such row may still begin in the episode's final state.
    follows_end = np.roll(ended & _leads_on(log, rows), 1)
    blank = idle & (at_zero | follows_end)
    none = np.zeros(len(rows), bool)
    if blank.all() or len(np.unique(log.actions[rows[blank]])) != 1:
        return none
    if not (~blank & (at_zero | to_zero & ~ended)).any():
        return blank
    # Zero is also a real state, so only episodes of one length give padding away.
    lengths = np.arange(2, len(rows) // 2 + 1)
    for length in lengths[len(rows) % lengths == 0][::-1]:
        ends = ended.reshape(-1, length)
        spare = (ends.cumsum(axis=1) > ends).ravel()
        if spare.any() and blank[spare].all():
            return spare
    return none


def _autoresets(log: Rows, rows: Array) -> Array:
    """Mark those of `rows` that lead from an episode's final state to a reset's."""
    source, ended, unpaid = log.source[rows], log.ended[rows], log.rewards[rows] == 0
    found = np.roll(ended & _leads_on(log, rows), 1)
    if not found.any():  # in a shuffled log, a state that occurs once tells the same
        values, counts = np.unique(source, return_counts=True)
        finals = np.intersect1d(values[counts == 1], log.target[rows[ended]])
        found = np.isin(source, finals)
    found &= unpaid & ~ended
    if not found.any() or found.sum() < NEARLY_ALL * ended[:-1].sum() - 1:
        return np.zeros(len(rows), bool)
    if not unpaid[~found].any():
        return found
    # Where real steps pay 0 too, these may be first steps, after a reset's state was
    # stored as a next state. Then it is their own states that are like the log's first.
    first, some = log.before[rows[0]], rows[found][:PROBED_ROWS]
    unit = np.nanvar(log.before[rows[:PROBED_ROWS]], axis=0)
    own = _distance(log.before[some], first, unit)
    return found & (_distance(log.after[some], first, unit) < own)


def _stores_resets(log: Rows, rows: Array, cut: Array) -> bool:
    """Say whether `cut` steps lead to the next episode's first state, by a leap."""
    if cut.all() or not cut[:-1].any():
        return False
    if _leads_on(log, rows)[:-1][cut[:-1]].mean() < NEARLY_ALL:
        return False
    usual, final = rows[~log.ended[rows]][:PROBED_ROWS], rows[cut][:PROBED_ROWS]
    if not len(usual):
        return False
    unit = np.mean(
        np.subtract(log.after[usual], log.before[usual], dtype=float) ** 2, 0
    )
    step = _distance(log.after[usual], log.before[usual], unit)
    return _distance(log.after[final], log.before[final], unit) > 2 * step


def _distance(A: Array, B: Array, unit: Array) -> float:
    """Return the mean squared distance between rows, given each column's `unit`."""
    squares = np.subtract(A, B, dtype=float) ** 2 / np.where(unit > 0, unit, np.inf)
    return float(np.nansum(squares) / len(squares))
