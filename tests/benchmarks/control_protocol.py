"""The environments, budgets and scoring that every control agent is held to."""

import gymnasium
import numpy as np

from metricrl import AddDistractors

STEPS = {"CartPole-v1": 20_000, "Acrobot-v1": 50_000, "MountainCar-v0": 50_000}
TRIALS = 5


def make(env, kind):
    return AddDistractors(gymnasium.make(env), 96, kind)


def final_return(act, env, seed):
    """Mean return of ten fresh episodes."""
    total = 0.0
    for episode in range(10):
        state, _ = env.reset(seed=seed + 1000 + episode)
        done = False
        while not done:
            state, reward, terminated, truncated, _ = env.step(act(state))
            total += float(reward)
            done = terminated or truncated
    return total / 10


def curve(ends, returns, steps):
    """Mean return of the last ten training episodes, at each tenth of the budget."""
    counts = np.searchsorted(ends, np.arange(1, 11) * steps // 10, side="right")
    return {
        f"tenth_{tenth}": float(np.mean(returns[:count][-10:])) if count else np.nan
        for tenth, count in enumerate(counts, start=1)
    }
