"""One round of learning: targets from the last Q, a metric from them, then a new Q."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ..metric.routing import Regressor, Transformer, embed
from ..regression.model import KernelQ, Regression
from ..regression.slopes import SLOPE_ROWS, slope_shares
from ..storage import stored
from ..threads import one_thread
from ..validation import Array
from .log import Transitions
from .regressors import RegressorQ, fit_regressors
from .returns import first_guess, horizon, q_targets, value_bounds
from .weights import View, takes_slopes, view_by_slopes, view_by_transformer

#: From targets, (n,), to a fitted Q, and at the log's states its values and their
#: doubts: two standard errors.
Fit: TypeAlias = Callable[[Array], tuple[KernelQ | RegressorQ, Array, Array]]

CENTRES = 800  # with half as many, a lander often hovers and never learns to come down
DECAY = 8.0  # all the rounds' sweeps shrink the error of the first guess e**this times
MOST_SWEEPS = 2000  # in one round, however near gamma is to 1
REFIT_EVERY = 4  # rounds between fits of another metric, which costs more than slopes


class Plan(NamedTuple):
    """What stays the same from round to round."""

    metric: Transformer | None
    regressor: Regressor | None
    gamma: float
    cautious: bool  #: True for a fixed log, where no new step corrects a lucky action.
    rounds: int


@stored("round")
class Round(NamedTuple):
    """What a round has learned."""

    number: int
    view: View  #: The metric, and the kernel's setting.
    q: KernelQ | RegressorQ  #: Of states that `view.transformer` has mapped.
    shares: Array  #: Each feature's share of the slopes of Q, shape (d,).
    informed: bool  #: Whether some way of acting had fared better than another.
    settled: bool  #: False if Q may still be off by as much as its targets vary.

    def values(self, states: Array, cautious: bool = False) -> Array:
        """Return Q, (n, n_actions), at states, (n, d)."""
        with np.errstate(under="ignore"):
            return self.q(embed(self.view.transformer, states, states), cautious)


@one_thread()
def learn_round(
    data: Transitions,
    last: Round | None,
    plan: Plan,
    rng: np.random.Generator,
    final: bool = False,
) -> Round:
    """Learn from all the steps so far, going on from the `last` round."""
    # 1. The last Q gives each step a target.
    q = last.values(data.states) if last else first_guess(data, plan.gamma)
    targets = q_targets(q, data, plan.gamma)

    # 2. Held-out targets choose the metric, the ridge and the width.
    number = last.number + 1 if last else 0
    if plan.metric is None or takes_slopes(plan.metric):
        shares = last.shares if last and last.view.transformer is None else None
        view = view_by_slopes(data, targets, plan.metric, shares, final, rng)
    else:
        fitted = last.view.transformer if last and number % REFIT_EVERY else None
        view = view_by_transformer(data, targets, plan.metric, fitted, rng)

    # 3. Under them, one regression is fitted again and again, until Q and its targets
    # agree.
    states = embed(view.transformer, data.states, data.states)
    rows = states, data.before, data.actions, targets, len(data.labels)
    # A fit costs its states times the square of its centres, so repeats buy more.
    centres = int(CENTRES * max(len(targets) / len(states), 1) ** 0.5)
    kernel = Regression(*rows, view.theta, view.setting, centres, rng, again=True)
    fit: Fit = kernel.fit
    if plan.regressor is not None:
        fit = fit_regressors(plan.regressor, states, data, view.theta, rng)
    model, targets, settled = sweep(fit, targets, data, plan, final)

    # 4. The slopes of Q propose the next round's metric.
    smooth = model if isinstance(model, KernelQ) else kernel.fit(targets)[0]
    sample = states[data.before[rng.permutation(len(targets))[:SLOPE_ROWS]]]
    shares = slope_shares(smooth, sample, view.scale)
    return Round(number, view, model, shares, not data.flat, settled)


def sweep(
    fit: Fit, targets: Array, data: Transitions, plan: Plan, final: bool
) -> tuple[KernelQ | RegressorQ, Array, bool]:
    """Fit Q to the targets and make new ones, again and again.

    A round makes its share of the sweeps. The final one goes on for as long as each
    sweep shrinks the change, as exact value iteration would. Returns the last Q, its
    targets, and whether they have settled.
    """
    reach = horizon(data, plan.gamma)
    fewest = 3 + DECAY * reach / plan.rounds  # a new metric always needs a few
    change = np.inf
    for done in range(1, MOST_SWEEPS + 1):
        model, q, doubt = fit(targets)
        before, targets = targets, q_targets(q, data, plan.gamma, plan.cautious * doubt)
        earlier, change = change, np.abs(targets - before).max()
        if done >= fewest and not (
            final and 1e-12 * np.ptp(targets) < change < earlier
        ):
            break
    best = q.max(axis=1)[data.before]
    beyond = best - best.clip(*value_bounds(data.rewards, data.terminated, plan.gamma))
    error = reach * np.abs(targets - before).mean() + np.abs(beyond).mean()
    return model, targets, error <= targets.std() + 1e-6 * np.abs(targets).max()
