"""How the default QMetric and the policies scale. Linux only."""

import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from peer_worker import peak_mib
from recorder import Benchmark
from threadpoolctl import threadpool_limits

from metricrl import KernelPolicy, NeighborPolicy, QMetric
from metricrl.experiment.tasks import rule_task

SEED = 120_205


def fit(n, d, seed):
    task = rule_task("xor", seed, n, d)
    began = time.process_time()
    metric = QMetric(random_state=seed).fit(task.X, task.y, actions=task.actions)
    seconds = time.process_time() - began
    real = metric.feature_importances_[:2]
    found = bool(real.min() > 0.2 and real.sum() > 0.9)
    return {"what": "fit", "n": n, "d": d, "seconds": seconds, "found": found}


def kernel_policy(n):
    task = rule_task("xor", SEED, n, 100)
    began = time.process_time()
    policy = KernelPolicy(QMetric(), random_state=0)
    score = task.success(policy)
    policy.predict(task.X)
    seconds = time.process_time() - began
    return {"what": "kernel policy", "n": n, "seconds": seconds, "score": score}


def predict_many(d):
    X, fresh = np.random.default_rng(SEED).uniform(-1, 1, (2, 100_000, d))
    policy = NeighborPolicy(n_neighbors=5).fit(
        X, X[:, 0], actions=np.arange(len(X)) % 2
    )
    began = time.process_time()
    policy.predict(fresh[:5000])
    return {
        "what": "predict",
        "n": len(X),
        "d": d,
        "seconds": time.process_time() - began,
    }


def measured(name, arguments):
    with threadpool_limits(1):
        return globals()[name](*arguments) | {"mib": peak_mib()}


def in_a_fresh_process(name, arguments):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(measured, name, arguments).result()


SCALING = Benchmark("scaling")

if __name__ == "__main__":
    sizes = [(10**4, 100), (10**5, 100), (1000, 1000), (1000, 10**4)]
    calls = [("fit", [n, d, SEED + draw]) for draw in range(5) for n, d in sizes]
    calls += [("kernel_policy", [10**6]), ("predict_many", [100])]
    measure = SCALING.saving(in_a_fresh_process)
    SCALING.record([measure(name=name, arguments=given) for name, given in calls])
