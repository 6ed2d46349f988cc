"""FittedQ against known truths: what it chooses, and what it says that is worth."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.frozen import FrozenEstimator
from test_control import Slider
from test_control_inputs import VIEWS, Corridor, agent

from metricrl import AddDistractors, FittedQ, QMetric, evaluate_agent

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def shuffled(log, rng):
    order = rng.permutation(len(log["rewards"]))
    return {name: column[order] for name, column in log.items()}


@pytest.mark.parametrize(("in_order", "seed"), [(True, 0), (False, 1)])
def test_a_long_log_of_a_poor_policy_gives_the_best_policys_q(in_order, seed):
    rng, n, gamma = np.random.default_rng(seed), 10_000, 0.8
    moves, pay = rng.dirichlet(np.full(5, 0.5), (5, 3)), rng.random((5, 3))
    best = np.zeros((5, 3))
    for _ in range(100):  # dynamic programming
        best = pay + gamma * moves @ best.max(axis=1)
    habit = 0.2 + 0.4 * np.eye(3)[best.argmin(axis=1)]  # mostly the worst action

    cells, actions = np.zeros(n + 1, int), np.zeros(n, int)
    for t, (u, v) in enumerate(rng.random((n, 2))):
        actions[t] = habit[cells[t]].cumsum().searchsorted(u)
        cells[t + 1] = moves[cells[t], actions[t]].cumsum().searchsorted(v)
    X = np.c_[cells + rng.uniform(-0.3, 0.3, n + 1), rng.normal(size=(n + 1, 4))]
    log = {"states": X[:-1], "actions": actions, "next_states": X[1:]}
    log["rewards"] = pay[cells[:-1], actions] + rng.normal(0, 0.2, n)
    log["terminated"] = np.zeros(n, bool)

    learned = agent(gamma=gamma).fit(**log if in_order else shuffled(log, rng))
    X, truth = X[:1000], best[cells[:1000]]
    assert np.abs(learned.q_values(X) - truth).mean() < 0.05
    assert np.mean(truth.max(axis=1) - truth[range(1000), learned.predict(X)]) < 0.01


@pytest.mark.parametrize(
    ("episodes", "within", "in_order"),
    [(1500, 0.1, True), (1500, 0.1, False), (15_000, 0.03, True)],
)
def test_going_on_is_worth_what_the_best_next_action_pays(episodes, within, in_order):
    rng, rows = np.random.default_rng(3), []
    for first, second in rng.integers(4, size=(episodes, 2)):
        start, middle = [0, rng.random()], [1, rng.random()]
        rows.append((start, first, 0.6 * (first < 2), middle, first < 2))
        if first >= 2:
            rows.append((middle, second, second == 0, middle, True))
    names = "states", "actions", "rewards", "next_states", "terminated"
    log = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    log["rewards"] += rng.normal(0, 0.3, len(rows))

    learned = agent(gamma=0.99).fit(**log if in_order else shuffled(log, rng))
    starts = np.c_[np.zeros(100), rng.random(100)]
    assert (learned.predict(starts) >= 2).all()
    q = learned.q_values(starts).mean(axis=0)
    assert q == pytest.approx([0.6, 0.6, 0.99, 0.99], abs=within)


def test_the_metric_says_what_decides_by_name():
    env = AddDistractors(Slider(), 2)
    env.feature_names = ["place", "hum", "hiss"]
    metric = agent().learn(env, 600).metric_
    assert list(metric.get_feature_names_out()) == env.feature_names
    assert metric.decision_importances_[0] > 0.9


def test_a_warm_start_follows_a_change_of_metric():
    learned = agent(warm_start=True).learn(Slider(), 300)
    assert learned.set_params(metric=None).learn(Slider(), 100).metric_ is None


def test_the_rows_of_an_autoreset_are_left_out():
    envs, rng = gymnasium.make_vec("CartPole-v1", 2), np.random.default_rng(0)
    rows, (state, _) = [], envs.reset(seed=0)
    for action in rng.integers(2, size=(200, 2)):
        following, reward, terminated, *_ = envs.step(action)
        rows.append((state.copy(), action, reward, following.copy(), terminated))
        state = following
    names = "states", "actions", "rewards", "next_states", "terminated"
    columns = (np.concatenate(np.stack(each, 1)) for each in zip(*rows, strict=True))
    log = dict(zip(names, columns, strict=True))
    real = {name: column[log["rewards"] > 0] for name, column in log.items()}
    whole = FittedQ(gamma=0.8, random_state=0).fit(**log, autoreset=True)
    clean = FittedQ(gamma=0.8, random_state=0).fit(**real)
    assert whole.n_steps_ == clean.n_steps_ < 400
    assert np.array_equal(*(each.q_values(real["states"]) for each in (whole, clean)))


def test_a_lopsided_trial_still_tells_the_actions_apart():
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (3000, 2)), (rng.random(3000) < 0.04).astype(int)
    rest = {"rewards": actions * X[:, 0], "terminated": np.ones(3000)}
    learned = agent().fit(X, actions=actions, next_states=X, **rest)
    assert list(learned.predict([[-0.7, 0], [0.7, 0]])) == [0, 1]


def test_an_observation_that_is_one_of_several_kinds():
    space = spaces.OneOf([spaces.Discrete(3), spaces.Box(0, 1, (2,))])
    env = Corridor(space, lambda c: (0, c) if c < 3 else (1, np.float32([c / 4, 0])))
    env = gymnasium.wrappers.TimeLimit(env, 30)
    assert evaluate_agent(agent().learn(env, 300), env, 1).mean == -4


def test_q_values_takes_a_stack_of_the_images_that_act_takes():
    space, show = VIEWS["image"]
    learned = agent().learn(
        gymnasium.wrappers.TimeLimit(Corridor(space, show), 30), 300
    )
    images = np.array([show(cell) for cell in range(4)])
    assert np.array_equal(
        learned.q_values(images), learned.q_values(images.reshape(4, -1))
    )
    assert list(learned.predict(images)) == list(map(learned.act, images))


def test_a_generator_that_is_assigned_fixes_the_distractors():
    def first(seed):
        env = AddDistractors(gymnasium.make("CartPole-v1"), 3)
        env.np_random = np.random.default_rng(seed)
        return env.reset()[0]

    assert np.array_equal(first(0), first(0)) and (first(0) != first(1)).all()


def test_a_feature_of_faint_weight_cannot_blind_the_policy_from_afar():
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (400, 2)), rng.integers(2, size=400)
    faint = FrozenEstimator(QMetric().fit_weights(X, [1, 0.01]))
    rest = {"rewards": (2 * actions - 1) * X[:, 0], "terminated": np.ones(400)}
    learned = FittedQ(faint, random_state=0).fit(
        X, actions=actions, next_states=X, **rest
    )
    with pytest.warns(UserWarning, match="far outside"):
        q = learned.q_values([[-0.5, 100], [0.5, 100]])
    assert q == pytest.approx(np.array([[0.5, -0.5], [-0.5, 0.5]]), abs=0.1)
