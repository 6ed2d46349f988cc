"""Learning from images: the logs of the chapter on landmarks, and FittedQ on frames.

Catch is learned in front of two photographs, and tested in front of seven others.
CartPole is seen only as Gymnasium draws it, in 400 x 600 pixels.
"""

import os
import warnings

import gymnasium
from gymnasium.wrappers import AddRenderObservation
from recorder import Benchmark, cells_of, flags
from sklearn.pipeline import make_pipeline

from metricrl import FittedQ, Landmarks, QMetric, evaluate_agent
from metricrl.experiment.images import photographs

METRICS = {"Q metric": make_pipeline(Landmarks(), QMetric()), "no metric": Landmarks()}


def returns(agent, worlds, steps, gamma, episodes, seed):
    """Learn in the first of some worlds, and return the mean return in each."""
    learner = FittedQ(METRICS[agent], gamma=gamma, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        if learner.learn(worlds[0], steps).n_steps_ < steps:
            raise KeyboardInterrupt  # learn() survives Ctrl-C, but a record must not
        return [
            evaluate_agent(learner, world, episodes, random_state=seed + 1).mean
            for world in worlds
        ]


def catch(agent, seed):
    """Return the shares of throws that are caught. A catch pays 1, and a miss -1."""
    name = "metricrl/GloveCatch-v0"
    games = [gymnasium.make(name, backgrounds=each) for each in photographs()]
    seen, unseen = returns(agent, games, 10_000, 0.95, 100, seed)
    return {"seen": (seen + 1) / 2, "unseen": (unseen + 1) / 2}


def cartpole(agent, seed):
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
    game = AddRenderObservation(gymnasium.make("CartPole-v1", render_mode="rgb_array"))
    return {"final": returns(agent, [game], 5000, 0.99, 3, seed)[0]}


TRIALS = {"landmark_control": catch, "landmark_cartpole": cartpole}

if __name__ == "__main__":
    args = flags(__doc__, ["stadium", *TRIALS], trials=5)
    for name in args.only:
        benchmark = Benchmark(name, ["scikit-image", "pygame-ce"])
        if name in TRIALS:
            trial, grid = TRIALS[name], {"agent": list(METRICS)}
        else:
            trial, grid = map(cells_of(name).get, ("trial", "GRID"))
        benchmark.record(benchmark.run(trial, grid, trials=args.trials, jobs=args.jobs))
