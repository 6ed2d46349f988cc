"""One round of learning: targets from the last Q, a metric from them, then a new Q."""

import warnings
from collections.abc import Callable
from math import isqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.base import clone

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
from .returns import first_guess, horizon, q_targets, value_bounds

#: From targets, (n,), to a fitted Q, and at the log's states its values and their
#: margins: two standard errors.
Fit: TypeAlias = Callable[[Array], tuple["KernelQ | RegressorQ", Array, Array]]

CENTRES = 800  # with half as many, a lander often hovers and never learns to come down
DECAY = 8.0  # all the rounds' sweeps shrink the error of the first guess e**this times
MOST_SWEEPS = 2000  # in one round, however near gamma is to 1
REFIT_EVERY = 4  # rounds between fits of the metric
SAMPLE = 3000  # steps that fit the metric, and that choose the ridge and the width

# Targets are made from Q, so they flatter a fit that follows Q's own errors. Each round
# therefore starts from a smooth fit, and leaves it only for a clear saving in error.
USUAL, SAVING = Setting(ridge=0.3, sharing=5.0, width=2.0), 0.03


class Plan(NamedTuple):
    """What stays the same from round to round."""

    metric: Transformer | None
    regressor: Regressor | None
    gamma: float
    cautious: bool  #: True for a fixed log, where no new step corrects a lucky action.
    rounds: int


@stored("fitted round")
class Round(NamedTuple):
    """What a round has learned."""

    number: int
    metric: Transformer | None  #: Fitted.
    transformer: Transformer | None  #: The same, unless it is mere weights.
    q: "KernelQ | RegressorQ"  #: Of states that `transformer` has mapped.
    informed: bool  #: Whether some way of acting had fared better than another.
    settled: bool  #: False if Q may still be off by as much as its targets vary.

    def values(self, states: Array, cautious: bool = False) -> Array:
        """Return Q, (n, n_actions), at states, (n, d)."""
        with np.errstate(under="ignore"):
            return self.q(embed(self.transformer, states, states), cautious)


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

    # 2. Every few rounds, the metric is fitted to a sample of them.
    number, metric = (last.number + 1, last.metric) if last else (0, None)
    few = rng.permutation(len(targets))[:SAMPLE]
    stretches = few // isqrt(len(targets))  # steps that are near share their targets
    sample = Log(data.before[few], targets[few, None], data.actions[few], stretches)
    if plan.metric is not None and (metric is None or number % REFIT_EVERY == 0):
        X, following = data.states[[sample.Z, data.after[few]]].astype(float)
        about = {"actions": sample.actions, "groups": stretches}
        about["next_states"] = following
        # An early round may well find nothing, which is no news to the caller.
        with FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
            metric = fit_metric(plan.metric, X, targets[few], draw_seed(rng), **about)
    transformer, states, theta = view(metric, data.states, sample.Z)

    # 3. Held-out targets choose the ridge and the width.
    folds = Folds(sample._replace(Z=states[sample.Z]), CENTRES // 3, rng, 1)
    setting = folds.descend(theta, USUAL, ["ridge", "width"], SAVING)[0]

    # 4. One regression is fitted again and again, until Q and its targets agree.
    fit: Fit
    if plan.regressor is None:
        rows = states, data.before, data.actions, targets, len(data.labels)
        # A fit costs its states times the square of its centres, so repeats buy more.
        centres = int(CENTRES * max(len(targets) / len(states), 1) ** 0.5)
        fit = Regression(*rows, theta, setting, centres, rng, again=True).fit
    else:
        fit = fit_regressors(plan.regressor, states, data, theta, rng)
    model, targets, settled = sweep(fit, targets, data, plan, final)
    return Round(number, metric, transformer, model, not data.flat, settled)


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
    fit: Fit, targets: Array, data: Transitions, plan: Plan, final: bool
) -> tuple["KernelQ | RegressorQ", Array, bool]:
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


def fit_regressors(
    regressor: Regressor,
    states: Array,
    data: Transitions,
    theta: Array,
    rng: np.random.Generator,
) -> Fit:
    """Return a stand-in for `Regression.fit`, on the log's `states` under `theta`."""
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
