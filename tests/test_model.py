"""One model for repeats, tables, rare actions and heavy tails, with no edge in size."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metricrl import FittedQ, KernelPolicy, NeighborPolicy, QMetric, objectives
from metricrl.kernel import gram
from metricrl.metric import base
from metricrl.policy import kernel_ridge
from metricrl.problem import Block, Problem
from metricrl.regression.log import Log
from metricrl.regression.model import regress
from metricrl.regression.nystrom import Setting


def noisy_log(n, d=10, seed=0, noise=0.7):
    """The best action is the sign of feature 0. Returns the log and fresh states."""
    rng = np.random.default_rng(seed)
    X, actions = rng.uniform(-1, 1, (n, d)), rng.integers(2, size=n)
    q = (2 * actions - 1) * X[:, 0] + rng.normal(0, noise, n)
    return (X, q, actions), rng.uniform(-1, 1, (1000, d))


def fit(log, metric=None):
    return KernelPolicy(metric, random_state=0).fit(*log[:2], actions=log[2])


def accuracy(log, fresh, metric=None):
    return np.mean(fit(log, metric).predict(fresh) == (fresh[:, 0] > 0))


@pytest.fixture
def small_limits(monkeypatch):
    """Bring every limit on rows down to where a quick test can straddle it."""
    monkeypatch.setattr(kernel_ridge, "POLICY_CENTRES", 100)  # exact to about 280 rows
    monkeypatch.setattr(base, "MAX_ROWS", 600)


@pytest.mark.parametrize("n", [99, 290, 601])
def test_copies_order_dtype_and_more_rows_do_not_lower_accuracy(small_limits, n):
    scores = []
    for seed in range(3):
        more, fresh = noisy_log(2 * n, 4, seed, noise=0.4)
        X, q, actions = log = [column[:n] for column in more]
        order = np.argsort(q)
        changed = [
            log,
            [np.repeat(column, 2 + seed, axis=0) for column in log],
            [column[order] for column in log],
            [np.float32(X), np.float32(q), np.uint8(actions)],
            more,
        ]
        scores.append([accuracy(each, fresh, QMetric()) for each in changed])
    first, *others = np.mean(scores, axis=0)
    assert first > 0.85 and min(others) > first - 0.03


@settings(max_examples=6)
@given(st.integers(0, 999), st.integers(2, 9), st.sampled_from([None, QMetric()]))
def test_copying_every_row_changes_nothing(seed, copies, metric):
    log, fresh = noisy_log(60, 3, seed, noise=0.2)
    copied = [np.repeat(column, copies, axis=0) for column in log]
    once, often = (fit(each, metric).q_values(fresh) for each in (log, copied))
    assert np.allclose(once, often, atol=0.02)


@pytest.mark.parametrize("metric", [None, QMetric()], ids=repr)
def test_uneven_copies_do_not_leak_across_folds(metric):
    log, fresh = noisy_log(250)
    copies = np.random.default_rng(0).integers(1, 9, 250)
    joined = [np.repeat(column, copies, axis=0) for column in log]
    assert accuracy(joined, fresh, metric) > accuracy(log, fresh, metric) - 0.04


@pytest.mark.filterwarnings("ignore:QMetric found nothing")
@pytest.mark.parametrize("metric", [None, QMetric()], ids=repr)
@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.usefixtures("few_centres")
def test_a_lookup_table(noise, metric):
    rng = np.random.default_rng(0)
    best, states = rng.integers(2, size=1600), np.array(list(np.ndindex(40, 40)))
    cells, actions = rng.integers(1600, size=5000), rng.integers(2, size=5000)
    q = (actions == best[cells]) + rng.normal(0, noise, 5000)
    assert (
        np.mean(fit((states[cells], q, actions), metric).predict(states) == best) > 0.93
    )


def maze(side, seed=0):
    """Every step of a maze with no loops, once. Reaching cell 0 pays 1 and ends it."""
    rng, moves = np.random.default_rng(seed), [(0, 1), (1, 0), (0, -1), (-1, 0)]
    after = np.repeat(np.arange(side**2), 4).reshape(-1, 4)
    path, seen = [0], {0}
    while path:
        row, column = divmod(path[-1], side)
        doors = [
            (move, (row + down) * side + column + right)
            for move, (down, right) in enumerate(moves)
            if 0 <= row + down < side and 0 <= column + right < side
        ]
        doors = [door for door in doors if door[1] not in seen]
        if not doors:
            path.pop()
            continue
        move, cell = doors[rng.integers(len(doors))]
        after[path[-1], move], after[cell, (move + 2) % 4] = cell, path[-1]
        path.append(cell), seen.add(cell)
    return np.array(list(np.ndindex(side, side))), after


@pytest.mark.parametrize("side", [6, 33])
@pytest.mark.usefixtures("few_centres")
def test_a_fully_logged_maze_is_solved_from_every_start(side):
    places, after = maze(side)
    won = after.ravel() == 0
    agent = FittedQ(random_state=0).fit(
        np.repeat(places, 4, axis=0),
        actions=np.tile(np.arange(4), side**2),
        rewards=won,
        next_states=places[after.ravel()],
        terminated=won,
    )
    step = after[np.arange(side**2), agent.predict(places)]
    step[0] = 0
    for _ in range(12):
        step = step[step]
    assert not step.any()


@pytest.mark.filterwarnings("ignore:The reward in row")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("few_centres")
def test_q_is_the_mean_of_a_heavy_tail(seed):
    rng = np.random.default_rng(seed)
    X, actions = rng.uniform(-1, 1, (20_000, 3)), rng.integers(2, size=20_000)
    q = np.where(actions, rng.lognormal(0, 2, 20_000), 4)
    policy = fit((X, q, actions))
    means = policy.q_values(X[:2000]).mean(axis=0)
    assert means == pytest.approx([4, q[actions == 1].mean()], abs=0.5)
    assert policy.predict(X[:2000]).mean() > 0.9


def test_a_better_reward_never_makes_an_action_look_worse():
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (1000, 3)), np.arange(1000) % 2
    q = np.where(actions, 100.0 * (rng.random(1000) < 0.15), 10)
    before = fit((X, q, actions)).q_values(X).mean(axis=0)
    q[1] = 3000
    with pytest.warns(UserWarning, match="row 1, 3000, holds most of the variance"):
        after = fit((X, q, actions)).q_values(X).mean(axis=0)
    assert after[1] > before[1] > before[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("few_centres")
def test_one_click_does_not_win(seed):
    rng = np.random.default_rng(seed)
    X, actions = rng.uniform(-1, 1, (1000, 5)), np.r_[2, rng.integers(2, size=999)]
    clicks = rng.random(1000) < np.array([0.3, 0.05, 1])[actions]
    chosen = fit((X, clicks, actions)).predict(X)
    assert np.mean(chosen == 2) < 0.02 and np.mean(chosen == 0) > 0.9


def test_the_best_of_fifty_actions_with_uneven_traffic():
    rng, traffic = np.random.default_rng(0), 1 / np.arange(1, 51)
    X = rng.uniform(-1, 1, (4000, 3))
    actions = rng.choice(50, 4000, p=traffic / traffic.sum())
    clicks = rng.random(4000) < np.where(actions == 0, 0.06, 0.02)
    assert np.mean(fit((X, clicks, actions)).predict(X) == 0) > 0.9


def test_the_lower_bound_fades_and_stays_out_of_q():
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (6000, 2)), (rng.random(6000) < 0.1).astype(int)
    steps = {"actions": actions, "rewards": actions / 2 + rng.normal(size=6000)}
    agent = FittedQ(random_state=0).fit(
        X, **steps, next_states=X, terminated=np.ones(6000)
    )
    assert agent.q_values(X).mean(axis=0) == pytest.approx([0, 0.5], abs=0.1)
    assert agent.predict(X).mean() > 0.9


def test_two_sites_in_turn():
    (X, q, actions), fresh = noisy_log(20_000, 3)
    X[::2, 1] += 100
    fresh[::2, 1] += 100
    assert accuracy((X, q, actions), fresh) > 0.93


def test_a_thousand_actions():
    (X, q, _), fresh = noisy_log(5001, 2)
    actions = np.arange(5001) % 1000
    log = Log(X, (q + 5 * (actions == 7))[:, None], actions)
    found = regress(log, np.ones(2), Setting(), centres=100, seed=0)
    assert np.mean(found(fresh, lower_bound=True).argmax(axis=1) == 7) > 0.9
    with pytest.raises(ValueError, match="30,000 rows by 30,000 actions"):
        fit((np.zeros((30_000, 1)), np.zeros(30_000), np.arange(30_000)), QMetric())


@pytest.mark.parametrize("change", ["constant", -100, -1e9, "faint"])
def test_a_q_matrix_keeps_its_deciding_feature(change):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 8))
    Q = 3 * X[:, [1]] + X[:, [0]] * [-1, 0, 1]
    if change == "constant":
        Q = np.c_[Q, np.full(600, -10_000)]
    elif change == "faint":
        Q = np.c_[X[:, 0], -X[:, 0], 1e-6 * X[:, 5]]
    else:
        Q[np.arange(600), rng.integers(3, size=600)] = change
    metric = QMetric(random_state=0).fit(X, Q)
    # Feature 1 moves every action, so it rightly shares the weight. Feature 0 decides.
    assert metric.theta_[0] and not metric.theta_[2:].any()
    assert metric.decision_importances_[0] > 0.7


@pytest.mark.filterwarnings("ignore:QMetric found nothing")
@pytest.mark.parametrize("seed", range(2))
def test_rare_clicks_promise_no_gain_that_is_not_there(seed):
    rng = np.random.default_rng(seed)
    X, actions = rng.uniform(-1, 1, (20_000, 5)), rng.integers(2, size=20_000)
    clicks = rng.random(20_000) < np.where(actions == (X[:, 0] > 0), 0.008, 0.002)
    metric = QMetric(random_state=0).fit(X, clicks, actions=actions)
    assert metric.gain_ < 0.005 and metric.theta_[0] > 0


@pytest.mark.parametrize("objective", ["neighbors", "slope"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("few_centres")
def test_noise_gets_exactly_0_so_it_may_shift(objective, seed):
    rng = np.random.default_rng(seed)
    X, fresh = rng.normal(size=(2, 1200, 72))
    actions = rng.integers(2, size=1200)
    q = (2 * actions - 1) * X[:, :12].sum(axis=1) + rng.normal(0, 1, 1200)
    policy = fit((X, q, actions), QMetric(objective))
    assert list(policy.metric_.get_support(indices=True)) == list(range(12))
    shifted = fresh + 5 * (np.arange(72) >= 12)
    assert np.array_equal(policy.predict(shifted), policy.predict(fresh))


def test_the_features_that_decide_are_told_from_those_that_predict():
    (X, q, actions), _ = noisy_log(600, 6, noise=0.2)
    metric = QMetric(random_state=0).fit(
        np.c_[np.ones(600), X], q + 3 * X[:, 1], actions=actions
    )
    assert (
        metric.feature_importances_[2] > 0.1 and metric.decision_importances_[1] > 0.9
    )
    assert metric.decision_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("kind", [KernelPolicy, NeighborPolicy])
def test_far_states_warn_only_where_there_is_weight(kind):
    (X, q, actions), fresh = noisy_log(200, 3, noise=0.1)
    policy = kind(QMetric(), random_state=0).fit(X, q, actions=actions)
    with warnings.catch_warnings(action="error"):
        policy.predict(fresh + [0, 100, 0])
    with pytest.warns(UserWarning, match="far outside the logged range"):
        policy.predict(fresh + [100, 0, 0])


def test_a_wild_cell_does_not_move_the_centre():
    (X, q, actions), _ = noisy_log(200, 3, noise=0.1)
    X[0, 0] = 1e6
    assert np.abs(QMetric().fit(X, q, actions=actions).mean_).max() < 0.2


def test_an_objective_may_return_its_target():
    X = np.random.default_rng(0).normal(size=(20, 2))
    problem = Problem([Block(X, gram(X), 1)], lambda K, L: (np.vdot(K, L), L))
    assert len({problem.evaluate(np.ones(2))[0] for _ in range(3)}) == 1


def test_an_objective_may_be_a_dataclass(log):
    @dataclass
    class Gap:
        def __call__(self, K, L):
            return objectives.gap(K, L)

    ours, named = (QMetric(o, random_state=0).fit(*log[:2]) for o in (Gap(), "gap"))
    assert np.array_equal(ours.theta_, named.theta_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "metric", [QMetric("gap"), QMetric("sparse"), QMetric(n_components=1)], ids=repr
)
def test_an_agent_sees_bytes_as_it_sees_floats(metric):
    rng = np.random.default_rng(0)
    X, actions = rng.integers(256, size=(300, 3), dtype=np.uint8), np.arange(300) % 2
    rest = {
        "actions": actions,
        "rewards": actions == (X[:, 0] > 127),
        "terminated": np.ones(300),
    }
    as_bytes, as_floats = (
        FittedQ(metric, gamma=0, random_state=0)
        .fit(S, next_states=S, **rest)
        .predict(X)
        for S in (X, X.astype(float))
    )
    assert (
        np.mean(as_bytes == as_floats) > 0.98
        and np.mean(as_bytes == (X[:, 0] > 127)) > 0.95
    )
