"""Policies that learn from a log keep to the actions that it has tried."""

import pickle

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from metricrl import FittedQ, KernelPolicy, QMetric
from metricrl.regression.support import find_support


def masked_log(n=1000):
    """Action 2 pays best, but is allowed only where feature 0 is above 0."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, 5))
    actions = rng.integers(np.where(X[:, 0] > 0, 3, 2))
    y = np.where(actions == 2, 2, (2 * actions - 1) * X[:, 1]) + rng.normal(0, 0.1, n)
    return X, y, actions


def fit(kind, metric, X, y, actions):
    learner = kind(metric, random_state=0)
    if kind is KernelPolicy:
        return learner.fit(X, y, actions=actions)
    ends = np.ones(len(y))
    return learner.fit(X, actions=actions, rewards=y, next_states=X, terminated=ends)


@pytest.mark.parametrize("kind", [KernelPolicy, FittedQ])
@pytest.mark.parametrize("form", ["plain", "metric", "offset", "text"])
@pytest.mark.usefixtures("few_centres")
def test_a_masked_action_is_chosen_only_where_it_was_allowed(kind, form):
    X, y, actions = masked_log()
    states, metric = X + 1.7e9 * (form == "offset"), QMetric()
    if form == "text":
        states = pd.DataFrame({"plan": np.where(X[:, 0] > 0, "a", "b"), "x": X[:, 1]})
        steps = (OneHotEncoder(), ["plan"]), ("passthrough", ["x"])
        metric = make_pipeline(make_column_transformer(*steps), QMetric())
    policy = fit(kind, None if form == "plain" else metric, states, y, actions)
    chosen = pickle.loads(pickle.dumps(policy)).predict(states)
    clear = abs(X[:, 0]) > 0.03
    assert np.array_equal((chosen == 2)[clear], (X[:, 0] > 0)[clear])
    assert np.mean((chosen == (X[:, 1] > 0))[X[:, 0] < 0]) > 0.9
    assert np.isfinite(policy.q_values(states)).all()


def test_later_rows_can_lift_a_mask_and_bring_a_new_action():
    X, y, actions = masked_log()
    policy = fit(KernelPolicy, QMetric(), X, y, actions)
    policy.partial_fit(X[:100], np.tile([2, -5], 50), actions=np.tile([2, -1], 50))
    assert np.mean(policy.predict(X) == 2) > 0.95


def test_a_masked_action_adds_nothing_to_the_states_before_it():
    X, y, actions = masked_log(2000)
    starts, ended = X + [0, 0, 5, 0, 0], np.repeat([False, True], 2000)
    agent = FittedQ(QMetric(), gamma=0.5, random_state=0).fit(
        np.r_[starts, X],
        actions=np.r_[np.arange(2000) % 2, actions],
        rewards=np.r_[0 * y, y],
        next_states=np.r_[X, X],
        terminated=ended,
    )
    worth = agent.q_values(starts)[:, :2].max(axis=1)[X[:, 0] < -0.2]
    assert worth.mean() == pytest.approx(0.5 * 0.5, abs=0.1)  # unmasked, it is 1


def test_a_taxi_keeps_to_its_mask():
    env, rng, rows = gymnasium.make("Taxi-v4"), np.random.default_rng(0), []
    state, info = env.reset(seed=0)
    for _ in range(8000):
        action = rng.choice(np.flatnonzero(info["action_mask"]))
        after, reward, ended, cut, info = env.step(action)
        rows.append((state, action, reward, after, ended))
        state, info = env.reset() if ended or cut else (after, info)
    before, actions, rewards, after, ended = map(np.array, zip(*rows, strict=True))
    places = np.array([list(env.unwrapped.decode(state)) for state in range(500)])
    agent = FittedQ(random_state=0).fit(
        places[before],
        actions=actions,
        rewards=rewards,
        next_states=places[after],
        terminated=ended,
    )
    masks = np.array([env.unwrapped.action_mask(state) for state in range(500)])
    assert masks[before, agent.predict(places[before])].all()


@given(st.integers(0, 999), st.integers(2, 8), st.sampled_from([1, 20]), st.booleans())
def test_a_random_log_bars_nothing(seed, n_actions, size, as_groups):
    """Nor do copies of its rows, or groups that were given one action together."""
    rng, unit = np.random.default_rng(seed), np.repeat(np.arange(200), size)
    X, actions = rng.normal(size=(200, 5))[unit], rng.permutation(200)[unit] % n_actions
    X[:, 0] += as_groups * rng.normal(size=len(X))
    assert find_support(X, actions, unit if as_groups else None, rng)(X).all()
