"""from_log: fit a policy to a table, and judge it on rows that it did not see."""

from __future__ import annotations

import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import make_pipeline
from tqdm import tqdm

from ..control import FittedQ
from ..data.cells import fold
from ..data.decisions import Decisions
from ..data.encoder import TableEncoder
from ..data.steps import Steps
from ..evaluation.crossfit import FOLDS, folds
from ..evaluation.episodes import check_gamma
from ..evaluation.judge import Judge
from ..metric import QMetric
from ..policy import KernelPolicy
from ..threads import FILTERS
from ..validation import Seed, draw_seed
from .report import Report, columns_used, describe, encoder_of

if TYPE_CHECKING:
    from .reading import Reading

MOST_GAMMA = 0.99  # that an agent learns with
FOLD_CENTRES = 500  # of a fold's KernelPolicy. The verdict is on these coarser ones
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
    fifth fewer rows than the one that is returned. For single decisions they also have
    a third as many centres.

    A log that is ambiguous, or of which too little can be used, raises a ``ValueError``
    that names the cause. It needs pandas and skrub, from the extra ``tables``.

    Parameters
    ----------
    log : data frame, or the path of a UTF-8 CSV
        One row for each decision. Every column that is not named below is the state:
        numbers, dates, times or text, with gaps. It must hold only what was known
        before the action. A stray word among numbers or dates is read as a gap. A date,
        or a whole number that never repeats, which only rises or only falls down the
        table, is a *clock*. The policy gets only what recurs, such as the hour.
    action : str, default="action"
        The column of what was done. Labels that differ only in case are one action.
        Unless all are whole numbers, or booleans, the policy gives them as strings.
    reward : str, default="reward"
        The column of what followed. More is better.
    probability : str or float, optional
        The column of propensities: the old policy's probability of the action that it
        took. A number serves for every row. Without either they are estimated, as in
        :func:`estimate_value`.
    episode : str, optional
        Give it if actions have later effects. An episode's rows are its steps, in the
        log's order, and nothing follows its last. If dates or step numbers contradict
        that order, the call stops.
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
          fitted on all the rows. It reads later rows by the names of their columns, as
          it read the log: a frame, a dict, or a list of dicts.
        - ``comparison``: as from :func:`compare_policies`. The policy is ``"new"``.
        - ``states``: the state's columns, as they were read. For a file, each row's
          label is the number of its line, and ``explain`` gives the same labels.
        - ``left_out``: from each reason to the labels of the rows.

    Notes
    -----
    Case does not matter in a column's name, and columns called "probability",
    "episode" and "group" are used without being named. A row is left out if one of its
    special columns is unusable, or if its action has fewer than five rows. So is the
    rest of its episode, unless the row has no action. The reward of such a row counts
    towards the step before it.
    """
    if not (find_spec("pandas") and find_spec("skrub")):
        raise ImportError(
            "from_log needs pandas and skrub. Install the extra metricrl[tables]: in a "
            'clone, pip install ".[tables]".'
        )
    import pandas as pd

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
    reading = read_log(log, names)
    rows, encoder = reading.log, _encoder(reading)
    n, chosen = len(rows.actions), np.zeros(len(rows.actions), int)

    hidden = False if n >= LONG else None
    bar = tqdm(
        total=FOLDS + 2, desc="from_log", unit="fit", disable=hidden, leave=False
    )
    caught = warnings.catch_warnings(record=True, action="always", category=UserWarning)
    with bar, FILTERS, caught as warned:
        policy = _fit(make_pipeline(encoder, QMetric()), rows, gamma, seed)
        final = {str(each.message) for each in warned or []}
        bar.update()

        # The encoder saw no reward, so its features serve every fold.
        encoder = encoder_of(policy)
        features = pd.DataFrame(encoder.transform(rows.states), rows.states.index)
        encoder.used_ = columns_used(policy)
        judge = Judge(rows, reading.table, float(gamma), seed, reading.clocks)
        for fit, held in folds(judge.groups, seed):
            part = rows._replace(states=features).take(fit)
            learned = _fit(QMetric(), part, gamma, seed, centres=FOLD_CENTRES)
            decided = learned.predict(features.iloc[held])
            chosen[held] = np.searchsorted(rows.labels, decided)
            bar.update()
        comparison, _ = judge.compare({"new": chosen}, reading.doubts)
        bar.update()
    messages = {str(each.message): str(each.message) in final for each in warned or []}
    text = describe(reading, policy, messages)
    return Report(policy, comparison, rows.states, reading.left_out, text)


def _encoder(reading: Reading) -> TableEncoder:
    """Return an encoder that reads as the log was read. Its stray words stay gaps."""
    kinds = {}
    for name, column in reading.table.items():
        words = sorted({fold(str(cell)) for cell in column.cells[column.strays]})
        kinds[name] = tuple(column.kind._replace(gaps=(*column.kind.gaps, *words)))
    return TableEncoder(kinds, clocks=reading.clocks)


def _fit(
    metric: Any, log: Decisions, gamma: float, seed: int, centres: int | None = None
) -> KernelPolicy | FittedQ:
    """Fit a policy to a log of single decisions, or an agent to one of episodes."""
    if log.last is not None:
        agent = FittedQ(metric, gamma=min(gamma, MOST_GAMMA), random_state=seed)
        return agent._fit_steps(Steps.of(log), log.states, log.states)
    policy = KernelPolicy(metric, random_state=seed)
    policy._centres = centres
    return policy.fit(log.states, log.rewards, actions=log.taken, groups=log.groups)
