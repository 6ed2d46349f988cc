"""When a log cannot value a candidate, and what would settle it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.decisions import Decisions
from ..policy.seen import was_fitted_on
from ..stats import margin
from ..validation import Array
from .comparison import Comparison, Doubt, some
from .crossfit import acts_as_one, state_sways
from .robust import Candidate, spans

FEWEST = 30  # rows' worth of evidence under which an interval may not hold
MISS = 2.5  # margins, of two standard errors each, past which a miss is not noise
OVERDUE = 5  # expected agreements with the log, of which one would nearly always come

EXPLORE = (
    "Log more decisions, choose some of them at random in every kind of state, and "
    "record their probabilities."
)
RECORD = (
    "Record the chance of the action that was taken. To have it estimated, give "
    'from_log none, or give any other call probabilities="estimate".'
)


def leakage(policies: Mapping[str, Any], X: Any, y: Array) -> list[Doubt]:
    """Return a doubt for each policy that was fitted on these rows."""
    return [
        Doubt(
            why=f"These are rows that {name!r} was fitted on, and they flatter it.",
            remedy="Hold some rows back, or log new ones.",
        )
        for name, policy in policies.items()
        if was_fitted_on(policy, X, y)
    ]


def check_randomness(log: Decisions, Z: Array, groups: Array, seed: int) -> list[Doubt]:
    """Return a doubt if the recorded propensities ignore encoded states that matter."""
    p, logged = log.propensities, log.actions
    if p is None or p.max() == 1:
        return []
    by_action = np.bincount(logged, p) / np.bincount(logged)
    if np.allclose(p, by_action[logged]) and state_sways(Z, logged, groups, seed):
        why = "The probabilities ignore the state, but the logged actions do not."
        return [Doubt(why=why, remedy=RECORD)]
    return []


def check_support(
    name: str, candidate: Candidate, y: Array, groups: Array, draws: Array | None
) -> list[Doubt]:
    """Return any doubt that a candidate's weights raise. They should average 1.

    `draws` are from `count_draws`, or None if the propensities were recorded.
    """
    if _too_thin(candidate, y, draws):
        why = (
            f"The log has too few rows to support {name!r}. In some states it hardly "
            "ever takes the same action, or the rewards that count are rare."
        )
        return [Doubt(why=why, remedy=EXPLORE, about=name)]
    mean = candidate.weights.mean()
    allowed = MISS * margin(candidate.weights, groups) + 1e-9
    why = f"The weights average {mean:.2f}, not 1, for {name!r}. The probabilities are"
    if mean < 1 - allowed:
        why += " wrong, or it chooses actions where the log never tries them."
        return [Doubt(why=why, remedy=EXPLORE, about=name)]
    # Noise in estimated probabilities lifts the mean weight, and does no harm.
    if mean > 1 + allowed and draws is None:
        return [Doubt(why=f"{why} too small.", remedy=RECORD)]
    return []


def name_deciders(found: Comparison, columns: list[Any]) -> None:
    """Name the columns that decide the logged action, in a verdict that they block."""
    said = (
        f"The log's action depends on {some(list(dict.fromkeys(columns)))}: at some "
        "values, it never tries an action. Remove any column that was not known before "
        "the action, or that only follows the order of the rows."
    )
    if found.verdict.startswith("Verdict: no clear gain"):
        found.verdict += f" {said}"
    else:
        found.notes.append(said)


def foresees(policy: Candidate, constant: Candidate) -> bool:
    """Say whether the log sides with a policy more than its propensities allow.

    Both sets of weights should average 1. If the policy's are larger, it knows of
    something that swayed the log, such as which classroom a pupil is in. Where it
    leaves the constant action, the log has then hardly tried that action.
    """
    excess = policy.weights - constant.weights
    return bool(excess.mean() > MISS * margin(excess, np.arange(len(excess))))


def _too_thin(candidate: Candidate, y: Array, draws: Array | None) -> bool:
    """Say whether too few rows speak for a candidate for its interval to hold."""
    matches = candidate.weights.sum() ** 2 / (np.sum(candidate.weights**2) or 1)
    # Where most rewards are the same, as with clicks, it is the others that count.
    telling = min(1, 3 * np.mean(y != np.median(y)))
    widest = max(*spans(candidate), len(_untried(candidate, draws)))
    return min(telling * matches, len(y) / widest) < FEWEST


def check_reach(
    name: str,
    candidate: Candidate,
    episodes: Array,
    discounts: Array,
    draws: Array | None,
) -> list[Doubt]:
    """Return a doubt if many episodes come to a step that the log cannot speak for.

    One such step leaves the rest of an episode unknown, however well the others are
    supported. So this counts episodes, each by the discount, (n,), of its first one.
    """
    unknown = np.zeros(episodes.max() + 1)
    untried = _untried(candidate, draws)
    np.maximum.at(unknown, episodes[untried], discounts[untried])
    if unknown.mean() <= 1 / FEWEST:
        return []
    why = (
        f"{name!r} goes where the log did not: in {np.mean(unknown > 0):.0%} of the "
        "episodes it takes an action that the log hardly ever takes in such a state."
    )
    return [Doubt(why=why, remedy=EXPLORE, about=name)]


def count_draws(logged: Array, groups: Array, states: Array) -> Array:
    """Return what share of one draw of an action, (n,), each row stands for.

    A group that got one action throughout drew it once. So may the copies of a state,
    such as a classroom's pupils. `states`, (n,), gives copies the same number.
    """
    grouped = groups.max() + 1 < len(groups) and acts_as_one(logged, groups)
    units = groups if grouped else states
    return 1 / np.bincount(units)[units]


def _untried(candidate: Candidate, draws: Array | None) -> Array:
    """Return the steps at which the log cannot speak for a candidate's action.

    Sort the steps by that action's propensity. The answer is the lowest, whose
    propensities sum to at most 1. But an estimated propensity smooths over the edges of
    a rule, and is too high beyond them. So it is every step before the log's first
    agreement instead, if that is overdue: several were expected by then, or there are
    too many such steps to put down to chance.
    """
    order = np.argsort(candidate.propensity, kind="stable")
    unmatched = order[candidate.weights[order].cumsum() == 0]
    if draws is not None:
        expected = draws[unmatched] @ candidate.propensity[unmatched]
        if expected > OVERDUE or draws[unmatched].sum() > 2 * FEWEST:
            return unmatched
    propensity = candidate.propensity[order]
    return order[(propensity.cumsum() <= 1) & (propensity < 1 / FEWEST)]
