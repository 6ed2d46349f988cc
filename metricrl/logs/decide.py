"""from_log: fit a policy to a table, and judge it on rows that it did not see."""

from __future__ import annotations

import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import make_pipeline
from tqdm import tqdm

from ..control import FittedQ
from ..data.decisions import Decisions
from ..evaluation.candidates import number
from ..evaluation.crossfit import FOLDS, folds
from ..evaluation.episodes import check_gamma
from ..evaluation.judge import Judge
from ..metric import QMetric
from ..policy import KernelPolicy
from ..threads import FILTERS
from ..validation import Array, Seed, draw_seed
from .report import Report, describe

if TYPE_CHECKING:
    from .reading import Table

MOST_GAMMA = 0.99  # that an agent learns with
LONG = 10_000  # rows from which the progress bar shows even outside a terminal


def from_log(
    log: Any,
    *,
    action: Any = "action",
    reward: Any = "reward",
    probability: Any = None,
    episode: Any = None,
    group: Any = None,
    gamma: float = 1.0,
    random_state: Seed = None,
) -> Report:
    """Learn a policy from a table of past decisions, and say whether to use it.

    Every row judges. The rows, groups or episodes are dealt into five folds, and each
    fold's decisions come from a policy that was fitted on the other four. Those are
    compared with the log and with each constant action, as by :func:`compare_policies`
    or, for episodes, :func:`compare_returns`. So the verdict is on policies that saw a
    fifth fewer rows than the one that is returned.

    A log that is ambiguous, or of which too little can be used, raises a ``ValueError``
    that names the cause. It needs pandas and skrub, from the extra ``tables``.

    Parameters
    ----------
    log : data frame, or the path of a UTF-8 CSV
        One row for each decision. Every column that is not named below is the state:
        numbers, dates, times or text, with gaps. It must hold only what was known
        before the action. A stray word among numbers or dates is read as a gap.
    action : str, default="action"
        The column of what was done. Labels that differ only in case are one action.
        Unless all are whole numbers, or booleans, the policy gives them as strings.
    reward : str, default="reward"
        The column of what followed. More is better.
    probability : str, optional
        The column of propensities: the old policy's probability of the action that it
        took. Without one they are estimated, as in :func:`estimate_value`.
    episode : str, optional
        Give it if actions have later effects. An episode's rows are its steps, in the
        log's order, and nothing follows its last.
    group : str, optional
        Give it if rows, or episodes, are merely correlated, as by customer or site.
    gamma : float, default=1.0
        The discount of the verdict on episodes, from 0 to 1. The policy learns with at
        most 0.99.
    random_state : int, Generator, RandomState or None, default=None
        Deals the folds, and seeds the models.

    Returns
    -------
    report
        It prints how each column was read, which rows were left out and why, what
        mattered, and the verdict. It unpacks as the first two of its attributes.

        - ``policy``: a :class:`KernelPolicy` or, for episodes, a :class:`FittedQ`,
          fitted on all the rows. It takes the state's columns as the log has them.
        - ``comparison``: as from :func:`compare_policies`. The policy is ``"new"``.
        - ``states``: the state's columns, as they were read. For a file, each row's
          label is the number of its line, and ``explain`` gives the same labels.
        - ``left_out``: from each reason to the labels of the rows.

    Notes
    -----
    Case does not matter in a column's name, and columns called "probability",
    "episode" and "group" are used without being named. A row is left out if one of its
    special columns is unusable, or if its action has fewer than five rows. So is the
    rest of its episode, unless the row has neither an action nor a reward.
    """
    if not (find_spec("pandas") and find_spec("skrub")):
        raise ImportError(
            "from_log needs pandas and skrub. Install the extra metricrl[tables]: in a "
            'clone, pip install ".[tables]".'
        )
    from .reading import read_log

    check_gamma(gamma)
    seed = draw_seed(random_state) % 2**32
    names = {
        "action": "action" if action is None else action,
        "reward": "reward" if reward is None else reward,
        "probability": probability,
        "episode": episode,
        "group": group,
    }
    table, notes = read_log(log, names)
    decisions = _decisions(table)
    n, chosen = len(table.rewards), np.zeros(len(table.rewards), int)

    hidden = False if n >= LONG else None
    bar = tqdm(
        total=FOLDS + 2, desc="from_log", unit="fit", disable=hidden, leave=False
    )
    # What the fits would warn of, the report says once and in the caller's terms.
    with bar, FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
        for fit, held in folds(np.asarray(decisions.groups), seed):
            decided = _fit(table, fit, gamma, seed).predict(table.states.iloc[held])
            chosen[held] = number(decided, decisions.labels, len(held), lenient=False)
            bar.update()
        policy = _fit(table, np.arange(n), gamma, seed)
        bar.update()
        judge = Judge(decisions, float(gamma), seed)
        comparison, _ = judge.compare({"new": chosen}, notes.doubts)
        bar.update()
    return Report(
        policy=policy,
        comparison=comparison,
        states=table.states,
        left_out=notes.left_out,
        text=describe(table, notes, policy),
    )


def _decisions(table: Table) -> Decisions:
    """Number a table's actions, and the units that are independent of each other."""
    labels, actions = np.unique(table.actions, return_inverse=True)
    units = table.groups, table.episodes, np.arange(len(actions))
    return Decisions(
        states=table.states,
        labels=labels,
        actions=actions,
        rewards=table.rewards,
        propensities=table.propensities,
        groups=next(each for each in units if each is not None),
        last=None if table.episodes is None else _ends(table.episodes),
    )


def _ends(episodes: Array) -> Array:
    return np.diff(episodes, append=-1) != 0


def _fit(table: Table, rows: Array, gamma: float, seed: int) -> KernelPolicy | FittedQ:
    """Fit a policy on some rows, which hold whole episodes."""
    from ..data.encoder import TableEncoder

    kinds = {name: tuple(kind) for name, kind in table.kinds.items()}
    metric = make_pipeline(TableEncoder(kinds), QMetric())
    states = table.states.iloc[rows]
    actions, rewards = table.actions[rows], table.rewards[rows]
    if table.episodes is None:
        groups = None if table.groups is None else table.groups[rows]
        policy = KernelPolicy(metric, random_state=seed)
        return policy.fit(states, rewards, actions=actions, groups=groups)
    last = _ends(table.episodes[rows])
    agent = FittedQ(metric, gamma=min(gamma, MOST_GAMMA), random_state=seed)
    return agent.fit(
        states,
        actions=actions,
        rewards=rewards,
        next_states=states.iloc[np.arange(len(rows)) + ~last],  # unused where last
        terminated=last,
    )
