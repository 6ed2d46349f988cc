"""A round of learning, and the explorer, each alone."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_control import Slider
from test_returns import check_log

from metricrl import QMetric
from metricrl.control.exploration import Behaviour, Explorer
from metricrl.control.online import schedule
from metricrl.control.plan import Plan
from metricrl.control.replay import Replay
from metricrl.control.round import next_round
from metricrl.control.weighing import shrink_if_better


def one_step_log(noise=0.1, n=600):
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (n, 8)), rng.integers(2, size=n)
    rewards = (2 * actions - 1) * X[:, 0] + rng.normal(0, noise, n)
    return check_log(X, actions, rewards, X, np.ones(n), None)


def first_round(data):
    return next_round(None, data, Plan(QMetric(), None, 0.9), np.random.default_rng(0))


def test_a_round_fits_the_metric_to_its_targets():
    first = first_round(one_step_log())
    assert first.metric.feature_importances_[0] > 0.9
    assert first.metric.decision_importances_[0] > 0.9
    q = first.posterior(np.full((1, 8), 0.5))
    assert q.mean[0] == pytest.approx([-0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("feature", [0, 1], ids=["the real one", "a distractor"])
def test_weights_are_shrunk_only_if_that_is_better_and_the_gain_follows(feature):
    data, rng = one_step_log(), np.random.default_rng(0)
    metric = QMetric().fit_weights(data.states, np.eye(8)[feature], gain=0.1)
    plan = Plan(QMetric(), None, 0.9)
    found = shrink_if_better(metric, [np.ones(8)], data.rewards, data, plan, rng)
    assert (found is metric) == (feature == 0) == (found.gain_ == 0.1)
    assert found.feature_importances_[0] == pytest.approx(1 / 16 if feature else 1)
    assert found.gain_ >= metric.gain_ == 0.1
    assert found.history_[-1]["loss"] == pytest.approx(1 - found.gain_)


def test_a_round_leaves_the_last_as_it_was():
    first = first_round(data := one_step_log())
    before = first.posterior(data.states)
    next_round(first, data, Plan(QMetric(), None, 0.9), np.random.default_rng(1))
    assert np.array_equal(first.posterior(data.states), before)


def test_the_standard_error_is_about_the_true_error_and_falls_with_evidence():
    errors = []
    for n in 100, 1600:
        data = one_step_log(noise=1, n=n)
        q = first_round(data).posterior(data.states)
        miss = q.mean - data.states[:, :1] * [-1, 1]
        assert 1 / 3 < q.sigma.mean() / np.sqrt(np.mean(miss**2)) < 3
        errors.append(q.sigma.mean())
    assert errors[1] < 0.7 * errors[0]


@given(st.integers(0, 10**6), st.integers(1, 10**6))
def test_rounds_are_few_and_the_last_sees_every_step(start, steps):
    due = schedule(start, start + steps)
    assert start < due[0] and due[-1] == start + steps
    assert due == sorted(set(due)) and len(due) <= 40


def play(env, steps, latest, longest=10):
    log = Replay(np.arange(-1, 2), float)
    explorer = Explorer(env, log, longest, np.random.default_rng(0))
    explorer.run(until=5)
    explorer.latest = latest
    explorer.run(until=steps)  # an episode spans the two
    return log.read(), explorer.curve


def fixed(flat=False):
    """A round whose policy takes action 2, and whose upper bound favours action 0."""
    return SimpleNamespace(
        no_signal=flat,
        values=lambda X, lower_bound: np.eye(3)[[2]],
        upper_bounds=lambda X: np.eye(3)[[0]],
    )


def test_three_steps_in_ten_follow_the_policy_and_the_others_hope():
    data, curve = play(Slider(), 2000, fixed())
    greedy, actions = (
        np.array([e["greedy"] for e in curve]),
        data.actions.reshape(-1, 10),
    )
    assert greedy.mean() == pytest.approx(0.3, abs=0.01)
    assert (actions[greedy] == 2).all() and 0.01 < np.mean(actions[~greedy] != 0) < 0.3
    assert np.allclose(
        [row["return"] for row in curve], data.rewards.reshape(-1, 10).sum(1)
    )


def test_before_any_reward_every_other_episode_holds_random_actions():
    data, curve = play(gymnasium.wrappers.TimeLimit(Slider(), 200), 8000, fixed(True))
    assert not any(row["greedy"] for row in curve)
    held = data.actions.reshape(-1, 200)[1::2]
    assert np.bincount(held.ravel()).min() > 800 and np.mean(np.diff(held) == 0) > 0.6


def test_a_stale_hope_does_not_lead_round_a_loop():
    choose = Behaviour(True, 3, np.random.default_rng(0))
    again = [choose(np.zeros(1), fixed()) for _ in range(300)]
    assert np.bincount(again).min() > 70


def test_a_time_limit_is_left_to_end_the_episodes():
    env = gymnasium.wrappers.RecordEpisodeStatistics(
        gymnasium.wrappers.TimeLimit(Slider(), 40)
    )
    assert [row["step"] for row in play(env, 100, fixed())[1]] == [40, 80]
