"""Focus, on tasks whose real features are known, and against Gymnasium's own checks."""

import doctest
import pickle
import subprocess
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformObservation, TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import pearsonr
from test_observation import SPACES

from metricrl import AddDistractors, Focus
from metricrl.control import focus
from metricrl.control.spaces import feature_names

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from focus_tasks import Copies, Priced  # noqa: E402

NOTHING = "keeps every feature"


def cart(n=4, kind="driven"):
    return AddDistractors(gymnasium.make("CartPole-v1"), n, kind)


class Toy(gymnasium.Env):
    """Eight features that wander. The actions push the first, which earns the reward.

    ``rule(x, action, env)`` may change x in place. It returns a further reward, or
    "end". Every observation is the same array, as in an environment that saves memory.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (8,), np.float64)

    def __init__(self, rule, length=50):
        self.rule, self.length, self.x = rule, length, np.zeros(8)
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x[:], self.age, self.memory = self.np_random.normal(size=8), 0, [0] * 3
        self.first = self.x.copy()
        return self.x, {}

    def step(self, action):
        self.before, self.age = self.x.copy(), self.age + 1
        self.x[:] = 0.9 * self.x + 0.44 * self.np_random.normal(size=8)
        self.x[0] += 0.3 * action
        extra = self.rule(self.x, action, self)
        ended = isinstance(extra, str)
        reward = self.before[0] + (0 if ended or extra is None else extra)
        return self.x, reward, ended, self.age == self.length, {}


class Sampled(gymnasium.Env):
    """Observations are drawn from a space, and the first entry of one is the reward."""

    def __init__(self, seen, actions):
        self.observation_space, self.action_space = deepcopy(seen), deepcopy(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        assert action in self.action_space
        reward = spaces.flatten(self.observation_space, self.seen)[0]
        self.seen = self.observation_space.sample()
        return self.seen, reward, False, False, {}


class Unplayable(Sampled):
    def reset(self, **_):
        raise AssertionError("It was played.")


def kept(env, steps=1500):
    return np.flatnonzero(Focus(env, steps=steps, random_state=0).support_).tolist()


def assert_keeps(found, real):
    """A run keeps a distractor about one time in ten, so allow for two."""
    assert set(real) <= set(found) and len(found) <= len(real) + 2


@pytest.fixture(scope="module")
def focused():
    env = cart(30)
    env.feature_names = ["place", "speed", "angle", "spin", *map(str, range(30))]
    return Focus(env, random_state=0)


def test_it_keeps_the_carts_place_which_no_random_return_depends_on(focused):
    assert_keeps(np.flatnonzero(focused.support_), range(4))
    assert focused.reasons_[[0, 2]].tolist() == ["linked", "weighed"]
    assert np.array_equal(focused.reasons_ != "hidden", focused.support_)
    grown = np.isin(focused.reasons_, ["linked", "cause"])
    assert (focused.links_[:, grown] > focus.SURE).any(axis=0).all()
    assert (focused.links_[-1, ~focused.support_] <= focus.SURE).all()


def test_the_report_says_what_is_kept_and_why_by_name(focused):
    report = str(focused).splitlines()
    assert report[0] == f"Focus keeps {focused.support_.sum()} of 34 features."
    assert "weighs" in report[1] and "angle" in report[1]
    assert "move with" in report[-2] and "place" in report[-2]
    assert report[-1].endswith("more.") and len(report) < 8
    assert feature_names(focused)[:4] == ["place", "speed", "angle", "spin"]
    assert "Hidden: x[1]." in str(Focus(cart(0), support=[True, False, True, True]))


def test_the_example_in_the_docstring():
    result = doctest.testmod(focus)
    assert result.attempted and not result.failed


def a_wind(x, action, env):
    x[0] += 0.2 * env.before[1]


def a_current(x, action, env):
    x[0] += 0.15 * env.before[1] * action


def a_friction(x, action, env):
    x[0] += 0.15 * env.before[1] * env.before[0].clip(-2, 2)


def a_gauge(x, action, env):
    x[1] += 0.3 * abs(env.before[0])


def a_goal(x, action, env):
    x[1] = env.first[1]


def a_timer(x, action, env):
    x[1] = np.float32(env.age / 7) + env.first[1]


def a_season(x, action, env):
    x[1] = env.first[1] = np.sin(env.age / 4)


def a_constant(x, action, env):
    x[1] = 3


def a_duplicate(x, action, env):
    x[1], x[3] = x[0], x[2]


def a_wrist(x, action, env):
    x[1] = np.clip(0.9 * env.before[1] + action, -3, 3)


def a_delayed_cost(x, action, env):
    env.memory.append(0.1 * x[1] * action)
    return env.memory.pop(0)


RULES = {
    rule.__name__: rule
    for rule in (a_wind, a_gauge, a_goal, a_timer, a_season, a_constant, a_duplicate)
} | {
    "a_wrist": a_wrist,
    "a_current": a_current,
    "a_friction": a_friction,
    "a_delayed_cost": a_delayed_cost,
    "a_faint_price": lambda x, action, env: 0.01 * x[1] * action,
    "a_faint_factor": lambda x, action, env: 0.01 * x[1] * x[0],
    "a_rare_prize": lambda x, action, env: 5.0 * (x[1] > 2),
    "a_hazard": lambda x, action, env: "end" if x[1] > 1.8 else 0,
}


@pytest.mark.parametrize("name", RULES)
def test_it_keeps_a_feature_that_is(name):
    assert_keeps(kept(Toy(RULES[name])), [0, 1])


@pytest.mark.parametrize(("noise", "steered"), [(0.25, True), (1.0, False)])
def test_a_feature_is_steered_if_its_push_is_twice_its_noise(noise, steered):
    def rule(x, action, env):  # the median push is 1, and the median noise 0.67 noise
        x[1] = 0.5 * env.before[1] + action + noise * env.np_random.normal()

    play = focus.play_at_random(Toy(rule), range(2000), np.random.default_rng(0))
    assert focus.own_motion(play).steered.tolist() == [False, steered] + [False] * 6


def test_it_follows_a_chain_of_causes_to_its_source():
    def conveyor(x, action, env):
        x[:4] = env.before[1:5]

    assert_keeps(kept(Toy(conveyor)), range(5))


@pytest.mark.parametrize("length", [1, None])
def test_episodes_may_have_one_step_or_no_end(length):
    assert_keeps(kept(Toy(RULES["a_faint_price"], length)), [0, 1])


def test_it_keeps_a_drifting_price_that_scales_a_small_cost():
    env = Priced(gymnasium.make("Pendulum-v1"), 0.3)
    assert_keeps(kept(AddDistractors(env, 10, "drift"), 4000), range(4))


def test_it_hides_copies_whose_episodes_begin_with_the_tasks():
    env = Copies(partial(gymnasium.make, "CartPole-v1"), 4)
    found = kept(env, 3000)  # a link by chance brings a whole copy, so allow for one
    assert found[:4] == [0, 1, 2, 3] and len(found) <= 8


def test_units_and_a_missing_last_observation_change_nothing():
    class Odd(gymnasium.Wrapper):
        def step(self, action):
            x, reward, ended, *rest = self.env.step(action)
            return x * np.nan if ended else x, 1e30 * reward, ended, *rest

    units = 10.0 ** np.linspace(200, -200, 8)
    env = TransformObservation(Odd(Toy(RULES["a_hazard"])), units.__mul__, None)
    assert_keeps(kept(env), [0, 1])


@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (partial(gymnasium.make, "MountainCar-v0"), 1000),  # the reward never changes
        (partial(gymnasium.make, "MountainCarContinuous-v0"), 1000),  # only costs
        (lambda: TransformReward(Toy(a_wind), lambda r: float(r > 3)), 1000),  # rare
        (lambda: TransformReward(cart(), lambda r: 0.0), 1000),
        (cart, 1),
        (cart, 2),
        (cart, 300),
    ],
)
def test_if_random_play_tells_nothing_it_keeps_everything_and_says_so(make, steps):
    with pytest.warns(UserWarning, match=NOTHING) as caught:
        env = Focus(AddDistractors(make(), 5), steps=steps, random_state=0)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert env.support_.all() and "told it nothing" in str(env)


def test_a_z_score_is_pearsons_for_white_noise_and_standard_for_slow_series():
    white = np.random.default_rng(0).normal(size=(2, 4000, 40))
    z = focus.z_scores(*map(focus.Spectra.of, white))
    plain = np.abs(pearsonr(*white).statistic) * 4000**0.5
    assert z.diagonal() == pytest.approx(plain, rel=0.05)

    slow = lfilter([1], [1, -0.95], white, axis=1)
    z = focus.z_scores(*map(focus.Spectra.of, slow))
    assert np.mean(z**2) == pytest.approx(1, abs=0.2)  # Pearson's would give 19


ACTIONS = [
    spaces.Discrete(1),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(2),
    spaces.Box(-np.inf, np.inf, (2, 2)),
    spaces.Dict(move=spaces.Discrete(2), force=spaces.Box(0, 1e30, (1,))),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("actions", ACTIONS, ids=str)
def test_it_takes_any_actions_and_leaves_their_generator_alone(actions):
    seen = spaces.Dict(
        a=spaces.Discrete(2), b=spaces.Box(0, 255, (2, 3, 1), np.uint8), c=actions
    )
    env = Sampled(seen, actions)
    env.action_space.seed(1)
    untouched = deepcopy(env.action_space)
    wrapped = Focus(env, steps=1000, random_state=0)
    assert wrapped.feature_names[:2] == ["a=0", "a=1"]
    assert wrapped.support_[2:8].sum() <= 2
    draws = [
        [spaces.flatten(s, s.sample()) for _ in range(9)]
        for s in (untouched, env.action_space)
    ]
    assert np.array_equal(*draws)


@given(SPACES, st.data())
def test_the_view_is_gymnasiums_flattening_under_the_mask(space, data):
    d = spaces.flatdim(space)
    mask = data.draw(st.lists(st.booleans(), min_size=d, max_size=d).filter(any))
    env = Focus(Sampled(space, spaces.Discrete(2)), support=mask)
    bare = gymnasium.wrappers.FlattenObservation(Sampled(space, spaces.Discrete(2)))
    for call in (lambda e: e.reset(seed=0), lambda e: e.step(1)):
        seen, whole = call(env)[0], call(bare)[0]
        assert np.array_equal(seen, whole[mask]) and seen.dtype == whole.dtype
        assert seen in env.observation_space


@pytest.mark.filterwarnings(f"ignore:.*{NOTHING}", "error::RuntimeWarning")
@settings(max_examples=8)
@given(SPACES, st.sampled_from(ACTIONS), st.integers(1, 900), st.integers(0, 99))
def test_no_search_loses_the_feature_that_is_the_reward(space, actions, steps, seed):
    assert Focus(Sampled(space, actions), steps=steps, random_state=seed).support_[0]


def test_a_seed_fixes_the_search():
    first, again, other = (
        Focus(Toy(a_wind), steps=800, random_state=seed).links_[0] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again, equal_nan=True)
    assert not np.array_equal(first, other, equal_nan=True)


def test_a_given_support_plays_no_step_and_cannot_be_changed():
    mask = np.array([True, False, True])
    env = Focus(Unplayable(spaces.Box(0, 9, (3,)), spaces.Discrete(2)), support=mask)
    mask[:], env.support_[:] = True, True
    assert env.observation(np.arange(3.0)).tolist() == [0, 2]
    assert env.support_.tolist() == [True, False, True]


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped version)")
def test_passes_check_env_and_survives_copies_and_its_spec(focused, monkeypatch):
    monkeypatch.delattr(focus, "search")  # none of them may search again
    check_env(focused, skip_render_check=True)
    for copy in (
        pickle.loads(pickle.dumps(focused)),
        deepcopy(focused),
        focused.spec.make(),
        EnvSpec.from_json(focused.spec.to_json()).make(),
    ):
        assert copy.observation_space == focused.observation_space
        assert np.array_equal(copy.reset(seed=1)[0], focused.reset(seed=1)[0])
        assert np.array_equal(copy.step(1)[0], focused.step(1)[0])


@pytest.mark.filterwarnings("error")
def test_passes_stable_baselines3s_checker(focused):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    checker.check_env(focused)
    checker.check_env(Focus(gymnasium.make("Blackjack-v1"), support=np.arange(45) > 3))


def test_the_package_does_not_import_pytorch():
    code = "import sys, metricrl; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_of_a_vector_of_environments_gets_the_same_view(focused):
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda: Focus(cart(30), support=focused.support_)] * 2
    )
    assert np.array_equal(envs.reset(seed=3)[0][1], focused.reset(seed=4)[0])
    assert np.array_equal(envs.step(np.array([0, 1]))[0][1], focused.step(1)[0])
    with pytest.raises(TypeError, match="not a vector"):
        Focus(envs)


def test_a_long_search_shows_its_progress(capsys, monkeypatch):
    for cells, shown in ((10**6, False), (80, True)):
        monkeypatch.setattr(focus, "LONG", cells)
        with pytest.warns(UserWarning, match=NOTHING):
            Focus(cart(), steps=10)
        assert ("Focus plays" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"support": [0, 1, 2]}, TypeError, "booleans"),
        ({"support": "all"}, TypeError, "booleans"),
        ({"support": [True] * 4}, ValueError, r"\(4,\).*flattens to 3"),
        ({"support": [[True] * 3]}, ValueError, r"\(1, 3\)"),
        ({"support": [False] * 3}, ValueError, "no feature"),
        ({"steps": 0}, ValueError, "steps"),
        ({"steps": 2.5}, TypeError, "steps"),
        ({"steps": 10**9}, ValueError, "fewer steps"),
        ({"random_state": "a"}, TypeError, "random_state"),
    ],
)
def test_a_bad_option_is_refused_before_a_step(options, error, words):
    with pytest.raises(error, match=words):
        Focus(Unplayable(spaces.Box(0, 1, (3,)), spaces.Discrete(2)), **options)


def test_a_bad_environment_is_refused_before_a_step():
    screen, choice = spaces.Box(0, 255, (210, 160, 3), np.uint8), spaces.Discrete(2)
    with pytest.raises(ValueError, match="100,800 features.*limit is 5,000"):
        Focus(Unplayable(screen, choice))
    for seen, actions in [(spaces.Sequence(choice), choice), (choice, spaces.Space())]:
        with pytest.raises(TypeError, match="cannot flatten"):
            Focus(Unplayable(seen, actions))
    with pytest.raises(TypeError, match="must be an environment"):
        Focus("CartPole-v1")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_is_refused_at_that_step(bad):
    paying = Toy(lambda x, action, env: bad if env.age == 3 else 0)
    with pytest.raises(ValueError, match=f"reward of {bad}"):
        Focus(paying)
    showing = Toy(lambda x, action, env: x.put(5, bad) if env.age == 3 else 0)
    with pytest.raises(ValueError, match="column 5"):
        Focus(showing)
    assert paying.age == showing.age == 3


@pytest.mark.parametrize("low", [[-1, 5], [-np.inf, 5], [9, 5]])
def test_continuous_actions_drive_distractors_as_discrete_ones_do(low):
    high = [np.inf if np.isinf(low[0]) else 9, 7]
    actions = spaces.Box(np.float32(low), np.float32(high), seed=0)
    env = AddDistractors(Sampled(spaces.Box(0, 1, (1,)), actions), 50, "driven")
    taken = np.array([actions.sample() for _ in range(2000)])
    z = np.array([env.reset(seed=0)[0], *(env.step(a)[0] for a in taken)])[:, 1:]
    change, design = z[1:] - 0.9 * z[:-1], np.c_[np.ones(2000), taken]
    pushes = design @ np.linalg.lstsq(design, change)[0]
    assert np.abs(pushes.mean(axis=0)).max() < 0.05
    assert pushes.std(axis=0) == pytest.approx(np.full(50, 0.3), abs=0.04)
    assert (change - pushes).std() == pytest.approx(0.3, abs=0.01)
