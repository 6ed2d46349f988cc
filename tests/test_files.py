"""from_log, on files as people save them, and the block that opens its chapter."""

import pickle
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from metricrl import FittedQ, KernelPolicy, from_log, importances
from metricrl.logs import decide
from metricrl.logs.reading import read_log
from metricrl.plots import plot_weights

sys.path.append(str(Path(__file__).parent / "benchmarks"))
import known_logs  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "book" / "own-data.md").read_text("utf-8")
BLOCK = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.S))
NAMES = {"action": "action", "reward": "reward"}
NAMES |= dict.fromkeys(["probability", "episode", "group"])
STATE = ["Heat", "damp", "crop"]


def draw(n=400):
    """A log in which Heat decides the action."""
    rng = np.random.default_rng(0)
    heat, vent = rng.uniform(0, 2000, n).round(2), rng.random(n) < 0.5
    columns = {
        "Heat": heat,
        "damp": rng.normal(size=n).round(2),
        "crop": rng.choice(["rye", "oats", "maïs"], n),
        "action": np.where(vent, "vent", "close"),
        "reward": ((vent == (heat > 1000)) + rng.normal(0, 0.1, n)).round(2),
        "probability": 0.5,
    }
    return pd.DataFrame(columns)


LOG = draw()
DAYS = pd.Timestamp("2019-01-01") + pd.to_timedelta(LOG.Heat.round(), "D")


