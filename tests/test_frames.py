"""FittedQ and MetricObservation, given images."""

import pickle
from copy import deepcopy

import gymnasium
import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from metricrl import (
    FittedQ,
    LandmarkObservation,
    Landmarks,
    MetricObservation,
    QMetric,
    evaluate_agent,
    importances,
    validation,
)


class Rolling(gymnasium.Env):
    """A square rolls left or right. Naming the way pays 1, which takes two frames."""

    observation_space = gymnasium.spaces.Box(0, 255, (16, 40), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)
    calls = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.way = self.np_random.integers(
            [0, 12, 0], [14, 26, 2]
        )
        self.left = 5
        return self.frame(), {}

    def step(self, action):
        self.column += 4 * self.way - 2
        self.left, self.calls = self.left - 1, self.calls + 1
        return self.frame(), float(action == self.way), not self.left, False, {}

    def frame(self):
        frame = np.zeros((16, 40), np.uint8)
        frame[self.row : self.row + 3, self.column : self.column + 3] = 200
        return frame


def new_agent(**options):
    metric = make_pipeline(Landmarks(), QMetric())
    return FittedQ(metric, gamma=0.5, random_state=0, **options)


def random_log(env, steps):
    rows, rng, seen = [], np.random.default_rng(0), env.reset(seed=0)[0]
    for action in rng.integers(2, size=steps):
        following, reward, ended, _, _ = env.step(action)
        rows.append((seen, action, reward, following, ended))
        seen = env.reset()[0] if ended else following
    names = "states", "actions", "rewards", "next_states", "terminated"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def score(agent):
    """The best is 4.5, since the first frame does not show the way; chance is 2.5."""
    return evaluate_agent(agent, Rolling(), 20, random_state=0).mean


@pytest.fixture(scope="module")
def agent():
    env = Rolling()
    agent = new_agent().learn(env, 500)
    assert env.calls == agent.n_steps_ == 5 * len(agent.learning_curve_) == 500
    return agent


def test_it_learns_from_changes_and_keeps_no_frame(agent):
    assert score(agent) > 4
    assert (
        next(iter(importances(agent.metric_, decision=True))) == "change in L0 column"
    )
    log = agent.get_log()
    assert log["states"].shape == (500, 6)
    assert not log["states"][::5, 3:].any()
    assert np.allclose(abs(log["next_states"][:, 4]), 2, atol=0.1)
    assert len(pickle.dumps(agent)) < 500 * 16 * 40 / 2


def test_a_log_of_frames_gives_the_states_that_the_wrapper_shows():
    agent = new_agent().fit(**random_log(Rolling(), 300))
    assert score(agent) > 4
    expected = random_log(LandmarkObservation(Rolling(), agent.metric_[0]), 300)
    for name, column in expected.items():
        assert np.array_equal(agent.get_log()[name], column)


def test_a_stack_of_frames_is_one_episode_as_act_sees_it(agent):
    frames = random_log(Rolling(), 5)["states"]
    rows = random_log(LandmarkObservation(Rolling(), agent.metric_[0]), 5)["states"]
    assert np.allclose(agent.q_values(frames), agent.q_values(rows), atol=1e-4)
    agent.begin_episode()
    assert [agent.act(frame) for frame in frames] == list(agent.predict(frames))
    assert agent.explain(frames[:1]).action == agent.predict(frames)[0]
    assert len(agent.metric_.transform(frames)) == 5


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_begin_episode_forgets_the_last_frame(agent):
    frame = random_log(Rolling(), 1)["states"][0]
    chosen = {True: set(), False: set()}
    for shift in (-2, 2):
        for begin in chosen:
            agent.act(np.roll(frame, shift, axis=1))
            if begin:
                agent.begin_episode()
            chosen[begin].add(agent.act(frame))
    assert len(chosen[True]) == 1 and len(chosen[False]) == 2


def test_evaluate_agent_announces_each_episode():
    class Counter:
        steps = ()

        def begin_episode(self):
            self.steps = [*self.steps, 0]

        def act(self, _):
            self.steps[-1] += 1
            return 0

    evaluate_agent(counter := Counter(), Rolling(), 3)
    assert counter.steps == [5, 5, 5]


def test_a_pickled_agent_plays_alike_and_goes_on_with_its_landmarks(agent):
    opened = pickle.loads(pickle.dumps(agent))
    assert score(opened) == score(agent)
    opened.set_params(warm_start=True).learn(Rolling(), 100)
    assert opened.n_steps_ == 600 and score(opened) > 4
    assert np.array_equal(opened.metric_[0].patches_, agent.metric_[0].patches_)
    assert np.array_equal(opened.get_log()["states"][:500], agent.get_log()["states"])


def test_landmarks_may_be_alone_or_frozen(agent):
    assert score(new_agent().set_params(metric=Landmarks()).learn(Rolling(), 500)) > 4
    given = Landmarks(random_state=0).fit(random_log(Rolling(), 50)["states"])
    metric = make_pipeline(FrozenEstimator(given), QMetric())
    learned = new_agent().set_params(metric=metric).learn(Rolling(), 200)
    assert np.array_equal(learned.metric_[0].mean_[:3], given.mean_)
    assert not given.changes


def test_the_limit_on_cells_counts_features(monkeypatch):
    monkeypatch.setattr(validation, "MAX_FIT_CELLS", 200 * 6)
    assert new_agent().learn(Rolling(), 200).n_features_in_ == 6
    assert new_agent().fit(**random_log(Rolling(), 200)).n_features_in_ == 6
    with pytest.raises(ValueError, match="201 steps by 6 features"):
        new_agent().learn(Rolling(), 201)


def test_what_is_not_images_is_refused_and_the_fit_is_kept(agent):
    copy, log = deepcopy(agent), random_log(Rolling(), 20)
    with pytest.raises(ValueError, match="must be images"):
        copy.learn(gymnasium.make("CartPole-v1"), 100)
    with pytest.raises(ValueError, match="must be images"):
        copy.fit(**agent.get_log())
    with pytest.raises(ValueError, match="next_states has shape"):
        copy.fit(**log | {"next_states": log["next_states"].swapaxes(1, 2)})
    with pytest.raises(ValueError, match="range"):
        copy.act(log["states"][0] / 255)
    assert score(copy) == score(agent)


def test_metric_observation_takes_a_pipeline_with_or_without_changes(agent):
    log = random_log(Rolling(), 100)
    frames = log["states"]
    still = make_pipeline(Landmarks(), QMetric()).fit(frames, frames.argmax(2).max(1))
    for metric in (agent.metric_, still):
        env = MetricObservation(Rolling(), metric, drop=False)
        shown, expected = random_log(env, 5)["states"], metric.transform(frames[:5])
        assert shown[0] in env.observation_space
        moves = [np.diff(each, axis=0).ravel() for each in (shown, expected)]
        assert np.allclose(*(m / abs(m).max() for m in moves), atol=1e-4)


def test_metric_observation_takes_landmarks_with_no_metric():
    learned = new_agent().set_params(metric=Landmarks()).learn(Rolling(), 100)
    shown = random_log(MetricObservation(Rolling(), learned.metric_), 5)["states"]
    frames = random_log(Rolling(), 5)["states"]
    assert np.allclose(shown, learned.metric_.transform(frames), atol=1e-4)
