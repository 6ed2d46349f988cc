"""compare_returns, against dynamic programming and returns that are known."""

import itertools
import pickle
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metricrl import FittedQ, QMetric, compare_returns
from metricrl.data.decisions import Decisions
from metricrl.data.returns import return_bounds

sys.path.append(str(Path(__file__).parent / "benchmarks"))
import known_logs  # noqa: E402
from known_logs import as_log, random_mdp, rule, where  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GO, QUIT = (rule(lambda X, a=a: np.full(len(X), a)) for a in ("go", "quit"))


def corridor(chance=(0.7, 0.7, 0.7), episodes=200):
    """Three steps of "go" pay 1 at the end, and "quit" pays 0.2 at once."""
    rng, steps = np.random.default_rng(0), []
    for _ in range(episodes):
        for x in range(3):
            go = rng.random() < chance[x]
            over, paid = x == 2 or not go, float(x == 2) if go else 0.2
            after = [np.nan if over else x + 1]
            steps.append(([x], "go" if go else "quit", paid, after, over, False))
            if over:
                break
    return as_log(steps) | {"gamma": 0.9, "random_state": 0}


def test_brackets_hold_dynamic_programming_among_irrelevant_features():
    for seed in (1, 2):
        case = random_mdp(seed, n=1500)
        found, truth = case.compare("greedy"), case.true_lead(case.policies["greedy"])
        assert found["log"].lead.low < truth < found["log"].lead.high
        assert found["greedy"].value.low < case.logged + truth
        assert case.logged + truth < found["greedy"].value.high
        assert "switch to 'greedy'" in found.verdict


def test_a_table_without_noise_is_valued_exactly():
    log = corridor()
    found = compare_returns({"go": GO, "quit": QUIT, "same": GO}, **log)
    assert list(found) == ["go", "quit", "same", "log", "always go", "always quit"]
    assert found["go"].value.mean == pytest.approx(0.81, abs=1e-3)
    assert found["quit"].lead.mean == pytest.approx(0.61, abs=1e-3)
    assert found["same"].lead == (0, 0, 0)
    earned = log["rewards"] @ 0.9 ** log["states"][:, 0] / 200
    assert found["log"].value.mean == pytest.approx(earned)
    assert found["go"].value.mean == pytest.approx(earned + found["log"].lead.mean)
    said = " ".join(str(pickle.loads(pickle.dumps(found))).split())
    assert "discounted by 0.9" in said and "not a 95% interval" in said
    assert "always take the action 'go'" in found.verdict
    assert "clearly worse" in compare_returns({"quit": QUIT}, **log).verdict


def test_the_bracket_holds_the_first_order_effect_too():
    """It is the slope of the return, as the policy takes over from the log."""

    def worth(go):
        return sum(0.2 * (1 - go) * (0.9 * go) ** x for x in range(3)) + 0.81 * go**3

    slope = (worth(0.7 + 0.3e-6) - worth(0.7)) / 1e-6
    log = corridor(episodes=3000)
    chances = np.where(log["actions"] == "go", 0.7, 0.3)
    lead = compare_returns({"go": GO}, **log, probabilities=chances)["log"].lead
    assert lead.mean == pytest.approx(0.81 - worth(0.7), abs=0.02)
    assert slope - 0.03 < lead.low < slope < lead.mean - 0.1


def test_where_the_log_never_went_it_cannot_tell():
    found = compare_returns({"go": GO}, **corridor(chance=(0.7, 0.7, 0)))
    assert "whether 'go' is better. 'go' goes where the log did not" in found.verdict
    assert "action 'quit'" in found.verdict and "at random" in found.verdict
    with pytest.warns(UserWarning, match="never took"):
        found = compare_returns({"fly": rule(lambda X: ["fly"] * len(X))}, **corridor())
    assert found["fly"].value[1:] == pytest.approx((0, 1))


@pytest.mark.parametrize(
    ("task", "seed"),
    [("no_overlap", 0), ("odd_units", 0), ("odd_units", 1), ("untried_start", 0)],
)
def test_a_log_without_support_advises_no_change(task, seed):
    case = getattr(known_logs, task)(seed)
    (name,) = case.policies
    found = case.compare(name)
    assert "The log cannot tell." in found.verdict
    assert found["log"].lead.low < case.true_lead(case.policies[name]) < 0


def test_episodes_of_one_length_do_not_hide_the_worst_policy():
    found = known_logs.fixed_length(0).compare("wrong side")
    assert "'wrong side' is clearly worse" in found.verdict
    assert found["log"].lead.mean == pytest.approx(-8.7, abs=3)


@pytest.mark.parametrize(("gamma", "most"), [(0.99, (1 - 0.99**30) / 0.01), (1, 30)])
def test_an_episode_ends_where_the_log_ends_it(gamma, most):
    case = known_logs.time_limit(0)
    case.log["gamma"] = gamma
    found = case.compare("right")
    assert most - 1 < found["right"].value.mean <= found["right"].value.high
    assert found["right"].value.high <= most + 1e-9
    earned = known_logs.returns_of(case.log, gamma).mean()
    assert found["log"].value.mean == pytest.approx(earned)


