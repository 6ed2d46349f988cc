import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metricrl import FittedQ
from metricrl.control.log import check_log
from metricrl.control.returns import gap_penalty, q_targets, switching_margin
from metricrl.evaluation.fitted_q import lambda_returns, value_bounds

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 10_000)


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
    assert np.allclose(q_targets(q, data, 0.9, 1e-9)[0], exact[cell, action])
    low, high = value_bounds(reward, 0.9 * ~ended)
    assert low <= exact[:-1].min() and exact[:-1].max() <= high + 1e-9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n", "shrinkage"), [(3000, 0.4), (30_000, 0.06)])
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
    q = np.array([[4.0, 6.0]])
    assert list(q_targets(q, data, 0.5, 0, np.array([1, 2]))[0]) == [3, 12]
    assert list(q_targets(q, data, 0.5, 0, np.array([1, 4]))[0]) == [2, 11]


@pytest.mark.parametrize("seed", range(3))
def test_the_gap_penalty_spares_the_best_actions_and_vanishes_with_the_error(seed):
    cell, action, reward, after, ended = random_walk(seed)
    exact = dynamic_programming(cell, action, reward, after, ended, 0.9)
    data = check_log(cell[:, None], action, reward, after[:, None], ended, None)
    q, best = exact[data.states[:, 0]], exact.argmax(axis=1)[cell] == action
    assert np.array_equal(gap_penalty(q, data, np.inf) == 0, best)
    assert gap_penalty(q, data, 1e-9).max() < 1e-8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("error", [0, 1e6])
def test_sweeps_value_the_last_policy_until_the_evidence_is_clear(seed, error):
    cell, action, reward, after, ended = steps = list(random_walk(seed))
    data = check_log(cell[:, None], action, reward, after[:, None], ended, None)
    cells, exact = data.states[:, 0], dynamic_programming(*steps, 0.9)
    worst = exact.argmin(axis=1)
    margin = switching_margin(np.eye(2)[worst[cells]], error)
    q, of_worst = np.zeros((2, *exact.shape))
    for _ in range(250):
        q[cell, action] = q_targets(q[cells], data, 0.9, 0, margin)[0]
        of_worst[cell, action] = reward + 0.9 * ~ended * of_worst[after, worst[after]]
    assert not np.allclose(of_worst, exact, atol=0.01)
    assert np.allclose(q, of_worst if error else exact, atol=1e-6)
