"""FittedQ with each source of weights, on the tasks that it was developed on."""

import time
import warnings
from functools import partial
from unittest import mock

import numpy as np
from control_protocol import BOXING, CLASSIC, MINATAR, curve, final_return, make
from recorder import Benchmark, flags
from sklearn.ensemble import ExtraTreesRegressor

from metricrl import FittedQ, QMetric
from metricrl.metric.targets import rebalance
from metricrl.regression.slopes import slope_shares

SEED = 173_205
POLE, ACROBOT, CAR, LANDER = CLASSIC
BREAKOUT, _, FREEWAY = MINATAR
STEPS = {POLE: 20_000, ACROBOT: 10_000, CAR: 30_000, LANDER: 100_000}
STEPS |= {BREAKOUT: 20_000, FREEWAY: 30_000, BOXING: 30_000}
STATES = 256  # at which a rival source is shown Q; Eq. 2 costs their cube
SHIFT = 2.0  # standard deviations that are added to every distractor, in a second test


def by_objective(objective, q, X, scale):
    metric = QMetric(objective, start="ranked", max_iter=20, random_state=0)
    return metric.fit(X[:STATES], q(X[:STATES])).feature_importances_


def by_trees(q, X, scale):
    trees = ExtraTreesRegressor(30, max_features=0.3, random_state=0)
    return trees.fit(X, rebalance(q(X))).feature_importances_


# Each turns a round's Q into shares of the features. The rest of the agent is the same.
SHARES = {
    "Q metric": slope_shares,
    "Eq. 2": partial(by_objective, "entropy"),
    "alignment": partial(by_objective, "alignment"),
    "tree importance": by_trees,
    "no metric": slope_shares,  # which it ignores
}


def shifted(act):
    """Return `act`, as it sees the world once the 96 distractors have all moved."""
    return lambda state: act(np.r_[state[:-96], state[-96:] + SHIFT])


def train(world, agent, steps, seed, gamma=0.99):
    """Return the agent, and what every record notes of its learning."""
    metric, began = None if agent == "no metric" else QMetric(), time.process_time()
    learner = FittedQ(metric, gamma=gamma, random_state=seed)
    source = mock.patch("metricrl.control.round.slope_shares", SHARES[agent])
    with source, warnings.catch_warnings(record=True, action="always") as caught:
        learner.learn(world, steps)
    if learner.n_steps_ < steps:
        raise KeyboardInterrupt  # learn() survives Ctrl-C, but a record must not
    episodes = ([e[k] for e in learner.learning_curve_] for k in ("step", "return"))
    return learner, {
        "seconds": time.process_time() - began,
        "unsettled": any("not settled" in str(w.message) for w in caught),
        **curve(*episodes, steps),
    }


def trial(env, kind, agent, seed):
    world = make(env, kind)
    learner, row = train(world, agent, STEPS[env], seed)
    episodes = 50 if env == BREAKOUT else 10
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        row = {"final": final_return(learner.act, world, seed, episodes)} | row
        if env in CLASSIC:
            row["shifted"] = final_return(shifted(learner.act), world, seed)
    if learner.metric_ is not None:
        shares = learner.metric_.feature_importances_
        real = shares[:-96] if env in CLASSIC else shares.reshape(100, -1)[:, :-4]
        row["real_share"] = real.sum()
    return row


def weights(env, seed):
    """The mean weights of one run's last five rounds."""
    gamma = 0.95 if env == BOXING else 0.99
    learner, _ = train(make(env, "none"), "Q metric", STEPS[env], seed, gamma)
    last = [row["metric"].feature_importances_ for row in learner.history_[-5:]]
    found = enumerate(np.mean(last, axis=0))
    return [{"kind": "none", "feature": i, "weight": weight} for i, weight in found]


PACKAGES = ["Box2D", "MinAtar", "ale-py"]
CONTROL = Benchmark("control", PACKAGES)
WEIGHTS = Benchmark("control_weights", PACKAGES)

if __name__ == "__main__":
    args = flags(__doc__, ["control", "weights"], trials=5)
    options, noise = {"seed": SEED, "jobs": args.jobs}, {"kind": ["noise"]}
    if "control" in args.only:
        grids = [
            {"env": [LANDER, BREAKOUT], **noise, "agent": ["Q metric", "no metric"]},
            {"env": [POLE, ACROBOT, CAR], **noise, "agent": list(SHARES)},
        ]
        CONTROL.record(CONTROL.run(trial, grids, trials=args.trials, **options))
    if "weights" in args.only:
        grid = {"env": [FREEWAY, BOXING]}
        WEIGHTS.record(WEIGHTS.run(weights, grid, trials=1, **options))
