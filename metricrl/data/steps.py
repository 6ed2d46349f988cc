"""Check a log of steps: which rows are real, and where episodes end.

Only equalities count as evidence. Where a log fits two readings, the caller is asked.
"""

from typing import Any, NamedTuple

import numpy as np

from .. import validation as check
from ..validation import Array
from .decisions import Decisions, check_probabilities, read_decisions
from .hashing import hash_rows
from .tables import as_numbers, columns_of, read_table, take_rows

NEARLY_ALL = 0.9  # the share of a log's rows that shows how it was written
MOST_ENVIRONMENTS = 1024  # that may take turns in the log of a vector environment
PROBED_ROWS = 2000  # from which that number is found


class Steps(NamedTuple):
    """The m real steps of a log, and how they were found. Each array has shape (m,)."""

    log: Decisions
    rows: Array  #: Their places in the caller's log, one environment after another.
    terminated: Array
    known: Array  #: True where the caller gave a next state.
    jumps: Array  #: True where no flag ends the episode, but the next row is elsewhere.
    left_out: dict[str, list[int]]  #: The places of the other rows, for each reason.

    @classmethod
    def of(cls, log: Decisions) -> "Steps":
        """Take every row of a checked log. Nothing follows an episode's last."""
        never = np.zeros(len(log.actions), bool)
        return cls(log, np.arange(len(never)), log.ends, never, never, {})


def read_steps(
    states: Any,
    actions: Any,
    rewards: Any,
    next_states: Any,
    terminated: Any,
    truncated: Any,
    autoreset: bool | None = None,
    probabilities: Any = "estimate",
) -> Steps:
    """Check the arguments of :meth:`FittedQ.fit`, and find the real steps.

    Environments that take turns are put one after another. Rows in any other order stay
    in it, and most are then jumps.
    """
    if autoreset not in (None, True, False):
        raise TypeError(f"autoreset must be True, False or None; got {autoreset!r}.")
    before, after = _read_states(states, next_states)
    given, n = read_decisions(before, rewards, actions, name="rewards"), len(before)
    ended = over = check.check_flags(terminated, n, "terminated")
    if truncated is not None:
        ended = over | check.check_flags(truncated, n, "truncated")
    missing: Any = np.isnan(after).all(axis=1)
    source, target = hash_rows(before, 0), hash_rows(after, 0)
    zeros = hash_rows(np.zeros_like(before[:1]), 0)

    count = _count_environments(source, target, ended)
    rows, unpaid = np.argsort(np.arange(n) % count, kind="stable"), given.rewards == 0
    pads = _padding(source[rows], target[rows], ended[rows], unpaid[rows], zeros)
    padding, rows = rows[pads], rows[~pads]
    resets = _autoresets(
        source[rows], target[rows], ended[rows], unpaid[rows], autoreset
    )
    if autoreset is None and resets.any():
        if count == 1:
            raise ValueError(ASK.format(count=resets.sum(), row=rows[resets][0]))
        # Some vector environments add no row. These then begin where the log began.
        resets &= not np.isin(source[rows[resets]], source[:count]).all()
    resetting, rows = rows[resets], rows[~resets]

    unexplained = rows[missing[rows] & ~ended[rows]]
    if len(unexplained) and not np.isnan(before).all(axis=1).any():
        raise ValueError(
            f"next_states is missing (NaN) in row {unexplained[0]}, where the episode "
            "does not end."
        )
    flagged = ended[rows] | (np.diff(rows % count, append=-1) != 0)
    jumps = ~flagged & ~_leads_on(source[rows], target[rows])
    labels, codes = np.unique(given.taken[rows], return_inverse=True)
    log = Decisions(
        states=take_rows(states, rows),
        labels=labels.astype(int) if labels.dtype.kind == "f" else labels,
        actions=codes,
        rewards=given.rewards[rows],
        propensities=check_probabilities(probabilities, n, rows),
        last=flagged | jumps,
    )
    spare = {"padding": padding, "autoreset": resetting}
    left_out = {why: sorted(lost.tolist()) for why, lost in spare.items() if len(lost)}
    return Steps(log, rows, over[rows], ~(missing & ended)[rows], jumps, left_out)


