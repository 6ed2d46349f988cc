"""Stable-Baselines3's learners: clean, among distractors, and behind Focus.

PPO and SAC have the library's default settings. DQN's defaults are for millions of
steps, so on every task it has those of deep_agents.py for LunarLander. The three views
of a task share their settings, their seeds and their budget of steps.

It needs PyTorch and MuJoCo.
"""

import time
from functools import partial

import gymnasium
from control_protocol import LANDER, final_return
from deep_agents import QuickDQN, greedy, new_model, zoo_settings
from gymnasium.spaces import Box
from gymnasium.wrappers import DiscretizeAction
from recorder import Benchmark, flags
from stable_baselines3 import PPO, SAC

from metricrl import AddDistractors

LEARNERS = {
    "PPO": partial(new_model, PPO),
    "SAC": partial(new_model, SAC),
    "DQN": partial(new_model, QuickDQN, **zoo_settings("DQN", LANDER)),
}
#: The steps that each learner gets on each task.
STEPS = {
    "DQN": {
        "CartPole-v1": 40_000,
        "Pendulum-v1": 40_000,
        "InvertedPendulum-v5": 40_000,
        "Reacher-v5": 40_000,
        "Swimmer-v5": 40_000,
    },
}
DISTRACTORS, BINS = 96, 5
CHECKS, EPISODES = 20, 3  # the policy is scored so often, on so many new episodes
PILOT_SEED = 7


def make(learner, env, view):
    """Make a task. For DQN, each entry of a continuous action takes one of `BINS`."""
    world = gymnasium.make(env)
    if learner == "DQN" and isinstance(world.action_space, Box):
        world = DiscretizeAction(world, BINS)
    return world if view == "clean" else AddDistractors(world, DISTRACTORS, "driven")


def scores(learner, shown, budget, spent, seed):
    """Train on what is left of a budget. Score the policy at each twentieth of it."""
    model, judge, row = LEARNERS[learner](shown, seed), shown(), {}

    def score(*_):
        check, past = divmod((spent + model.num_timesteps) * CHECKS, budget)
        if not past:
            first = seed + check * EPISODES
            row[f"check_{check}"] = final_return(greedy(model), judge, first, EPISODES)
        return check < CHECKS  # or PPO would finish its rollout

    model.learn(budget - spent, callback=score)
    return row


def trial(learner, env, view, seed):
    began, budget = time.process_time(), STEPS[learner][env]
    row = scores(learner, partial(make, learner, env, view), budget, 0, seed)
    return {"steps": budget, "seconds": time.process_time() - began} | row


PACKAGES = ["stable-baselines3", "torch", "box2d", "mujoco"]
PILOT = Benchmark("dqn_tasks", PACKAGES)

if __name__ == "__main__":
    args = flags(__doc__, ["dqn_tasks"])
    grid = {"learner": ["DQN"], "env": STEPS["DQN"], "view": ["clean", "distracted"]}
    PILOT.record(PILOT.run(trial, grid, trials=3, seed=PILOT_SEED, jobs=args.jobs))
