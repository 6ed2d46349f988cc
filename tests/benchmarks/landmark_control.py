"""FittedQ behind LandmarkObservation, on our game of catch.

The landmarks and the agent see two photographs, and are tested on seven others.
"""

import warnings

import control
import gymnasium
from control_protocol import final_return
from recorder import Benchmark, flags

from metricrl import LandmarkObservation, Landmarks
from metricrl.experiment.images import photographs

STEPS, EPISODES, GAMMA = 10_000, 200, 0.95
FRAMES = 1000  # of random play, for the landmarks; they count among the steps


def make(backgrounds):
    return gymnasium.make("metricrl/GloveCatch-v0", backgrounds=backgrounds)


def random_frames(env, seed):
    env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(FRAMES):
        frame, _, terminated, truncated, _ = env.step(env.action_space.sample())
        yield frame
        if terminated or truncated:
            env.reset()


def trial(agent, seed):
    """Return the shares of throws that are caught. A catch pays 1, and a miss -1."""
    seen, unseen = photographs()
    landmarks = Landmarks(random_state=seed).fit(list(random_frames(make(seen), seed)))
    env, fresh = (LandmarkObservation(make(b), landmarks) for b in (seen, unseen))
    learner, row = control.train(env, agent, STEPS - FRAMES, seed, GAMMA)
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        return {
            name: (final_return(learner.act, world, seed, EPISODES) + 1) / 2
            for name, world in {"seen": env, "unseen": fresh}.items()
        } | {"seconds": row["seconds"]}


CATCH = Benchmark("landmark_control", ["scikit-image"])

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grid = {"agent": ["Q metric", "no metric"]}
    CATCH.record(CATCH.run(trial, grid, trials=args.trials, jobs=args.jobs))
