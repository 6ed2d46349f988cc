"""What a policy is worth, from a log of single decisions that another policy wrote."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from .. import validation as check
from ..data.decisions import ESTIMATE, Decisions, read_decisions
from ..data.tables import read_table
from ..stats import Estimate
from ..validation import Seed
from .candidates import (
    Policy,
    check_policies,
    number,
)
from .comparison import Comparison
from .doubts import leakage
from .judge import Judge


def compare_policies(
    policies: Mapping[str, Policy],
    X: ArrayLike,
    y: ArrayLike,
    *,
    actions: ArrayLike,
    probabilities: ArrayLike | Literal["estimate"],
    groups: ArrayLike | None = None,
    random_state: Seed = None,
) -> Comparison:
    """Say whether a policy beats its rivals, the log, and every constant action.

    Each is valued as by :func:`estimate_value`, under one model of the reward. A lead
    is the mean difference between two candidates' terms, row by row. Noise that they
    share cancels, so judge by the lead, and not by whether two values overlap.

    Parameters
    ----------
    policies : mapping from str to fitted policy
        Anything with ``predict``. The first is the one on trial.
    X, y, actions, probabilities, groups
        A held-out log, as in :func:`estimate_value`.
    random_state : int, Generator, RandomState or None, default=None
        Deals the rows into folds, and seeds the models.

    Returns
    -------
    dict
        From each name, ``"log"``, and ``"always <action>"`` for each logged action, to
        a named pair of ``Estimate``: its ``value``, and the first policy's ``lead``
        over it. Each interval is 95% by itself. The dict prints as a table, and then
        its ``verdict``: switch to the first policy, always take one action, or no
        clear gain. An action with fewer than 30 rows is set aside from that. No change
        is advised if there is any doubt about it or about the log, such as thin
        support, weights that do not average 1, or rows that a policy was fitted on.
        The verdict then says that the log cannot tell, why, and what to log next.
    """
    check_policies(policies)
    log = _read(X, y, actions, probabilities, groups)
    return _compare(policies, log, check.draw_seed(random_state), constants=True)


def estimate_value(
    policy: Policy,
    X: ArrayLike,
    y: ArrayLike,
    *,
    actions: ArrayLike,
    probabilities: ArrayLike | Literal["estimate"],
    groups: ArrayLike | None = None,
    random_state: Seed = 0,
) -> Estimate:
    r"""Estimate a policy's mean reward from a held-out log, with a 95% interval.

    This is the doubly robust estimate of Dudik, Langford and Li (2011): a forecast of
    the reward, corrected on the rows where the log did what the policy would.

    .. math:: \frac1n \sum_j \hat r(x_j, \pi(x_j))
              + \frac{[a_j = \pi(x_j)]}{p_j} \big(y_j - \hat r(x_j, a_j)\big)

    Each row's forecast comes from a model of the other rows, so the policy needs none
    of its own. The estimate is unbiased however poor the forecast, if the
    probabilities are right, the log could have taken the policy's action in every
    state, and the policy was not fitted on these rows. It warns where it sees signs of
    the contrary. It values one decision in each logged state, and does not follow the
    policy to the states that it would reach itself.

    Parameters
    ----------
    policy : fitted policy
        Anything with ``predict``.
    X : array-like of shape (n, d)
        The states, as the policy takes them. Text, dates and gaps are welcome. Rows
        times columns may be at most 500 million.
    y : array-like of shape (n,)
        The reward, or return, that followed each logged action.
    actions : array-like of shape (n,)
        The logged actions.
    probabilities : float, array-like of shape (n,), or "estimate"
        The propensity: the probability, above 0, that the logging policy had of taking
        the logged action in that state. "estimate" learns it from X, by cross-fitted
        trees. That assumes that X holds everything which swayed both the action
        and the reward. No check can find a cause that X leaves out.
    groups : array-like of shape (n,), optional
        Each row's customer, day or site. The interval then allows for rows that err
        together. If actions bear on later rows, use :func:`compare_returns`.
    random_state : int, Generator, RandomState or None, default=0
        Deals the rows into folds, and seeds the models.

    Returns
    -------
    Estimate
        Its ``mean``, ``low`` and ``high``, kept within the range of y.
    """
    log = _read(X, y, actions, probabilities, groups)
    found = _compare({"the policy": policy}, log, check.draw_seed(random_state))
    return found["the policy"].value


def _read(X: Any, y: Any, actions: Any, probabilities: Any, groups: Any) -> Decisions:
    """Check a log of single decisions."""
    check.check_fit_size(X)
    log = read_decisions(X, y, actions, probabilities, groups)
    if len(log.actions) < 2:
        raise ValueError("A log of one row cannot value a policy.")
    return log


def _compare(
    policies: Mapping[str, Policy],
    log: Decisions,
    seed: int,
    constants: bool = False,
    lenient: bool = False,
) -> Comparison:
    """Ask the policies for their actions, judge those, and warn of each doubt."""
    chosen = {
        name: number(policy.predict(log.states), log.labels, len(log.actions), lenient)
        for name, policy in policies.items()
    }
    leaks = leakage(policies, log.states, log.rewards)
    judge = Judge(log, read_table(log.states), 1.0, seed % 2**32)
    found, doubts = judge.compare(chosen, leaks, constants)
    for doubt in doubts:
        warnings.warn(f"{doubt.why} {doubt.remedy}", stacklevel=3)
    return found


class _ValueScorer:
    """Score a policy by :func:`estimate_value`: ``scoring=value_scorer``.

    Switch on scikit-learn's metadata routing, and give the search's ``fit`` both
    ``actions`` and ``probabilities``.
    """

    def __call__(self, policy: Policy, X: ArrayLike, y: ArrayLike, **log: Any) -> float:
        if not {"actions", "probabilities"} <= log.keys():
            raise ValueError(
                "value_scorer needs actions and probabilities. Pass both to fit, under "
                f"sklearn.config_context(enable_metadata_routing=True). {ESTIMATE}"
            )
        # A fold of one group has no other to forecast it, so its rows stand alone.
        groups = log["groups"] if len(np.unique(log.get("groups", 0))) > 1 else None
        rows = _read(X, y, log["actions"], log["probabilities"], groups)
        found = _compare({"the policy": policy}, rows, seed=0, lenient=True)
        return found["the policy"].value.mean

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask scikit-learn for the actions, the probabilities and any groups."""
        request = MetadataRequest(owner="value_scorer")
        for name in ("actions", "probabilities", "groups"):
            request.score.add_request(param=name, alias=True)
        return request


value_scorer = _ValueScorer()
