import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics.pairwise import rbf_kernel

from metricrl import product_kernel
from metricrl.kernel import gram, neighbor_gram

points = arrays(float, (6, 3), elements=st.floats(-3, 3))
weights = arrays(float, 3, elements=st.floats(0, 2))


@given(points, weights)
def test_is_the_gaussian_kernel_of_stretched_states(X, theta):
    expected = rbf_kernel(X * np.sqrt(theta), gamma=1)
    assert np.allclose(product_kernel(X, theta), expected)
    assert np.allclose(gram(X * np.sqrt(theta)), expected)


@given(points)
def test_neighbor_gram_keeps_ratios_within_a_row(X):
    K = rbf_kernel(X, gamma=1) * (1 - np.eye(6))
    assert np.allclose(neighbor_gram(X), K / K.max(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("X", "theta", "squared"),
    [
        (np.array([[0], [16]], np.uint8), 1, 256),
        (np.array([[False], [True]]), 1, 1),
        (np.array([[10000], [10001]], np.float32), 1, 1),
        ([[1e9], [1e9 + 1]], [1], 1),
        ([[0, 0], [1, 5]], [4, 0], 4),
    ],
)
def test_distances_survive_any_dtype_or_offset(X, theta, squared):
    assert -np.log(product_kernel(X, theta)[0, 1]) == pytest.approx(squared)


@pytest.mark.parametrize("theta", [[1, -1], [1, np.nan], [1, 1, 1], "a"])
def test_bad_theta(theta):
    with pytest.raises(ValueError, match="theta"):
        product_kernel(np.eye(2), theta)


def test_refuses_a_huge_matrix():
    with pytest.raises(ValueError, match="65,000 rows.*limit is 10,000"):
        product_kernel(np.zeros((65_000, 1)), 1)
