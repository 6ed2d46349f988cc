"""What a policy would return over whole episodes, by fitted Q evaluation."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import t as student
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import _safe_indexing

from .. import validation as check
from ..metric import QMetric
from ..regression.model import Regression
from ..regression.nystrom import Setting
from ..stats import Estimate
from ..threads import FILTERS, one_thread
from ..validation import Array, Seed
from .comparison import Comparison, Standing, verdict
from .crossfit import SAMPLE, folds
from .fitted_q import evaluate_q, returns_to_go, value_bounds
from .value import Policy, check_policies, flattered, number

CENTRES = 300
SWEEPS = 2000  # at most, however near gamma is to 1
# Not tuned: targets that are made from Q favour a fit that follows Q's own errors.
SETTING = Setting(ridge=0.3)


class Steps(NamedTuple):
    """A log of n steps, in time order. Step j begins in row j of `states`."""

    states: Array  #: Then come those at which an episode was cut short: shape (u, d).
    after: Array  #: The row of `states` that each step led to, shape (n,).
    actions: Array  #: Numbered from 0.
    rewards: Array
    discounts: Array  #: Gamma, or 0 where the step terminated.
    episodes: Array  #: Numbered from 0.


def compare_returns(
    policies: Mapping[str, Policy],
    states: ArrayLike,
    *,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    gamma: float = 0.99,
    random_state: Seed = None,
) -> Comparison:
    r"""Say whether a policy would return more than its rivals and the log.

    This is :func:`compare_policies` for episodes, and it needs no probabilities. Fitted
    Q evaluation (Le, Voloshin and Yue, 2019) repeats

    .. math:: Q(x, a) \leftarrow r + \gamma\, Q(x', \pi(x'))

    by kernel ridge regression under a :class:`QMetric`. The value is the mean of
    :math:`Q(x_0, \pi(x_0))` over the episodes' first states, each by a fit to other
    episodes. The log's value is what its episodes returned. One that was cut short is
    taken to go on, for the log as for a policy.

    An interval is the jackknife's, over five folds of episodes. Where a policy takes an
    action that the log never took in such states, what follows may be worth anything
    that the rewards allow, and the interval widens by that. It does not allow for the
    regression's own bias, nor for a state that hides part of what decides the future.

    Parameters
    ----------
    policies : mapping from str to fitted policy
        Anything with ``predict``. The first is the one on trial.
    states, actions, rewards, next_states, terminated, truncated
        A held-out log, as in :meth:`FittedQ.fit`: five episodes or more, one after
        another, each in time order. An episode also ends where its next state is not
        the following row's state.
    gamma : float, default=0.99
        The discount, at least 0 and below 1.
    random_state : int, Generator, RandomState or None, default=None
        Deals the episodes into folds, and seeds the models.

    Returns
    -------
    dict
        As from :func:`compare_policies`, for each policy and for ``"log"``.
    """
    check_policies(policies)
    if not 0 <= gamma < 1:
        raise ValueError(f"gamma must be at least 0 and below 1; got {gamma!r}.")
    seed = check.draw_seed(random_state) % 2**32
    log = actions, rewards, next_states, terminated, truncated
    steps, labels, cut = _read(states, *log, gamma)
    tables = [states, _safe_indexing(next_states, cut)] if len(cut) else [states]
    chosen = {}
    for name, policy in policies.items():
        decided = np.concatenate([policy.predict(table) for table in tables])
        chosen[name] = number(decided, labels, len(steps.states), lenient=True)
    with one_thread():
        values, unknown = _evaluate(steps, chosen, seed)

    # An untried action may also end the episode, for nothing.
    low, high = value_bounds(steps.rewards, steps.discounts)
    bounds = np.array([min(low, 0), max(high, 0)])
    slack = {name: unknown[name] * (bounds - values[name].mean()) for name in values}
    first, result = next(iter(policies)), Comparison()
    for name, own in values.items():
        value = _jackknife(own, slack[name], seed).clip(*bounds)
        same = np.array_equal(chosen[first], chosen.get(name, []))
        either = 0 * slack[name] if same else slack[first] - slack[name][::-1]
        lead = _jackknife(values[first] - own, either, seed)
        result[name] = Standing(Estimate(*value.tolist()), Estimate(*lead.tolist()))

    flaws = flattered(policies, states, steps.rewards)
    for flaw in flaws:
        warnings.warn(flaw, stacklevel=2)
    result.notes = [
        f"Values are returns from the first state, discounted by {gamma:g} a step. "
        "Brackets hold 95% intervals, over episodes.",
        *flaws,
    ]
    result.verdict = verdict(result, {}, sound=not flaws) + "".join(
        f" The interval of {name!r} is widened: it goes where the log did not, and "
        f"{share:.0%} of its future is unknown."
        for name, share in unknown.items()
        if share >= 0.005
    )
    return result


def _read(
    states: Any,
    actions: Any,
    rewards: Any,
    next_states: Any,
    terminated: Any,
    truncated: Any,
    gamma: float,
) -> tuple[Steps, Array, Array]:
    """Check a log. Return its steps, its actions' labels, and the rows cut short."""
    check.check_fit_size(states)
    check.check_same_columns(states, next_states)
    n = len(X := check.check_states(states, "states"))
    labels, codes = np.unique(check.check_actions(actions, n), return_inverse=True)
    last = ended = check.check_flags(terminated, n, "terminated")
    if truncated is not None:
        last = ended | check.check_flags(truncated, n, "truncated")
    following = check.check_length(np.array(next_states), n, "next_states")
    following[ended] = 0  # what follows termination is never used, and may be missing
    following = check.check_next_states(following, X)
    jumps = ~last & ~np.isclose(following, np.roll(X, -1, axis=0), atol=0).all(axis=1)
    if jumps.sum() > (~last).sum() / 2:
        raise ValueError(
            "Most next states are not the following row's state, so the episodes "
            "cannot be found. Sort the rows by episode, and then by time."
        )
    last = last | jumps | (np.arange(n) == n - 1)
    if last.sum() < 5:
        raise ValueError(f"An interval needs five episodes or more; got {last.sum()}.")
    cut, after = np.flatnonzero(last & ~ended), np.arange(1, n + 1) % n
    after[cut] = n + np.arange(len(cut))
    paid, episodes = check.check_values(rewards, n, "rewards"), last.cumsum() - last
    every = np.vstack([X, following[cut]])
    return Steps(every, after, codes, paid, gamma * ~ended, episodes), labels, cut


