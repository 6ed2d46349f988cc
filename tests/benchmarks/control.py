"""FittedQ with each metric, on the tasks that it was developed on."""

import time
import warnings

import numpy as np
from control_protocol import BOXING, CLASSIC, MINATAR, curve, final_return, make
from recorder import Benchmark, flags
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from metricrl import FittedQ, QMetric

SEED = 173_205
POLE, ACROBOT, CAR, LANDER = CLASSIC
BREAKOUT, _, FREEWAY = MINATAR
STEPS = {POLE: 20_000, ACROBOT: 10_000, CAR: 30_000, LANDER: 100_000}
STEPS |= {BREAKOUT: 20_000, FREEWAY: 30_000, BOXING: 30_000}
SHIFT = 2.0  # standard deviations that are added to every distractor, in a second test


TREES = ExtraTreesRegressor(30, max_features=0.3)
METRICS = {
    "Q metric": QMetric(),
    "Eq. 2": QMetric("entropy", eta="paper", start="ranked", max_iter=20),
    "alignment": QMetric("alignment", start="ranked", max_iter=20),
    "tree importance": make_pipeline(StandardScaler(), SelectFromModel(TREES)),
    "no metric": None,
}


def shifted(act):
    """Return `act`, as it sees the world once the 96 distractors have all moved."""
    return lambda state: act(np.r_[state[:-96], state[-96:] + SHIFT])


def train(world, agent, steps, seed, gamma=0.99):
    """Return the agent, and what every record notes of its learning."""
    learner = FittedQ(METRICS[agent], gamma=gamma, random_state=seed)
    began = time.process_time()
    with warnings.catch_warnings(record=True, action="always") as caught:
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
    if isinstance(learner.metric_, QMetric):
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
            {"env": [POLE, ACROBOT, CAR], **noise, "agent": list(METRICS)},
        ]
        CONTROL.record(CONTROL.run(trial, grids, trials=args.trials, **options))
    if "weights" in args.only:
        grid = {"env": [FREEWAY, BOXING]}
        WEIGHTS.record(WEIGHTS.run(weights, grid, trials=1, **options))
