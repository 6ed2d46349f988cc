"""The block that opens "Use it on your own data", on files as people save them."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metricrl import importances
from metricrl.plots import plot_weights

PAGE = (Path(__file__).parents[1] / "book" / "own-data.md").read_text("utf-8")
BLOCK = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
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
READ = {  # each file, and the rows that it loses
    "clean": (csv(), 0),
    "question mark": (cell("Heat", "?"), 0),
    "#N/A": (cell("Heat", "#N/A"), 0),
    "infinity": (cell("damp", "inf"), 0),
    "semicolons": (csv(sep=";"), 0),
    "tabs, quoted": (csv(sep="\t", quoting=1), 0),
    "Excel": ("\ufeff" + csv(lineterminator="\r\n") + ",,,,,\r\n" * 3, 3),
    "blank rewards": (cell("reward", None, [1, 2]), 2),
    "reward NA": (cell("reward", "NA", [1, 2]), 2),
    "header": (" Heat ,damp,crop,ACTION, Reward ,Probability\n" + BODY, 0),
    "spaces": (csv().replace(",", " , "), 0),
    "units": (f"{HEAD}\nkW,%,,,EUR,\n{BODY}", 1),
    "index": (csv(index=True), 0),
    "trailing commas": (f"{HEAD}\n" + BODY.replace("\n", ",\n"), 0),
    "spaced action": (cell("action", "vent ", LOG.index[LOG.action == "vent"][::2]), 0),
    "stray action": (cell("action", "None", [3, 4]), 0),
}
STOPS = {  # each file, and what the message names
    "unknown": (cell("Heat", "unknown"), "'Heat'.*'unknown'"),
    "thousands": (csv(LOG.assign(Heat=LOG.Heat.map("{:,.2f}".format))), "'Heat'.*1,"),
    "money": (csv(LOG.assign(reward=LOG.reward.map("${}".format))), r"'reward'.*\$"),
    "unit in cells": (csv(LOG.assign(Heat=LOG.Heat.map("{} kW".format))), "'Heat'.*kW"),
    "decimal commas": (csv(sep=";", decimal=","), r"'Heat'.*\d,\d"),
    "minus": (csv().replace("-", "−"), "'damp'.*−"),
    "bad date": (cell("Heat", "soon", 7, LOG.assign(Heat=DAYS)), "'Heat'.*'soon'"),
    "title": ("Greenhouse log, 2024\n" + csv(), "first line"),
    "one word above": ("Greenhouse\n" + csv(), "first line"),
    "units everywhere": (f"{HEAD}\nkW,%,name,name,EUR,p\n{BODY}", "'Heat'.*'kW'"),
    "an extra cell": (csv() + "1,200.00,0.3,rye,vent,1,0.5\n", "a name for each cell"),
    "no reward": (csv(LOG.rename(columns={"reward": "profit"})), "reward.*'profit'"),
    "Latin-1": (csv().encode("latin-1"), "UTF-8"),
    "UTF-16": (csv().encode("utf-16"), "UTF-8"),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the block on a file; return what it prints, and the policy that it saves."""
    monkeypatch.chdir(tmp_path)

    def run(text):
        Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        exec(BLOCK, {})
        return capsys.readouterr().out, pickle.loads(Path("policy.pickle").read_bytes())

    return run


def accuracy(policy, states, vent="vent"):
    return np.mean((policy.predict(states) == vent) == (LOG.Heat > 1000))


@pytest.mark.parametrize("form", READ)
def test_an_ordinary_file_gives_the_clean_result(run, form):
    text, lost = READ[form]
    said, policy = run(text)
    assert f"Left out {lost} of" in said and "'Heat': 'float" in said
    assert "Verdict: switch to 'new'" in said and said.count("always vent") == 1
    assert accuracy(policy, LOG[STATE]) > 0.95


@pytest.mark.parametrize("form", STOPS)
def test_an_ambiguous_file_stops_and_names_the_cause(run, form):
    text, cause = STOPS[form]
    with pytest.raises(SystemExit, match=cause):
        run(text)


@pytest.mark.parametrize("style", ["%Y-%m-%d", "%d/%m/%Y"])
def test_dates_may_decide(run, style):
    table = LOG.assign(Heat=DAYS.dt.strftime(style)).drop(columns="probability")
    said, policy = run(csv(table))
    assert "'Heat': 'datetime" in said and "Verdict: switch" in said
    assert accuracy(policy, table[STATE]) > 0.95
    assert importances(policy.metric_)["Heat"] > 0.9


@pytest.mark.parametrize("labels", [("None", "NA"), (1, 0), (True, False)])
def test_actions_keep_their_labels(run, labels):
    table = LOG.assign(action=np.where(LOG.action == "vent", *labels))
    said, policy = run(csv(table) + ",,,,,\n")
    assert f"always {labels[0]} " in said
    assert accuracy(policy, LOG[STATE], labels[0]) > 0.95


def test_the_saved_policy_takes_one_row_with_gaps_and_names_the_columns(run):
    bands = np.random.default_rng(1).choice(["18-25", "26-64", "65+"], len(LOG))
    _, policy = run(csv(LOG.assign(age=bands, name=[f"bed {i}" for i in LOG.index])))
    row = {"Heat": [1800], "damp": "?", "crop": np.nan, "age": "65+", "name": np.nan}
    assert policy.predict(pd.DataFrame(row)) == ["vent"]
    for decision in (False, True):
        shares = importances(policy.metric_, decision=decision)
        assert set(shares) == set(row) and next(iter(shares)) == "Heat"
        assert sum(shares.values()) == pytest.approx(1)
    assert plot_weights(policy.metric_).get_yticklabels()[0].get_text() == "Heat"
