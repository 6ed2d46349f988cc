"""The frozen agent on three environments that played no part in making it.

The list, the budgets and the seeds were committed before any agent ran on them. Do not
tune on these: replace them if a result ever changes the code. Reacher needs MuJoCo.
"""

import warnings

import control
import gymnasium
import numpy as np
from control_protocol import final_return
from gymnasium import wrappers
from recorder import Benchmark, flags

from metricrl import AddDistractors, LandmarkObservation, Landmarks

SEED, STEPS = 141_421, 10_000
EPISODES = {"Blackjack-v1": 3000, "Reacher-v5": 30, "ALE/Kaboom-v5": 5}
FRAMES = 500  # of random play, for the landmarks; they count among the steps


def make(env, seed):
    """Return the environment, and the steps that are left for the agent."""
    if env == "Blackjack-v1":
        hand = wrappers.TransformObservation(
            gymnasium.make(env), np.float32, gymnasium.spaces.Box(0, 32, (3,))
        )
        return AddDistractors(hand, 96), STEPS
    if env == "Reacher-v5":
        arm = gymnasium.make(env)
        gentle = (np.float32(list(np.ndindex(3, 3))) - 1) / 10  # of the most torque
        nine = gentle.__getitem__, gymnasium.spaces.Discrete(9)
        return AddDistractors(wrappers.TransformAction(arm, *nine), 96), STEPS
    game = wrappers.TransformObservation(
        gymnasium.make(f"ale_py:{env}", max_episode_steps=500),
        lambda screen: screen[::2, ::2],
        gymnasium.spaces.Box(0, 255, (105, 80, 3), np.uint8),
    )
    frames = [game.reset(seed=seed)[0]]
    for action in np.random.default_rng(seed).integers(4, size=FRAMES):
        frame, _, terminated, truncated, _ = game.step(action)
        frames.append(game.reset()[0] if terminated or truncated else frame)
    landmarks = Landmarks(random_state=seed).fit(frames)
    return LandmarkObservation(game, landmarks), STEPS - FRAMES


def trial(env, agent, seed):
    (world, steps), episodes = make(env, seed), EPISODES[env]
    if agent == "random":
        world.action_space.seed(seed)
        act, row = lambda _: world.action_space.sample(), {}
    else:
        learner, row = control.train(world, agent, steps, seed)
        act = learner.act
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        return {"final": final_return(act, world, seed, episodes)} | row


UNSEEN = Benchmark("unseen", ["ale-py", "mujoco"])

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grid = {"env": list(EPISODES), "agent": ["Q metric", "no metric", "random"]}
    rows = UNSEEN.run(trial, grid, trials=args.trials, seed=SEED, jobs=args.jobs)
    UNSEEN.record(rows)
