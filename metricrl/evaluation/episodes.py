"""What a policy would return over whole episodes, by two estimates that must agree."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import validation as check
from ..data.steps import Steps, read_steps
from ..data.tables import read_table
from ..validation import Array, Seed
from .candidates import (
    Policy,
    check_policies,
    number,
)
from .comparison import Comparison, some
from .crossfit import FOLDS
from .doubts import leakage
from .judge import Judge

RARE = 0.05  # the share of episodes that may end with no flag, as in joined logs


def compare_returns(
    policies: Mapping[str, Policy],
    states: ArrayLike,
    *,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    autoreset: bool | None = None,
    probabilities: ArrayLike | Literal["estimate"] = "estimate",
    gamma: float = 0.99,
    random_state: Seed = None,
) -> Comparison:
    r"""Say whether a policy returns more than its rivals, the log and each constant.

    By the performance difference lemma (Kakade and Langford, 2002), a policy's lead is
    a sum of one-step comparisons along the log's own episodes:

    .. math:: V^\pi - V^{\log} = E_{\log} \sum_t \gamma^t
              \big[Q^\pi(x_t, \pi(x_t)) - Q^\pi(x_t, a_t)\big]

    Each is estimated as in :func:`compare_policies`, with a target in place of the
    reward, and in two ways.

    1. The target is from fitted Q evaluation (Le, Voloshin and Yue, 2019). That gives
       the whole lead, with the bias of a kernel regression under a :class:`QMetric`.
       Its interval is widened to that of a wild bootstrap of the regression. It looks
       at most 400 departures from the log ahead, and then takes the log's own return.
    2. The target is the return that followed in the log. That needs no model of the
       future, but gives only the first-order effect: that of following the policy now
       and then (Farias, Li, Peng and Zheng, 2022).

    The mean is the first. **The bracket is the hull of their two 95% intervals, and is
    not one itself.** So both must show a gain before a change is advised. Trust its
    sign more than its ends. A policy's value is the log's mean return plus its lead.

    An episode ends where the log ends it, even at a time limit: nothing after its last
    row is counted. Where the log does not support a policy, as when it hardly ever took
    its actions in such states, the bracket spans all that the rewards allow, and a
    constant action's mean is the second estimate's. An action that was never logged is
    a warning here, and no error. Doubts about the whole log are warnings too; the
    others are in the printed notes.

    Parameters
    ----------
    policies : mapping from str to fitted policy
        Anything with ``predict``. The first is the one on trial. Frames are given to
        it one episode at a time.
    states, actions, rewards, next_states, terminated, truncated, autoreset
        A held-out log, as in :meth:`FittedQ.fit`: five episodes or more, each in time
        order. States may be frames, or hold text and gaps. An episode also ends where
        its next state is not the following row's state, if that is at a time limit, or
        is rare, or if the log flags no end at all. Other such rows raise an error. The
        notes list the rows that were left out.
    probabilities : float, array-like of shape (n,), or "estimate", default="estimate"
        As in :func:`estimate_value`.
    gamma : float, default=0.99
        The discount, from 0 to 1.
    random_state : int, Generator, RandomState or None, default=None
        Deals the episodes into folds, and seeds the models.

    Returns
    -------
    dict
        As from :func:`compare_policies`, with the same verdicts.
    """
    check_policies(policies)
    check_gamma(gamma)
    check.check_fit_size(states)
    seed = check.draw_seed(random_state) % 2**32
    given = states, actions, rewards, next_states, terminated, truncated
    steps = read_steps(*given, autoreset, probabilities)
    _check_episodes(steps)
    log, n = steps.log, len(steps.rows)
    chosen = {
        name: number(_ask(policy, log.states, log.ends), log.labels, n, lenient=True)
        for name, policy in policies.items()
    }
    leaks = leakage(policies, log.states, log.rewards)
    judge = Judge(log, read_table(log.states), float(gamma), seed)
    found, doubts = judge.compare(chosen, leaks)
    for doubt in doubts:
        if doubt.about is None:
            warnings.warn(f"{doubt.why} {doubt.remedy}", stacklevel=2)
    for why, rows in steps.left_out.items():
        found.notes.append(f"Left out {len(rows)} rows of {why}: {some(rows)}.")
    return found


def check_gamma(gamma: Any) -> None:
    """Refuse a discount that is not from 0 to 1."""
    if not isinstance(gamma, Real) or not 0 <= float(gamma) <= 1:
        raise ValueError(f"gamma must be from 0 to 1; got {gamma!r}.")


def _check_episodes(steps: Steps) -> None:
    """Refuse steps that do not make up enough episodes in time order."""
    log, jumps = steps.log, steps.jumps
    count, longest = log.ends.sum(), log.step.max()
    odd = np.flatnonzero(jumps & (log.step < longest))
    flagged = (log.ends & ~jumps)[:-1].any()
    if jumps.mean() > 0.5 or flagged and len(odd) > max(1, RARE * count):
        row = steps.rows[odd[0] if len(odd) else jumps.argmax()]
        raise ValueError(
            f"In {jumps.sum()} rows, such as row {row}, the next state is not the "
            "following row's state, and no flag ends the episode. Sort the rows by "
            "episode, and then by time. If an episode was cut there, mark it with "
            "truncated=. If it went on, make those two states equal."
        )
    if count < FOLDS:
        raise ValueError(f"An interval needs five episodes or more; got {count}.")


def _ask(policy: Policy, states: Any, last: Array) -> ArrayLike:
    """Return a policy's actions. It may compare a frame with the one before."""
    if getattr(states, "ndim", 2) <= 2:
        return policy.predict(states)
    episodes = np.split(states, np.flatnonzero(last)[:-1] + 1)
    return np.concatenate([policy.predict(frames) for frames in episodes])
