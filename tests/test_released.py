"""Programs and files made with the releases in `released/` still work."""

import gzip
import inspect
import json
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from metricrl import estimate_value
from metricrl.__main__ import main
from metricrl.plots import plot_figure2

HERE = Path(__file__).parent / "released"
RELEASES = ["0a490a8", "860e852", "7557d5d", "a41ff19", "adfede8"]
KEPT = {
    release: pickle.loads(
        gzip.decompress((HERE / release / "objects.pickle.gz").read_bytes())
    )
    for release in RELEASES
}
ESTIMATORS, ENVIRONMENTS = (
    {f"{r}: {name}": kept for r in RELEASES for name, kept in KEPT[r][kind].items()}
    for kind in ("estimators", "environments")
)
GOING_ON = "value", "kernel, no metric", "kernel, mask"
NAMES = json.loads((HERE / "names.json").read_text())  # those on the API page
#: Defaults that are written in another way now, and mean the same.
RESPELLED = {("metricrl.descent.Optimizer", "on_step"): "None"}


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_opens_whole_and_gives_the_same_outputs(name):
    kept = ESTIMATORS[name]
    states = kept["states"]
    states = pd.DataFrame(states) if isinstance(states, dict) else states
    opened = pickle.loads(kept["pickle"])
    for estimator in (opened, pickle.loads(pickle.dumps(opened))):
        assert set(kept["attributes"]) <= set(vars(estimator))
        assert repr(clone(estimator)) == repr(estimator)
        for method, expected in kept["outputs"].items():
            result = getattr(estimator, method)(states)
            if method == "predict":
                assert np.array_equal(result, expected)
            else:
                assert np.allclose(result, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{r}: {name}" for r in RELEASES for name in ("policy", "least squares")),
        *(name for name in ESTIMATORS if name.endswith(GOING_ON)),
    ],
)
def test_a_pickled_policy_goes_on_learning(name):
    policy = pickle.loads(ESTIMATORS[name]["pickle"])
    policy.partial_fit(np.ones((9, 4)), np.full(9, 500.0), actions=np.full(9, 2))
    assert policy.predict(np.ones((1, 4))) == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [n for n in ESTIMATORS if ESTIMATORS[n].get("log")])
def test_a_pickled_agent_gives_its_log_and_warm_starts(name):
    kept = ESTIMATORS[name]
    agent = pickle.loads(pickle.dumps(pickle.loads(kept["pickle"])))
    for key, column in kept["log"].items():
        assert np.array_equal(agent.get_log()[key], column)
    games = {"table": "FrozenLake-v1", "frames": "metricrl/GloveCatch-v0"}
    env = gymnasium.make(games.get(name.split(", ")[-1], "CartPole-v1"))
    steps, rounds = agent.n_steps_, len(agent.history_)
    if "from_log" in name:
        with pytest.raises(ValueError, match="encodes a table"):
            agent.set_params(warm_start=True).learn(env, 100)
        return
    agent.set_params(warm_start=True).learn(env, 100)
    assert agent.n_steps_ == steps + 100 and len(agent.history_) > rounds
    assert np.array_equal(agent.get_log()["states"][:steps], kept["log"]["states"])


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_pickled_environment_plays_on(name):
    env = pickle.loads(ENVIRONMENTS[name]["pickle"])
    for step, (observation, *rest) in enumerate(ENVIRONMENTS[name]["steps"]):
        seen, *others, _ = env.step(step % 2)
        assert np.allclose(seen, observation) and others == rest


@pytest.mark.parametrize("release", RELEASES)
def test_a_pickled_interval_opens(release):
    ends = "[1.0, 2.0]" if release in RELEASES[:2] else "[-4.9, 7.9]"
    assert f"{pickle.loads(KEPT[release]['results'])[0]:.1f}" == f"1.5 {ends}"


@pytest.mark.parametrize("release", RELEASES[2:])
def test_a_pickled_comparison_opens(release):
    comparison = pickle.loads(KEPT[release]["results"])[1]
    assert comparison["ours"].value.low < comparison["ours"].value.high
    assert "always" in str(comparison)


