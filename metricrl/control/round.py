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
from ..regression.tuning import LADDERS, Folds
from ..storage import stored
from ..threads import FILTERS, one_thread
from ..validation import Array, draw_seed
from .log import Transitions
from .returns import (
    first_guess,
    gap_penalty,
    q_targets,
    switching_margin,
    within_bounds,
)

Q: TypeAlias = "KernelQ | RegressorQ"
#: From targets, (n,), to a fitted Q, and at the log's states its values and their
#: margins: two standard errors.
Fit: TypeAlias = Callable[[Array], tuple[Q, Array, Array]]

CENTRES = 800  # with fewer, a lander often hovers and never learns to come down
DECAY = 8.0  # all the rounds' sweeps shrink the error of the first guess e**this times
MOST_SWEEPS = 2000  # in one round, however near gamma is to 1
LONG_TRACE = 0.97  # of the returns that the metric is fitted to
REFIT_EVERY = 3  # rounds between fits of the metric; a dropped feature waits so long
SAMPLE = 5000  # steps that fit the metric, or that choose the ridge and the width

# Targets are made from Q, so they flatter a fit that follows Q's own errors. An agent
# that acts on each fit therefore leaves a smooth one only for a clear saving in error.
USUAL, SAVING = Setting(ridge=0.3, sharing=5.0, width=2.0), 0.03


class Plan(NamedTuple):
    """What stays the same from round to round."""

    metric: Transformer | None
    regressor: Regressor | None
    gamma: float
    offline: bool  #: True for a fixed log, where no new step corrects a lucky action.
    rounds: int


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
    #: Of its log's features.
    limits: tuple[Array | float, Array | float] = (-np.inf, np.inf)
    forecast: "Forecast | None" = None  #: What its policy is worth, after a fixed log.

    @np.errstate(under="ignore")
    def values(
        self, states: Array, cautious: bool = False, honest: bool = False
    ) -> Array:
        """Return Q, (n, n_actions), at states, (n, d); if `honest`, any forecast of it.

        Beyond its log, Q stays as it is at the edge. Kernels alone would fade to a
        constant there, and one feature of faint weight could blind the policy.
        """
        states = states.clip(*self.limits)
        X = embed(self.transformer, states, states)
        if honest and self.forecast:
            return self.forecast(X, self.q(X, True).argmax(axis=1))
        return self.q(X, cautious)


@one_thread()
def add_round(
    rounds: list[Round], data: Transitions, plan: Plan, rng: np.random.Generator
) -> None:
    """Learn from all the steps so far, going on from the last of some `rounds`."""
    # 1. The last Q gives each step a target, and hands on its policy and its gaps.
    number, metric, error = 0, None, np.inf
    if rounds:
        last = rounds[-1]
        number, metric, error = last.number + 1, last.metric, last.error
    q = rounds[-1].values(data.states) if rounds else first_guess(data, plan.gamma)
    margin = switching_margin(q, error) if rounds else 0.0
    penalty = 0.0 if plan.offline else gap_penalty(q, data, error)
    targets = q_targets(q, data, plan.gamma, error)[0] - penalty

    # 2. Every few rounds, the metric is fitted to a sample of them. While acting they
    # lean longer on real rewards, since Q cannot speak for a feature that it dropped.
    few = rng.permutation(len(targets))[:SAMPLE]
    if plan.offline or number % REFIT_EVERY == 0:
        long = q_targets(q, data, plan.gamma, error, trace=LONG_TRACE)[0]
        y = targets if plan.offline else long
        metric = learn_metric(plan.metric, data, y, few, draw_seed(rng))
    transformer, states, theta = view(metric, data, few)

    # 3. Under it, one regression is fitted again and again, until Q and its targets
    # agree.
    learner = Learner(plan, states, theta, error, margin, penalty, rng)
    steps = learner.without_luck(data) if plan.offline else data
    fit = learner.regression(steps, targets)
    model, q, targets, settled = learner.sweep(fit, steps, targets)

    # 4. Fitted to its own residuals with random signs, it shows its standard error.
    residuals = targets - q[data.before, data.actions]
    signs = rng.choice([-1, 1], len(targets))[data.stretches]
    error = np.sqrt(np.mean(fit(signs * residuals)[1][data.before] ** 2))
    del fit  # its memory may be needed

    # 5. Nothing will test the policy of a fixed log, so its value is forecast.
    final = plan.offline and number == plan.rounds - 1 and len(targets) > 1
    forecast = learner.cross_fit(data, q, steps.rewards) if final else None
    limits = data.states.min(axis=0), data.states.max(axis=0)
    learned = metric, transformer, model, error, settled, limits, forecast
    rounds.append(Round(number, len(targets), *learned))


