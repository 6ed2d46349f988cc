"""Stable-Baselines3's learners: clean, among distractors, and behind Focus.

PPO has the library's default settings. SAC has a smaller network and a larger learning
rate than its defaults, to save time. DQN's defaults are for millions of steps, so on
every task it has those of deep_agents.py for LunarLander. The three views of a task
share their settings, their seeds and their budget, which pays for Focus's steps too.

The part dqn_tasks is the pilot that chose DQN's two tasks. It does not run Focus.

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

from metricrl import AddDistractors, Focus

LEARNERS = {
    "PPO": partial(new_model, PPO),
    "SAC": partial(
        new_model, SAC, learning_rate=1e-3, policy_kwargs={"net_arch": [64, 64]}
    ),
    "DQN": partial(new_model, QuickDQN, **zoo_settings("DQN", LANDER)),
}
DISTRACTORS, BINS, RANDOM_STEPS = 96, 5, 4000
CHECKS, EPISODES = 10, 3  # the policy is scored so often, on so many new episodes
SEEDS = {
    "dqn_tasks": 7,
    "focus_ppo": 390_517,
    "focus_dqn": 861_203,
    "focus_sac": 390_517,
}


def make(learner, env, view):
    """Make a task. For DQN, each entry of a continuous action takes one of `BINS`."""
    world = gymnasium.make(env)
    if learner == "DQN" and isinstance(world.action_space, Box):
        world = DiscretizeAction(world, BINS)
    return world if view == "clean" else AddDistractors(world, DISTRACTORS, "driven")


def scores(learner, shown, budget, spent, seed):
    """Train on what is left of a budget. Score the policy at each tenth of it."""
    model, judge, row = LEARNERS[learner](shown, seed), shown(), {}

    def score(*_):
        check, past = divmod((spent + model.num_timesteps) * CHECKS, budget)
        if not past:
            first = seed + check * EPISODES
            row[f"check_{check}"] = final_return(greedy(model), judge, first, EPISODES)
        return check < CHECKS  # or PPO would finish its rollout

    model.learn(budget - spent, callback=score)
    return row


def trial(learner, env, steps, view, seed):
    began, world = time.process_time(), partial(make, learner, env, view)
    if view == "Focus":
        kept = Focus(world(), steps=RANDOM_STEPS, random_state=seed).support_
        real, added = kept[:-DISTRACTORS], kept[-DISTRACTORS:]
        row = {"lost": int((~real).sum()), "added_kept": int(added.sum())}
        row |= scores(
            learner, lambda: Focus(world(), support=kept), steps, RANDOM_STEPS, seed
        )
    else:
        row = scores(learner, world, steps, 0, seed)
    return {"seconds": time.process_time() - began} | row


def grids(learner, budgets, views=("clean", "distracted", "Focus")):
    return [
        {"learner": [learner], "env": [env], "steps": [steps], "view": views}
        for env, steps in budgets.items()
    ]


CHOSEN = ["Pendulum-v1", "InvertedPendulum-v5"]
TRIED = ["CartPole-v1", *CHOSEN, "Reacher-v5", "Swimmer-v5"]
PARTS = {
    "dqn_tasks": grids("DQN", dict.fromkeys(TRIED, 40_000), ["clean", "distracted"]),
    "focus_ppo": grids("PPO", {"CartPole-v1": 30_000, "Hopper-v5": 120_000}),
    "focus_dqn": grids("DQN", dict.fromkeys(CHOSEN, 40_000)),
    "focus_sac": grids("SAC", {"Pendulum-v1": 20_000, "Reacher-v5": 20_000}),
}

if __name__ == "__main__":
    args = flags(__doc__, list(PARTS), trials=5)
    for name in args.only:
        benchmark = Benchmark(name, ["stable-baselines3", "torch", "mujoco"])
        trials = 3 if name == "dqn_tasks" else args.trials
        options = {"trials": trials, "seed": SEEDS[name], "jobs": args.jobs}
        benchmark.record(benchmark.run(trial, PARTS[name], **options))
