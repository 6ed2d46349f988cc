import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from metricrl import AddDistractors


def game(**options):
    return gymnasium.make("metricrl/PixelCatch-v0", **options)


@pytest.mark.parametrize("start", ["blank", "filled"])
def test_passes_check_env(start):
    check_env(game(start=start, render_mode="rgb_array").unwrapped)


def test_rules():
    env = game()
    assert env.observation_space == gymnasium.spaces.Box(0, 1, (50,), np.float32)
    state, _ = env.reset(seed=0)
    assert not state.any()
    for step in range(500):
        kept, last = state.copy(), state.reshape(5, 10)[:, -1]
        following, reward, terminated, truncated, _ = env.step(step % 5)
        assert np.array_equal(state, kept)
        assert reward == (1 if last[step % 5] else -1 if last.any() else 0)
        assert np.array_equal(
            following.reshape(5, 10)[:, 1:], kept.reshape(5, 10)[:, :-1]
        )
        assert following.reshape(5, 10).sum(axis=0).max() <= 1
        assert not terminated and truncated == (step == 499)
        state = following


def test_filled_is_the_game_after_n_steps():
    blank = game(width=30)
    blank.reset(seed=4)
    later = [blank.step(0)[0] for _ in range(30)][-1]
    assert np.array_equal(game(width=30, start="filled").reset(seed=4)[0], later)


def test_bad_input():
    for options in ({"width": 0}, {"width": 2.5}, {"start": "full"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            game(**options)
    with pytest.raises(ValueError, match="action"):
        game().unwrapped.step(-1)
    with pytest.raises(ValueError, match="kind"):
        AddDistractors(game(), 3, "loud")
    with pytest.raises(TypeError, match="Box"):
        AddDistractors(gymnasium.make("FrozenLake-v1"), 3)
    switches = gymnasium.Wrapper(game())
    switches.action_space = gymnasium.spaces.MultiBinary(2)
    with pytest.raises(TypeError, match="Discrete and Box"):
        AddDistractors(switches, 3, "driven")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "memory", "pushed"),
    [("noise", 0, False), ("drift", 0.99, False), ("driven", 0.9, True)],
)
def test_distractors_behave_as_stated_and_leave_the_task_alone(kind, memory, pushed):
    check_env(
        AddDistractors(gymnasium.make("CartPole-v1"), 3, kind), skip_render_check=True
    )
    bare, wrapped = game(width=2), AddDistractors(game(width=2), 20, kind)
    bare.reset(seed=0)
    states = [wrapped.reset(seed=0)[0]]
    actions = np.random.default_rng(0).integers(5, size=499)
    for action in actions:
        (state, *outcome), (real, *expected) = wrapped.step(action), bare.step(action)
        assert np.array_equal(state[:10], real) and outcome == expected
        states.append(state)
    z = np.array(states)[:, 10:]
    assert np.sum(z[1:] * z[:-1]) / np.sum(z[:-1] ** 2) == pytest.approx(
        memory, abs=0.03
    )
    change = z[1:] - memory * z[:-1]
    by_action = np.var([change[actions == a].mean(axis=0) for a in range(5)])
    assert (by_action > 0.2 * change.var()) == pushed
