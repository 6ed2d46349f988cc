import matplotlib
import numpy as np
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None)
settings.load_profile("quick")


@pytest.fixture
def log():
    """States, Q-values and actions; the best action is the sign of feature 0."""
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (120, 6)), rng.integers(2, size=120)
    return X, np.where((X[:, 0] > 0) == actions, 1.0, -1.0), actions
