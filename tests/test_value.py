import pickle
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

from metricrl import (
    NeighborPolicy,
    QMetric,
    compare_policies,
    estimate_value,
    value_scorer,
)
from metricrl.evaluation import doubts, judge

sys.path.append(str(Path(__file__).parent / "benchmarks"))
import known_logs  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Rule:
    def __init__(self, predict):
        self.predict = predict


SIGN = Rule(lambda X: (X[:, 0] > 0).astype(int))  # worth 1/2 in `logged`


def always(action):
    return Rule(lambda X: np.full(len(X), action))


def logged(seed, n=400, shock=0.0, sizes=None):
    """A log that favours the wrong action, in episodes with a common shock."""
    rng, sizes = np.random.default_rng(seed), sizes or [10] * (n // 10)
    X = rng.uniform(-1, 1, (n, 2))
    one = 0.5 - 0.3 * X[:, 0]
    actions = (rng.random(n) < one).astype(int)
    y = (2 * actions - 1) * X[:, 0] + rng.normal(0, 0.5, n)
    y += np.repeat(rng.normal(0, shock, len(sizes)), sizes)
    p = np.where(actions, one, 1 - one)
    return {"X": X, "y": y, "actions": actions, "probabilities": p}


def confounded(seed, n=1500):
    """Feature 1 raises the reward and the chance of action 1, which adds 1/2."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 5))
    actions = (rng.random(n) < expit(2 * X[:, 1] - 0.3)).astype(int)
    y = 3 * X[:, 1] + actions / 2 + rng.normal(size=n)
    return {"X": X, "y": y, "actions": actions}


def covered(policy, logs, truth):
    """Say for each log whether its interval holds `truth`, and whether it warns."""
    found = []
    for log in logs:
        with warnings.catch_warnings(record=True, action="always") as said:
            estimate = estimate_value(policy, **log)
        assert log["y"].min() <= estimate.low <= estimate.high <= log["y"].max()
        found.append((estimate.low <= truth <= estimate.high, bool(said)))
    return np.transpose(found)


@pytest.fixture
def no_models(monkeypatch):
    """An interval must hold under any forecast, and a flat one allows many logs."""

    def flat(Z, y, choices, *_):
        return np.full(choices.shape, y.mean())

    monkeypatch.setattr(judge, "forecast_rewards", flat)
    monkeypatch.setattr(doubts, "state_sways", lambda *_: False)


@pytest.mark.parametrize("k", [2, 3])
def test_an_action_that_is_unlikely_just_where_it_gains(no_models, k):
    def log(seed):
        rng = np.random.default_rng(seed)
        X = rng.random((2000, 1))
        one = np.where(X[:, 0] < 0.05, 0.005, 1 / k)
        actions = np.where(rng.random(2000) < one, 0, rng.integers(1, k, size=2000))
        y = 3 * (actions == 0) * (X[:, 0] < 0.05) + rng.normal(size=2000)
        p = np.where(actions, (1 - one) / (k - 1), one)
        return {"X": X, "y": y, "actions": actions, "probabilities": p}

    policy = Rule(lambda X: np.where(X[:, 0] < 0.05, 0, 1)) if k > 2 else always(0)
    covers, warns = covered(policy, map(log, range(200)), 0.15)
    assert np.mean(covers | warns) >= 0.95
    # The warning is not for every log: with fair chances there, none is given.
    fair = ({**log(seed), "probabilities": 1 / k} for seed in range(20))
    fair = (
        each | {"actions": np.random.default_rng(i).integers(k, size=2000)}
        for i, each in enumerate(fair)
    )
    assert not covered(always(0), fair, 0)[1].any()


def test_the_interval_of_a_lead_covers_95_times_in_100(no_models):
    """The log earns -0.2 and the policy 0.5. The bounds are 2.7 standard errors out."""
    found = [
        compare_policies({"a": SIGN}, **logged(seed), random_state=0)
        for seed in range(300)
    ]
    covers = [each["log"].lead.low < 0.7 < each["log"].lead.high for each in found]
    assert 0.915 < np.mean(covers) < 0.985


def test_one_group_as_large_as_all_the_rest(no_models):
    sizes = [1000] + [20] * 50
    groups = {"groups": np.repeat(range(51), sizes)}
    logs = (logged(seed, 2000, 1, sizes) | groups for seed in range(200))
    assert covered(SIGN, logs, 0.5)[0].mean() >= 0.9


def test_a_comparison_has_every_candidate_and_true_leads():
    log = logged(0, 2000)
    policies = {"sign": SIGN, "nearly": Rule(lambda X: (X[:, 0] > 0.3).astype(int))}
    found = compare_policies(policies, **log, random_state=0)
    truth = {"sign": 0.5, "nearly": 0.455, "log": -0.2, "always 0": 0, "always 1": 0}
    assert list(found) == list(truth) and found["sign"].lead == (0, 0, 0)
    assert found["log"].value.mean == pytest.approx(log["y"].mean())
    for name, (worth, lead) in found.items():
        assert abs(worth.mean - truth[name]) < worth.high - worth.low
        assert abs(lead.mean - (0.5 - truth[name])) <= lead.high - lead.low
        assert lead.mean == pytest.approx(found["sign"].value.mean - worth.mean)
    worth, lead = found["nearly"]
    assert lead.high - lead.low < 0.8 * (worth.high - worth.low)  # pairing helps
    lines = str(found).splitlines()
    assert "lead of sign" in lines[0] and f"{worth:.3f}" in lines[2]
    assert pickle.loads(pickle.dumps(found)) == found
    assert compare_policies(policies, **log, random_state=0) == found


def test_policies_that_decide_alike_are_valued_alike():
    train, log = logged(1), logged(0)
    policy = NeighborPolicy(n_neighbors=9, random_state=0)
    policy.fit(train["X"], train["y"], actions=train["actions"])
    bare = Rule(policy.predict)
    assert estimate_value(policy, **log) == estimate_value(bare, **log)
    found = compare_policies({"with Q": policy, "bare": bare}, **log, random_state=0)
    assert found["with Q"] == found["bare"]


def test_a_policy_that_knows_more_than_the_model_keeps_a_narrow_interval():
    rng = np.random.default_rng(0)
    X, actions = rng.uniform(-1, 1, (500, 30)), rng.integers(2, size=500)
    xor = Rule(lambda X: X[:, 3] * X[:, 7] > 0)
    y = np.where(xor.predict(X) == actions, 1, -1)
    assert estimate_value(xor, X, y, actions=actions, probabilities=0.5).low > 0.99


@settings(max_examples=5)
@given(st.floats(-1e3, 1e3), st.sampled_from([1e-6, 1e6]))
def test_the_units_of_the_reward_do_not_matter(shift, scale):
    log = logged(0, 200)
    moved = estimate_value(SIGN, **log | {"y": (log["y"] + shift) * scale})
    assert np.allclose(np.divide(moved, scale) - shift, estimate_value(SIGN, **log))


def test_a_policy_that_wrote_the_log_is_worth_its_mean_reward():
    log = logged(0)
    log |= {"actions": SIGN.predict(log["X"]), "probabilities": 1.0000001}
    assert estimate_value(SIGN, **log).mean == pytest.approx(log["y"].mean())


def test_estimated_probabilities_undo_confounding(monkeypatch):
    log = confounded(0)
    naive = log["y"][log["actions"] == 1].mean() - log["y"][log["actions"] == 0].mean()
    options = {"probabilities": "estimate", "random_state": 0}
    lead = compare_policies({"new": always(1)}, **log, **options)["always 0"].lead
    assert naive > 2 and lead.low < 0.5 < lead.high < lead.low + 0.4
    # The probabilities do most of that alone, with no forecast of the reward.
    monkeypatch.setattr(judge, "forecast_rewards", lambda Z, y, c, *_: 0.0 * c)
    lead = compare_policies({"new": always(1)}, **log, **options)["always 0"].lead
    assert abs(lead.mean - 0.5) < 0.5


def test_overall_shares_are_no_stand_in_for_probabilities():
    log = confounded(0)
    shares = (np.bincount(log["actions"]) / 1500)[log["actions"]]
    with pytest.warns(UserWarning, match='ignore the state.*"estimate"'):
        estimate_value(always(1), **log, probabilities=shares)


def test_estimated_probabilities_notice_states_where_an_action_is_never_taken():
    log = confounded(0)
    log["actions"][log["X"][:, 0] > 0.4] = 0
    with pytest.warns(UserWarning, match="hardly ever takes|never tries"):
        estimate_value(always(1), **log, probabilities="estimate")


@pytest.mark.parametrize("kind", ["pandas", "polars", "sparse", "list"])
def test_tables_as_users_hold_them(kind):
    """The cause of both action and reward is in text, or in whether a cell is empty."""
    rng = np.random.default_rng(0)
    north, gap = rng.random((2, 800)) < 0.5
    actions = np.where(rng.random(800) < 0.25 + 0.25 * north + 0.25 * gap, "b", "a")
    y = 5 * north + 5 * gap + (actions == "b") + rng.normal(0, 0.1, 800)
    table = pd.DataFrame(
        {
            "site": pd.Categorical(np.where(north, "north", None)),
            "count": pd.array(np.where(gap, None, 3), dtype="Int64"),
            "day": pd.date_range("2020-01-01", periods=800).where(~gap),
            "empty": np.nan,
        }
    )
    X = {
        "pandas": lambda: table,
        "polars": lambda: pl.from_pandas(table),
        "sparse": lambda: sparse.csr_array(np.c_[north, gap]),
        "list": lambda: table.to_numpy().tolist(),
    }[kind]()
    policies = {"b": Rule(lambda _: ["b"] * 800)}
    log = {"actions": actions, "probabilities": "estimate", "random_state": 0}
    lead = compare_policies(policies, X, y, **log)["always a"].lead
    assert lead == pytest.approx((1, 1, 1), abs=0.05)


def test_a_column_of_predictions_and_unsorted_actions():
    log, column = logged(0), Rule(lambda X: SIGN.predict(X)[:, None])
    column.actions_, column.q_values = np.array([1, 0]), lambda X: X
    assert estimate_value(column, **log) == estimate_value(SIGN, **log)
    with pytest.raises(ValueError, match="what the policy predicts"):
        estimate_value(Rule(lambda X: X), **log)


@pytest.mark.parametrize("bad", [0, 1.5, -0.1, np.nan, [0.5] * 3])
def test_bad_probabilities(bad):
    with pytest.raises(ValueError, match="probabilities"):
        estimate_value(SIGN, **logged(0) | {"probabilities": bad})


@pytest.mark.parametrize("bad", [None, "guess", np.ones((400, 2)) / 2])
def test_missing_probabilities_and_a_matrix_say_what_to_do(bad):
    with pytest.raises(ValueError, match='column.*probabilities="estimate"'):
        estimate_value(SIGN, **logged(0) | {"probabilities": bad})


@pytest.mark.parametrize("bad", [{}, [SIGN], {"log": SIGN}, {"always 1": SIGN}])
def test_bad_policies(bad):
    with pytest.raises(ValueError, match="name"):
        compare_policies(bad, **logged(0))


def test_a_log_that_cannot_speak_for_the_policy(no_models):
    log = logged(0)
    with pytest.raises(ValueError, match=r"never took: \[1\]"):
        estimate_value(SIGN, **log | {"actions": np.zeros(400, int)})
    with pytest.warns(UserWarning, match="weights average"):
        estimate_value(SIGN, **log | {"probabilities": 0.1})
    for change in ({"actions": 1 - SIGN.predict(log["X"])}, {"y": np.zeros(400)}):
        with pytest.warns(UserWarning, match="too few"):
            estimate_value(SIGN, **log | change)


@pytest.mark.parametrize("probabilities", [0.5, "estimate"])
def test_a_tiny_log_warns(probabilities):
    log = {"actions": [0, 1, 1], "probabilities": probabilities}
    with pytest.warns(UserWarning, match="too few"):
        found = estimate_value(always(1), np.eye(3), [0, 1, 2], **log)
    assert (found.low, found.high) == (0, 2)


def test_the_scorer_prefers_good_actions_to_a_good_fit():
    log = logged(0, 600)
    X, y = log.pop("X"), log.pop("y")
    grid = {"metric": [None, QMetric(random_state=0)]}
    options = {"scoring": value_scorer, "cv": 2, "error_score": "raise"}
    search = GridSearchCV(NeighborPolicy(n_neighbors=9), grid, **options)
    for change in ({}, {"probabilities": "estimate"}):
        with config_context(enable_metadata_routing=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "QMetric")
            search.fit(X * [1, 1000], y, **log | change)
        assert search.best_params_["metric"] is not None
        assert search.best_score_ == pytest.approx(0.5, abs=0.15)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        value_scorer(search, X, y)


def test_the_scorer_gives_a_number_on_a_fold_that_lacks_an_action():
    rarely = Rule(lambda X: np.where(X[:, 1] > 0.98, 2, SIGN.predict(X)))
    log = logged(0)
    with pytest.warns(UserWarning, match=r"never took: \[2\]"):
        score = value_scorer(rarely, log.pop("X"), log.pop("y"), **log)
    assert score == pytest.approx(0.5, abs=0.15)


def test_the_scorer_gets_the_groups(monkeypatch):
    log, seen = logged(0) | {"groups": np.arange(400) // 100}, []

    def flat(Z, y, choices, hints, groups, seed):
        seen.append(len(set(groups)))
        return np.zeros(choices.shape)

    monkeypatch.setattr(judge, "forecast_rewards", flat)
    rows = NeighborPolicy(n_neighbors=9), log.pop("X"), log.pop("y")
    with config_context(enable_metadata_routing=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too few")
        for cv in GroupKFold(2), GroupKFold(4):
            cross_val_score(*rows, scoring=value_scorer, cv=cv, params=log)
    assert seen == [2, 2, 100, 100, 100, 100]


def verdict_on(policy, log):
    found = compare_policies({"new": policy}, **log, random_state=2**40)
    said = " ".join(str(found).split())
    assert said.endswith(found.verdict) and "one step" in said and "95%" in said
    return said


def test_the_three_verdicts():
    log = logged(0, 1000)
    assert "switch to 'new'" in verdict_on(SIGN, log)
    one_is_best = log | {"y": log["y"] + 3 * log["actions"]}
    for policy in SIGN, always(1):
        assert "always take the action '1'" in verdict_on(policy, one_is_best)
    noise = np.random.default_rng(1).normal(size=1000)
    assert "no clear gain. 'new' is not" in verdict_on(SIGN, log | {"y": noise})
    log_is_good = log | {"y": -log["y"]}
    assert "no clear gain. 'new' is clearly worse" in verdict_on(SIGN, log_is_good)
    wrong = log | {"probabilities": log["probabilities"] / 2}
    with pytest.warns(UserWarning, match="weights average"):
        assert "The log cannot tell. The weights" in verdict_on(SIGN, wrong)


def test_a_policy_that_copies_the_luckiest_action_is_not_recommended(no_models):
    changes = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        log = {"X": np.ones((1500, 1)), "y": rng.normal(size=1500)}
        log |= {"actions": rng.integers(15, size=1500), "probabilities": 1 / 15}
        luckiest = np.bincount(log["actions"], log["y"] - log["y"].mean()).argmax()
        changes += "no clear gain" not in verdict_on(always(luckiest), log)
    assert changes <= 5


def test_a_stray_action_is_set_aside_and_named():
    log = logged(0, 1000)
    log["actions"][5], log["y"][5] = 2, 3
    said = verdict_on(SIGN, log | {"probabilities": "estimate"})
    assert re.search("Set aside.*'always 2'.*switch to 'new'", said)


def test_estimated_probabilities_on_a_smooth_logging_policy():
    rng = np.random.default_rng(10)
    X = rng.normal(size=(5000, 20))
    s = X.sum(axis=1) / np.sqrt(20)
    log = {"actions": rng.random(5000) < 0.1 + 0.8 * expit(3 * s), "random_state": 0}
    y = np.maximum(s, 0) + rng.normal(0, 0.3, 5000)
    found = compare_policies({"a": always(True)}, X, y, probabilities="estimate", **log)
    for worth, lead in found.values():
        assert worth.low < np.maximum(s, 0).mean() < worth.high
        assert lead.low <= 0 <= lead.high


def test_estimated_probabilities_cost_little_in_a_trial_of_classrooms():
    """The school and the teacher's years together name a class, and so its action."""
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(200) // 4, rng.integers(25, size=200)].repeat(15, axis=0)
    actions = rng.integers(2, size=200).repeat(15)
    log = {"X": X, "y": actions + rng.normal(size=3000), "actions": actions}
    found = estimate_value(always(1), **log, probabilities="estimate")
    assert found.low < 1 < found.high < found.low + 1.5 * 2 * 1.96 / np.sqrt(1500)


def test_revenue_that_is_mostly_0_is_covered_without_a_warning(no_models):
    def log(seed):
        rng = np.random.default_rng(seed)
        y = (rng.random(3000) < 0.05) * rng.lognormal(size=3000)
        return logged(seed, 3000) | {"y": y}

    covers, warns = covered(SIGN, map(log, range(100)), 0.05 * np.exp(0.5))
    assert covers.mean() >= 0.9 and not warns.any()


def test_images_as_states():
    rng = np.random.default_rng(0)
    X = rng.integers(256, size=(200, 64, 64, 3), dtype=np.uint8)
    bright = Rule(lambda X: X[:, 5, 5, 0] > 127)
    actions = rng.random(200) < 0.5
    y = actions == bright.predict(X)
    assert estimate_value(bright, X, y, actions=actions, probabilities=0.5).low > 0.9


@pytest.mark.parametrize("column", ["hour", "name", "number"])
def test_a_confounder_with_many_levels_is_not_lost(column):
    found = known_logs.confounded(0, column).compare("treat all")
    assert "always take the action '0'" in found.verdict
    assert found["log"].lead.mean == pytest.approx(-0.15, abs=0.07)


@pytest.mark.parametrize("form", ["text", "unix", "groups"])
def test_nor_is_it_lost_in_other_forms(form):
    case = known_logs.confounded(1, "name" if form == "groups" else "hour", n=2000)
    X = case.log["X"]
    if form == "groups":
        case.log["groups"] = X.pop("name")
    else:
        X["hour"] = X.hour.astype(str if form == "text" else "int64")
    assert "always take the action '0'" in case.compare("treat all").verdict


@pytest.mark.parametrize("change", [lambda x: x * 1e-8, lambda x: x + 1.7e9])
def test_the_units_of_a_column_do_not_matter(change):
    log = confounded(0) | {"probabilities": "estimate"}
    before = estimate_value(always(1), **log)
    log["X"][:, 1] = change(log["X"][:, 1])
    assert estimate_value(always(1), **log) == pytest.approx(before, abs=0.01)


def test_a_wild_cell_does_not_hide_its_column():
    log = confounded(0) | {"probabilities": "estimate"}
    log["X"][0, 1] = 1e12
    assert estimate_value(always(1), **log).mean == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_without_overlap_the_log_cannot_tell(seed):
    with pytest.warns(UserWarning, match="too few|weights average"):
        found = known_logs.no_overlap_once(seed).compare("treat all")
    assert "The log cannot tell." in found.verdict and "at random" in found.verdict


@pytest.mark.parametrize(
    ("d", "old"),
    [
        (12, lambda X: X[:, 0] * X[:, 1] > 0),
        (12, lambda X: np.sum(X**2, axis=1) < 11),
        (4, lambda X: X[:, :3].prod(axis=1) > 0),
    ],
)
def test_an_old_rule_need_not_be_straight_to_be_found_out(d, old):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(1000, d))
    log = {"actions": old(X), "probabilities": "estimate", "random_state": 0}
    y = 0.3 * old(X) + rng.normal(0, 0.3, 1000)
    with pytest.warns(UserWarning, match="too few|weights average"):
        found = compare_policies({"new": always(True)}, X, y, **log)
    assert "The log cannot tell." in found.verdict


