"""The environments, budgets and scoring that every control agent is held to."""

import gymnasium
import numpy as np

from metricrl import AddDistractors

CLASSIC = {
    "CartPole-v1": 20_000,
    "Acrobot-v1": 50_000,
    "MountainCar-v0": 50_000,
    "LunarLander-v3": 100_000,
}
GRIDS = {"CliffWalking-v1": 20_000, "Taxi-v4": 100_000, "FrozenLake-v1": 50_000}
MINATAR = [f"MinAtar/{game}-v1" for game in ("Breakout", "SpaceInvaders", "Freeway")]
OBSTACLES = "MiniGrid-Dynamic-Obstacles-Random-6x6-v0"
STEPS = CLASSIC | GRIDS | dict.fromkeys(MINATAR, 100_000)


class NoiseChannels(gymnasium.ObservationWrapper):
    """Add four channels to a screen, each pixel lit with probability 0.1."""

    def __init__(self, env):
        super().__init__(env)
        height, width, channels = env.observation_space.shape
        shape = height, width, channels + 4
        self.observation_space = gymnasium.spaces.Box(0, 1, shape, bool)

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return super().reset(seed=seed, options=options)

    def observation(self, screen):
        return np.dstack([screen, self.rng.random((*screen.shape[:2], 4)) < 0.1])


def make(env, kind):
    """Make an environment, clean (kind "none") or with distractors of a kind."""
    if env.startswith("MiniGrid"):
        from minigrid.wrappers import ImgObsWrapper

        return ImgObsWrapper(gymnasium.make(env))
    if env.startswith("MinAtar"):
        from minatar.gym import register_envs

        if env not in gymnasium.registry:
            register_envs()
        game = gymnasium.make(env)
        return game if kind == "none" else NoiseChannels(game)
    limit = 200 if env == "CliffWalking-v1" else None  # None keeps Gymnasium's
    world = gymnasium.make(env, max_episode_steps=limit)
    return world if kind == "none" else AddDistractors(world, 96, kind)


def final_return(act, env, seed, episodes=10):
    """Mean return of fresh episodes."""
    total = 0.0
    for episode in range(episodes):
        state, _ = env.reset(seed=seed + 1000 + episode)
        done = False
        while not done:
            state, reward, terminated, truncated, _ = env.step(act(state))
            total += float(reward)
            done = terminated or truncated
    return total / episodes


def curve(ends, returns, steps):
    """Mean return of the last ten training episodes, at each tenth of the budget."""
    counts = np.searchsorted(ends, np.arange(1, 11) * steps // 10, side="right")
    return {
        f"tenth_{tenth}": float(np.mean(returns[:count][-10:])) if count else np.nan
        for tenth, count in enumerate(counts, start=1)
    }
