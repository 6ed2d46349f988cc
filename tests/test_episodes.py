"""compare_returns, against dynamic programming and returns that are known."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metricrl import FittedQ, compare_returns

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from returns import as_log, random_mdp, rule  # noqa: E402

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


def test_intervals_cover_dynamic_programming_among_irrelevant_features():
    covered = []
    for seed in range(1, 4):
        policies, log, truth = random_mdp(seed, n=1500)
        found = compare_returns({"greedy": policies["greedy"]}, **log, random_state=0)
        lead, true_lead = found["log"].lead, truth["greedy"] - truth["log"]
        covered += [v.low < truth[k] < v.high for k, (v, _) in found.items()]
        covered.append(lead.low < true_lead < lead.high)
        assert "switch to 'greedy'" in found.verdict
    assert sum(covered) >= 7


def test_a_table_without_noise_is_valued_exactly():
    log = corridor()
    found = compare_returns({"go": GO, "quit": QUIT, "same": GO}, **log)
    assert found["go"].value == pytest.approx([0.81] * 3, abs=1e-3)
    assert found["quit"].lead == pytest.approx([0.61] * 3, abs=1e-3)
    assert found["same"].lead == (0, 0, 0)
    earned = log["rewards"] @ 0.9 ** log["states"][:, 0] / 200
    assert found["log"].value.mean == pytest.approx(earned)
    said = " ".join(str(pickle.loads(pickle.dumps(found))).split())
    assert "discounted by 0.9" in said and said.endswith("It clearly beats the log.")
    assert "clearly worse" in compare_returns({"quit": QUIT}, **log).verdict


def test_where_the_log_never_went_the_interval_widens_and_says_why():
    found = compare_returns({"go": GO}, **corridor(chance=(0.7, 0.7, 0)))
    assert "no clear gain" in found.verdict and "where the log did not" in found.verdict
    assert "81% of its future" in found.verdict  # two steps away
    with pytest.warns(UserWarning, match="never took"):
        found = compare_returns({"fly": rule(lambda X: ["fly"] * len(X))}, **corridor())
    assert found["fly"].value[1:] == pytest.approx((0, 1))


@pytest.mark.parametrize("flagged", [True, False])
def test_an_episode_that_is_cut_short_goes_on(flagged):
    states = np.random.default_rng(0).normal(size=(20, 11, 1))
    log = {"actions": ["go"] * 200, "rewards": np.ones(200), "gamma": 0.95}
    log |= {"terminated": np.zeros(200), "next_states": states[:, 1:].reshape(-1, 1)}
    log["truncated"] = np.arange(200) % 10 == 9 if flagged else None
    found = compare_returns({"go": GO}, states[:, :-1].reshape(-1, 1), **log)
    assert [v.mean for v, _ in found.values()] == pytest.approx([20, 20], abs=0.01)


def test_tables_reach_the_policy_with_their_names_and_are_left_alone():
    log = corridor()
    log["terminated"][-1], log["next_states"][-1] = False, 1
    log |= {k: pd.DataFrame(log[k], columns=["x"]) for k in ("states", "next_states")}
    named = rule(lambda X: np.where(X["x"] >= 0, "go", "quit"))
    assert "switch" in compare_returns({"new": named}, **log).verdict
    assert log["next_states"].x.isna().any()


def test_an_agent_is_not_valued_on_its_own_log_in_silence():
    log = corridor()
    options = {key: log.pop(key) for key in ("gamma", "random_state")}
    agent = FittedQ(**options).fit(**log)
    with pytest.warns(UserWarning, match="was fitted on"):
        assert "no clear" in compare_returns({"new": agent}, **log, **options).verdict


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("gamma", lambda log: log | {"gamma": 1}),
        ("five episodes", lambda log: corridor(episodes=4)),
        ("Sort the rows", lambda log: log | {"states": log["states"] + 0.5}),
        ("rewards has", lambda log: log | {"rewards": log["rewards"][1:]}),
        ("next_states", lambda log: log | {"terminated": 0 * log["terminated"]}),
    ],
)
def test_bad_logs_name_the_cause(cause, change):
    with pytest.raises(ValueError, match=cause):
        compare_returns({"go": GO}, **change(corridor()))
