"""Does the `gain_` of a short run forecast the metric's lead in return?

The tasks, the budgets, the seeds and the rule were committed before any of this ran.
Do not tune on these: replace them if a result ever changes the code.

The forecast is `metric_.gain_` after a quarter of the steps, in a run of its own, as a
mean over the seeds. The rule says "it helps" if that is at least `THRESHOLD`. It does
help if the 95% interval of its lead over the same agent with no metric is above 0.
We also report Spearman's correlation between the forecast and the lead, as a share of
the way from random play to the best seed of either agent.

It needs highway-env and flappy-bird-gymnasium.
"""

import warnings
from copy import deepcopy

import gymnasium
from control_protocol import final_return, make, train
from gymnasium.wrappers import FrameStackObservation
from recorder import Benchmark, flags

SEED, THRESHOLD = 118_403, 0.1
#: The steps, the episodes that score a policy, and whether we developed any version of
#: the agent on the task. We add nothing to any of them.
TASKS = {
    "CartPole-v1": (4000, 10, True),
    "Acrobot-v1": (6000, 10, True),
    "MountainCar-v0": (6000, 10, True),
    "MiniGrid-Dynamic-Obstacles-Random-6x6-v0": (6000, 30, True),
    "MiniGrid-DoorKey-5x5-v0": (6000, 10, True),
    "MiniGrid-LavaGapS5-v0": (6000, 20, False),
    "MiniGrid-Empty-Random-6x6-v0": (4000, 20, False),
    "MinAtar/Breakout-v1": (6000, 30, True),
    "MinAtar/Asterix-v1": (6000, 30, False),
    "ALE/Boxing-v5": (6000, 2, True),
    "FlappyBird-v0": (6000, 20, True),
    "highway-fast-v0": (400, 5, False),  # a step takes a thousand times CartPole's
}
#: Where one view hides part of the state, the agent also sees the view before.
STACKED = ["DoorKey", "LavaGap", "Empty"]


def world_of(env):
    if env.startswith("ALE"):
        return gymnasium.make(f"ale_py:{env}", obs_type="ram")
    if env.startswith("Flappy"):
        name = f"flappy_bird_gymnasium:{env}"
        return gymnasium.make(name, use_lidar=False, max_episode_steps=1000)
    if env.startswith("highway"):
        return gymnasium.make(f"highway_env:{env}")
    world = make(env, "none")
    if env.startswith("MinAtar"):
        return gymnasium.wrappers.TimeLimit(world, 1000)
    stacked = any(name in env for name in STACKED)
    return FrameStackObservation(world, 2) if stacked else world


def trial(env, seed):
    steps, episodes, developed = TASKS[env]
    world = world_of(env)
    short, _ = train(world, "Q metric", steps // 4, seed + 1)
    actions = deepcopy(world.action_space)  # highway-env makes a new one at each reset
    actions.seed(seed)
    players = {"random": lambda _: actions.sample()}
    for agent in ("Q metric", "no metric"):
        players[agent] = train(world, agent, steps, seed)[0].act
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        row = {
            k: final_return(act, world, seed, episodes) for k, act in players.items()
        }
    return row | {
        "gain": short.metric_.gain_,
        "steps": steps,
        "features": short.n_features_in_,
        "developed": developed,
    }


PACKAGES = ["minigrid", "MinAtar", "ale-py", "flappy-bird-gymnasium", "highway-env"]
FORECAST = Benchmark("forecast", PACKAGES)

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    options = {"trials": args.trials, "seed": SEED, "jobs": args.jobs}
    FORECAST.record(FORECAST.run(trial, {"env": list(TASKS)}, **options))