def _evaluate(
    steps: Steps, chosen: dict[str, Array], seed: int
) -> tuple[dict[str, Array], dict[str, float]]:
    """Value each episode's first state by each fold's fit, (folds, episodes).

    Returns those for each policy and the log, and the share of each that is unknown.
    """
    starts = np.flatnonzero(np.diff(steps.episodes, prepend=-1))
    every, logged = np.arange(len(steps.rewards)), _to_the_end(steps)
    dealt = folds(np.arange(len(starts)), seed)
    fits = [np.flatnonzero(np.isin(steps.episodes, fit)) for fit, _ in dealt]
    rough = _weights(steps, logged.rewards, seed)
    values, unknown, tried = {}, {}, _tried(steps, seed)
    for name, actions in chosen.items():
        # The log's returns give a first metric, and the policy's targets a better one.
        v = _values(steps, every, actions, rough, logged.rewards, seed)
        targets = steps.rewards + steps.discounts * v[steps.after]
        theta = _weights(steps, targets, seed)
        each = [_values(steps, rows, actions, theta, targets, seed) for rows in fits]
        values[name] = np.array(each)[:, starts]

        # The same evaluation, of a task that pays 1 and ends at an untried action.
        untried = ~tried[np.arange(len(actions)), actions]
        paid = steps.discounts * untried[steps.after]
        task = steps._replace(rewards=paid, discounts=steps.discounts - paid)
        later = _values(task, every, actions, theta, paid, seed)
        unknown[name] = float(np.maximum(untried, later)[starts].mean())

    only = np.zeros(len(steps.states), int)
    each = [_values(logged, rows, only, rough, logged.rewards, seed) for rows in fits]
    tails = logged.discounts[starts] * np.array(each)[:, logged.after[starts]]
    return values | {"log": logged.rewards[starts] + tails}, unknown | {"log": 0.0}


def _to_the_end(steps: Steps) -> Steps:
    """Stretch each step to its episode's end, under one action: do as the log does."""
    last = np.diff(steps.episodes, append=-1) != 0
    onward, only = steps.discounts * ~last, np.zeros_like(steps.actions)
    total = returns_to_go(steps.rewards, onward)
    discounts = returns_to_go(steps.discounts * last, onward)
    after = steps.after[last][steps.episodes]
    return Steps(steps.states, after, only, total, discounts, steps.episodes)


def _weights(steps: Steps, targets: Array, seed: int) -> Array:
    """Return the weights, (d,), of a metric for a sample of the steps' targets."""
    few = np.random.default_rng(seed).permutation(len(targets))[:SAMPLE]
    about = {"actions": steps.actions[few], "groups": steps.episodes[few]}
    with FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
        metric = QMetric(random_state=seed)  # if it finds nothing, the plain one serves
        return metric.fit(steps.states[few], targets[few], **about).theta_


def _values(
    steps: Steps, rows: Array, chosen: Array, theta: Array, guess: Array, seed: int
) -> Array:
    """Return the value, (u,), of taking the `chosen` actions, from some of the rows."""
    n_actions, rng = steps.actions.max() + 1, np.random.default_rng(seed)
    chosen = chosen % n_actions  # any will do for one that the log never took
    log = steps.states, rows, steps.actions[rows], guess[rows], n_actions
    fit = Regression(*log, theta, SETTING, CENTRES, rng, again=True).fit
    moves = steps.rewards[rows], steps.discounts[rows], steps.after[rows]
    q = evaluate_q(fit, *moves, chosen, guess[rows], SWEEPS)[1]
    return q[np.arange(len(q)), chosen].clip(*value_bounds(*moves[:2]))


def _tried(steps: Steps, seed: int) -> Array:
    """Mark the actions that the log took in states like each, (u, n_actions + 1).

    Like states share a leaf, of a tree that looks for where the log's actions differ.
    The last column stands for any action that the log never took.
    """
    n = len(steps.actions)
    tree = DecisionTreeClassifier(min_samples_leaf=2 * int(n**0.5), random_state=seed)
    chances = tree.fit(steps.states[:n], steps.actions).predict_proba(steps.states)
    return np.pad(chances > 0, [(0, 0), (0, 1)])


def _jackknife(values: Array, slack: Array, seed: int) -> Array:
    """Return the mean and the interval of `values`, (folds, episodes), plus `slack`."""
    dealt = list(zip(values, folds(np.arange(values.shape[1]), seed), strict=True))
    mean = np.concatenate([row[held] for row, (_, held) in dealt]).mean()
    without, k = [row[fit].mean() for row, (fit, _) in dealt], len(dealt)
    margin = student.ppf(0.975, k - 1) * np.sqrt((k - 1) * np.var(without))
    return mean + np.array([0, slack[0] - margin, slack[1] + margin])
