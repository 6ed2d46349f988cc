"""Environments and logs as users hold them."""

import pickle
import re
import tracemalloc
import warnings
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from minigrid.wrappers import ImgObsWrapper
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from test_control import Slider, centres, chain
from threadpoolctl import threadpool_info, threadpool_limits

from metricrl import (
    AddDistractors,
    FittedQ,
    KernelPolicy,
    MetricObservation,
    QMetric,
    evaluate_agent,
    importances,
)
from metricrl.control.spaces import feature_names
from metricrl.plots import plot_weights

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def agent(**options):
    return FittedQ(QMetric(), **{"gamma": 0.9, "random_state": 0} | options)


def play(env, choose, n):
    rows, (state, _) = [], env.reset(seed=0)
    for _ in range(n):
        action = choose(state)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((state, action, reward, following, terminated, truncated))
        state = env.reset()[0] if terminated or truncated else following
    names = "states", "actions", "rewards", "next_states", "terminated", "truncated"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


class Corridor(gymnasium.Env):
    """Four cells, shown in any way. Walking right from the last ends the task."""

    def __init__(self, space, show, actions=None):
        self.observation_space, self.show = space, show
        self.action_space = actions or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.show(0), {}

    def step(self, action):
        assert action in self.action_space
        self.cell = max(self.cell + 2 * int(action) - 1, 0)
        return self.show(self.cell), -1, self.cell == 4, False, {}


VIEWS = {
    "Discrete": (spaces.Discrete(5, start=3), lambda c: c + 3),
    "MultiDiscrete": (spaces.MultiDiscrete([3, 2]), lambda c: np.array(divmod(c, 2))),
    "Tuple": (spaces.Tuple([spaces.Discrete(3)] * 2), lambda c: divmod(c, 2)),
    "Dict": (
        spaces.Dict(a=spaces.Discrete(5), b=spaces.Box(0, 9, (1,))),
        lambda c: {"b": np.float32([c]), "a": c},
    ),
    "image": (
        spaces.Box(0, 255, (5, 4, 3), np.uint8),
        lambda c: (
            np.eye(5, dtype=np.uint8)[c, :, None, None] * np.uint8([[255] * 3] * 4)
        ),
    ),
    "far from 0": (spaces.Box(0, 2e9, (1,), float), lambda c: np.array([1e9 + c])),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_observation_that_gymnasium_flattens(view):
    env = TimeLimit(Corridor(*VIEWS[view], spaces.Discrete(2, dtype=np.uint8)), 30)
    learned = agent().learn(env, 300)
    assert evaluate_agent(learned, env, 3) == (-4, -4, -4)
    flat = spaces.flatten_space(env.observation_space)
    assert learned.get_log()["states"].dtype == flat.dtype


@pytest.mark.parametrize(("metric", "seed"), [(QMetric(), 0), (None, 1), (None, 2)])
def test_cliff_walking_is_solved(metric, seed):
    env = gymnasium.make("CliffWalking-v1", max_episode_steps=200)
    learned = FittedQ(metric, random_state=seed).learn(env, 4000)
    assert evaluate_agent(learned, env, 1).mean == -13


def test_exploring_meets_a_reward_that_takes_a_key_and_a_door():
    env = ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))
    assert FittedQ(random_state=0).learn(env, 6000).get_log()["rewards"].any()


def test_evaluation_has_an_interval_and_a_seed():
    class Left:
        def act(self, observation):
            return 0

    env = gymnasium.make("CartPole-v1")
    first, second = (evaluate_agent(Left(), env, 20, random_state=1) for _ in "ab")
    assert first == second and 8 < first.low < first.mean < first.high < 11


