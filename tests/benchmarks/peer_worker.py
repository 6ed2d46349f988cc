"""Fit one method on one saved task, in a process of its own; see peers.py.

It imports only what the method needs, as metric-learn runs on an older scikit-learn.
"""

import resource
import sys
import time
import warnings

import numpy as np


def peak_mib():
    # Not ru_maxrss, which a process inherits from the one that started it.
    with open("/proc/self/status") as status:
        return next(int(x.split()[1]) for x in status if x.startswith("VmHWM")) / 1024


def load(method, seed, k):
    """Return a function from one action's rows to a scale (d,) or projection (k, d)."""
    if method == "ncafs":
        from ncafs import NCAFSR

        return lambda X, y: NCAFSR().fit(X, y).weights_ ** 2  # as in its distance
    if method == "NCA":
        from sklearn.neighbors import NeighborhoodComponentsAnalysis

        model = NeighborhoodComponentsAnalysis(k, random_state=seed)
    else:
        from metric_learn import MLKR

        model = MLKR(n_components=k, random_state=seed)
    return lambda X, y: model.fit(X, y.astype(int)).components_


def main(method, source, target, cap):
    warnings.simplefilter("ignore")
    data = dict(np.load(source))
    X, y, actions, seed, k = (data[key] for key in ("X", "y", "actions", "seed", "k"))
    seed, k = int(seed), int(k)
    if method == "QMetric":
        from metricrl import QMetric
    else:
        fit = load(method, seed, k or 10)
        spread = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
        X = (X - X.mean(axis=0)) / spread
    before, began = peak_mib(), time.process_time()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (int(began) + 1 + int(cap),) * 2)
    if method == "QMetric":
        metric = QMetric(n_components=k or None, random_state=seed)
        metric.fit(X, y, actions=actions)
        maps = [metric.components_ if k else metric.theta_**0.5] * (actions.max() + 1)
    else:
        groups = [actions == a for a in range(actions.max() + 1)]
        maps = [fit(X[rows], y[rows]) / spread for rows in groups]
        if maps[0].ndim == 1:  # scales can be pooled over actions, which helps them
            maps = [np.mean(maps, axis=0)] * len(maps)
    seconds = time.process_time() - began
    np.savez(target, maps=maps, seconds=seconds, mib=peak_mib() - before)


if __name__ == "__main__":
    main(*sys.argv[1:])
