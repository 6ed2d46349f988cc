"""Stable-Baselines3's DQN and PPO, as the benchmarks train them. Needs PyTorch.

The settings are those that RL Baselines3 Zoo 2.9.2 publishes for each environment, but
for one: on LunarLander DQN makes one update every four steps, as the library does by
default, where the Zoo makes four.
"""

import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn.functional import smooth_l1_loss
from torch.nn.utils import parameters_to_vector, vector_to_parameters

ENVS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"]
DQN_SETTINGS = {  # one value for each of ENVS
    "learning_rate": (2.3e-3, 6.3e-4, 4e-3, 6.3e-4),
    "batch_size": (64, 128, 128, 128),
    "buffer_size": (100_000, 50_000, 10_000, 50_000),
    "learning_starts": (1000, 0, 1000, 0),
    "gamma": (0.99, 0.99, 0.98, 0.99),
    "target_update_interval": (10, 250, 600, 250),
    "train_freq": (256, 4, 16, 4),
    "gradient_steps": (128, -1, 8, 1),
    "exploration_fraction": (0.16, 0.12, 0.2, 0.12),
    "exploration_final_eps": (0.04, 0.1, 0.07, 0.1),
    "policy_kwargs": ({"net_arch": [256, 256]},) * 4,
}
PPO_SETTINGS = {
    "n_envs": (8, 16, 16, 16),
    "normalize": (False, True, True, False),
    "n_steps": (32, 256, 16, 1024),
    "batch_size": (256, 64, 64, 64),
    "gae_lambda": (0.8, 0.94, 0.98, 0.98),
    "gamma": (0.98, 0.99, 0.99, 0.999),
    "n_epochs": (20, 4, 4, 4),
    "ent_coef": (0.0, 0.0, 0.0, 0.01),
    "learning_rate": (lambda left: 1e-3 * left, 3e-4, 3e-4, 3e-4),
    "clip_range": (lambda left: 0.2 * left, 0.2, 0.2, 0.2),
}


class QuickDQN(DQN):
    """DQN's own update with less overhead, for one environment and no dropout.

    The target network is fixed during one call of `train`, so its minibatches are
    drawn and given their targets together. The weights share one vector, so that
    clipping and Adam are one operation each.
    """

    def _setup_model(self):
        super()._setup_model()
        self.layers = list(self.q_net.parameters())
        self.vector = parameters_to_vector(self.layers).detach()
        vector_to_parameters(self.vector, self.layers)
        self.adam = torch.optim.Adam([self.vector], self.learning_rate, fused=True)
        self.policy.set_training_mode = lambda mode: None

    def predict(self, observation, deterministic=False):
        if deterministic:
            return super().predict(observation, deterministic=True)
        if np.random.rand() < self.exploration_rate:  # noqa: NPY002  (DQN's own draw)
            return np.array([self.action_space.sample()]), None
        with torch.no_grad():
            q = self.q_net.q_net(torch.as_tensor(observation).float())
        return q.argmax(1).numpy(), None

    def train(self, gradient_steps, batch_size):
        data = self.replay_buffer.sample(gradient_steps * batch_size)
        with torch.no_grad():
            ahead = self.q_net_target(data.next_observations).amax(1, keepdim=True)
            targets = data.rewards + (1 - data.dones) * self.gamma * ahead
        columns = data.observations.float(), data.actions.long(), targets
        for x, a, y in zip(*(c.split(batch_size) for c in columns), strict=True):
            loss = smooth_l1_loss(self.q_net.q_net(x).gather(1, a), y)
            slope = parameters_to_vector(torch.autograd.grad(loss, self.layers))
            shrink = self.max_grad_norm / (float(slope.norm()) + 1e-6)
            self.vector.grad = slope.mul_(min(shrink, 1.0))
            self.adam.step()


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


def zoo_settings(agent, env):
    return {key: row[ENVS.index(env)] for key, row in AGENTS[agent][1].items()}


def new_model(algorithm, make, seed, n_envs=1, normalize=False, **settings):
    """Return an untrained model of `make()`, which uses one thread."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments for dead units would crawl
    envs = make_vec_env(make, n_envs, seed=seed)
    if normalize:
        envs = VecNormalize(envs, gamma=settings["gamma"])
    return algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)


def train(agent, env, make, steps, seed, quick=True):
    """Train on `make()`, with the settings for `env`. Return the model and Episodes."""
    algorithm = QuickDQN if quick and agent == "DQN" else AGENTS[agent][0]
    model = new_model(algorithm, make, seed, **zoo_settings(agent, env))
    episodes = Episodes(steps)
    return model.learn(steps, callback=episodes), episodes


def greedy(model):
    """Return the model's last policy, as a function of one observation."""
    scaler = model.get_vec_normalize_env()

    def act(state):
        state = scaler.normalize_obs(state) if scaler else state
        action = model.predict(state, deterministic=True)[0]
        return action if action.ndim else int(action)

    return act


def check_quick_dqn(make):
    """Fail unless 100 of QuickDQN's updates move the weights as DQN's own do."""
    models = [train("DQN", ENVS[1], make, 104, 0, quick)[0] for quick in (True, False)]
    quick, plain = (parameters_to_vector(m.q_net.parameters()) for m in models)
    start = parameters_to_vector(models[1].q_net_target.parameters())
    assert (quick - plain).norm() < 1e-3 * (plain - start).norm()
