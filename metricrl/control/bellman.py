"""What Q is fitted to: pure functions of rewards and values."""

from typing import NamedTuple

import numpy as np

from ..data.returns import lambda_returns, value_bounds
from ..regression.process import Posterior
from ..validation import Array
from .replay import Transitions


class Targets(NamedTuple):
    """What the n steps were worth, in two ways. Both have shape (n,)."""

    returns: Array  #: Along the log, for a smooth Q, which errs at any single state.
    one_step: Array  #: Bellman's own, for the pairs of a table.


def score(q: Posterior, bonus: float, supported: Array | bool = True) -> Array:
    r"""Return :math:`Q + b \sigma`, (n, n_actions), which a policy maximises.

    It is a lower confidence bound if the `bonus` b is below 0, and an upper one if b
    is above. An action that is not `supported`, (n, n_actions), is never the best.
    """
    return np.where(supported, q.mean + bonus * q.sigma, -np.inf)


def q_targets(
    q: Posterior,
    data: Transitions,
    gamma: float,
    bonus: float,
    supported: Array | bool = True,
    *,
    trace: float = 0.85,
    fade: float = 8.0,
    advantage: float = 0.7,
) -> Targets:
    r"""Return the targets for the policy with a `bonus`, from Q at the log's states.

    A state is worth v, the Q of the action with the best `score`, within what the
    rewards allow. An optimist is also paid its bonus, and so plans its way to what is
    unknown. With g the gap by which a logged action's Q falls short of that action's,

    .. math::
        G_t &= r_t + \gamma \big[(1 - c_t)\, v_{t+1} + c_t G_{t+1}\big], \\
        c_t &= \lambda \exp\big(-(g_{t+1} / k \sigma_{t+1})^2\big), \\
        y_t &= G_t - \beta \gamma \min(g_t, \sigma_t).

    The `trace` lambda lets real rewards stand in for Q. It is cut where the log's next
    action is worse by more than about `fade`, k, standard deviations. The share beta is
    `advantage` learning, which widens gaps that are still within the noise. As sigma
    shrinks, the trace becomes that of Watkins's Q(lambda), the advantage term vanishes,
    and the best policy's Q is the fixed point. On a step that terminates gamma is 0,
    and the target is the reward.
    """
    best = np.arange(len(q.mean)), score(q, bonus, supported).argmax(axis=1)
    discounts = gamma * ~data.terminated
    low, high = value_bounds(data.rewards, discounts)
    paid = max(bonus, 0) * q.sigma[best]
    high += paid.max() / (1 - discounts.max())
    values = (q.mean[best].clip(low, high) + paid)[data.after]

    taken = data.before, data.actions
    gaps = (q.mean[best][data.before] - q.mean[taken]).clip(0)
    sigma = q.sigma[taken]
    with np.errstate(all="ignore"):  # a sigma of 0 cuts the trace at any gap
        kept = np.where(gaps > 0, np.exp(-((gaps / (fade * sigma)) ** 2)), 1)
    traces = trace * ~data.last * np.roll(kept, -1)
    returns = lambda_returns(data.rewards, discounts, values, traces)
    return Targets(
        returns=returns - advantage * discounts * np.minimum(gaps, sigma),
        one_step=data.rewards + discounts * values,
    )


def spread(data: Transitions, y: Array) -> float:
    """Return the standard deviation of rewards or returns, (n,), within each action.

    So an action that always costs a fortune adds no doubt. In a log where nothing has
    happened, any unit of doubt will do.
    """
    if data.no_signal:
        return 1.0
    means = np.bincount(data.actions, y) / np.bincount(data.actions).clip(1)
    return float(np.std(y - means[data.actions]))