def test_warm_start_goes_on_from_a_log_and_from_itself():
    log = agent().learn(Slider(), 300).get_log()
    warm = agent(warm_start=True).fit(**log | {"actions": log["actions"] * 1.0})
    assert warm.actions_.dtype.kind == "i" and warm.learning_curve_ == []
    warm.learn(Slider(), 200).learn(Slider(), 100)
    assert warm.n_steps_ == 600 and centres(warm)
    assert (
        300 < warm.learning_curve_[0]["step"] < 500 < warm.learning_curve_[-1]["step"]
    )
    for name in log.keys() - {"truncated"}:
        assert np.array_equal(warm.get_log()[name][:300], log[name])
    with pytest.raises(ValueError, match="warm_start needs 1 features"):
        warm.learn(AddDistractors(Slider(), 1), 100)
    assert warm.set_params(warm_start=False).learn(Slider(), 200).n_steps_ == 200


def test_an_exception_passes_on_and_what_was_learned_is_kept():
    learner = agent(warm_start=True)
    for steps in (400, 800):
        with pytest.raises(OSError):
            learner.learn(Slider(401, OSError), 1000)
        left, middle, right = learner.q_values([[-0.9], [0], [0.9]]).max(axis=1)
        assert learner.n_steps_ == steps and middle > max(left, right)


def test_the_environment_keeps_its_time_limit_and_its_threads():
    threads = set()

    def note(reward):
        if env.unwrapped.steps % 100 == 50:
            pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
            threads.update(pool["num_threads"] for pool in pools)
        return np.array([reward])

    env = TransformReward(TimeLimit(Slider(), 150), note)
    with threadpool_limits(2):
        curve = agent().learn(env, 500).learning_curve_
    assert [row["step"] for row in curve] == [150, 300, 450] and threads == {2}


def test_an_observation_of_the_wrong_shape():
    env = TransformObservation(Slider(), np.ravel, spaces.Box(-1, 1, (3,)))
    with pytest.raises(ValueError, match=r"shape \(1,\).*shape \(3,\)"):
        agent().learn(env, 10)


def test_too_many_cells_are_refused_before_a_step():
    env = Corridor(spaces.Box(0, 255, (210, 160, 3), np.uint8), None)
    with pytest.raises(ValueError, match="limit is 500,000,000"):
        agent().learn(env, 50_000)


@pytest.mark.filterwarnings("ignore:Q had not")
@pytest.mark.parametrize("kind", ["continuous", "mission"])
def test_the_advice_works_when_pasted(kind):
    env = gymnasium.make("Pendulum-v1")
    if kind == "mission":
        space = spaces.Dict(cell=spaces.Discrete(5), mission=spaces.Space())
        env = Corridor(space, lambda c: {"cell": c, "mission": "go right"})
    with pytest.raises(TypeError) as error:
        agent().learn(env, 200)
    advice = re.search(r"Use (.*)\.$", str(error.value))[1]
    assert agent().learn(eval(advice), 200).n_steps_ == 200


def test_a_vector_environment_is_refused():
    with pytest.raises(TypeError, match="one environment"):
        agent().learn(gymnasium.make_vec("CartPole-v1", 2), 10)


@pytest.mark.parametrize(("change", "most"), [("noise", 110), ("spike", 120)])
@pytest.mark.usefixtures("few_centres")
def test_q_stays_near_what_cartpole_can_earn(change, most):
    rng = np.random.default_rng(0)
    log = play(gymnasium.make("CartPole-v1"), lambda _: rng.integers(2), 5000)
    log["rewards"] += rng.normal(size=5000) * (change == "noise")
    log["rewards"][2500] += 99 * (change == "spike")
    assert agent(gamma=0.99).fit(**log).q_values(log["states"]).max() < most


@pytest.mark.parametrize("blur", [0, 0.1])
@pytest.mark.parametrize(("trap", "shift"), [(-10_000, 0), (0, 10_000)])
def test_a_terrible_action_or_a_shift_of_rewards_changes_nothing(trap, shift, blur):
    rng = np.random.default_rng(0)
    cell, action = rng.integers(30, size=2000), rng.integers(3, size=2000)
    after = np.clip(cell + np.array([-1, 1, 0])[action], 0, 29)
    seen, following = (
        c[:, None] + rng.uniform(-blur, blur, (2000, 1)) for c in (cell, after)
    )
    rest = {"rewards": (after == 29) + trap * (action == 2) + shift}
    rest |= {"next_states": following, "terminated": np.zeros(2000, bool)}
    learned = agent(gamma=0.99).fit(seen, actions=action, **rest)
    assert (learned.predict(np.arange(29)[:, None]) == 1).all()  # at 29, staying ties
    assert learned.q_values([[29]]).max() - 100 * shift == pytest.approx(100, abs=5)


