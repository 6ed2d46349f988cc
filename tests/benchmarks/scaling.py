"""How the default QMetric, a policy and the runner scale. Linux only; run it alone."""

import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from peer_worker import peak_mib
from recorder import REPORT_SEED, Benchmark
from threadpoolctl import threadpool_limits

from metricrl import KernelPolicy, NeighborPolicy, QMetric
from metricrl.experiment.tasks import rule_task
from metricrl.figure2 import run_figure2
from metricrl.kernel import neighbor_gram
from metricrl.objectives import neighbors
from metricrl.problem import Block, Problem, cut
from metricrl.validation import check_new_states


def best_of(function, number):
    times = timeit.repeat(function, timer=time.process_time, number=number, repeat=7)
    return min(times) / number


def fit(n, d, seed):
    task = rule_task("xor", seed, n, d)
    began = time.process_time()
    metric = QMetric(random_state=seed).fit(task.X, task.y, actions=task.actions)
    seconds = time.process_time() - began
    real = metric.feature_importances_[:2]
    found = bool(real.min() > 0.2 and real.sum() > 0.9)
    return {"what": "fit", "n": n, "d": d, "seconds": seconds, "found": found}


def kernel_policy(n):
    task = rule_task("xor", REPORT_SEED, n, 100)
    began = time.process_time()
    policy = KernelPolicy(QMetric(), random_state=0)
    score = task.success(policy)
    policy.predict(task.X)
    seconds = time.process_time() - began
    return {"what": "kernel policy", "n": n, "seconds": seconds, "score": score}


def evaluation(d):
    task, rng = rule_task("xor", REPORT_SEED, 1000, d), np.random.default_rng(0)
    X, Y = np.float32(task.X), np.float32(np.c_[task.y, np.ones(1000)])
    blocks = [Block(X[rows], Y[rows], 1) for rows in cut(np.arange(1000), 256, rng)]
    problem = Problem(blocks, neighbors, neighbor_gram)
    states = [(block.X, block.X * np.float32(1 / d)) for block in problem.blocks]

    def floor():
        for X, Z in states:
            K = X @ Z.T
            np.exp(K, out=K) @ X

    seconds = best_of(partial(problem.evaluate, np.full(d, 1 / d)), 30)
    return {
        "what": "evaluation",
        "d": d,
        "seconds": seconds,
        "base": best_of(floor, 30),
    }


def predict_many(d):
    X, fresh = np.random.default_rng(REPORT_SEED).uniform(-1, 1, (2, 100_000, d))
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


def predict_one():
    task = rule_task("xor", REPORT_SEED, 1000)
    policy = NeighborPolicy(QMetric(), n_neighbors=5, random_state=0)
    policy.fit(task.X, task.y, actions=task.actions)
    state = task.X_test[:1]
    checks = best_of(partial(check_new_states, policy, state), 500)
    whole = best_of(partial(policy.predict, state), 500)
    return {"what": "checks", "seconds": checks, "base": whole}


def workers():
    seconds, rows = [], []
    for jobs in (1, 2):
        run_figure2([1], trials=2, jobs=jobs)  # start the workers
        began = time.perf_counter()
        rows.append(run_figure2([50], trials=12, seed=REPORT_SEED, jobs=jobs))
        seconds.append(time.perf_counter() - began)
    same = rows[0] == rows[1]
    return {"what": "workers", "seconds": seconds[1], "base": seconds[0], "found": same}


def measured(name, arguments):
    with threadpool_limits(1):
        return globals()[name](*arguments) | {"mib": peak_mib()}


def in_a_fresh_process(name, arguments):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(measured, name, arguments).result()


SCALING = Benchmark("scaling")

if __name__ == "__main__":
    calls = [("evaluation", [d]) for d in (10, 100, 1000)]
    for n, d in [(10**4, 100), (10**5, 100), (1000, 1000), (1000, 10**4)]:
        calls += [("fit", [n, d, REPORT_SEED + draw]) for draw in range(3)]
    calls += [("kernel_policy", [n]) for n in (10**5, 10**6)]
    calls += [("predict_many", [2]), ("predict_many", [100]), ("predict_one", [])]
    measure = SCALING.saving(in_a_fresh_process)
    rows = [measure(name=name, arguments=arguments) for name, arguments in calls]
    SCALING.record([*rows, SCALING.saving(workers)()])