@pytest.mark.parametrize("name", KEPT["adfede8"]["reports"])
def test_a_pickled_report_opens_and_prints_as_it_did(name):
    pickled, printed = KEPT["adfede8"]["reports"][name]
    report = pickle.loads(pickled)
    assert str(report) == printed
    assert len(report.policy.predict(report.states)) == len(report.states)


def test_a_pickled_policy_knows_the_rows_that_it_was_fitted_on():
    report = pickle.loads(KEPT["adfede8"]["reports"]["decisions"][0])
    _, rewards, actions = report.policy._rows
    log = {"actions": actions, "probabilities": 0.5}
    with pytest.warns(UserWarning, match="was fitted on"):
        estimate_value(report.policy, report.states, rewards, **log)


@pytest.mark.parametrize("name", NAMES)
def test_a_name_resolves_and_takes_the_same_arguments(name):
    value = pkgutil.resolve_name(name)
    if NAMES[name] is None:
        assert value is not None
        return
    now = dict(inspect.signature(value).parameters)
    for position, (key, kind, default) in enumerate(NAMES[name]):
        assert now[key].kind.name == kind
        assert kind != "POSITIONAL_OR_KEYWORD" or list(now).index(key) == position
        default = RESPELLED.get((name, key), default)
        if default is not None and " at 0x" not in default:
            assert repr(now[key].default) == default
    added = now.keys() - {key for key, _, _ in NAMES[name]}
    assert all(now[key].default is not inspect.Parameter.empty for key in added)


def test_figure2_csv_keeps_its_format_and_still_plots(tmp_path):
    flags = ["--widths", "2", "--trials", "2", "--jobs", "1"]
    assert main(["figure2", "--out", str(tmp_path), *flags]) == 0
    now = pd.read_csv(tmp_path / "figure2.csv")
    for release in RELEASES:
        then = pd.read_csv(HERE / release / "figure2.csv")
        pd.testing.assert_frame_equal(then, now, atol=0.02)
        assert len(plot_figure2(then.to_dict("records")).collections) == 3


@pytest.mark.filterwarnings("ignore")
def test_pickled_policies_that_kept_a_log_explain_their_actions():
    explained = set()
    for kept in ESTIMATORS.values():
        policy, states = pickle.loads(kept["pickle"]), kept["states"]
        if hasattr(policy, "explain") and getattr(policy, "_log", True) is not None:
            x = (pd.DataFrame(states) if isinstance(states, dict) else states)[:1]
            said = policy.explain(x)
            assert said.action == policy.predict(x)[0] and any(said.nearest.values())
            explained.add(type(policy).__name__)
    assert explained == {"FittedQ", "KernelPolicy", "NeighborPolicy"}


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize(
    "name", [name for name, kept in ESTIMATORS.items() if kept.get("explained")]
)
def test_a_pickled_policy_gives_the_explanation_that_it_gave(name):
    kept = ESTIMATORS[name]
    states, then = kept["states"], kept["explained"]
    states = pd.DataFrame(states) if isinstance(states, dict) else states
    opened = pickle.loads(kept["pickle"])
    for policy in (opened, pickle.loads(pickle.dumps(opened))):
        now = policy.explain(states[:1])
        assert now.action == then["action"]
        assert now.q == pytest.approx(then["q"])
        assert now.caution == pytest.approx(then["caution"])
        for action, rows in then["nearest"].items():
            assert np.allclose(now.nearest[action], rows)


@pytest.mark.parametrize("release", [RELEASES[0], RELEASES[-1]])
def test_what_opens_old_pickles_loads_only_when_one_is_opened(release):
    program = """
import gzip, pickle, sys
import metricrl
pickle.loads(pickle.dumps(metricrl.QMetric().fit([[0], [1], [2]], [0, 1, 2])))
assert not {"metricrl.old_pickles", "metricrl.experiment"} & set(sys.modules)
kept = pickle.load(gzip.open(sys.argv[1]))
for each in reversed([*kept["estimators"].values(), *kept["environments"].values()]):
    pickle.loads(each["pickle"])
assert "metricrl.old_pickles" in sys.modules
"""
    pickles = HERE / release / "objects.pickle.gz"
    subprocess.run([sys.executable, "-c", program, pickles], check=True)


def test_a_module_that_is_gone_serves_pickles_and_no_program():
    with pytest.raises(ImportError):
        from metricrl.tasks import make_task  # noqa: F401
