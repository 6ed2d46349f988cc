"""Means with their 95% intervals, and the folds and z-scores of held-out tests."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import t as student

from .validation import Array


class Estimate(NamedTuple):
    """A mean and its 95% interval. Formats as "0.98 [0.96, 0.99]"."""

    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        mean, low, high = (format(value, spec or "z.2f") for value in self)
        return f"{mean} [{low}, {high}]"


def interval(
    values: ArrayLike, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Estimate:
    r"""Return the mean of `values`, shape (n,), with Student's 95% interval.

    .. math:: \bar v \pm t_{n-1} \, s / \sqrt n

    Here s is their standard deviation. One value has no spread to measure, so its
    interval is infinite. `bounds` are the least and the most that a value can be, such
    as (0, 1) for a share. The interval is cut to them, which loses no coverage.
    """
    sample = np.asarray(values, dtype=float)
    if sample.ndim != 1 or not len(sample):
        raise ValueError(f"values must have shape (n,), n > 0; got {sample.shape}.")
    low, high = bounds
    if (sample < low).any() or (sample > high).any():
        raise ValueError(f"values must lie within the bounds, {low} to {high}.")
    mean, width = float(sample.mean()), margin(sample, np.arange(len(sample)))
    return Estimate(mean, max(mean - width, float(low)), min(mean + width, float(high)))


def margin(values: Array, groups: Array, extra: float = 0.0) -> float:
    """Return half the 95% interval of a mean, if only the groups are independent.

    The variance is the jackknife's, which leaves out each group in turn, plus `extra`.
    For the degrees of freedom, groups of sizes m count as (sum m)^2 / sum m^2 equal
    ones. `groups` numbers them from 0.
    """
    sizes, n = np.bincount(groups), len(values)
    if len(sizes) == 1:
        return np.inf
    shifts = np.bincount(groups, values - values.mean()) / (n - sizes)
    variance = (len(sizes) - 1) * shifts.var() + extra
    freedom = max(n**2 / (sizes @ sizes) - 1, 1)
    return float(student.ppf(0.975, freedom) * np.sqrt(variance))


def hold_out(groups: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Deal whole groups, numbered from 0, into folds. Mark each fold's rows, (n,)."""
    fold = rng.permutation(groups.max() + 1)[groups] % count
    return [fold == number for number in np.unique(fold)]


def z_score(gains: Array, groups: Array) -> float:
    """Return the sum of some gains, (n,), over its cluster-robust standard error.

    A few groups can agree by chance, so that error is at least the rows' own.
    """
    by_row = gains - gains.mean()
    error = max(np.linalg.norm(by_row), np.linalg.norm(np.bincount(groups, by_row)))
    return float(gains.sum() / (error + 1e-30))


def find_wild(rewards: Array, actions: Array) -> int | None:
    """Return the one of 30 or more rewards, (n,), that outweighs the rest, if any.

    That is by their squared distances from the means of their numbered `actions`.
    """
    means = np.bincount(actions, rewards) / np.bincount(actions)
    squares = (rewards - means[actions]) ** 2
    wildest = int(squares.argmax())
    wild = len(squares) >= 30 and 2 * squares[wildest] > squares.sum()
    return wildest if wild else None
