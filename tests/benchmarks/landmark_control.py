"""Learning from images: the logs of the chapter on landmarks, and FittedQ on frames.

Catch is learned in front of two photographs, and tested in front of seven others.
"""

import warnings

import gymnasium
from recorder import Benchmark, cells_of, flags
from sklearn.pipeline import make_pipeline

from metricrl import FittedQ, Landmarks, QMetric, evaluate_agent
from metricrl.experiment.images import photographs

METRICS = {"Q metric": make_pipeline(Landmarks(), QMetric()), "no metric": Landmarks()}
STEPS, EPISODES, GAMMA = 10_000, 100, 0.95


def catch(agent, seed):
    """Return the shares of throws that are caught. A catch pays 1, and a miss -1."""
    games = {
        name: gymnasium.make("metricrl/GloveCatch-v0", backgrounds=pictures)
        for name, pictures in zip(("seen", "unseen"), photographs(), strict=True)
    }
    learner, shares = FittedQ(METRICS[agent], gamma=GAMMA, random_state=seed), {}
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        if learner.learn(games["seen"], STEPS).n_steps_ < STEPS:
            raise KeyboardInterrupt  # learn() survives Ctrl-C, but a record must not
        for name, game in games.items():
            paid = evaluate_agent(learner, game, EPISODES, random_state=seed + 1).mean
            shares[name] = (paid + 1) / 2
    return shares


if __name__ == "__main__":
    args = flags(__doc__, ["stadium", "landmark_control"], trials=5)
    for name in args.only:
        trial, grid = catch, {"agent": list(METRICS)}
        if name == "stadium":
            trial, grid = map(cells_of(name).get, ("trial", "GRID"))
        benchmark = Benchmark(name, ["scikit-image"])
        benchmark.record(benchmark.run(trial, grid, trials=args.trials, jobs=args.jobs))