@given(
    st.lists(st.integers(-3, 3), min_size=6, max_size=6), st.sampled_from([0, 0.5, 1])
)
def test_the_bounds_are_the_best_and_the_worst_episode(rewards, gamma):
    last = np.arange(6) % 3 == 2
    rewards = np.array(rewards, float)
    episodes = [[end] for end in rewards[last]]
    episodes += [[r, end] for r in rewards[~last] for end in rewards[last]]
    episodes += itertools.product(rewards[~last], rewards[~last], rewards)
    earned = [np.dot(each, gamma ** np.arange(len(each))) for each in episodes]
    log = Decisions(None, np.zeros(1), 0 * last, rewards, last=last)
    bounds = return_bounds(log, gamma)[:, 0]
    assert bounds == pytest.approx([min(earned), max(earned)])


def test_a_habit_that_the_log_hides_still_counts_against_a_discount():
    case = known_logs.hidden_habit(0)
    found = case.compare("discount")
    assert found["log"].lead.low < case.true_lead(case.policies["discount"]) < 0
    assert "switch" not in found.verdict and "action '1'" not in found.verdict


def test_padding_and_stored_resets_change_nothing():
    cases = known_logs.padded(0), known_logs.stored_resets(0)
    padded, reset = (case.compare("onward") for case in cases)
    assert padded == reset and "rows of padding" in padded.notes[-1]
    truth = cases[0].worth(cases[0].policies["onward"])
    assert padded["onward"].value.mean == pytest.approx(truth, abs=0.3)


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_tables_with_text_and_gaps_reach_the_policy_with_their_names(table):
    log = corridor()
    for key, prefix in {"states": "", "next_states": "next_"}.items():
        x = log[key][:, 0]
        rooms = [None if np.isnan(v) else "abc"[int(v)] for v in x]
        log[key] = table({f"{prefix}room": rooms, f"{prefix}x": np.where(x, x, np.nan)})
    named = rule(lambda X: np.where(np.asarray(X["room"]) == "c", "quit", "go"))
    found = compare_returns({"new": named}, **log)
    assert found["new"].value.mean == pytest.approx(0.81 * 0.2, abs=1e-3)


def test_frames_reach_the_policy_an_episode_at_a_time():
    log, lengths = corridor(), []
    for key in ("states", "next_states"):
        lit = log[key][:, :, None] == np.arange(4)
        log[key] = (255 * lit.repeat(4, axis=1)).astype(np.uint8)

    def go(frames):
        lengths.append(frames.shape)
        return ["go"] * len(frames)

    found = compare_returns({"go": rule(go)}, **log)
    assert found["go"].value.mean == pytest.approx(0.81, abs=1e-3)
    assert len(lengths) == 200 and max(lengths) == (3, 4, 4)


def test_wrong_probabilities_block_advice():
    case = known_logs.time_limit(0)
    right = case.policies["right"].predict(case.log["states"]) == case.log["actions"]
    halved = np.where(right, 0.3, 0.2)
    with pytest.warns(UserWarning, match="weights average"):
        found = compare_returns(case.policies, **case.log, probabilities=halved)
    assert "The log cannot tell." in found.verdict


def test_a_rule_that_only_helps_now_and_then_is_not_advised():
    """Pushing by the angle alone swings the pole up, which no short look ahead sees."""
    rng, env = np.random.default_rng(3), gymnasium.make("CartPole-v1")
    good = where(lambda X: X[:, 2] + 0.5 * X[:, 3] > 0)
    old = known_logs.mixture(good, 0.4, lambda: rng.integers(2), rng)
    policies = {"angle": where(lambda X: X[:, 2] > 0)}
    case = known_logs.played(env, policies, old, seed=0, n=3000, truth=3000)
    assert case.true_lead(policies["angle"]) < -5
    assert "no clear gain" in case.compare("angle").verdict


@pytest.mark.filterwarnings("ignore:QMetric")
def test_an_agent_is_not_valued_on_the_log_that_it_played():
    agent = FittedQ(QMetric(), random_state=0).learn(gymnasium.make("CartPole-v1"), 400)
    with pytest.warns(UserWarning, match="was fitted on"):
        found = compare_returns({"new": agent}, **agent.get_log(), random_state=0)
    assert "The log cannot tell. These are rows" in found.verdict


def test_an_agent_is_not_valued_on_its_own_log_in_silence():
    log = corridor()
    options = {key: log.pop(key) for key in ("gamma", "random_state")}
    agent = FittedQ(**options).fit(**log)
    with pytest.warns(UserWarning, match="was fitted on"):
        assert "no clear" in compare_returns({"new": agent}, **log, **options).verdict


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("gamma", lambda log: log | {"gamma": 1.01}),
        ("probabilities", lambda log: log | {"probabilities": 0}),
        ("limit is", lambda log: log | {"states": np.broadcast_to(0, (10**6, 600))}),
        ("five episodes", lambda log: corridor(episodes=4)),
        ("Sort the rows", lambda log: log | {"states": log["states"] + 0.5}),
        ("rewards has", lambda log: log | {"rewards": log["rewards"][1:]}),
        ("next_states", lambda log: log | {"terminated": 0 * log["terminated"]}),
    ],
)
def test_bad_logs_name_the_cause(cause, change):
    with pytest.raises(ValueError, match=cause):
        compare_returns({"go": GO}, **change(corridor()))
