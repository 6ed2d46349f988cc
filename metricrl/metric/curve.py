"""The validation curve: how well each metric along a path predicts held-out Q."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from joblib import Parallel, delayed

from ..regression.log import Log
from ..regression.nystrom import Setting, at_width
from ..regression.tuning import CLEAR, FOLDS, Folds
from ..stats import z_score
from ..validation import Array

JUDGE_CENTRES = 100  # of the small regression that judges a metric
RIDGES = (0.003, 0.1, 2.0, 30.0)  # which it tries
FIRST_ROWS = 3000  # on which a path is judged, before any more
SLACK_NATS = 1.5  # of likelihood that a simpler metric may give up
SLACK_SHARE = 0.005  # and of the best metric's gain

#: From a log to the metrics that are to be judged, the simplest last.
Path: TypeAlias = Callable[[Log, np.random.Generator], Iterator[Array]]


class Curve(NamedTuple):
    """What held-out rows say of the metrics at a path's stops."""

    folds: Folds
    metrics: list[Array]  #: At each stop, one for each fold. Stop 0 is equal weights.
    errors: Array  #: Mean squared, at each stop and ridge.
    z: float  #: How surely the best of them beats each action's mean.

    @property
    def variance(self) -> float:
        """The error of each action's mean, on the same rows."""
        return float((self.folds.Y**2).sum(axis=1).mean())

    @property
    def chosen_stop(self) -> int:
        """The last stop that is as good as any."""
        return self.last_as_good(self.errors.min(axis=1))

    @property
    def best_ridge(self) -> float:
        """The ridge that suits that stop."""
        return RIDGES[self.errors[self.chosen_stop].argmin()]

    def last_as_good(self, errors: Array) -> int:
        """Return the place of the last of some errors that is `as_good` as any."""
        return int(np.flatnonzero(self.as_good(errors, errors.min()))[-1])

    def as_good(self, error: Array, least: float) -> Array:
        """Say whether an error is within the slack of the least.

        Under Gaussian noise, n errors cost n / 2 times the log of their mean in nats.
        """
        n = len(self.folds.Y)
        gain = max(self.variance - least, 0)
        return error <= least * np.exp(2 * SLACK_NATS / n) + SLACK_SHARE * gain


def validate(
    log: Log, path: Path, rng: np.random.Generator, give_up_below: float = -np.inf
) -> Curve:
    """Draw a path's curve on ever more rows, for as long as its gain is unclear.

    That is one fold of a growing sample and, last, every fold of the whole log. The
    last is skipped if one fold of it has a z-score under `give_up_below`.
    """
    for sample in log.growing(FIRST_ROWS, rng):
        curve = _draw(Folds(sample, JUDGE_CENTRES, rng, count=1), path, rng)
        if curve.z > CLEAR:
            return curve
    if curve.z < give_up_below:
        return curve
    return _draw(Folds(log, JUDGE_CENTRES, rng, FOLDS), path, rng)


def _draw(folds: Folds, path: Path, rng: np.random.Generator) -> Curve:
    """Follow the path on each fold's training rows, and judge it on the others."""

    def follow(train: Log, rng: np.random.Generator) -> list[Array]:
        metrics = [np.ones(train.Z.shape[1]), *path(train, rng)]
        return [at_width(metric, train.Z, Setting().width) for metric in metrics]

    with Parallel(-1, require="sharedmem") as threads:  # NumPy releases the interpreter
        streams = rng.spawn(len(folds.train))
        by_fold = threads(map(delayed(follow), folds.train, streams))
        by_stop = [np.array(stop) for stop in zip(*by_fold, strict=True)]
        misses = np.array(threads(delayed(_misses)(folds, m, RIDGES) for m in by_stop))
    errors = misses.mean(axis=2)
    best_misses = misses.reshape(errors.size, -1)[errors.argmin()]
    gains = (folds.Y**2).sum(axis=1) - best_misses
    return Curve(
        folds=folds, metrics=by_stop, errors=errors, z=z_score(gains, folds.groups)
    )


def _misses(folds: Folds, metrics: Array, ridges: tuple[float, ...]) -> Array:
    """Return each held-out row's squared error at r ridges, (r, n)."""
    return ((folds.forecast(metrics, ridges) - folds.Y) ** 2).sum(axis=2)


def heaviest(thetas: Array, k: int) -> Array:
    """Give 0 to all but the k largest weights along the last axis."""
    ranks = np.argsort(-thetas, kind="stable").argsort()
    return thetas * (ranks < k)


def fewest(curve: Curve) -> int:
    """Find, by bisection, how many features the best stop cannot do without."""
    thetas, least = curve.metrics[curve.chosen_stop], curve.errors.min()
    too_few, enough = 0, int(np.count_nonzero(thetas[0]))
    while enough - too_few > 1:
        k = (too_few + enough) // 2
        error = _misses(curve.folds, heaviest(thetas, k), (curve.best_ridge,)).mean()
        if curve.as_good(error, least):
            enough = k
        else:
            too_few = k
        least = min(least, error)
    return enough
