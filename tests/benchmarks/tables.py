"""The time and memory of from_log, on a CSV of 50 columns (Linux).

Each size runs in a process of its own, so that the peak memory is its own.
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from recorder import Benchmark, flags

from metricrl import from_log

SEED = 271_828


def draw(rows, seed):
    """Forty numbers, seven labels, a date, the action and the reward."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame(rng.normal(size=(rows, 40)).round(3)).add_prefix("x")
    for column in range(7):
        log[f"label {column}"] = rng.choice(list("abcde"), rows)
    days = pd.to_timedelta(rng.integers(365, size=rows), "D")
    log["date"] = pd.Timestamp("2024-01-01") + days
    log["action"] = rng.integers(2, size=rows)
    effect = np.sign(log.x0) + (log["label 0"] == "a") - 0.2
    log["reward"] = log.x1 + log.action * effect + rng.normal(size=rows)
    log["x2"] = log.x2.mask(rng.random(rows) < 0.1)
    return log


def measure(path, seed):
    began = time.process_time()
    found = from_log(path, random_state=seed)
    return {
        "seconds": time.process_time() - began,
        "gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "switch": "switch to" in found.comparison.verdict,
    }


def trial(rows, seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        draw(rows, seed).to_csv(path, index=False)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(measure, path, seed).result()


TABLES = Benchmark("tables", ["pandas", "skrub"])

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grid = {"rows": [10_000, 100_000]}
    TABLES.record(TABLES.run(trial, grid, trials=args.trials, seed=SEED, jobs=1))
