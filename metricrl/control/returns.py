"""What Q is fitted to: pure functions of rewards and values."""

import numpy as np

from ..evaluation.fitted_q import lambda_returns, value_bounds
from ..validation import Array
from .log import Transitions


def within_bounds(q: Array, low: float, high: float) -> Array:
    """Shift Q, (n, n_actions), within bounds. This is to report it, not to act on it.

    Clipping at the top would tie the best actions. Those below `low` do tie.
    """
    best = q.max(axis=1, keepdims=True)
    return np.maximum(q - best + np.clip(best, low, high), low)


def first_guess(data: Transitions, gamma: float) -> Array:
    """Return a first Q, (u, n_actions): a median reward, then the best for ever."""
    usual = np.full(len(data.labels), data.rewards.min())
    for action in np.unique(data.actions):
        usual[action] = np.median(data.rewards[data.actions == action])
    return np.tile(usual + usual.max() * gamma / (1 - gamma), (len(data.states), 1))


def q_targets(
    q: Array,
    data: Transitions,
    gamma: float,
    error: float,
    margin: Array | float = 0.0,
    *,
    trace: float = 0.9,
    tolerance: float = 8.0,
    clip: bool = True,
) -> tuple[Array, Array]:
    r"""Return each step's target and trace, (n,), from Q at the states, (u, n_actions).

    A state is worth the Q of the action that is best once its `margin` is taken off;
    with `clip`, no more or less than the rewards allow. If the action that the log took
    next falls short of that one by g, the trace is

    .. math:: c = \lambda \exp\big(-(g / k s)^2\big),

    with lambda the `trace`, k the `tolerance` and s the standard `error` of Q. At 0.9
    a target leans on about ten real rewards. While s is large these are Peng's
    returns, which follow the log whatever it did. As evidence shrinks s they become
    Watkins's, which follow only the best actions, and have the best policy's Q as their
    fixed point.
    """
    best = q[np.arange(len(q)), (q - margin).argmax(axis=1)]
    gaps = best[data.before] - q[data.before, data.actions]
    discounts = gamma * ~data.terminated
    if clip:
        best = best.clip(*value_bounds(data.rewards, discounts))
    fade = np.exp(-((gaps / (tolerance * error)) ** 2)) if error else 0 * gaps
    traces = trace * ~data.last * np.roll(fade, -1)
    return lambda_returns(data.rewards, discounts, best[data.after], traces), traces


def switching_margin(q: Array, error: float, *, lead: float = 8.0) -> Array:
    """Return the margins, (u, n_actions), that hold a round to the last one's policy.

    That policy is greedy in Q, (u, n_actions). Another action must `lead` it by so many
    standard errors to value a state. A maximum in every sweep would pick the same
    regression's hopeful errors again and again, and they would feed on themselves. So
    this is policy iteration while the `error` is large, and value iteration at 0.
    """
    return lead * error * (q < q.max(axis=1, keepdims=True))


def gap_penalty(
    q: Array, data: Transitions, error: float, *, share: float = 0.8, limit: float = 2.0
) -> Array:
    r"""Return what advantage learning takes off each step's target, (n,).

    .. math:: \beta \min\big(\max_b Q(x, b) - Q(x, a),\; m s\big)

    Q, (u, n_actions), is the last round's, and s its standard `error`. So each round
    hands on a `share` beta of its gaps, and one round's luck cannot reverse a choice
    that many have agreed on. The `limit` m lets clear evidence reverse it at once, and
    makes the penalty vanish with s.
    """
    gaps = q.max(axis=1)[data.before] - q[data.before, data.actions]
    return share * gaps.clip(max=limit * error)
