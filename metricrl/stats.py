"""Summaries of tidy rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    """A mean and its 95% interval. Formats as "0.98 [0.96, 0.99]"."""

    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        mean, low, high = (format(value, spec or "z.2f") for value in self)
        return f"{mean} [{low}, {high}]"


def interval(values: ArrayLike) -> Estimate:
    """Return the mean of `values`, shape (n,), with its 95% bootstrap interval.

    The resampling has a fixed seed, so the same values give the same interval.
    """
    sample = np.asarray(values, dtype=float)
    means = np.random.default_rng(0).choice(sample, (5000, len(sample))).mean(axis=1)
    return Estimate(float(sample.mean()), *np.quantile(means, [0.025, 0.975]).tolist())
