import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_1samp

from metricrl.stats import interval, margin


@given(st.integers(0, 1000), st.integers(2, 50))
def test_interval_agrees_with_scipy(seed, n):
    values = np.random.default_rng(seed).exponential(size=n)
    assert np.allclose(
        interval(values)[1:], ttest_1samp(values, 0).confidence_interval()
    )


@pytest.mark.parametrize("n", [2, 3, 5, 10])
def test_a_few_gaussian_values_are_covered_95_times_in_100(n):
    found = map(interval, np.random.default_rng(n).normal(size=(2000, n)))
    assert np.mean([e.low < 0 < e.high for e in found]) == pytest.approx(0.95, abs=0.02)


def test_one_value_equal_values_and_none():
    assert interval([3]) == (3, -np.inf, np.inf)
    assert f"{interval([1, 1]):.1f}" == "1.0 [1.0, 1.0]"
    with pytest.raises(ValueError, match="shape"):
        interval([])


def test_many_values_need_little_memory():
    values = np.random.default_rng(0).normal(size=100_000)
    tracemalloc.start()
    interval(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * values.nbytes


def test_equal_groups_count_as_their_means():
    values = np.random.default_rng(0).normal(size=(7, 5))
    mean, _, high = interval(values.mean(axis=1))
    assert margin(values.ravel(), np.arange(35) // 5) == pytest.approx(high - mean)


def test_an_interval_stays_within_the_range_of_its_values():
    returns = [500, 500, 500, 500, 400]
    free, cut = interval(returns), interval(returns, bounds=(0, 500))
    assert free.high > 500 and cut == (free.mean, free.low, 500)
    with pytest.raises(ValueError, match="bounds"):
        interval(returns, bounds=(0, 1))