def csv(table=LOG, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def cell(column, value, rows=7, table=LOG):
    table = table.astype({column: object})
    table.loc[rows, column] = value
    return csv(table)


HEAD, BODY = csv().split("\n", 1)
VENTS = LOG.index[LOG.action == "vent"]
CLEAN = {
    "semicolons": csv(sep=";"),
    "tabs, quoted": csv(sep="\t", quoting=1),
    "header": " Heat ,damp,crop,ACTION, Reward ,Probability\n" + BODY,
    "spaces": csv().replace(",", " , "),
    "index": csv(index=True),
    "trailing commas": f"{HEAD}\n" + BODY.replace("\n", ",\n"),
    "minus": csv().replace("-", "−"),
    "spaced action": cell("action", "vent ", VENTS[::2]),
    "Vent and vent": cell("action", "Vent", VENTS[::3]),
    "accents apart": cell("crop", "mai\u0308s", LOG.index[LOG.crop == "maïs"][::2]),
    "Rye and rye": cell("crop", "Rye", LOG.index[LOG.crop == "rye"][::2]),
}
LOSE_LINES = {  # each file, and the lines that it loses
    "Excel": ("\ufeff" + csv(lineterminator="\r\n") + ",,,,,\r\n" * 2, [402, 403]),
    "blank rewards": (cell("reward", None, [1, 2]), [3, 4]),
    "reward NA": (cell("reward", "NA", [1, 2]), [3, 4]),
    "reward pending": (cell("reward", "pending"), [9]),
    "units": (f"{HEAD}\nkW,%,,,EUR,\n{BODY}", [2]),
    "units everywhere": (f"{HEAD}\nkW,%,name,name,EUR,p\n{BODY}", [2]),
    "header again": (csv() + HEAD, [402]),
    "action NA": (cell("action", "NA", list(range(40))), list(range(2, 42))),
    "misspelt action": (cell("action", "vnet"), [9]),
    "probability 0": (cell("probability", 0), [9]),
    "blank line": (f"{HEAD}\n\n" + cell("reward", "").split("\n", 1)[1], [2, 10]),
    "two lines in a cell": (
        f'{HEAD}\n1,2,"a\nb",vent,1,0.5\n1,2,c,vent,,0.5\n{BODY}',
        [4],
    ),
}
STOPS = {  # each file, and what the message names
    "thousands": (csv(LOG.assign(Heat=LOG.Heat.map("{:,.2f}".format))), "'Heat'.*1,"),
    "money": (csv(LOG.assign(reward=LOG.reward.map("${}".format))), r"'reward'.*\$"),
    "one large reward": (cell("reward", "1,200"), "'1,200' in line 9"),
    "unit in cells": (csv(LOG.assign(Heat=LOG.Heat.map("{} kW".format))), "'Heat'.*kW"),
    "decimal commas": (csv(sep=";", decimal=","), r'\d,\d.*decimal=","'),
    "title": ("Greenhouse log, 2024\n" + csv(), "title"),
    "one word above": ("Greenhouse\n" + csv(), "title"),
    "only a header": (HEAD + "\n", "no rows"),
    "empty": ("", "first line"),
    "an extra cell": (csv() + "1,200.00,0.3,rye,vent,1,0.5\n", "line 402 .*7 cells"),
    "no reward": (csv(LOG.rename(columns={"reward": "profit"})), "reward.*'profit'"),
    "two rewards": (csv(LOG.assign(Reward=1)), "'reward', 'Reward'"),
    "no state": (csv(LOG.drop(columns=STATE)), "at least one more"),
    "one action": (csv(LOG.assign(action="vent")), "one action"),
    "doses": (csv(LOG.assign(action=LOG.Heat)), "bins"),
    "percentages": (csv(LOG.assign(probability=50)), "probability above 0.*line 2"),
    "two groups": (csv(LOG.assign(group=LOG.index % 2)), "2 groups.*rename"),
    "Latin-1": (csv().encode("latin-1"), "UTF-8"),
    "UTF-16": (csv().encode("utf-16"), "UTF-8"),
}


@pytest.fixture
def saved(tmp_path):
    """Write a file, and return its path."""

    def save(text):
        path = tmp_path / "log.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def accuracy(policy, states, vent="vent"):
    return np.mean((policy.predict(states) == vent) == (LOG.Heat > 1000))


def strays(read):
    """By column, from each line to the cell that was read as a gap."""
    lines = read.log.states.index
    return {
        name: dict(zip(lines[column.strays], column.cells[column.strays], strict=True))
        for name, column in read.table.items()
        if column.strays.any()
    }


def words(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize("form", CLEAN)
def test_an_ordinary_file_is_read_as_the_clean_one(saved, form):
    read = read_log(saved(CLEAN[form]), NAMES)
    assert read.log.states.to_numpy().tolist() == LOG[STATE].to_numpy().tolist()
    assert read.log.taken.tolist() == LOG.action.tolist()
    assert read.log.rewards.tolist() == LOG.reward.tolist()
    assert (
        (read.log.propensities == 0.5).all() and not read.left_out and not strays(read)
    )


@pytest.mark.parametrize("form", LOSE_LINES)
def test_a_row_that_cannot_serve_is_left_out_by_its_line(saved, form):
    text, lines = LOSE_LINES[form]
    read = read_log(saved(text), NAMES)
    assert sorted(sum(read.left_out.values(), [])) == lines
    assert read.table["Heat"].kind.name == "numbers" and not strays(read)
    assert set(read.log.taken) == {"vent", "close"}


@pytest.mark.parametrize("form", STOPS)
def test_an_ambiguous_file_stops_and_names_the_cause(saved, form):
    text, cause = STOPS[form]
    with pytest.raises(ValueError, match=cause):
        from_log(saved(text))


@pytest.mark.parametrize(
    "word", ["unknown", "-", "#DIV/0!", "pending", "inf", "?", "#N/A"]
)
def test_a_stray_cell_is_a_gap(saved, word):
    read = read_log(saved(cell("Heat", word)), NAMES)
    assert read.log.states.Heat.isna().to_numpy().nonzero()[0].tolist() == [7]
    if word not in ("?", "#N/A"):  # which say that they are gaps
        assert strays(read) == {"Heat": {9: word}}


def test_the_report_goes_from_the_lines_of_a_file_to_a_verdict(saved):
    found = from_log(
        saved(cell("Heat", "unknown") + "1,2,rye,vent,,0.5\n"), random_state=0
    )
    said = words(found)
    assert "Used 400 of 401 rows" in said and "is a number: line 402" in said
    assert "gap in 'Heat': 'unknown', in line 9" in said
    assert "Numbers: 'Heat', 'damp'. Labels: 'crop'." in said
    assert "What mattered: 'Heat'" in said and "Verdict: switch to 'new'" in said
    policy, comparison = pickle.loads(pickle.dumps(found))
    assert isinstance(policy, KernelPolicy) and accuracy(policy, LOG[STATE]) > 0.97
    assert comparison["log"].value.mean == pytest.approx(LOG.reward.mean())
    assert comparison["new"].value.mean == pytest.approx(1, abs=0.06)
    reasons = policy.explain(found.states.loc[2])
    assert reasons.nearest[LOG.action[0]][0] == (2, 0, LOG.reward[0])
    assert reasons.state["Heat"] == LOG.Heat[0]


MARCH = pd.Timestamp("2024-03-01") + pd.to_timedelta(LOG.Heat // 154, "D")
MINUTES = pd.Timestamp("1900-01-01") + pd.to_timedelta(LOG.Heat // 2, "min")


@pytest.mark.parametrize(
    ("moments", "form"),
    [
        (DAYS, "%Y-%m-%d"),
        (DAYS, "%d/%m/%Y"),
        (DAYS, "%d %b %Y"),
        (DAYS, "%B %d, %Y"),
        (MARCH, "%d/%m/%Y"),
        (MARCH.mask(MARCH.dt.day.eq(13) & (LOG.index > 30), MARCH.min()), "%d/%m/%Y"),
        (MINUTES, "%H:%M"),
    ],
)
@pytest.mark.parametrize("stray", [False, True])
def test_dates_and_times_are_read_as_they_were_meant(saved, moments, form, stray):
    table = LOG.assign(Heat=moments.dt.strftime(form).str.removeprefix("0"))
    text = cell("Heat", "31/02/2024", 7, table) if stray else csv(table)
    read = read_log(saved(text), NAMES)
    assert (read.log.states.Heat.to_numpy() == moments).sum() == 400 - stray
    assert [list(cells) for cells in strays(read).values()] == [[9]] * stray


@pytest.mark.parametrize(
    "column",
    [
        DAYS.dt.strftime("%d/%m/%Y"),
        MINUTES.dt.strftime("%H:%M"),
        1.7e12 + 30 * LOG.Heat,
        pd.cut(LOG.Heat, [-1, 500, 1000, 2000], labels=["1", "2", "3+"]).astype(str),
        np.where(LOG.Heat > 1000, "too hot in bed ", "cool by wall ")
        + LOG.index.astype(str),
    ],
    ids=["dates", "times", "offset", "levels", "free text"],
)
def test_any_kind_of_column_may_decide(saved, column):
    table = LOG.assign(Heat=column).drop(columns="probability")
    found = from_log(saved(csv(table)), random_state=0)
    assert "Verdict: switch" in found.comparison.verdict
    assert accuracy(found.policy, table[STATE]) > 0.95
    assert importances(found.policy.metric_)["Heat"] > 0.9


@pytest.mark.parametrize(
    ("labels", "read"),
    [
        (("None", "NA"), ["NA", "None"]),
        ((1, 0), [0, 1]),
        ((True, False), [False, True]),
        ((0, 0.1), ["0.0", "0.1"]),
    ],
)
def test_actions_keep_their_labels(saved, labels, read):
    table = LOG.assign(action=np.where(LOG.action == "vent", *labels))
    found = np.unique(read_log(saved(csv(table) + ",,,,,\n"), NAMES).log.taken).tolist()
    assert found == read and type(found[0]) is type(read[0])


def test_rewards_may_be_true_and_false(saved):
    table = LOG.assign(reward=LOG.reward > 0.5)
    read = read_log(saved(cell("reward", "n/a", 7, table)), NAMES)
    assert read.log.rewards.tolist() == table.reward.drop(7).tolist()
    assert list(read.left_out.values()) == [[9]]


def test_a_wild_reward_is_named_and_blocks_advice(saved):
    verdict = from_log(saved(cell("reward", 9999)), random_state=0).comparison.verdict
    assert "The log cannot tell. The reward in line 9, 9999," in verdict
    table = LOG.set_axis(LOG.index + 1000)
    table.loc[1007, "reward"] = 9999
    with pytest.warns(UserWarning, match="reward in row 1007,"):
        KernelPolicy().fit(table[["Heat"]], table.reward, actions=table.action)


def test_rewards_that_one_action_loses_block_advice():
    lost = (LOG.action == "vent") & (LOG.reward < 0.5)
    found = from_log(LOG.assign(reward=LOG.reward.mask(lost)), random_state=0)
    assert "The log cannot tell. Rewards are missing" in found.comparison.verdict


def test_the_policy_takes_one_row_with_gaps_and_names_the_columns():
    bands = np.random.default_rng(1).choice(["18-25", "26-64", "65+"], len(LOG))
    log = LOG.assign(age=bands, name=[f"bed {i}" for i in LOG.index])
    policy = from_log(log, random_state=0).policy
    row = {"Heat": [1800], "damp": "?", "crop": np.nan, "age": "65+", "name": np.nan}
    assert policy.predict(pd.DataFrame(row)) == ["vent"]
    assert policy.explain(row | {"Heat": 100}).action == "close"
    for decision in (False, True):
        shares = importances(policy.metric_, decision=decision)
        assert set(shares) == set(row) - {"name"} and next(iter(shares)) == "Heat"
        assert sum(shares.values()) == pytest.approx(1)
    assert plot_weights(policy.metric_).get_yticklabels()[0].get_text() == "Heat"


@pytest.mark.parametrize(
    "kind", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.copy]
)
def test_frames_with_their_own_names(kind):
    log = kind(LOG.rename(columns={"action": "Did", "reward": "got"}))
    read = read_log(log, NAMES | {"action": "did", "reward": "got"})
    assert read.log.states.to_numpy().tolist() == LOG[STATE].to_numpy().tolist()
    assert read.roles == {
        "action": "Did",
        "reward": "got",
        "probability": "probability",
    }


def test_polars_with_dates_beside_text():
    log = pl.from_pandas(LOG.assign(day=DAYS))
    policy = from_log(log, random_state=0).policy
    assert accuracy(policy, log.drop("action", "reward", "probability")) > 0.95


def test_no_decision_comes_from_a_fit_that_saw_its_group(monkeypatch):
    fits, fit = [], decide._fit

    def watched(metric, log, *rest, **options):
        policy = fit(metric, log, *rest, **options)
        predict, seen = policy.predict, set(log.states.index)
        policy.predict = lambda X: fits.append((seen, set(X.index))) or predict(X)
        return policy

    monkeypatch.setattr(decide, "_fit", watched)
    log = LOG.assign(Group=LOG.index % 40)
    found = from_log(log, random_state=0)
    assert sorted(row for _, asked in fits for row in asked) == list(LOG.index)
    for seen, asked in fits:
        assert not set(log.Group[list(seen)]) & set(log.Group[list(asked)])
    assert "over groups" in words(found) and "Group" not in found.states


def episodes(case):
    return known_logs.as_table(case.log).drop(columns="step")


def test_a_machine_that_wears_is_serviced():
    case = known_logs.machine(0)
    log = episodes(case).query("episode < 120").assign(site="north")
    by_time = log.iloc[np.argsort(log.groupby("episode").cumcount(), kind="stable")]
    found = from_log(by_time, random_state=0)
    assert isinstance(found.policy, FittedQ) and found.policy.gamma == 0.99
    assert "Verdict: switch" in words(found) and "not discounted" in words(found)
    earned = log.groupby("episode").reward.sum().mean()
    assert found.comparison["log"].value.mean == pytest.approx(earned)

    def act(X):
        return found.policy.predict(
            pd.DataFrame(X).add_prefix("x").assign(site="north")
        )

    assert case.true_lead(known_logs.rule(act)) > 8
    worn = log.query("x0 > 0.85 and action == 1").iloc[0]
    reasons = found.policy.explain(worn)
    assert reasons.action == 1 and reasons.nearest[1][0][:2] == (worn.name, 0)


def test_an_episode_that_loses_a_step_is_left_out_whole():
    log = episodes(known_logs.machine(0))
    final = log.groupby("episode").tail(1).assign(action=np.nan, reward=np.nan)
    log = pd.concat([log, final], ignore_index=True)
    log.loc[1, "reward"] = np.nan
    read = read_log(log, NAMES)
    assert read.log.last.sum() == 199 and 0 not in read.log.states.index
    assert len(read.left_out["no action"]) == 200


def test_without_its_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "skrub", None)
    with pytest.raises(ImportError, match=r"metricrl\[tables\]"):
        from_log(LOG)


# Imports fail unless `pip install ".[tables]"` would have brought them.
ONLY_WHAT_IS_INSTALLED = """
import sys
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, requires
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name as canonical

wanted, installed = [*map(Requirement, sys.argv[1:])], {"metricrl"}
for needed in wanted:
    if not needed.marker or needed.marker.evaluate({"extra": ""}):
        installed.add(canonical(needed.name))
        wanted += map(Requirement, requires(needed.name) or [])
owners, find = packages_distributions(), PathFinder.find_spec

def find_if_installed(name, *rest):
    if name not in owners or installed & set(map(canonical, owners[name])):
        return find(name, *rest)

PathFinder.find_spec = find_if_installed
"""


def test_the_chapters_first_block_runs_at_the_prompt(saved, monkeypatch):
    extra = re.search(r'`pip install "\.\[(\w+)\]"`', PAGE)[1]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"][extra]]
    folder = saved(csv()).parent
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    run = subprocess.run(
        [sys.executable, "-i", "-c", ONLY_WHAT_IS_INSTALLED, *wanted],
        input=BLOCK,
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert not run.stderr.replace(">>>", "").strip(), run.stderr
    assert "Verdict: switch to 'new'" in run.stdout
    policy = pickle.loads((folder / "policy.pickle").read_bytes())
    assert accuracy(policy, LOG[STATE]) > 0.95
