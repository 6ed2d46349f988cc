"""The book's tasks and rivals, and a runner of seeded trials."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from joblib import Parallel, delayed, wrap_non_picklable_objects
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ..threads import one_thread
from ..validation import Seed, check_count, draw_seed

Row: TypeAlias = dict[str, Any]
Trial: TypeAlias = Callable[..., Row | list[Row]]


def _run_one(trial: Trial, setting: Row, index: int, seed: int) -> list[Row]:
    own_seed = int(np.random.SeedSequence([seed, index]).generate_state(1)[0] >> 1)
    # The order of a threaded sum depends on the threads, so every trial gets one.
    with one_thread(), threadpool_limits(1, "openmp"):
        result = trial(**setting, seed=own_seed)
    rows = [result] if isinstance(result, dict) else result
    return [{**setting, "trial": index, **row} for row in rows]


def run_trials(
    trial: Trial,
    grid: Mapping[str, Iterable[Any]],
    *,
    trials: int,
    seed: Seed = 0,
    jobs: int = -1,
    progress: bool = False,
) -> list[Row]:
    """Run a function for every combination of settings, several times each.

    Trial i gets the same seed under every setting, so settings are compared on
    the same data, and the first trials of a long run equal those of a short one.
    The rows do not depend on the number of workers or on joblib's back end.

    Parameters
    ----------
    trial : callable
        ``trial(**setting, seed=int)`` returns a dict of results, or a list of them.
    grid : mapping of str to iterable
        The values that each keyword of `trial` takes.
    trials : int
        Repeats of each combination.
    seed : int, Generator, RandomState or None, default=0
        The source of the trials' seeds.
    jobs : int, default=-1
        joblib's ``n_jobs``; -1 is every core.
    progress : bool, default=False
        Show a progress bar.

    Returns
    -------
    list of dict
        The setting, ``"trial"`` and the results: ready for ``pandas.DataFrame``.
    """
    check_count(trials, "trials")
    root = draw_seed(seed)
    trial = wrap_non_picklable_objects(trial, keep_wrapper=False)  # lambdas, say
    calls = [
        delayed(_run_one)(trial, dict(zip(grid, values, strict=True)), index, root)
        for values in itertools.product(*grid.values())
        for index in range(trials)
    ]
    # Workers that are our own threads may each swap the warning filters.
    with warnings.catch_warnings():
        results = Parallel(jobs)(tqdm(calls, disable=not progress, unit="trial"))
    return [row for rows in results for row in rows]
