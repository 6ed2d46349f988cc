"""The targets of fitted Q: returns along a log, and the bounds on them."""

import numpy as np
from scipy.linalg import lapack

from ..validation import Array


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
