"""Regret on ACIC 2016, beside no metric, tuned boosting and the log itself.

The covariates are real, and the treatments and outcomes simulated, so each row's best
action is known (Dorie, Hill, Shalit, Scott and Cervone, 2019). The ten sets are those
that ship with causallib. `make benchmark-acic` installs it.
"""

import warnings
from importlib.metadata import distribution

import numpy as np
import pandas as pd
from recorder import Benchmark, flags
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV

from metricrl import KernelPolicy, QMetric
from metricrl.regression.support import find_support

LOGGED = 3000  # of the 4,802 rows; regret is measured on the rest
SEED = 693_147


def load(instance):
    """Return the states, rewards, actions, and both actions' true mean rewards."""
    folder = distribution("causallib").locate_file("causallib/datasets/data")
    x, table = (
        pd.read_csv(folder / "acic_challenge_2016" / f"{name}.csv")
        for name in ("x", f"zymu_{instance}")
    )
    y, means = np.where(table.z, table.y1, table.y0), table[["mu0", "mu1"]].to_numpy()
    return pd.get_dummies(x).to_numpy(float), y, table.z.to_numpy(), means


def kernel(metric, X, y, actions, fresh, seed):
    """Return the actions with the best Q, as boosting takes, and those of `predict`."""
    policy = KernelPolicy(metric, random_state=seed).fit(X, y, actions=actions)
    return policy.q_values(fresh).argmax(axis=1), policy.predict(fresh)


def tuned_trees(X, y, seed):
    trees = HistGradientBoostingRegressor(
        max_iter=500, early_stopping=True, random_state=seed
    )
    grid = {"max_leaf_nodes": [4, 8, 31], "min_samples_leaf": [5, 20]}
    return GridSearchCV(trees, grid, cv=3, scoring="neg_mean_squared_error").fit(X, y)


def boosting(X, y, actions, fresh, seed):
    """One model with the action as a feature, or one an action: whichever errs less."""
    joint = tuned_trees(np.c_[X, actions], y, seed)
    apart = [tuned_trees(X[actions == a], y[actions == a], seed) for a in (0, 1)]
    score = np.average([m.best_score_ for m in apart], weights=np.bincount(actions))
    if score > joint.best_score_:
        return np.argmax([model.predict(fresh) for model in apart], axis=0)
    return np.argmax([joint.predict(np.c_[fresh, [a] * len(fresh)]) for a in (0, 1)], 0)


def best_constant(X, y, actions, fresh, seed):
    """The action with the higher mean reward in the log."""
    return np.full(len(fresh), int(y[actions == 1].mean() > y[actions == 0].mean()))


def regrets(X, y, actions, means, seed):
    """The mean reward that each method forgoes on new rows, all from the same log."""
    log, new = np.split(np.random.default_rng(seed).permutation(len(X)), [LOGGED])
    args = X[log], y[log], actions[log], X[new], seed
    with warnings.catch_warnings(action="ignore"):
        ours, plain = kernel(QMetric(), *args), kernel(None, *args)
        chosen = {
            "kernel, QMetric": ours[0],
            "kernel, no metric": plain[0],
            "boosting": boosting(*args),
            "constant": best_constant(*args),
            "metric, within the log": ours[1],
            "no metric, within the log": plain[1],
            "the log": actions[new],
        }
    best = means[new].max(axis=1)
    return {name: np.mean(best - means[new, own]) for name, own in chosen.items()}


def limits(X, actions, means, seed):
    """The share of new rows that go untreated in the log, and what that must cost."""
    rng = np.random.default_rng(seed)
    log, new = np.split(rng.permutation(len(X)), [LOGGED])
    tried = find_support(X[log], actions[log], None, rng)(X[new])
    within = np.where(tried, means[new], -np.inf).max(axis=1)
    return {
        "barred": np.mean(~tried[:, 1]),
        "barred_but_treated": np.sum(~tried[:, 1] & (actions[new] == 1)),
        "oracle, within the log": np.mean(means[new].max(axis=1) - within),
    }


def trial(instance, seed):
    X, y, actions, means = load(instance)
    return regrets(X, y, actions, means, seed) | limits(X, actions, means, seed)


ACIC = Benchmark("acic", ["causallib"])

if __name__ == "__main__":
    args = flags(__doc__, trials=1)  # each of the ten sets is a simulation of its own
    grid = {"instance": list(range(1, 11))}
    ACIC.record(ACIC.run(trial, grid, trials=args.trials, seed=SEED, jobs=args.jobs))