ASK = (
    "{count} rows, such as row {row}, pay 0 and begin where an episode has just ended. "
    "A vector environment adds such rows as it resets: pass autoreset=True to leave "
    "them out. If they are real steps, as when next_states is states.shift(-1), pass "
    "autoreset=False."
)


def _read_states(states: Any, next_states: Any) -> tuple[Array, Array]:
    """Return both tables as numbers of one precision, each (n, d)."""
    check.check_same_columns(states, next_states)
    shapes = [
        X.shape if hasattr(X, "shape") else np.shape(X) for X in (states, next_states)
    ]
    for name, shape in zip(("states", "next_states"), shapes, strict=True):
        if len(shape) < 2 or 0 in shape:
            raise ValueError(
                f"{name} has shape {shape}, but must be a 2D array or a table, with "
                "one row for each step. Reshape a single feature to (n, 1)."
            )
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"next_states has shape {shapes[1]}, but the states have {shapes[0]}."
        )
    pair = states, next_states
    if not all(isinstance(X, np.ndarray) and X.dtype.kind in "fiub" for X in pair):
        table = read_table(states)
        renamed = dict(zip(table, columns_of(next_states).values(), strict=True))
        kinds = {name: column.kind for name, column in table.items()}
        pair = as_numbers(table), as_numbers(read_table(renamed, kinds))
    before, after = (X.reshape(len(X), -1) for X in pair)
    dtypes = {getattr(X, "dtype", None) == np.float32 for X in (states, next_states)}
    if len(dtypes) > 1:
        return before.astype(np.float32), after.astype(np.float32)
    return before, after


def _leads_on(source: Array, target: Array) -> Array:
    """Mark the rows whose next state is the following row's state, by their hashes."""
    return np.append(target[:-1] == source[1:], False)


def _count_environments(source: Array, target: Array, ended: Array) -> int:
    """Return k, if k environments wrote every k-th row each."""
    half = len(ended) // 2
    going = np.flatnonzero(~ended[:half])[:PROBED_ROWS]
    if not len(going):
        return 1
    counts = range(1, min(MOST_ENVIRONMENTS, half) + 1)
    linked = [np.mean(target[going] == source[going + k]) for k in counts]
    return counts[np.argmax(linked)] if linked[0] < NEARLY_ALL < max(linked) else 1


def _padding(
    source: Array, target: Array, ended: Array, unpaid: Array, zeros: Array
) -> Array:
    """Mark the rows that fill up a finished episode, with `zeros` or frozen."""
    frozen = (source == np.roll(target, 1)) | (source == np.roll(source, 1))
    idle = (
        unpaid & (frozen | (source == zeros)) & ((target == source) | (target == zeros))
    )
    last = ended | ~_leads_on(source, target)
    episode = last.cumsum() - last
    spare = (np.bincount(episode, ~idle) == 0)[episode]
    zero_is_real = np.isin(source[idle & ~spare], zeros).any()
    revisited = np.isin(source[spare], source[~spare]).any()
    if 0 < spare.mean() < 1 and not (zero_is_real or revisited):
        return spare
    # Real steps rest in those states too. So only blocks of one length can tell.
    lengths = np.arange(2, len(ended) // 2 + 1)
    for length in lengths[len(ended) % lengths == 0][::-1]:
        ends = ended.reshape(-1, length)
        spare = ends.cumsum(axis=1) > ends
        closed = ends.any(axis=1) | last[length - 1 :: length]
        are_episodes = ends[spare].all() and not np.ptp(spare.sum(axis=1))
        if closed.all() and idle[spare.ravel()].all() and not are_episodes:
            return spare.ravel()
    return np.zeros(len(ended), bool)


def _autoresets(
    source: Array, target: Array, ended: Array, unpaid: Array, autoreset: bool | None
) -> Array:
    """Mark the rows that may lead from an episode's final state to a reset's."""
    leads_on = _leads_on(source, target)
    follows = np.roll(ended & leads_on, 1)
    if leads_on.mean() < 0.5:  # in a shuffled log, a state that occurs once tells
        states, counts = np.unique_counts(source)
        follows |= np.isin(source, np.intersect1d(states[counts == 1], target[ended]))
    found = follows & unpaid & ~ended
    if autoreset is not None:
        return found & autoreset
    return found & ((found == follows).all() and found.sum() > ended[:-1].sum() / 2)