def learn_metric(
    metric: Transformer | None, data: Transitions, targets: Array, few: Array, seed: int
) -> Transformer | None:
    """Fit a clone of a metric to the targets, (n,), of a `few` steps."""
    if metric is None:
        return None
    X, following = data.states[[data.before[few], data.after[few]]].astype(float)
    about = {"actions": data.actions[few], "next_states": following}
    about["groups"] = data.stretches[few] if len(few) > 1 else None
    # An early round may well find nothing, which is no news to the caller.
    with FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
        return fit_metric(metric, X, targets[few], seed, **about)


def view(
    metric: Transformer | None, data: Transitions, few: Array
) -> tuple[Transformer | None, Array, Array]:
    """Return the transformer that Q needs, the states after it, and their weights.

    Weights need none, which spares a copy of the states in floats. With no metric, the
    features are standardised as they vary in a `few` steps.
    """
    states = data.states
    if metric is None:
        # The extremes give a scale to a feature that never changes in those steps.
        scale = standardize(np.vstack([states[data.before[few]], range_of(states)]))[1]
        return None, states, per_unit(scale) ** 2
    if isinstance(metric, LearnedMetric) and metric.n_components is None:
        # In a table, states that the metric merges must keep their own records, or Q
        # could never show that they differ. This weight moves no distance.
        table = 2 * len(states) < len(data.actions)
        return None, states, metric.theta_ + 1e-100 * table
    states = embed(metric, states, states)
    return metric, states, np.ones(states.shape[1])


