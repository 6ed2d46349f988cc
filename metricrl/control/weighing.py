"""The agent's metric: fit it to returns, and weigh the features by it."""

import warnings
from typing import TypeGuard

import numpy as np

from ..metric.base import LearnedMetric
from ..metric.routing import Transformer, fit_metric
from ..policy.greedy import range_of
from ..regression.process import Posterior, Process
from ..regression.scaling import MAX_Z, per_unit, standardize
from ..regression.tuning import FOLDS
from ..stats import hold_out, margin
from ..threads import FILTERS
from ..validation import Array, draw_seed
from .plan import SETTING, Plan
from .replay import Transitions

LONG_TRACE = 0.97  # of the returns that the metric is fitted to
METRIC_STEPS = 5000  # steps that fit the metric
TRIAL_CENTRES = 300  # of the regression that compares metrics on the whole log


def learn_metric(
    q: Posterior,
    last: Transformer | None,
    data: Transitions,
    plan: Plan,
    rng: np.random.Generator,
) -> Transformer | None:
    """Fit a clone of the plan's metric to the returns of a sample of the steps.

    Once a feature has weight 0, Q ignores it, so targets built from Q cannot show that
    it matters. Real rewards still depend on it, so these returns follow them longer.
    Weights may then be shrunk towards equal ones, or towards those of the `last` fit.
    """
    if plan.metric is None:
        return None
    (long,) = plan.targets([q], data, trace=LONG_TRACE)
    y = data.rewards if data.no_signal else long.returns  # not their rounding errors
    few = rng.permutation(len(y))[:METRIC_STEPS]
    # An early round may well find nothing, which is no news to the caller.
    with FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
        metric, _ = fit_metric(
            plan.metric,
            data.states[data.before[few]].astype(float),
            y[few],
            draw_seed(rng),
            actions=data.actions[few],
            next_states=data.states[data.after[few]].astype(float),
            groups=data.blocks[few] if len(few) > 1 else None,
        )
    if not is_weights(metric) or not np.ptp(metric.feature_importances_):
        return metric
    priors = [np.ones(data.states.shape[1])]
    if is_weights(last):
        priors.append(last.feature_importances_)
    return shrink_if_better(metric, priors, y, data, plan, rng)


def shrink_if_better(
    metric: LearnedMetric,
    priors: list[Array],
    y: Array,
    data: Transitions,
    plan: Plan,
    rng: np.random.Generator,
) -> LearnedMetric:
    """Move a metric half way to one of some weights, if held-out y clearly gains by it.

    A sample drops each feature that it cannot show to matter: a faint one now and then,
    and on a screen most of the pixels. The whole log, with its targets y, (n,), knows
    better. An unclear gain is not worth giving weight to what may be distractors.
    Steps are held out of the regression only. That favours the metric as it was fitted.
    """
    held = hold_out(data.blocks, FOLDS, rng)[0]
    seed = draw_seed(rng)  # so that the fits differ only by their metrics

    def misses(metric: LearnedMetric) -> Array:
        same = np.random.default_rng(seed)
        process = Process(
            data.states,
            at=data.before[~held],
            actions=data.actions[~held],
            residuals=np.ones(np.count_nonzero(~held)),
            n_actions=len(data.labels),
            theta=weights(metric, data.states, plan, same),
            setting=SETTING,
            centres=TRIAL_CENTRES,
            untried=0,
            rng=same,
        )
        _, q = process.fit(y[~held], y[~held], scale=1)
        return (q.mean[data.before, data.actions] - y)[held] ** 2

    blocks = np.unique_inverse(data.blocks[held]).inverse_indices
    unshrunk = misses(metric)
    best, most = metric, 0.0
    for shrunk in map(metric._halfway_to, priors):
        gains = unshrunk - misses(shrunk)
        if gains.mean() > max(most, margin(gains, blocks)):
            best, most = shrunk, gains.mean()
    if best is not metric:
        loss = (1 - metric.gain_) * (1 - most / unshrunk.mean())
        size = int(np.count_nonzero(best.theta_))
        best.gain_ = 1 - loss
        best.history_ = [
            *best.history_,
            {"stage": "shrunk", "loss": loss, "n_features": size},
        ]
    return best


def is_weights(metric: Transformer | None) -> TypeGuard[LearnedMetric]:
    """Say whether a metric only weighs features, so that no state need be mapped."""
    return isinstance(metric, LearnedMetric) and metric.n_components is None


def weights(
    metric: Transformer | None, states: Array, plan: Plan, rng: np.random.Generator
) -> Array:
    """Return the weights, (d,), of the features that Q sees: equal ones, for None.

    A metric gives shares of standardised features. Their scales are measured in every
    round, as exploring widens them. An extreme in a fixed log may be a mistake, and is
    discounted. One that the agent has met is real, and often where it failed.
    """
    if metric is not None and not is_weights(metric):
        return np.ones(states.shape[1])
    sample = states[rng.permutation(len(states))[:METRIC_STEPS]]
    ends = range_of(states)
    if plan.offline:
        scale = standardize(np.vstack([sample, ends]))[1]
    else:
        spread = sample.std(axis=0, dtype=float)
        scale = np.maximum(spread, np.ptp(ends, axis=0) / (2 * MAX_Z))
    shares = 1 if metric is None else metric.feature_importances_
    return shares * per_unit(scale) ** 2
