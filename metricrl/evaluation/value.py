"""What a policy is worth, from a log that another policy wrote."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from ..policy.seen import was_fitted_on
from ..stats import Estimate
from ..validation import (
    Array,
    Seed,
    check_actions,
    check_groups,
    check_values,
    draw_seed,
)
from .comparison import Comparison, verdict
from .crossfit import encode, forecast_actions, forecast_rewards, state_sways
from .robust import FEWEST, Candidate, miscounted, standing, too_thin

ESTIMATE = 'If the log did not record them, pass probabilities="estimate".'


class Policy(Protocol):
    """Anything that chooses an action in each state."""

    def predict(self, X: Any) -> ArrayLike:
        """Return one action for each row."""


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
    is the mean difference between two candidates' terms, row by row. Luck that they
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
        clear gain. An action with fewer than 30 rows is set aside from that.
    """
    check_policies(policies)
    log = X, y, actions, probabilities, groups
    return _compare(policies, *log, draw_seed(random_state), "all")


def check_policies(policies: Mapping[str, Policy]) -> None:
    """Refuse anything but some named policies."""
    if not isinstance(policies, Mapping) or not policies:
        raise ValueError('policies must map names to policies, as in {"new": policy}.')
    if "log" in policies:
        raise ValueError('"log" cannot name a policy.')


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
    probabilities are right, the log had some chance of the policy's action in every
    state, and the policy was not fitted on these rows. It warns where it sees signs of
    the contrary. It values one decision in each logged state, and does not follow the
    policy to the states that it would reach itself.

    Parameters
    ----------
    policy : fitted policy
        Anything with ``predict``.
    X : array-like of shape (n, d)
        The states, as the policy takes them. Text and gaps are welcome.
    y : array-like of shape (n,)
        The reward, or return, that followed each logged action.
    actions : array-like of shape (n,)
        The logged actions.
    probabilities : float, array-like of shape (n,), or "estimate"
        The chance, above 0, that the logging policy had of taking the logged action
        in that state. "estimate" learns it from X, by a cross-fitted random forest.
        That assumes that X holds everything which swayed both the action and the
        reward. No check can find a cause that X leaves out.
    groups : array-like of shape (n,), optional
        Each row's episode. The interval then allows for rows that err together.
    random_state : int, Generator, RandomState or None, default=0
        Deals the rows into folds, and seeds the models.

    Returns
    -------
    Estimate
        Its ``mean``, ``low`` and ``high``, kept within the range of y.
    """
    log = X, y, actions, probabilities, groups
    found = _compare({"the policy": policy}, *log, draw_seed(random_state))
    return found["the policy"].value


def _compare(
    policies: Mapping[str, Policy],
    X: ArrayLike,
    y: ArrayLike,
    actions: ArrayLike,
    probabilities: ArrayLike,
    groups: ArrayLike | None,
    seed: int,
    purpose: Literal["all", "one", "score"] = "one",
) -> Comparison:
    """Value the policies; for "all", also the log and the constant actions."""
    decided = {name: policy.predict(X) for name, policy in policies.items()}
    Z, seed = encode(X), seed % 2**32
    n = len(Z)
    y, episodes = check_values(y, n), check_groups(groups, n)
    episodes = np.arange(n) if episodes is None else episodes
    if n < 2:
        raise ValueError("A log of one row cannot value a policy.")
    labels, logged = np.unique(check_actions(actions, n), return_inverse=True)
    chosen = {k: number(v, labels, n, purpose == "score") for k, v in decided.items()}
    constants = {f"always {a}": i for i, a in enumerate(labels) if purpose == "all"}
    if constants.keys() & policies:
        raise ValueError('"always <action>" cannot name a policy.')
    hints = np.array(list(chosen.values()))
    chosen |= {name: np.full(n, action) for name, action in constants.items()}

    choices = np.array([logged, *chosen.values()])
    chances, flaws = _chances(probabilities, Z, choices, episodes, seed)
    forecasts = forecast_rewards(Z, y, choices, hints, episodes, seed)
    weights = (choices == logged) / chances[0]
    terms = forecasts + weights * (y - forecasts)
    rows = zip(choices[1:], chances[1:], weights[1:], terms[1:], strict=True)
    found = {name: Candidate(*row) for name, row in zip(chosen, rows, strict=True)}

    rare = [k for k, action in constants.items() if np.sum(logged == action) < FEWEST]
    thin = [k for k, each in found.items() if k not in rare and too_thin(each, y)]
    flaws += flattered(policies, X, y)
    estimated = isinstance(probabilities, str)
    off = {
        name: each.weights.mean()
        for name, each in found.items()
        if name not in rare + thin and miscounted(each.weights, episodes, estimated)
    }
    doubts = flaws + [
        f"The weights average {mean:.2f}, not 1, for {name!r}. The probabilities are "
        "wrong, or it chooses actions where the log never tries them."
        for name, mean in off.items()
    ]
    if thin:
        doubts.append(
            f"The log has too few rows to vouch for {_some(thin)}. In some states it "
            "hardly ever takes the same action, or the rewards that count are rare."
        )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)

    # "Do as the log does" is a new action, which always agrees.
    found["log"] = Candidate(np.full(n, len(labels)), np.ones(n), np.ones(n), y)
    judge = partial(standing, y=y, errors=y - forecasts[0], groups=episodes)
    first, names = found[next(iter(policies))], [*policies, "log", *constants]
    result = Comparison({name: judge(found[name], first) for name in names})
    result.notes = [
        "Values are mean rewards for one step, not returns. Brackets hold 95% "
        f"intervals, over {'rows' if groups is None else 'groups'}.",
        *doubts,
    ]
    if rare:
        result.notes.append(f"Set aside, with under {FEWEST} rows: {_some(rare)}.")
    usable = [name for name in constants if name not in [*rare, *off]]
    gains = {name: judge(found["log"], found[name]).lead for name in usable}
    result.verdict = verdict(result, gains, sound=not flaws and names[0] not in off)
    return result


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def flattered(policies: Mapping[str, Policy], X: ArrayLike, y: Array) -> list[str]:
    """Return a warning for each policy that was fitted on these rows."""
    return [
        f"These are rows that {name!r} was fitted on, and they flatter it. Hold some "
        "rows back."
        for name, policy in policies.items()
        if was_fitted_on(policy, X, y)
    ]


def number(decisions: ArrayLike, labels: Array, n: int, lenient: bool) -> Array:
    """Return a policy's actions as places in `labels`; others get the next place."""
    try:
        found = check_actions(decisions, n).tolist()
    except ValueError as error:
        raise ValueError(f"{error} (in what the policy predicts)") from None
    places = {label: i for i, label in enumerate(labels.tolist())}
    if never := sorted(set(found) - set(places)):
        message = f"The policy chooses actions that this log never took: {never}."
        if not lenient:
            raise ValueError(f"{message} The log cannot say what they are worth.")
        warnings.warn(f"{message} Their worth is only a forecast.", stacklevel=2)
    return np.array([places.get(label, len(places)) for label in found])


