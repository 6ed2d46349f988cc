import os

import matplotlib
import numpy as np
import pytest
from hypothesis import settings

from metricrl.control import round as rounds
from metricrl.policy import kernel_ridge

matplotlib.use("Agg")
# Once pygame has drawn, it would catch SIGTERM, and a forked pool could not be ended.
os.environ["SDL_NO_SIGNAL_HANDLERS"] = "1"
settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None)
settings.load_profile("quick")

#: The files that `make check` leaves out: they fit on long logs, or start processes.
SLOW = """chapters control_inputs downloads episodes experiment files landmarks limits
logs main model pages process records rules sequences support trend value""".split()  # noqa: SIM905


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in SLOW:
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def few_centres(request, monkeypatch):
    """Fit Q more coarsely, and so faster. A test's first case keeps the defaults."""
    name = request.node.path, request.node.originalname
    cases = [
        i
        for i in request.session.items
        if (i.path, getattr(i, "originalname", "")) == name
    ]
    if request.node is cases[0]:
        return
    monkeypatch.setattr(kernel_ridge, "POLICY_CENTRES", 300)
    monkeypatch.setattr(rounds, "ROUND_CENTRES", 150)


@pytest.fixture
def log():
    """States, Q-values and actions; the best action is the sign of feature 0."""
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (120, 6)), rng.integers(2, size=120)
    return X, np.where((X[:, 0] > 0) == actions, 1.0, -1.0), actions
