"""The targets of fitted Q: returns along a log, and the bounds on them."""

import numpy as np
from scipy.linalg import lapack

from ..validation import Array
from .decisions import Decisions


def value_bounds(rewards: Array, discounts: Array) -> tuple[float, float]:
    r"""Return the least and the greatest return that rewards, (n,), can add up to.

    A return is a weighted mean of the :math:`r / (1 - \gamma)` of its steps, where the
    discount, (n,), of a step that terminates is 0.
    """
    worth = rewards / (1 - discounts)
    return float(worth.min()), float(worth.max())


def lambda_returns(
    rewards: Array, discounts: Array, values: Array, traces: Array
) -> Array:
    r"""Return G, (n,), from four arrays of that shape whose rows are in time order.

    .. math:: G_t = r_t + \gamma_t \big[(1 - c_t) v_t + c_t G_{t+1}\big]

    Here :math:`v_t` values the state after step t. The trace :math:`c_t` must be 0
    wherever row t + 1 is not the next step.
    """
    # The recursion is a triangular system with two diagonals.
    bands = np.ones((2, len(rewards)), order="F")
    bands[0, 1:] = -(discounts * traces)[:-1]
    return lapack.dtbtrs(bands, rewards + discounts * (1 - traces) * values)[0]


def returns_to_go(rewards: Array, discounts: Array) -> Array:
    """Return each step's reward, plus its discount times the next step's return."""
    return lambda_returns(rewards, discounts, 0 * rewards, np.ones(len(rewards)))


def return_bounds(log: Decisions, gamma: float) -> Array:
    r"""Return the least and the most, (2, n), that can be earned from each step on.

    With k steps to come, the most is :math:`r (1 + \dots + \gamma^{k-2})` for the best
    reward r of a step that goes on, plus :math:`\gamma^{k-1}` times the best of any
    step. That is monotone in k, so only ending at once and at the horizon can be best.
    The horizon is the longest episode if it is a time limit, which several reach.
    """
    rewards, step, last = log.rewards, log.step, log.ends
    longest = step.max()
    limited = gamma == 1 or np.sum(step == longest) > 1
    left = longest - step if limited else np.full(len(rewards), np.inf)
    before_last = left if gamma == 1 else (1 - gamma**left) / (1 - gamma)

    def most(paid: Array) -> Array:
        going = paid[~last].max() if longest else 0
        to_horizon = going * before_last + gamma**left * paid.max()
        return np.maximum(to_horizon, paid[last].max())

    return np.array([-most(-rewards), most(rewards)])