def _chances(
    given: Any, Z: Array, choices: Array, groups: Array, seed: int
) -> tuple[Array, list[str]]:
    """Return the log's chance of each of `choices`, (m, n), or an upper bound on it.

    The first row holds the logged actions, whose chances are exact. With them comes a
    warning if they cannot be right.
    """
    logged, n = choices[0], len(Z)
    if isinstance(given, str) and given == "estimate":
        every = forecast_actions(Z, logged, groups, seed)
        return np.pad(every, [(0, 0), (0, 1)])[range(n), choices], []
    if given is None or isinstance(given, str) or np.shape(given)[1:] not in [(), (1,)]:
        raise ValueError(
            "probabilities must hold one number a row: the chance of the action that "
            f"was logged. Of a matrix, take that action's column. {ESTIMATE}"
        )
    p = check_values(given if np.ndim(given) else np.full(n, given), n, "probabilities")
    if not ((p > 0) & (p <= 1 + 1e-6)).all():  # rounding in float32 may pass 1
        raise ValueError(
            "probabilities must be above 0 and at most 1; they run from "
            f"{p.min():.8g} to {p.max():.8g}."
        )
    p = p.clip(max=1)
    by_action = np.bincount(logged, p) / np.bincount(logged)
    at_random = p.max() < 1 and np.allclose(p, by_action[logged])
    wrong = at_random and state_sways(Z, logged, groups, seed)
    doubt = "The probabilities ignore the state, but the logged actions do not."
    return np.where(choices == logged, p, 1 - p), [
        f"{doubt} {ESTIMATE}"
    ] if wrong else []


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
        rows = X, y, log["actions"], log["probabilities"], groups
        found = _compare({"the policy": policy}, *rows, 0, "score")
        return found["the policy"].value.mean

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask scikit-learn for the actions, the probabilities and any groups."""
        request = MetadataRequest(owner="value_scorer")
        for name in ("actions", "probabilities", "groups"):
            request.score.add_request(param=name, alias=True)
        return request


value_scorer = _ValueScorer()