def test_a_rare_reward_is_learned():
    rng = np.random.default_rng(0)
    X, action = rng.uniform(-1, 1, (30_000, 2)), rng.integers(2, size=30_000)
    spot = np.linalg.norm(X - 0.5, axis=1) < 0.03
    rest = {"actions": action, "next_states": X, "terminated": np.ones(len(X), bool)}
    q = agent().fit(X, rewards=spot * action, **rest).q_values([[0.5, 0.5]])[0]
    assert q[1] > q[0] + 0.3


@pytest.mark.filterwarnings("ignore:Q had not")
@pytest.mark.parametrize(
    ("name", "expert"),
    [
        ("CartPole-v1", lambda x: int(x @ [0.1, 0.3, 3, 1] > 0)),
        ("MountainCar-v0", lambda x: 2 * int(x[1] > 0)),
    ],
)
def test_an_experts_log_cannot_tell_the_actions_apart(name, expert):
    with pytest.warns(UserWarning, match="cannot tell the actions apart"):
        agent().fit(**play(gymnasium.make(name), expert, 1000))


def test_a_fit_that_does_not_settle_warns():
    states, rest = chain()
    rest["terminated"][:] = False
    with pytest.warns(ConvergenceWarning):
        agent(gamma=0.999999).fit(states, **rest)


@pytest.mark.parametrize("missing", [np.nan, None])
def test_what_follows_termination_may_be_missing(missing):
    states, rest = chain()
    whole = agent().fit(states, **rest).q_values(states)
    rest["next_states"] = np.where(
        rest["terminated"][:, None], missing, rest["next_states"]
    )
    assert np.allclose(agent().fit(states, **rest).q_values(states), whole, atol=1e-4)
    with pytest.raises(ValueError, match="next_states"):
        agent().fit(states, **rest | {"terminated": np.zeros(200, bool)})


def test_a_regressor_that_fails_names_the_action():
    states, rest = chain()
    rest["actions"][:3] = "jump"
    with pytest.raises(ValueError, match="action jump, which was taken 3 times"):
        agent(regressor=KNeighborsRegressor()).fit(states, **rest)


def test_memory_is_linear_in_the_actions():
    rng, peaks = np.random.default_rng(0), []
    X = rng.normal(size=(90, 2))
    for count in (15, 45):
        rest = {"actions": np.arange(90) % count, "terminated": np.ones(90, bool)}
        tracemalloc.start()
        agent().fit(X, rewards=X[:, 0], next_states=X, **rest)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 3.3 * peaks[0]


def test_the_spec_of_distractors_is_json():
    env = AddDistractors(gymnasium.make("CartPole-v1"), np.int64(3))
    assert '"n": 3' in env.spec.to_json()


@pytest.mark.filterwarnings("ignore:The log cannot")
def test_ctrl_c_spares_an_earlier_fit():
    trained = agent().learn(Slider(), 400)
    with pytest.warns(UserWarning, match="earlier fit is kept"):
        trained.learn(Slider(3), 400)
    assert len(trained.get_log()["states"]) == 400 and centres(trained)


def test_ctrl_c_before_a_new_step_leaves_a_warm_start_as_it_was():
    trained = agent(warm_start=True).learn(Slider(), 300)
    before = pickle.dumps(trained)
    with pytest.warns(UserWarning, match="after 0 steps. The earlier fit is kept"):
        trained.learn(Slider(1), 300)
    assert pickle.dumps(trained) == before
    with pytest.warns(UserWarning, match="after 4 steps"):
        assert trained.learn(Slider(5), 300).n_steps_ == 304


