"""What an agent earns in an environment."""

from typing import Any, Protocol

import gymnasium
import numpy as np

from ..stats import Estimate, interval
from ..validation import Seed, check_count, draw_seed
from .spaces import check_one_env


class Actor(Protocol):
    """Anything that can play."""

    def act(self, observation: Any) -> object:
        """Choose an action."""


def evaluate_agent(
    agent: Actor, env: gymnasium.Env, episodes: int = 10, *, random_state: Seed = None
) -> Estimate:
    """Play whole episodes, and return the mean of their undiscounted returns.

    Parameters
    ----------
    agent : FittedQ, or anything else with ``act(observation)``
        It chooses each action, and learns nothing here.
    env : gymnasium.Env
        Its episodes must end; if they may not, wrap it in a ``TimeLimit``.
    episodes : int, default=10
        How many to play. More make the interval narrower.
    random_state : int, Generator, RandomState or None, default=None
        Seeds each episode's reset.

    Returns
    -------
    Estimate
        The ``mean``, and the ``low`` and ``high`` ends of its 95% interval, by
        Student's t.
    """
    if not hasattr(agent, "act"):
        raise TypeError(
            f"agent needs a method act(observation), which {type(agent).__name__} "
            "lacks. For a policy, pass "
            "types.SimpleNamespace(act=lambda x: policy.predict([x])[0])."
        )
    check_one_env(env)
    rng = np.random.default_rng(draw_seed(random_state))
    returns = np.zeros(check_count(episodes, "episodes"))
    for episode in range(episodes):
        seen, ended, cut = env.reset(seed=draw_seed(rng))[0], False, False
        while not (ended or cut):
            seen, reward, ended, cut, _ = env.step(agent.act(seen))
            returns[episode] += np.asarray(reward).item()
    return interval(returns)
