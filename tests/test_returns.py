import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metricrl import FittedQ
from metricrl.control.bellman import q_targets, spread
from metricrl.control.offline import transitions
from metricrl.data.returns import lambda_returns, value_bounds
from metricrl.data.steps import read_steps
from metricrl.regression.process import Posterior

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 10_000)


def check_log(states, actions, rewards, following, terminated, truncated):
    steps = read_steps(states, actions, rewards, following, terminated, truncated)
    return transitions(steps, states, following)


def sure(q, sigma=0.0):
    return Posterior(np.asarray(q, float), np.zeros(np.shape(q)) + sigma)


def random_walk(seed, slip=0.0, n=600, cells=5):
    """Random steps along a chain with random rewards. The last cell ends it."""
    rng = np.random.default_rng(seed)
    pay, cell, rows = rng.normal(size=(cells, 2)), 0, []
    for action in rng.integers(2, size=n):
        move = (2 * action - 1) * (-1 if rng.random() < slip else 1)
        after = max(cell + move, 0)
        rows.append((cell, action, pay[cell, action], after, after == cells))
        cell = after % cells
    return map(np.array, zip(*rows, strict=True))


def dynamic_programming(cell, action, reward, after, ended, gamma):
    """Q of the decision process that the steps' frequencies define."""
    q = np.zeros((after.max() + 1, 2))
    for _ in range(250):
        backup = reward + gamma * ~ended * q.max(axis=1)[after]
        for x, a in np.ndindex(cell.max() + 1, 2):
            q[x, a] = backup[(cell == x) & (action == a)].mean()
    return q


@quick
@given(seeds)
def test_lambda_returns_obey_their_recursion(seed):
    rewards, discounts, values, traces = np.random.default_rng(seed).random((4, 20))
    traces[-1], following, expected = 0, 0, []
    for r, g, v, c in np.transpose([rewards, discounts, values, traces])[::-1]:
        following = r + g * ((1 - c) * v + c * following)
        expected.insert(0, following)
    assert np.allclose(lambda_returns(rewards, discounts, values, traces), expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_optimal_q_is_a_fixed_point_within_the_bounds(seed):
    cell, action, reward, after, ended = random_walk(seed)
    exact = dynamic_programming(cell, action, reward, after, ended, 0.9)
    data = check_log(cell[:, None], action, reward, after[:, None], ended, None)
    q = exact[data.states[:, 0]]
    for bonus in (-1, 0.5):
        for targets in q_targets(sure(q, 1e-12), data, 0.9, bonus):
            assert np.allclose(targets, exact[cell, action])
    low, high = value_bounds(reward, 0.9 * ~ended)
    assert low <= exact[:-1].min() and exact[:-1].max() <= high + 1e-9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n", "shrinkage"), [(3000, 0.4), (30_000, 0.05)])
def test_with_evidence_a_slippery_chain_nears_dynamic_programming(seed, n, shrinkage):
    cell, action, reward, after, ended = random_walk(seed, slip=0.3, n=n)
    exact = dynamic_programming(cell, action, reward, after, ended, 0.9)
    rest = {"actions": action, "rewards": reward, "terminated": ended}
    agent = FittedQ(gamma=0.9, random_state=0).fit(
        cell[:, None], next_states=after[:, None], **rest
    )
    assert np.allclose(agent.q_values(np.arange(5)[:, None]), exact[:5], atol=shrinkage)


def test_a_trace_stops_at_a_time_limit_and_at_a_jump():
    states = np.array([[0], [1], [2], [7], [8]])
    cut = [False, True, False, False, False]
    log = check_log(states, [0] * 5, range(5), states + 1, [False] * 5, cut)
    assert list(log.last) == [False, True, True, False, True]


def test_a_doubted_action_is_passed_over_but_no_value_is_lowered():
    data = check_log(np.zeros((2, 1)), [0, 1], [0, 9], np.zeros((2, 1)), [0, 0], [1, 1])
    for sigma, expected in ([1, 2], [3, 12]), ([1, 4], [2, 11]):
        assert (
            list(q_targets(sure([[4, 6]], sigma), data, 0.5, -1).one_step) == expected
        )
    barred = q_targets(sure([[4, 6]]), data, 0.5, -1, np.array([True, False]))
    assert list(barred.one_step) == [2, 11]


def test_an_optimist_is_paid_its_bonus_at_every_step():
    data = check_log(np.zeros((2, 1)), [0, 1], [0, 1], np.zeros((2, 1)), [0, 0], [1, 1])
    q = np.zeros((1, 2))
    for _ in range(100):
        q = q_targets(sure(q, [0, 4]), data, 0.5, 0.5).one_step[None]
    assert q[0, 1] == pytest.approx((1 + 0.5 * 2) / (1 - 0.5))


@pytest.mark.parametrize("seed", range(3))
def test_advantage_learning_spares_the_best_actions_and_is_bounded_by_sigma(seed):
    cell, action, reward, after, ended = random_walk(seed)
    exact = dynamic_programming(cell, action, reward, after, ended, 0.9)
    data = check_log(cell[:, None], action, reward, after[:, None], ended, None)
    q, best = exact[data.states[:, 0]], exact.argmax(axis=1)[cell] == action
    targets = q_targets(sure(q, 0.01), data, 0.9, 0, trace=0)
    penalty = targets.one_step - targets.returns
    assert np.array_equal(penalty == 0, best | ended)
    assert 0 < penalty.max() < 0.01


def test_a_trace_follows_a_worse_action_only_while_that_is_in_doubt():
    states = np.arange(2)[:, None]
    data = check_log(states, [0, 1], [0, -1], states + 1, [0, 1], None)
    q = [[0, 0], [0, -1], [0, 0]]
    for sigma, expected in (1e6, -1), (1e-6, 0):
        found = q_targets(sure(q, sigma), data, 0.5, 0, trace=1)
        assert found.returns[0] == pytest.approx(0.5 * expected)


@quick
@given(seeds, st.floats(0.01, 100), st.floats(-1e4, 1e4))
def test_sigmas_unit_follows_the_rewards_and_ignores_an_actions_cost(seed, unit, cost):
    cell, action, reward, after, ended = random_walk(seed)
    scales = []
    for paid in (reward, unit * reward + cost * action):
        data = check_log(cell[:, None], action, paid, after[:, None], ended, None)
        scales.append(spread(data, paid))
    assert scales[1] == pytest.approx(unit * scales[0]) and scales[0] > 0