@pytest.mark.parametrize(
    "name", ["Blackjack-v1", "FrozenLake-v1", "MiniGrid-Empty-5x5-v0"]
)
def test_explain_takes_the_observation_that_act_takes(name):
    env = gymnasium.make(name)
    env = ImgObsWrapper(env) if "MiniGrid" in name else env
    with warnings.catch_warnings(action="ignore"):  # if it meets no reward
        learned = agent().learn(env, 200)
    seen, _ = env.reset(seed=0)
    said = learned.explain(seen)
    assert said.action == learned.act(seen)
    assert said == learned.explain(spaces.flatten(env.observation_space, seen))


@pytest.mark.filterwarnings("error")
def test_features_are_named_after_their_part_and_its_value():
    env = gymnasium.make("Blackjack-v1")
    learned = agent().learn(env, 300)
    row = spaces.flatten(env.observation_space, (20, 3, 1))
    names = learned.metric_.get_feature_names_out()
    assert list(names[row > 0]) == ["x[0]=20", "x[1]=3", "x[2]=1"]
    assert set(importances(learned.metric_)) == set(names)
    assert learned.metric_.transform([row]).shape == (1, 45)  # which needs no names

    parts = {
        "dice": spaces.MultiDiscrete([2, 2], start=[1, 1]),
        "goal": env.action_space,
    }
    nested = spaces.Dict(a=spaces.Dict(parts), b=spaces.Box(0, 1, (1, 2)))
    seen = {"a": {"dice": np.array([2, 1]), "goal": 0}, "b": np.array([[0, 1]])}
    names = np.array(feature_names(SimpleNamespace(observation_space=nested)))
    lit = names[spaces.flatten(nested, seen) > 0]
    assert list(lit) == ["a.dice[0]=2", "a.dice[1]=1", "a.goal=0", "b[0, 1]"]


def test_the_advice_for_a_model_of_stable_baselines_works():
    def predict(observation, deterministic=False):  # as theirs answers
        return np.array(2 if observation in (0, 1, 14) else 1), None

    model, lake = (
        SimpleNamespace(predict=predict),
        gymnasium.make("FrozenLake-v1", is_slippery=False),
    )
    with pytest.raises(TypeError) as error:
        evaluate_agent(model, lake)
    advice = re.search(r"Baselines3, pass types\.(.*?\))\. For", str(error.value))[1]
    pasted = eval(advice, {"SimpleNamespace": SimpleNamespace, "model": model})
    assert evaluate_agent(pasted, lake).mean == 1


def test_the_final_metric_drops_noise_so_it_may_shift():
    env = AddDistractors(TimeLimit(Slider(), 30), 8)
    learned = agent().learn(env, 1500)
    assert learned.metric_.feature_importances_[0] > 0.9
    assert MetricObservation(env, learned.metric_).observation_space.shape == (1,)
    shifted = TransformObservation(env, lambda x: x + 100 * (np.arange(9) > 0), None)
    before, after = (evaluate_agent(learned, e, random_state=0) for e in (env, shifted))
    assert before == after
    with pytest.warns(UserWarning, match="far outside"):
        learned.predict(np.full((1, 9), 100))


@pytest.mark.parametrize(
    ("space", "show", "cause"),
    [
        (spaces.Box(0, 1, (1,), np.uint8), lambda c: [0.5], "dtype, uint8"),
        (spaces.Discrete(3), lambda c: 3, "outside its space"),
        (spaces.Discrete(3), lambda c: -1, "outside its space"),
        (spaces.Box(0, 1, (2, 3)), lambda c: np.zeros((3, 2)), r"shape \(3, 2\)"),
        (spaces.Box(0, 1, (1,)), lambda c: [np.nan], "NaN"),
    ],
)
def test_an_observation_that_its_space_cannot_hold(space, show, cause):
    env, scaler = Corridor(space, show), StandardScaler()
    with pytest.raises(ValueError, match=cause):
        agent().learn(env, 10)
    with pytest.raises(ValueError, match=cause):
        MetricObservation(env, scaler.fit(np.eye(spaces.flatdim(space)))).reset()


