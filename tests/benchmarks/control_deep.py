"""Stable-Baselines3's DQN and PPO on the control tasks. Needs PyTorch.

The settings are those that RL Baselines3 Zoo 2.9.2 publishes for each environment.
Only the number of steps differs: the Zoo allows 2 to 20 times as many.
"""

import time

import torch
from control_protocol import STEPS, TRIALS, curve, final_return, make
from recorder import REPORT_SEED, flags, record
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from metricrl.experiment import run_trials

DQN_SETTINGS = {  # CartPole, Acrobot, MountainCar
    "learning_rate": (2.3e-3, 6.3e-4, 4e-3),
    "batch_size": (64, 128, 128),
    "buffer_size": (100_000, 50_000, 10_000),
    "learning_starts": (1000, 0, 1000),
    "gamma": (0.99, 0.99, 0.98),
    "target_update_interval": (10, 250, 600),
    "train_freq": (256, 4, 16),
    "gradient_steps": (128, -1, 8),
    "exploration_fraction": (0.16, 0.12, 0.2),
    "exploration_final_eps": (0.04, 0.1, 0.07),
    "policy_kwargs": ({"net_arch": [256, 256]},) * 3,
}
PPO_SETTINGS = {
    "n_envs": (8, 16, 16),
    "normalize": (False, True, True),
    "n_steps": (32, 256, 16),
    "batch_size": (256, 64, 64),
    "gae_lambda": (0.8, 0.94, 0.98),
    "gamma": (0.98, 0.99, 0.99),
    "n_epochs": (20, 4, 4),
    "learning_rate": (lambda left: 1e-3 * left, 3e-4, 3e-4),
    "clip_range": (lambda left: 0.2 * left, 0.2, 0.2),
}
AGENTS = {"DQN": (DQN, DQN_SETTINGS), "PPO": (PPO, PPO_SETTINGS)}


class Episodes(BaseCallback):
    """Note each episode's return, and stop PPO from overrunning the budget."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.ends, self.returns = steps, [], []

    def _on_step(self):
        for info in self.locals["infos"]:
            if "episode" in info:
                self.ends.append(self.num_timesteps)
                self.returns.append(info["episode"]["r"])
        return self.num_timesteps < self.steps


def trial(env, kind, agent, seed):
    torch.set_num_threads(1)
    algorithm, table = AGENTS[agent]
    settings = {key: row[list(STEPS).index(env)] for key, row in table.items()}
    envs = make_vec_env(lambda: make(env, kind), settings.pop("n_envs", 1), seed=seed)
    normalize = settings.pop("normalize", False)
    if normalize:
        envs = VecNormalize(envs, gamma=settings["gamma"])
    episodes = Episodes(STEPS[env])
    began = time.perf_counter()
    model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    model.learn(STEPS[env], callback=episodes)
    seconds = time.perf_counter() - began

    def act(state):
        state = envs.normalize_obs(state) if normalize else state
        return int(model.predict(state, deterministic=True)[0])

    return {
        "final": final_return(act, make(env, kind), seed),
        "seconds": seconds,
        **curve(episodes.ends, episodes.returns, STEPS[env]),
    }


if __name__ == "__main__":
    grid = {"env": STEPS, "kind": ["noise", "driven"], "agent": AGENTS}
    jobs = flags(__doc__).jobs
    rows = run_trials(
        trial, grid, trials=TRIALS, seed=REPORT_SEED, jobs=jobs, progress=True
    )
    record("control_deep", rows, ["stable-baselines3", "torch"])
