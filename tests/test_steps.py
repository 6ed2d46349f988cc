"""The reader of logged steps finds the real ones, however the log was written."""

import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st

from metricrl.data.steps import read_steps
from metricrl.data.tables import take_rows

KEYS = "states", "actions", "rewards", "next_states", "terminated", "truncated"


def vector_log(name, count, mode=AutoresetMode.NEXT_STEP, limit=15):
    """Return a log in which the environments take turns, and which rows are real."""
    options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": limit}
    envs = gymnasium.make_vec(name, count, "sync", **options)
    envs.action_space.seed(0)
    x, steps, real = envs.reset(seed=0)[0], [], [np.ones(count, bool)]
    for _ in range(300):
        y, paid, terminated, truncated, _ = envs.step(a := envs.action_space.sample())
        x, y = x.reshape(count, -1), y.reshape(count, -1)
        steps.append((x, a, paid, y, terminated, truncated))
        real.append(~(terminated | truncated) | (mode != AutoresetMode.NEXT_STEP))
        x = y
    columns = map(np.concatenate, zip(*steps, strict=True))
    return dict(zip(KEYS, columns, strict=True)), np.concatenate(real[:-1])


def walks(lengths, start=1.0):
    """Episodes that count up from `start`, and pay -1 a step."""
    x = np.concatenate([start + np.arange(length) for length in lengths])[:, None]
    ends = np.isin(np.arange(len(x)), np.cumsum(lengths) - 1)
    columns = x, np.arange(len(x)) % 2 + 1, -np.ones(len(x)), x + 1, ends, 0 * ends
    return dict(zip(KEYS, columns, strict=True))


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "MountainCar-v0"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environment_gives_its_real_steps_in_order(name, count, mode):
    log, real = vector_log(name, count, mode)
    if count == 1 and mode == AutoresetMode.NEXT_STEP:
        with pytest.raises(ValueError, match="autoreset=True"):
            read_steps(**log)
        assert len(read_steps(**log, autoreset=False).rows) == len(real)
        log["autoreset"] = True
    elif count == 1:  # FrozenLake's first steps pay 0, so its log fits both readings
        log["autoreset"] = False if name == "FrozenLake-v1" else None
    steps = read_steps(**log)
    assert np.array_equal(np.sort(steps.rows), np.flatnonzero(real))
    ends = (log["terminated"] | log["truncated"]).sum()
    assert ends <= steps.log.last.sum() <= ends + count
    assert steps.left_out.get("autoreset", []) == np.flatnonzero(~real).tolist()


def test_shuffled_rows_keep_their_order_and_lose_their_autoresets():
    log, real = vector_log("CartPole-v1", 2)
    order = np.random.default_rng(0).permutation(len(real))
    steps = read_steps(
        **{key: column[order] for key, column in log.items()}, autoreset=True
    )
    assert np.array_equal(steps.rows, np.flatnonzero(real[order]))
    assert steps.log.last.mean() > 0.98


@given(st.lists(st.integers(1, 6), min_size=3, max_size=9), st.sampled_from([0.0, 1.0]))
def test_padding_is_left_out_even_if_zero_is_a_state(lengths, start):
    log = walks(lengths, start)
    real = (np.arange(7) < np.c_[lengths]).ravel()
    padded = {key: np.zeros((len(real), *v.shape[1:])) for key, v in log.items()}
    for key, column in log.items():
        padded[key][real] = column
    steps = read_steps(**padded)
    assert np.array_equal(steps.rows, np.flatnonzero(real))
    assert steps.log.labels.tolist() == [1, 2]
    assert np.array_equal(steps.log.last, log["terminated"])


def test_one_long_run_that_is_only_cut_up_keeps_its_next_states():
    log = walks([60]) | {"truncated": np.arange(60) % 10 == 9}
    steps = read_steps(**log)
    assert len(steps.rows) == 60 and steps.log.last.sum() == 6 and steps.known.all()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_with_text_gaps_dates_and_other_names(kind):
    def table(x, prefix):
        columns = {
            "word": [None if v == 2 else f"stage {v}" for v in x],
            "size": np.where(x == 3, np.nan, 1.0),
            "when": np.datetime64("2024-01-01", "ms") + x * np.timedelta64(1, "h"),
        }
        return kind({prefix + name: cells for name, cells in columns.items()})

    log = walks([4, 5, 3])
    x, ends = log["states"][:, 0].astype(int), log["terminated"]
    log |= {"states": table(x, ""), "next_states": table(x + 1, "next_")}
    assert np.array_equal(read_steps(**log | {"terminated": 0 * ends}).log.last, ends)
    taken = take_rows(log["states"], np.array([2, 0]))
    assert np.asarray(taken["word"]).tolist() == ["stage 3", "stage 1"]


def test_a_next_state_may_be_missing_only_where_an_episode_ends():
    log = walks([4, 5, 3])
    ends = log["terminated"]
    log["next_states"] = np.where(ends[:, None], None, log["next_states"])
    assert np.array_equal(read_steps(**log).known, ~ends)
    log["terminated"] = 0 * ends
    assert np.array_equal(read_steps(**log | {"truncated": ends}).known, ~ends)
    with pytest.raises(ValueError, match="next_states is missing.*row 3"):
        read_steps(**log)