def test_the_same_keys_in_another_order_are_refused():
    def corridor(keys):
        space = spaces.Dict([(key, spaces.Box(0, 9, (1,))) for key in keys])
        return Corridor(space, lambda c: {"a": np.float32([c]), "b": np.float32([1])})

    learned = agent(warm_start=True).learn(corridor("ab"), 200)
    with pytest.raises(ValueError, match="order"):
        learned.learn(corridor("ba"), 100)
    with pytest.raises(ValueError, match="order"):
        MetricObservation(corridor("ba"), learned.metric_)


def test_the_wrapper_takes_the_transformers_that_the_agent_does():
    env, cells = Corridor(spaces.Box(0, 9, (1,)), lambda c: [c]), np.c_[0:5]
    assert MetricObservation(env, OneHotEncoder().fit(cells)).reset()[0][0] == 1
    named = StandardScaler().fit(pd.DataFrame(cells, columns=["cell"]))
    with pytest.raises(ValueError, match="named columns"):
        MetricObservation(env, named)


def test_near_misses_say_what_to_do():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    offline = agent().fit(**agent().learn(lake, 1000).get_log())
    with pytest.raises(ValueError, match="FlattenObservation"):
        evaluate_agent(offline, lake)
    flat = gymnasium.wrappers.FlattenObservation(lake)
    assert evaluate_agent(offline, flat).mean == 1
    with pytest.raises(TypeError, match="act"):
        evaluate_agent(KernelPolicy(), lake)
    with pytest.raises(TypeError, match="metric_"):
        plot_weights(offline)
    with pytest.raises(TypeError, match="one environment"):
        agent().learn(SimpleNamespace(num_envs=2), 10)  # as Stable-Baselines3's are
    game = gymnasium.make("metricrl/PixelCatch-v0", start="filled")
    paid = [(game.reset(seed=0), game.step(action)[1])[1] for action in (True, 1)]
    assert paid[0] == paid[1]


@pytest.mark.parametrize("names", [None, "abc", lambda: ["a"], ["one too", "many"] * 2])
def test_names_that_are_no_names_are_ignored(names):
    env = AddDistractors(Slider(), 2)
    env.feature_names = names
    assert not hasattr(agent().learn(env, 200).metric_, "feature_names_in_")


def test_names_pass_only_through_wrappers_that_leave_the_features_alone():
    env = AddDistractors(Slider(), 1)
    env.feature_names = ["place", "hum"]
    timed = agent().learn(TimeLimit(env, 50), 200).metric_
    assert list(timed.feature_names_in_) == ["place", "hum"]
    flipped = agent().learn(TransformObservation(env, np.flip, None), 200).metric_
    assert not hasattr(flipped, "feature_names_in_")


@pytest.mark.parametrize("last", [[QMetric()], []], ids=["metric", "no metric"])
@pytest.mark.parametrize("prefix", ["", "next_"])
def test_a_pipeline_may_encode_text_and_gaps(last, prefix):
    def table(cells):
        noise = np.where(np.arange(200) % 3, 1.0, np.nan)
        return pd.DataFrame({"room": np.array(list("abcd"))[cells[:, 0]], "gap": noise})

    states, rest = chain()
    following = table(rest["next_states"]).mask(pd.Series(rest["terminated"]), axis=0)
    rest["next_states"] = following.add_prefix(prefix)
    steps = (OneHotEncoder(), ["room"]), (SimpleImputer(), ["gap"])
    metric = make_pipeline(make_column_transformer(*steps), *last)
    learned = (
        agent(warm_start=True).set_params(metric=metric).fit(table(states), **rest)
    )
    exact = 0.9 ** np.array([[4, 3], [4, 2], [3, 1], [2, 0]])
    assert np.allclose(learned.q_values(table(states)[:4]), exact, atol=0.01)
    assert learned.explain(table(states)[:1]).action == "right"
    assert len(learned.metric_.transform(table(states))) == 200
    assert list(following) == ["room", "gap"] and rest["next_states"].shape == (200, 2)
    if last:
        assert importances(learned.metric_) == pytest.approx({"room": 1, "gap": 0})
    with pytest.raises(ValueError, match="encodes a table"):
        learned.learn(Slider(), 10)
    with pytest.raises(ValueError, match="column 'room'"):
        agent().fit(table(states), **rest)
