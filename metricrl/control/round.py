"""One round of learning: targets from the last Q, a metric from them, then a new Q."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.base import clone

from ..evaluation.fitted_q import evaluate_q, value_bounds
from ..metric.base import LearnedMetric
from ..metric.routing import Regressor, Transformer, embed, fit_metric, seeded_clone
from ..policy.base import range_of
from ..regression.log import Log
from ..regression.model import KernelQ, Regression
from ..regression.nystrom import Setting
from ..regression.scaling import per_unit, standardize
from ..regression.tuning import Folds
from ..storage import stored
from ..threads import FILTERS, one_thread
from ..validation import Array, draw_seed
from .log import Transitions
from .returns import first_guess, q_targets

Q: TypeAlias = "KernelQ | RegressorQ"
#: From targets, (n,), to a fitted Q, and at the log's states its values and their
#: margins: two standard errors.
Fit: TypeAlias = Callable[[Array], tuple[Q, Array, Array]]

CENTRES = 800  # with half as many, a lander often hovers and never learns to come down
DECAY = 8.0  # all the rounds' sweeps shrink the error of the first guess e**this times
MOST_SWEEPS = 2000  # in one round, however near gamma is to 1
REFIT_EVERY = 4  # rounds between fits of the metric
SAMPLE = 2000  # steps that fit the metric, and that choose the ridge and the width

# Targets are made from Q, so they flatter a fit that follows Q's own errors. Each round
# therefore starts from a smooth fit, and leaves it only for a clear saving in error.
USUAL, SAVING = Setting(ridge=0.3, sharing=5.0, width=2.0), 0.03


class Plan(NamedTuple):
    """What stays the same from round to round."""

    metric: Transformer | None
    regressor: Regressor | None
    gamma: float
    offline: bool  #: True for a fixed log, where no new step corrects a lucky action.
    rounds: int


@stored("forecast")
class Forecast(NamedTuple):
    """Two policies, each from half of a log, and the Q of each from the other half."""

    first: Q
    second: Q
    of_first: Q
    of_second: Q

    def __call__(self, X: Array, chosen: Array) -> Array:
        """Return Q, (n, n_actions), at X, (n, d), for a policy that has `chosen`, (n,).

        It is the mean of the two Q's, shifted so that the chosen action is worth what
        each half's own choice is worth to the other half (van Hasselt, 2010).
        """
        rows, a, b = (
            np.arange(len(X)),
            self.of_first(X, False),
            self.of_second(X, False),
        )
        held_out = a[rows, self.first(X, True).argmax(axis=1)]
        held_out += b[rows, self.second(X, True).argmax(axis=1)]
        return (a + b + (held_out - (a + b)[rows, chosen])[:, None]) / 2


@stored("fitted round")
class Round(NamedTuple):
    """What a round has learned."""

    number: int
    steps: int  #: In the log that it learned from.
    metric: Transformer | None  #: Fitted.
    transformer: Transformer | None  #: The same, unless it is mere weights.
    q: Q  #: Of states that `transformer` has mapped.
    error: float  #: The standard error of that Q.
    settled: bool  #: False if Q may still be off by as much as its targets vary.
    forecast: Forecast | None = None  #: What its policy is worth, after a fixed log.

    def values(self, states: Array, cautious: bool = False) -> Array:
        """Return the Q that it acts on, (n, n_actions), at states, (n, d)."""
        with np.errstate(under="ignore"):
            return self.q(embed(self.transformer, states, states), cautious)


@one_thread()
def learn_round(
    data: Transitions, last: Round | None, plan: Plan, rng: np.random.Generator
) -> Round:
    """Learn from all the steps so far, going on from the `last` round."""
    # 1. The last Q gives each step a target.
    number, metric, error = 0, None, np.inf
    if last:
        number, metric, error = last.number + 1, last.metric, last.error
    q = last.values(data.states) if last else first_guess(data, plan.gamma)
    targets = q_targets(q, data, plan.gamma, error)[0]

    # 2. Every few rounds, the metric is fitted to a sample of them.
    few, stretches = rng.permutation(len(targets))[:SAMPLE], data.stretches
    due = plan.offline or metric is None or number % REFIT_EVERY == 0
    if plan.metric is not None and due:
        X, following = data.states[[data.before[few], data.after[few]]].astype(float)
        about = {"actions": data.actions[few], "next_states": following}
        about["groups"] = stretches[few] if stretches.any() else None
        # An early round may well find nothing, which is no news to the caller.
        with FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
            metric = fit_metric(plan.metric, X, targets[few], draw_seed(rng), **about)
    transformer, states, theta = view(metric, data.states, data.before[few])
    if 2 * len(states) < len(targets):
        # In a table, states that the metric merges must keep their own records, or Q
        # could never show that they differ. This weight moves no distance.
        theta = theta.clip(min=1e-100)

    # 3. Under it, one regression is fitted again and again, until Q and its targets
    # agree.
    regress = partial(regression, plan.regressor, states, theta, rng)
    steps = without_luck(regress, data) if plan.offline else data
    fit = regress(steps, targets)
    model, q, targets, settled = sweep(fit, targets, steps, plan, error)

    # 4. Fitted to its own residuals with random signs, it shows its standard error.
    residuals = targets - q[data.before, data.actions]
    signs = rng.choice([-1, 1], len(targets))[stretches]
    error = np.sqrt(np.mean(fit(signs * residuals)[1][data.before] ** 2))

    learned = Round(number, len(targets), metric, transformer, model, error, settled)
    if plan.offline and number == plan.rounds - 1:
        del fit  # its memory is needed
        forecast = cross_fit(regress, data, states, q, plan, error, rng)
        return learned._replace(forecast=forecast)
    return learned


def view(
    metric: Transformer | None, states: Array, some: Array
) -> tuple[Transformer | None, Array, Array]:
    """Return the transformer that Q needs, the states after it, and their weights.

    Weights need none, which spares a copy of the states, (u, d), in floats. With no
    metric, the features are standardised as they vary in `some` rows.
    """
    if metric is None:
        # The extremes give a scale to a feature that never changes in those rows.
        scale = standardize(np.vstack([states[some], range_of(states)]))[1]
        return None, states, per_unit(scale) ** 2
    if isinstance(metric, LearnedMetric) and metric.n_components is None:
        return None, states, metric.theta_
    mapped = embed(metric, states, states)
    return metric, mapped, np.ones(mapped.shape[1])


def sweep(
    fit: Fit, targets: Array, data: Transitions, plan: Plan, error: float
) -> tuple[Q, Array, Array, bool]:
    """Fit Q to the targets and make new ones, again and again.

    A round makes its share of the sweeps. On a fixed log it goes on for as long as the
    policy changes and the targets converge, as in value iteration. Returns the last Q,
    its values at the log's states, its targets, and whether they have settled.
    """
    change, policy = np.inf, np.zeros(len(data.states))
    for done in range(1, MOST_SWEEPS + 1):
        (model, q, margin), before = fit(targets), targets
        targets, traces = q_targets(q, data, plan.gamma, error, plan.offline * margin)
        # This many sweeps shrink the error of Q about e times.
        horizon = (1 - plan.gamma * traces.mean()) / (1 - plan.gamma)
        earlier, change = change, np.abs(targets - before).max()
        drift = horizon * np.abs(targets - before).mean()
        former, policy = policy, q.argmax(axis=1)
        improving = plan.offline and change < earlier and (policy != former).any()
        converged = plan.offline and drift <= targets.std() / 100
        if not improving and (converged or done >= 3 + DECAY * horizon / plan.rounds):
            break
    bounds = value_bounds(data.rewards, plan.gamma * ~data.terminated)
    best = q.max(axis=1)[data.before]
    drift += np.abs(best - best.clip(*bounds)).mean()
    return model, q, targets, drift <= targets.std() + 1e-6 * np.abs(targets).max()


def cross_fit(
    regress: Callable[..., Fit],
    data: Transitions,
    states: Array,
    q: Array,
    plan: Plan,
    error: float,
    rng: np.random.Generator,
) -> Forecast | None:
    """Learn a policy on each half of a log, and value it on the other half.

    Both start from Q at the log's states, (u, n_actions). A step that Q fits exactly,
    from a state that recurs, holds no luck and is in both halves. So a table without
    noise keeps all its cells.
    """
    if not (stretches := data.stretches).any():
        return None
    targets = q_targets(q, data, plan.gamma, 0)[0]
    exact = np.abs(targets - q[data.before, data.actions]) <= 1e-6 * np.ptp(targets)
    exact &= np.bincount(data.before)[data.before] > 1
    first = rng.permutation(stretches[-1] + 1)[stretches] % 2 == 0
    sides = first | exact, ~first | exact
    halves = [without_luck(regress, data.take(side)) for side in sides]
    sweeps = int(min(3 + DECAY / 2 / (1 - plan.gamma), MOST_SWEEPS))
    policies, values = [], []
    for own, other in permutations(halves):
        start = q_targets(q, own, plan.gamma, error)[0]
        policies.append(sweep(regress(own, start), start, own, plan, error)[0])
        start = q_targets(q, other, plan.gamma, 0)[0]
        steps = other.rewards, plan.gamma * ~other.terminated, other.after
        fit, chosen = regress(other, start), policies[-1](states, True).argmax(axis=1)
        values.append(evaluate_q(fit, *steps, chosen, start, sweeps)[0])
    return Forecast(*policies, *values)


def without_luck(regress: Callable[..., Fit], data: Transitions) -> Transitions:
    """Replace the rewards of the steps that go on by a regression of them.

    A policy can repeat such a step for ever, and would be paid its luck each time. The
    rewards need a ridge of their own, as they are far noisier for their size than Q.
    """
    rewards, going_on = data.rewards.copy(), ~data.terminated
    if going_on.any() and np.ptp(rewards[going_on]):
        on = data.take(going_on)
        means = regress(on, on.rewards, saving=0)(on.rewards)[1]
        rewards[going_on] = means[on.before, on.actions]
    return data._replace(rewards=rewards)


@stored("regressor q")
class RegressorQ(NamedTuple):
    """Fitted regressors. An action that was never tried gets the worst value."""

    stretch: Array  #: Multiplies the states, shape (d,).
    regressors: dict[int, Regressor]
    untried: Array  #: Shape (n_actions,).

    def __call__(self, X: Array, cautious: bool = False) -> Array:
        """Return Q, (n, n_actions), at rows X, (n, d). A regressor has no doubt."""
        q = np.tile(self.untried, (len(X), 1))
        for action, regressor in self.regressors.items():
            q[:, action] = np.ravel(regressor.predict(X * self.stretch))
        return q


def regression(
    regressor: Regressor | None,
    states: Array,
    theta: Array,
    rng: np.random.Generator,
    data: Transitions,
    targets: Array,
    saving: float = SAVING,
) -> Fit:
    """Prepare to fit Q on some steps, by kernel ridge or by the caller's regressor."""
    if regressor is None:
        few = rng.permutation(len(targets))[: 4 * SAMPLE]
        sample = states[data.before[few]], targets[few, None], data.actions[few]
        folds = Folds(Log(*sample, data.stretches[few]), CENTRES // 3, rng, 1)
        setting = folds.descend(theta, USUAL, ["ridge", "width"], saving)[0]
        rows = states, data.before, data.actions, targets, len(data.labels)
        # A fit costs its states times the square of its centres, so repeats buy more.
        centres = int(CENTRES * max(len(targets) / len(states), 1) ** 0.5)
        return Regression(*rows, theta, setting, centres, rng, again=True).fit
    regressor, stretch = seeded_clone(regressor, draw_seed(rng)), np.sqrt(theta)
    Z = states * stretch

    def fit(targets: Array) -> tuple[RegressorQ, Array, Array]:
        fitted = {}
        for action in np.unique(data.actions).tolist():
            steps = data.actions == action
            try:
                fitted[action] = clone(regressor).fit(
                    Z[data.before[steps]], targets[steps]
                )
                fitted[action].predict(Z[:1])
            except ValueError as error:
                raise ValueError(
                    f"The regressor failed on action {data.labels[action]}, which was "
                    f"taken {steps.sum()} times: {error}"
                ) from error
        model = RegressorQ(stretch, fitted, np.full(len(data.labels), targets.min()))
        return model, model(states), np.zeros(1)

    return fit
