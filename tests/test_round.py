"""A round of learning, and the explorer, each alone."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from test_control import Slider

from metricrl import QMetric
from metricrl.control.exploration import Explorer, explore
from metricrl.control.log import Replay, check_log
from metricrl.control.round import Plan, add_round


def one_step_log(noise=0.1, n=600):
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (n, 8)), rng.integers(2, size=n)
    rewards = (2 * actions - 1) * X[:, 0] + rng.normal(0, noise, n)
    return check_log(X, actions, rewards, X, np.ones(n), None)


def rounds(data, count, metric, offline=False):
    plan, rng, done = (
        Plan(metric, None, 0.9, offline, count + 1),
        np.random.default_rng(0),
        [],
    )
    for _ in range(count):
        add_round(done, data, plan, rng)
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
    plan = Plan(QMetric(), None, 0.9, False, 1)
    add_round([first], data, plan, np.random.default_rng(1))
    assert np.array_equal(first.values(data.states), before)


def test_the_standard_error_is_about_the_true_error_and_falls_with_evidence():
    errors = []
    for n in 100, 1600:
        data = one_step_log(noise=1, n=n)
        last = rounds(data, 1, QMetric(), offline=True)[0]
        miss = last.values(data.states) - data.states[:, :1] * [-1, 1]
        assert 1 / 3 < last.error / np.sqrt(np.mean(miss**2)) < 3
        errors.append(last.error)
    assert errors[1] < 0.7 * errors[0]


def play(env, steps, policy, longest=10):
    log = Replay(np.arange(-1, 2), float)
    explorer = Explorer(env, log, longest, np.random.default_rng(0))
    explorer.run(5)
    explorer.rounds += [policy] if policy else []
    explorer.run(steps - 5)  # an episode spans the two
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
