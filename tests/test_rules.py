"""The rules for logs: every row counts, time runs forward, and doubts have names."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metricrl import FittedQ, compare_policies, compare_returns, from_log
from metricrl.data.steps import read_steps
from metricrl.logs.reading import read_log

sys.path.append(str(Path(__file__).parent / "benchmarks"))
import known_logs  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = {"action": "action", "reward": "reward"}
NAMES |= dict.fromkeys(["probability", "episode", "group"])
START = pd.Timestamp("2024-01-01")


def offers(n=400, seed=0):
    """A randomised log in which an offer earns 1 where x is above 0, and else -1."""
    rng = np.random.default_rng(seed)
    x, offered = rng.normal(size=n), rng.random(n) < 0.5
    log = {"x": x, "z": rng.normal(size=n), "action": np.where(offered, "offer", "no")}
    return pd.DataFrame(log).assign(reward=offered * np.sign(x) + rng.normal(0, 0.3, n))


def machines(episodes=60, seed=0):
    log = known_logs.MACHINE.play(lambda _: 0.3, episodes, seed)
    return known_logs.as_table(log).rename(columns={"x0": "wear"})


def words(report):
    return " ".join(str(report).split())


# Every row and every reward is accounted for.


@given(st.lists(st.tuples(st.integers(0, 79), st.sampled_from("aArRpe")), max_size=8))
def test_rows_that_came_in_are_used_or_listed(damage):
    log = offers(80).assign(episode=np.arange(80) // 4, probability=0.5).astype(object)
    harm = {"a": ("action", None), "A": ("action", "odd"), "r": ("reward", None)}
    harm |= {"R": ("reward", "soon"), "p": ("probability", 2), "e": ("episode", None)}
    for row, kind in damage:
        log.loc[row, harm[kind][0]] = harm[kind][1]
    read = read_log(log, NAMES)
    lost = {row: why for why, rows in read.left_out.items() for row in rows}
    assert sum(map(len, read.left_out.values())) == len(lost)
    assert sorted([*read.log.states.index, *lost]) == list(log.index)
    dropped = [row for row, why in lost.items() if "counts towards" not in why]
    paid = pd.to_numeric(log.reward, errors="coerce").drop(dropped).sum()
    assert read.log.rewards.sum() == pytest.approx(paid)


@given(st.integers(0, 79), st.sampled_from(['"north', '"big" sale', "a,b"]))
def test_a_line_that_cannot_be_parsed_stops_the_call(tmp_path_factory, row, cell):
    log, path = offers(80).assign(site="south"), tmp_path_factory.mktemp("a") / "a.csv"
    log.loc[row, "site"] = "HERE"
    path.write_text(log.to_csv(index=False).replace("HERE", cell))
    with pytest.raises(ValueError, match=f"line {row + 2} "):
        read_log(path, NAMES)


def test_the_outcome_in_a_closing_row_counts_towards_the_last_step():
    steps = offers(100).assign(episode=np.arange(100) // 5, reward=1.0)
    closing = pd.DataFrame({"episode": range(20), "reward": [0.0, -30.0] * 10})
    log = pd.concat([steps, closing], ignore_index=True).sort_index(kind="stable")
    read = read_log(log, NAMES).log
    assert read.rewards[read.last].tolist() == [1, -29] * 10
    assert (read.rewards[~read.last] == 1).all() and len(read.rewards) == 100


def test_an_action_that_pandas_read_as_a_gap_blocks_advice():
    log = offers(90).assign(action=["a", "b", None] * 30)
    for table in (log, log.assign(episode=np.arange(90) // 10)):
        (doubt,) = read_log(table, NAMES).doubts
        assert "a reward but no 'action'" in doubt.why
    assert not read_log(log.assign(episode=np.arange(90) // 3), NAMES).doubts


@pytest.mark.parametrize("labels", [(2**62 + 1, 2**62 + 2), ("001", "01"), (2**63, 1)])
def test_labels_stay_as_they_are(labels, tmp_path):
    log = offers(60)
    log["action"] = [labels[offered] for offered in (log.action == "offer").tolist()]
    log.to_csv(tmp_path / "log.csv", index=False)
    for source in (log, tmp_path / "log.csv"):
        assert read_log(source, NAMES).log.taken.tolist() == log.action.tolist()


def test_copies_from_a_join_share_a_fold():
    advised = 0
    for seed in range(4):
        log, rng = offers(150, seed), np.random.default_rng(seed)
        log = log.assign(
            reward=rng.normal(size=150), probability=rng.uniform(0.45, 0.55, 150)
        )
        joined = log.loc[log.index.repeat(rng.integers(1, 6, 150))]
        found = from_log(joined, random_state=seed)
        assert "over groups" in words(found)
        advised += "no clear gain" not in found.comparison.verdict
    assert advised <= 1  # each log has about one chance in 20


# Believe the caller, and ask where the data fits two readings.


def shifted(log):
    states = log[["wear", "x1"]]
    return {
        "states": states,
        "actions": log.action,
        "rewards": log.reward,
        "next_states": states.shift(-1),
        "terminated": log.episode != log.episode.shift(-1),
    }


def test_first_steps_that_pay_nothing_are_asked_about():
    log = machines(20)
    steps = shifted(log.assign(reward=log.reward * (log.step > 0)))
    for call in (FittedQ().fit, lambda **log: compare_returns({"a": None}, **log)):
        with pytest.raises(ValueError, match="autoreset=False"):
            call(**steps)
    kept = FittedQ(gamma=0.5).fit(**steps, autoreset=False)
    assert kept.n_steps_ == len(log) and kept.left_out_ == {}
    cut = FittedQ(gamma=0.5).fit(**steps, autoreset=True)
    assert cut.left_out_ == {"autoreset": log.index[log.step == 0].tolist()[1:]}
    assert cut.n_steps_ == len(log) - 19


@pytest.mark.parametrize("seed", range(10))
def test_an_unbroken_run_with_a_sparse_reward_loses_no_row_unasked(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(501, 2)).cumsum(axis=0)
    log = x[:-1], rng.integers(2, size=500), 1.0 * (rng.random(500) < 0.05), x[1:]
    log += np.zeros(500), np.arange(500) % 50 == 49
    assert len(read_steps(*log, autoreset=False).rows) == 500
    if log[2][50::50].any():
        assert len(read_steps(*log).rows) == 500
    else:
        with pytest.raises(ValueError, match="autoreset"):
            read_steps(*log)


@pytest.mark.parametrize("kind", [known_logs.frozen, known_logs.sampled_padding])
def test_rows_that_fill_a_finished_episode_are_left_out(kind):
    log, real = kind(0).log, known_logs.stored_resets(0).log
    steps = read_steps(*(log[key] for key in known_logs.KEYS))
    assert np.array_equal(steps.log.states, real["states"])
    assert len(steps.left_out["padding"]) == len(log["rewards"]) - len(steps.rows)


def test_states_that_differ_from_the_next_state_before_them_are_named():
    case = known_logs.machine(0)
    case.log["states"][3::10] += 0.01
    with pytest.raises(ValueError, match=r"such as row \d+, the next state is not"):
        case.compare("run")


# A policy acts in the future.


@pytest.mark.parametrize("clock", ["step", "when", "t"])
def test_episodes_that_run_backwards_stop_the_call(clock):
    log = machines()
    times = {"step": log.step, "t": log.step}
    times["when"] = START + pd.to_timedelta(log.step + log.episode, "h")
    log = log.drop(columns="step").assign(**{clock: times[clock]})
    assert len(read_log(log, NAMES).log.rewards) == len(log)
    with pytest.raises(ValueError, match=f"'{clock}' goes backwards"):
        from_log(log[::-1])


def test_runs_that_each_number_their_episodes_from_zero_stop_the_call():
    with pytest.raises(ValueError, match="'step' goes backwards.*label of its own"):
        from_log(pd.concat([machines(20, seed) for seed in range(3)]))


CLOCKS = {
    "id": lambda rows: 3 * rows,
    "falling": lambda rows: -rows,
    "order": lambda rows: [f"order {row}" for row in rows],
    "date": lambda rows: START + pd.to_timedelta(rows // 2, "D"),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_a_policy_does_not_see_the_clock(name):
    log, later = offers(), offers(seed=1)
    log["reward"] += np.linspace(0, 3, 400) - (log.index >= 376) * (
        log.action == "offer"
    ) * np.sign(log.x)
    log.loc[376:, "action"] = "no"
    found = from_log(log.assign(**{name: CLOCKS[name](log.index)}), random_state=0)
    assert f"Clock: '{name}'" in words(found)
    chosen = found.policy.predict(later.assign(**{name: CLOCKS[name](log.index + 400)}))
    assert np.mean((chosen == "offer") == (later.x > 0)) > 0.9


def test_the_hour_of_a_clock_is_local_and_may_decide():
    log, rng = offers(), np.random.default_rng(0)
    local = START + pd.to_timedelta(
        np.arange(400) * 24 + rng.uniform(0, 4, 400) + 8 + 8 * (log.x > 0), "h"
    )
    offsets = rng.choice(["-08:00", "-03:00", "+00:00", "+05:30", "+09:00"], 400)
    log = log.assign(x=local.dt.strftime("%Y-%m-%dT%H:%M") + offsets)
    found = from_log(log, random_state=0)
    assert "Clock: 'x'. The policy sees only its hour, weekday, day." in words(found)
    later = {"x": ["2031-05-05T09:00+09:00", "2031-05-05T18:00-08:00"], "z": [0, 0]}
    assert found.policy.predict(later).tolist() == ["no", "offer"]


@pytest.mark.parametrize("dtype", ["date32[pyarrow]", "timestamp[us][pyarrow]", str])
def test_dates_of_any_type_and_any_year(dtype):
    days = np.datetime64("2024-01-01") + np.random.default_rng(0).integers(300, size=60)
    days[7] = np.datetime64("9999-12-31")
    log = offers(60).assign(day=pd.Series(days).astype(dtype))
    assert np.array_equal(read_log(log, NAMES).log.states.day, days)


# A doubt names its column.


@pytest.mark.parametrize("name", ["treated", "propensity", "patient_id"])
def test_a_verdict_names_the_column_that_gives_the_action_away(name):
    log = offers().sort_values("action")
    offered = log.action == "offer"
    cells = {"treated": offered, "propensity": np.where(offered, 0.49, 0.51)}
    log[name] = cells.get(name, np.arange(400))
    for probability in (None, 0.5):
        verdict = from_log(
            log, probability=probability, random_state=0
        ).comparison.verdict
        assert "no clear gain" in verdict and f"depends on '{name}'" in verdict


def test_so_does_a_verdict_on_episodes():
    log = machines()
    log["next_wear"] = (log.action == 0) * (log.wear + 0.2)
    found = from_log(log, random_state=0)
    assert "depends on 'next_wear'" in found.comparison.verdict
    assert "The fit warned: The log cannot tell the actions apart" in words(found)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            machines().rename(columns={"episode": "episode_id"}),
            "'episode_id'.*episode=",
        ),
        (offers().assign(z=list(np.ones((400, 3)).cumsum(0))), "'z'.*lists of numbers"),
        (offers().drop(columns="z").assign(x=range(400)), "more than a clock"),
    ],
)
def test_a_column_that_is_not_what_it_seems_is_named(log, cause):
    with pytest.raises(ValueError, match=cause):
        from_log(log)


@pytest.mark.parametrize("rule", known_logs.RULES)
def test_a_log_that_treats_by_a_curved_rule_cannot_tell(rule):
    case = known_logs.curved_rule(0, rule)
    with pytest.warns(UserWarning):
        found = compare_policies(case.policies, **case.log, random_state=0)
    assert "The log cannot tell" in found.verdict


def test_one_huge_cell_does_not_hide_where_an_action_was_never_tried():
    log = offers().assign(ratio=np.random.default_rng(5).random(400))
    log.loc[log.ratio > 0.6, ["action", "reward"]] = "no", 0.0
    log.loc[0, "ratio"] = 2147483647 * (-1) ** (log.action[0] == "offer")
    found = from_log(log, random_state=0)
    assert "the actions that the log tried, by 'ratio'" in words(found)
    asked = [{"x": 1, "z": 0, "ratio": ratio} for ratio in (0.3, 0.9)]
    assert found.policy.predict(asked).tolist() == ["offer", "no"]


# Later rows are read in the fit's way.


@pytest.fixture(scope="module")
def shop():
    """The offer pays for members, large baskets, late dates and the plan "None"."""
    rng, log = np.random.default_rng(0), offers(800).drop(columns="x")
    log["member"], log["basket"] = rng.random(800) < 0.5, rng.uniform(0, 2500, 800)
    log["due"] = (START + pd.to_timedelta(rng.integers(360, size=800), "D")).astype(str)
    log["plan"] = rng.choice(["None", "007", "K1A"], 800)
    gain = (
        1.0 * log.member
        + log.basket / 1250
        + (log.due > "2024-07")
        + (log.plan == "None")
    )
    log["reward"] = (log.action == "offer") * (gain - 2.5)
    policy = from_log(log, probability=0.5, random_state=0).policy
    return policy, log, policy.predict(log[["z", "member", "basket", "due", "plan"]])


SAME = {
    "the log itself": lambda log: log,
    "another order": lambda log: log[log.columns[::-1]],
    "ones and zeros": lambda log: log.astype({"member": int}),
    "text": lambda log: log.astype(str),
    "None as a gap": lambda log: log.assign(plan=log.plan.mask(log.plan == "None")),
    "parsed dates": lambda log: log.assign(due=pd.to_datetime(log.due)),
    "dicts": lambda log: log.to_dict("records"),
    "polars": lambda log: pl.DataFrame(log.to_dict("list")),
}
CHANGED = {
    "basket": lambda log: log.assign(basket=log.basket.map("{:,.0f}".format)),
    "due": lambda log: log.assign(due=pd.to_datetime(log.due).dt.strftime("%m/%d/%Y")),
    "plan": lambda log: log.assign(plan=np.where(log.plan == "007", "G", "N")),
    "plan, as numbers": lambda log: log.assign(
        plan=np.where(log.plan == "007", 7, np.nan)
    ),
    "member": lambda log: log.drop(columns="member"),
}


@pytest.mark.parametrize("form", SAME)
def test_later_rows_in_another_form_get_the_same_actions(shop, form):
    policy, log, actions = shop
    assert np.array_equal(policy.predict(SAME[form](log)), actions)


@pytest.mark.parametrize("name", CHANGED)
def test_a_column_that_can_no_longer_be_read_is_named(shop, name):
    policy, log, _ = shop
    with pytest.raises(ValueError, match=repr(name.split(",")[0])):
        policy.predict(CHANGED[name](log))


def test_one_dict_will_do_and_a_column_with_no_weight_may_go(shop):
    policy, log, actions = shop
    row = log.iloc[3].drop("z").to_dict()
    assert policy.predict(row).tolist() == [actions[3]] == [policy.explain(row).action]