class Learner(NamedTuple):
    """Fit Q under one metric, to all of a log's steps or to some."""

    plan: Plan
    states: Array  #: The log's, after any transformer: shape (u, d).
    theta: Array  #: Their weights, shape (d,).
    error: float  #: The standard error of the last round's Q.
    margin: Array | float  #: By which an action must lead to be chosen, while acting.
    penalty: Array | float  #: Comes off every target.
    rng: np.random.Generator

    def regression(self, data: Transitions, y: Array, start: Setting = USUAL) -> Fit:
        """Prepare to fit targets like y, (n,), with a ridge and a width to suit."""
        plan, states, theta, *_, rng = self
        if plan.regressor is not None:
            regressor = seeded_clone(plan.regressor, draw_seed(rng))
            return partial(fit_regressors, regressor, states, np.sqrt(theta), data)
        few = rng.permutation(len(y))[:SAMPLE]
        sample = states[data.before[few]], y[few, None], data.actions[few]
        folds = Folds(Log(*sample, data.stretches[few]), CENTRES // 3, rng, 1)
        saving = 0 if plan.offline else SAVING
        setting = folds.descend(theta, start, ["ridge", "width"], saving)[0]
        rows = states, data.before, data.actions, y, len(data.labels)
        # A fit costs its states times the square of its centres, so repeats buy more.
        centres = int(CENTRES * max(len(y) / len(states), 1) ** 0.5)
        return Regression(*rows, theta, setting, centres, rng, again=True).fit

    def sweep(
        self, fit: Fit, data: Transitions, targets: Array
    ) -> tuple[Q, Array, Array, bool]:
        """Fit Q to the targets and make new ones, again and again.

        A round makes its share of the sweeps. On a fixed log it goes on while they
        converge, until the change to come is small beside the standard error of Q.
        Returns the last Q, its values at the states, its targets, and if they settled.
        """
        *_, gamma, offline, rounds = self.plan
        change = np.inf
        for done in range(1, MOST_SWEEPS + 1):
            (model, q, errors), before = fit(targets), targets
            margin = errors if offline else self.margin
            targets, traces = q_targets(q, data, gamma, self.error, margin)
            targets -= self.penalty
            # This many sweeps shrink the error of Q about e times.
            horizon = (1 - gamma * traces.mean()) / (1 - gamma)
            drift = horizon * np.abs(targets - before).mean()
            earlier, change = change, np.abs(targets - before).max()
            converged = horizon * change <= min(self.error, targets.std()) / 10
            enough = done >= 3 + DECAY * horizon / rounds
            if (converged or (enough and change >= earlier)) if offline else enough:
                break
        bounds = value_bounds(data.rewards, gamma * ~data.terminated)
        best = q.max(axis=1)[data.before]
        drift += np.abs(best - best.clip(*bounds)).mean()
        return model, q, targets, drift <= targets.std() + 1e-6 * np.abs(targets).max()

    def without_luck(self, data: Transitions) -> Transitions:
        """Replace the rewards of the steps that go on by a regression of them.

        A policy can repeat such a step for ever, and would be paid its luck each time.
        Rewards need a ridge of their own, being far noisier for their size than Q.
        Its search starts from the smoothest fit, which spreads one wild reward thin.
        """
        rewards, on = data.rewards.copy(), data.take(~data.terminated)
        if len(np.unique(on.rewards)) > 1:
            smoothest = Setting(
                LADDERS["ridge"][-1], USUAL.sharing, LADDERS["width"][-1]
            )
            means = self.regression(on, on.rewards, smoothest)(on.rewards)[1]
            rewards[~data.terminated] = means[on.before, on.actions]
        return data._replace(rewards=rewards)

    def cross_fit(self, data: Transitions, q: Array, expected: Array) -> "Forecast":
        """Learn a policy on each half of a log, and value it on the other half.

        Both start from Q at the states, (u, n_actions). A step that Q fits exactly,
        from a state that recurs, holds no luck and is in both halves. So a table
        without noise keeps all its cells. The `expected` rewards, (n,), bound it all.
        """
        gamma, stretches = self.plan.gamma, data.stretches
        targets = q_targets(q, data, gamma, 0)[0]
        exact = np.abs(targets - q[data.before, data.actions]) <= 1e-6 * np.ptp(targets)
        exact &= np.bincount(data.before)[data.before] > 1
        side = self.rng.permutation(stretches[-1] + 1)[stretches] % 2
        halves = [self.without_luck(data.take(exact | (side == s))) for s in (0, 1)]
        sweeps, models = int(min(3 + DECAY / 2 / (1 - gamma), MOST_SWEEPS)), []
        for own, other in permutations(halves):
            start = q_targets(q, own, gamma, self.error)[0]
            policy = self.sweep(self.regression(own, start), own, start)[0]
            start = q_targets(q, other, gamma, 0)[0]
            fit, chosen = (
                self.regression(other, start),
                policy(self.states, True).argmax(1),
            )
            steps = other.rewards, gamma * ~other.terminated, other.after
            models += [policy, evaluate_q(fit, *steps, chosen, start, sweeps)[0]]
        return Forecast._make(
            [*models, value_bounds(expected, gamma * ~data.terminated)]
        )


@stored("forecast")
class Forecast(NamedTuple):
    """Two policies, each from half of a log, and the Q of each from the other half."""

    first: Q
    of_first: Q
    second: Q
    of_second: Q
    bounds: tuple[float, float]  #: What the rewards allow, once their luck is gone.

    def __call__(self, X: Array, chosen: Array) -> Array:
        """Return Q, (n, n_actions), at X, (n, d), for a policy that has `chosen`, (n,).

        It is the mean of the two Q's, shifted so that the chosen action is worth what
        each half's own choice is worth to the other half.
        """
        rows, a, b = np.arange(len(X)), self.of_first(X), self.of_second(X)
        held_out = a[rows, self.first(X, True).argmax(axis=1)]
        held_out += b[rows, self.second(X, True).argmax(axis=1)]
        q = (a + b + (held_out - (a + b)[rows, chosen])[:, None]) / 2
        return within_bounds(q, *self.bounds)


@stored("regressor q")
class RegressorQ(NamedTuple):
    """Fitted regressors. An action that was never tried gets the worst value."""

    stretch: Array  #: Multiplies the states, shape (d,).
    regressors: dict[int, Regressor]
    untried: Array  #: Shape (n_actions,).

    def __call__(self, X: Array, cautious: bool = False) -> Array:
        """Return Q, (n, n_actions), at rows X, (n, d). A regressor has no margin."""
        q = np.tile(self.untried, (len(X), 1))
        for action, regressor in self.regressors.items():
            q[:, action] = np.ravel(regressor.predict(X * self.stretch))
        return q


def fit_regressors(
    regressor: Regressor, states: Array, stretch: Array, data: Transitions, y: Array
) -> tuple[RegressorQ, Array, Array]:
    """Stand in for `Regression.fit`, with a clone of a regressor for each action."""
    model = RegressorQ(stretch, {}, np.full(len(data.labels), y.min()))
    for action in np.unique(data.actions).tolist():
        steps = data.actions == action
        X = states[data.before[steps]] * stretch
        try:
            model.regressors[action] = clone(regressor).fit(X, y[steps])
            model.regressors[action].predict(X[:1])
        except ValueError as error:
            raise ValueError(
                f"The regressor failed on action {data.labels[action]}, which was "
                f"taken {len(X)} times: {error}"
            ) from error
    return model, model(states), np.zeros(1)
