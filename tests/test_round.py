"""A round of learning, and the explorer, each alone."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from test_control import Slider

from metricrl import QMetric
from metricrl.control.exploration import Explorer, explore
from metricrl.control.log import Replay, check_log
from metricrl.control.round import Plan, learn_round


def one_step_log(noise=0.1):
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (600, 8)), rng.integers(2, size=600)
    rewards = (2 * actions - 1) * X[:, 0] + rng.normal(0, noise, 600)
    return check_log(X, actions, rewards, X, np.ones(600), None)


def rounds(data, count, metric):
    plan, rng, done = (
        Plan(metric, None, 0.9, False, count),
        np.random.default_rng(0),
        [],
    )
    for _ in range(count):
        done.append(learn_round(data, done[-1] if done else None, plan, rng))
    return done


def test_a_round_fits_the_metric_to_its_targets():
    (first,) = rounds(one_step_log(), 1, QMetric())
    assert first.metric.feature_importances_[0] > 0.9
    assert first.metric.decision_importances_[0] > 0.9
    assert first.values(np.full((1, 8), 0.5))[0] == pytest.approx([-0.5, 0.5], abs=0.1)


def test_a_round_leaves_the_last_as_it_was():
    data = one_step_log()
    (first,) = rounds(data, 1, QMetric())
    before = first.values(data.states)
    learn_round(
        data, first, Plan(QMetric(), None, 0.9, False, 1), np.random.default_rng(1)
    )
    assert np.array_equal(first.values(data.states), before)


def play(env, steps, policy, longest=10):
    log = Replay(np.arange(-1, 2), float)
    explorer = Explorer(env, log, longest, np.random.default_rng(0))
    explorer.run(5, None)
    explorer.run(steps - 5, policy)  # an episode spans the two
    return log.read(), explorer.curve


def always(action, number=0):
    return SimpleNamespace(number=number, values=lambda X: np.eye(3)[[action]])


right = always(2)


def test_every_other_episode_is_greedy():
    data, curve = play(Slider(), 2000, right)
    assert [row["greedy"] for row in curve] == [False, True] * 100
    exploring, greedy = data.actions.reshape(100, 2, 10).transpose(1, 0, 2)
    assert (greedy == 2).all() and 0.01 < np.mean(exploring != 2) < 0.3
    assert np.allclose(
        [row["return"] for row in curve], data.rewards.reshape(-1, 10).sum(1)
    )


def test_with_no_q_actions_are_random_and_held():
    data, curve = play(Slider(), 4000, None, longest=200)
    assert not any(row["greedy"] for row in curve)
    assert (
        np.bincount(data.actions).min() > 800
        and np.mean(np.diff(data.actions) == 0) > 0.6
    )


def test_a_state_that_recurs_tries_what_it_has_neglected():
    q, rng = np.array([0, 0, 1.0]), np.random.default_rng(0)
    for count, expected in (True, {0, 1, 2}), (False, {2}):
        tried = np.zeros(3)
        for _ in range(100):
            tried[explore(q, tried, 0 * q, 0.2, rng, epsilon=0, count=count)[0]] += 1
        assert set(np.flatnonzero(tried)) == expected and tried.argmax() == 2


def test_a_time_limit_is_left_to_end_the_episodes():
    env = gymnasium.wrappers.RecordEpisodeStatistics(
        gymnasium.wrappers.TimeLimit(Slider(), 40)
    )
    assert [row["step"] for row in play(env, 100, right)[1]] == [40, 80]
