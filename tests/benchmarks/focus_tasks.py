"""Two wrappers that make it hard to tell which of a task's features matter."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from metricrl import AddDistractors


class Copies(gymnasium.Wrapper):
    """Append n copies of `make()`, each played at random and reset with the task."""

    def __init__(self, make, n):
        super().__init__(make())
        self.copies = [make() for _ in range(n)]
        (d,) = self.env.observation_space.shape
        self.observation_space = Box(-np.inf, np.inf, ((n + 1) * d,), float)

    def reset(self, *, seed=None, options=None):
        state, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            seeds = np.random.default_rng(seed).spawn(1)[0]
            for copy in self.copies:
                copy.reset(seed=int(seeds.integers(2**31)))
                copy.action_space.seed(int(seeds.integers(2**31)))
        return np.hstack([state, *(copy.reset()[0] for copy in self.copies)]), info

    def step(self, action):
        state, *outcome = self.env.step(action)
        states = [state]
        for copy in self.copies:
            seen, _, terminated, *_ = copy.step(copy.action_space.sample())
            states.append(copy.reset()[0] if terminated else seen)
        return np.hstack(states), *outcome


class Priced(gymnasium.Wrapper):
    """Append a price p that drifts, and charge ``cost * (1 + p / 2)`` for an action.

    A continuous action pays that for each unit of its size, and a discrete one pays it
    unless it is action 0. The price is standard normal.
    """

    def __init__(self, env, cost):
        super().__init__(AddDistractors(env, 1, "drift"))
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        # A distractor that is added outside must not repeat the price's draws.
        seed = None if seed is None else seed + 1
        state, info = self.env.reset(seed=seed, options=options)
        self.price = float(state[-1])
        return state, info

    def step(self, action):
        state, reward, *rest = self.env.step(action)
        effort = np.abs(action).mean() if np.ndim(action) else action != 0
        charge = self.cost * (1 + self.price / 2) * effort
        self.price = float(state[-1])
        return state, reward - charge, *rest
