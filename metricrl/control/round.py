"""One round of learning: targets from the last Q, a metric from them, then a new Q."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..data.returns import value_bounds
from ..metric.routing import Transformer, embed, seeded_clone
from ..regression.process import Posterior, Process, ProcessQ
from ..storage import stored
from ..threads import one_thread
from ..validation import Array, draw_seed
from .bellman import Targets, score, spread
from .plan import OPTIMISM, SETTING, Plan
from .regressors import PairedQ, Regressors
from .replay import Transitions
from .weighing import is_weights, learn_metric, weights

Q: TypeAlias = ProcessQ | PairedQ

ROUND_CENTRES = 550  # if no state recurs
MOST_REPEATS = 8  # of the average state, past which repeats buy no more centres
SWEEPS = 5  # in a round of acting, after which new steps are worth more
MOST_SWEEPS = 50  # on a fixed log; or in a table, whose values move a step a sweep
REFIT_EVERY = 4  # rounds between fits of the metric; a dropped feature waits so long


class Sweeps(NamedTuple):
    """Where a round's sweeps ended."""

    models: list[Q]  #: One for each bonus.
    settled: bool  #: False if Q may still move by as much as its targets vary.


@stored("process round")
class Round(NamedTuple):
    """What a round has learned."""

    number: int  #: From 0, and from 0 again after a round whose log had `no_signal`.
    steps: int  #: In the log that it learned from.
    no_signal: bool  #: Whether every way of acting had earned the same in that log.
    limits: tuple[Array, Array]  #: The least and the greatest of each of its features.
    metric: Transformer | None  #: Fitted.
    transformer: Transformer | None  #: The same, unless it is mere weights.
    q: Q  #: The agent's own, of states that `transformer` has mapped.
    optimistic_q: Q  #: The one that explores; the same, on a fixed log.
    pessimism: float  #: The sigmas that the policy takes off Q.
    settled: bool

    @np.errstate(under="ignore")
    def posterior(
        self, states: Array, optimistic: bool = False, dtype: DTypeLike = float
    ) -> Posterior:
        """Return Q and its standard deviation at states, (n, d).

        Beyond its log, Q stays as it is at the edge. Kernels alone would fade to a
        constant there, and one feature of faint weight could blind the policy.
        """
        states = states.clip(*self.limits)
        q = self.optimistic_q if optimistic else self.q
        return q(embed(self.transformer, states, states), dtype)

    def values(self, states: Array, lower_bound: bool) -> Array:
        """Return Q, (n, n_actions), at states, (n, d); or its lower bound."""
        return score(self.posterior(states), -self.pessimism if lower_bound else 0)

    def upper_bounds(self, states: Array) -> Array:
        """Return the `score`, (n, n_actions), by which the agent explores."""
        return score(self.posterior(states, optimistic=True), OPTIMISM)


@one_thread()
def next_round(
    last: Round | None, data: Transitions, plan: Plan, rng: np.random.Generator
) -> Round:
    """Learn from all the steps so far, going on from the `last` round."""
    # 1. The last round's Q gives each step a target.
    qs = [starting_q(last, data, plan.gamma, bonus) for bonus in plan.bonuses]
    targets = plan.targets(qs, data)

    # 2. Every few rounds, the metric is fitted afresh.
    number = 0 if last is None or last.no_signal else last.number + 1
    if last is None or number % REFIT_EVERY == 0:
        metric = learn_metric(qs[0], last.metric if last else None, data, plan, rng)
    else:
        metric = last.metric
    transformer = None if is_weights(metric) else metric

    # 3. Under it, one regression is prepared. That fixes where sigma is large.
    residuals = targets[0].returns - qs[0].mean[data.before, data.actions]
    states = embed(transformer, data.states, data.states)
    theta = weights(metric, states, plan, rng)
    regression = prepare(states, theta, residuals, data, plan, rng)

    # 4. It is fitted to the targets, and its fit gives new ones, again and again.
    models, settled = sweep(regression, targets, data, plan)
    return Round(
        number=number,
        steps=len(data.actions),
        no_signal=data.no_signal,
        limits=(data.states.min(axis=0), data.states.max(axis=0)),
        metric=metric,
        transformer=transformer,
        q=models[0],
        optimistic_q=models[-1],
        pessimism=-plan.bonuses[0],
        settled=settled,
    )


def starting_q(
    last: Round | None, data: Transitions, gamma: float, bonus: float
) -> Posterior:
    """Return the last round's Q at the log's states; or the usual reward, for ever."""
    if last is not None:
        return last.posterior(data.states, optimistic=bonus > 0, dtype=np.float32)
    zeros = np.zeros((len(data.states), len(data.labels)))
    return Posterior(zeros + np.median(data.rewards) / (1 - gamma), zeros)


def prepare(
    states: Array,
    theta: Array,
    residuals: Array,
    data: Transitions,
    plan: Plan,
    rng: np.random.Generator,
) -> Process | Regressors:
    """Do all the work of the regression that does not depend on its targets."""
    # A fit costs its states times the square of its centres, so repeats buy more.
    repeats = max(len(data.actions) / len(states), 1)
    low, high = value_bounds(data.rewards, plan.gamma * ~data.terminated)
    process = Process(
        states,
        at=data.before,
        actions=data.actions,
        residuals=residuals,
        n_actions=len(data.labels),
        theta=theta,
        setting=SETTING,
        centres=int(ROUND_CENTRES * min(repeats, MOST_REPEATS) ** 0.5),
        untried=high - low if plan.offline else 0,  # a fixed table keeps to its pairs
        rng=rng,
    )
    if plan.regressor is None:
        return process
    regressor = seeded_clone(plan.regressor, draw_seed(rng))
    return Regressors(regressor, states, np.sqrt(theta), data, process)


def sweep(
    regression: Process | Regressors,
    targets: list[Targets],
    data: Transitions,
    plan: Plan,
) -> Sweeps:
    """Fit each Q and remake its targets, until the drift left is well under sigma."""
    horizon = 1 / (1 - plan.gamma * np.mean(~data.terminated))
    for _ in range(MOST_SWEEPS if plan.offline or regression.is_tabular else SWEEPS):
        # Returns may all be equal only because nothing was found yet.
        scale = max(spread(data, targets[0].returns), spread(data, data.rewards))
        fits = [regression.fit(y.returns, y.one_step, scale) for y in targets]
        models = [model for model, _ in fits]
        qs = [q for _, q in fits]
        earlier, targets = targets, plan.targets(qs, data)
        pairs = zip(earlier, targets, strict=True)
        drifts = [horizon * np.abs(a.returns - b.returns).mean() for a, b in pairs]
        sigma = qs[0].sigma[data.before, data.actions].mean()
        if max(drifts) <= sigma / 10 + 1e-6 * scale:
            break
    returns = targets[0].returns
    rounding = 1e-6 * np.abs(returns).max()
    return Sweeps(models, settled=drifts[0] <= returns.std() + rounding)