def test_too_few_rows_decide_the_verdict():
    log = logged(0, 60)
    log["y"] = 5.0 * (log["actions"] == SIGN.predict(log["X"]))
    with pytest.warns(UserWarning, match="too few rows"):
        found = compare_policies({"new": SIGN}, **log, random_state=0)
    assert found["log"].lead.low > 0 and "The log cannot tell." in found.verdict


def test_a_constant_action_in_doubt_is_not_advised():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    one = np.where(X[:, 0] > 0, 0.5, 0.0)
    actions = (rng.random(2000) < one).astype(int)
    y = actions * np.where(X[:, 0] > 0, 1, -5) + rng.normal(size=2000)
    log = {"actions": actions, "probabilities": np.where(actions, one, 1 - one)}
    with pytest.warns(UserWarning, match="always 1"):
        found = compare_policies({"new": SIGN}, X, y, **log, random_state=0)
    assert "switch to 'new'" in found.verdict


def test_a_policy_that_recognises_classrooms_does_not_beat_the_best_arm():
    """It leaves the best arm only for the good classrooms, which never had it."""
    rng = np.random.default_rng(0)
    arm, quality = rng.integers(2, size=400), rng.normal(size=400)
    room = np.arange(4000) // 10
    X = rng.normal(size=(400, 2))[room] + rng.normal(0, 1e-3, (4000, 2))
    y = (arm + quality)[room] + rng.normal(size=4000)
    knows = Rule(lambda X: np.where(quality > 0.5, arm, 1)[room])
    log = {"actions": arm[room], "probabilities": "estimate", "random_state": 0}
    found = compare_policies({"new": knows}, X, y, **log)
    assert "always take the action '1'" in found.verdict


def test_too_many_cells_are_refused_before_the_policy_is_asked():
    never = Rule(lambda X: pytest.fail("The policy was asked."))
    log = logged(0) | {"X": np.broadcast_to(0.0, (600_000, 1000))}
    with pytest.raises(ValueError, match="600,000,000 cells"):
        compare_policies({"new": never}, **log)
