"""Time, memory and score of the default QMetric and its peers, on one thread each.

Linux only. Times are processor seconds. `make benchmark` makes metric-learn's
environment.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from recorder import Benchmark, flags

from metricrl import NeighborPolicy
from metricrl.experiment.tasks import make_task, rule_task

HERE = Path(__file__).parent
OLD_PYTHON = HERE.parents[1] / ".envs" / "metric-learn" / "bin" / "python"
TASKS = ["xor", "rotated_xor"]  # on the larger tasks, several peers run for minutes
METHODS = ["QMetric", "ncafs", "NCA", "MLKR"]
CAP = 15  # seconds
SEED = 434_294
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def score(data, maps, k, seed):
    q = []
    for action, found in enumerate(maps):
        rows = data.actions == action
        X, fresh = (
            S * found if found.ndim == 1 else S @ found.T
            for S in (data.X[rows], data.X_test)
        )
        policy = NeighborPolicy(n_neighbors=k, random_state=seed)
        q.append(
            policy.fit(X, data.y[rows], actions=data.actions[rows]).q_values(fresh)
        )
    ties = 1e-9 * np.random.default_rng(seed).random((len(data.best), len(maps)))
    return float(np.mean((np.hstack(q) + ties).argmax(axis=1) == data.best))


def run(task, method, seed):
    data = rule_task("xor", seed, 1000) if task == "xor_1000" else make_task(task, seed)
    python = OLD_PYTHON if method == "MLKR" else sys.executable
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "task.npz"), Path(folder, "fit.npz")
        k = 2 if task == "rotated_xor" else 0
        np.savez(source, X=data.X, y=data.y, actions=data.actions, seed=seed, k=k)
        command = [python, HERE / "peer_worker.py", method, source, target, str(CAP)]
        done = subprocess.run(
            command, env=os.environ | ONE_THREAD, capture_output=True, text=True
        )
        if -done.returncode in (signal.SIGXCPU, signal.SIGKILL):
            return {"status": f"over {CAP} s"}
        if done.returncode:
            return {"status": "failed", "error": done.stderr.splitlines()[-1][:120]}
        fit = dict(np.load(target))
    return {
        "status": "ok",
        "seconds": float(fit["seconds"]),
        "mib": float(fit["mib"]),
        "score": score(data, fit["maps"], 5, seed),
    }


PEERS = Benchmark("peers", ["ncafs"])

if __name__ == "__main__":
    ask = "import metric_learn as m, sklearn as s; print(m.__version__, s.__version__)"
    theirs, beneath = subprocess.check_output(
        [OLD_PYTHON, "-c", ask], text=True
    ).split()
    grids = [
        {"task": ["xor_1000"], "method": METHODS[:2]},
        {"task": TASKS, "method": METHODS},
    ]
    rows = PEERS.run(run, grids, trials=5, seed=SEED, jobs=flags(__doc__).jobs)
    PEERS.record(rows, {"metric-learn": f"{theirs} on scikit-learn {beneath}"})
