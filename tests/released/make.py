"""Write the fixtures that pin a release. Run it with that release on the path.

git worktree add ../released adfede8
PYTHONPATH=../released python tests/released/make.py adfede8

An earlier release's fixtures were written by this script as it stood in the next.
"""

import gzip
import inspect
import json
import pickle
import pkgutil
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import metricrl
from metricrl import (
    AddDistractors,
    FittedQ,
    IncrementMetric,
    KernelPolicy,
    LandmarkObservation,
    Landmarks,
    LeastSquaresPolicy,
    MetricObservation,
    NeighborPolicy,
    QMetric,
    compare_policies,
    from_log,
)
from metricrl.__main__ import main
from metricrl.experiment.baselines import RegressionPolicy
from metricrl.experiment.images import jumping_task
from metricrl.experiment.tasks import rule_task
from metricrl.stats import interval

HERE = Path(__file__).parent / sys.argv[1]
BOOK = Path(metricrl.__file__).parents[1] / "book"


def offers(n, rng):
    """A table with every kind of column. The offer pays on local evenings."""
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.random(n) * 90, "D")
    offsets = rng.choice(["+02:00", "-05:00"], n)
    words = np.array(["late", "parcel", "refund", "thanks", "broken", "again"])
    table = {
        "when": moments.strftime("%Y-%m-%dT%H:%M:%S") + offsets,
        "day": moments.strftime("%d/%m/%Y"),
        "opens": rng.choice(["08:00", "09:30", "14:15"], n),
        "size": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
        "plan": rng.choice(["Gold", "gold", "basic", ""], n),
        "member": rng.random(n) < 0.5,
        "note": [" ".join(rng.choice(words, 4)) for _ in range(n)],
    }
    return pd.DataFrame(table), np.asarray(moments.hour >= 12)


def reports():
    """Yield what from_log makes of single decisions and of episodes, and new states."""
    rng = np.random.default_rng(0)
    (states, evening), (fresh, _) = offers(200, rng), offers(10, rng)
    offered = rng.random(200) < 0.5
    effect = np.where(evening, 1, -1) + (states.plan == "basic") + states.member
    log = states.assign(action=np.where(offered, "offer", "none"))
    log["reward"] = offered * effect + states["size"].fillna(0)
    fresh = fresh.to_dict("list")
    yield "decisions", from_log(log, random_state=0), fresh
    log["episode"] = np.arange(200) // 5
    log = log.drop(columns="note")
    fresh = {name: cells for name, cells in fresh.items() if name != "note"}
    yield "episodes", from_log(log, random_state=0), fresh


def masked_and_trending():
    """Yield policies that have a linear trend, and a mask on their actions."""
    rng = np.random.default_rng(0)
    X, fresh = rng.normal(size=(300, 12)), rng.normal(size=(10, 12))
    actions = rng.integers(2, size=300)
    for prices in (X, fresh):
        prices[:, 1] = prices[:, 0] + prices[:, 1] / 20
    q = 2 * X[:, 2] + np.sign(X[:, 1] - X[:, 0]) * (2 * actions - 1)
    policy = KernelPolicy(QMetric(), random_state=0).fit(X, q, actions=actions)
    assert policy.trend_ is not None
    yield "kernel, trend", policy, fresh

    X, fresh = X[:, :4], fresh[:, :4]
    actions = actions * (X[:, 2] < 0)
    policy = KernelPolicy(QMetric(), random_state=0).fit(X, actions, actions=actions)
    log = {"actions": actions, "rewards": actions, "next_states": X[::-1]}
    agent = FittedQ(QMetric(), gamma=0.8, random_state=0)
    agent.fit(X, **log, terminated=X[:, 3] > 0.5)
    for name, each in {"kernel, mask": policy, "agent, mask": agent}.items():
        assert (each.predict(fresh) != each.q_values(fresh).argmax(axis=1)).any()
        yield name, each, fresh


def estimators():
    """Yield each fitted estimator with its name, and states to try it on."""
    rng = np.random.default_rng(0)
    X, fresh = rng.uniform(-1, 1, (80, 4)), rng.uniform(-1, 1, (10, 4))
    actions = rng.integers(2, size=80)
    q = np.where((X[:, 0] > 0) == actions, 1.0, -1.0)
    pipeline = make_pipeline(StandardScaler(), QMetric())
    for name, estimator in {
        **{o: QMetric(o) for o in ("neighbors", "entropy", "gap", "alignment")},
        **{o: QMetric(o) for o in ("sparse", "slope")},
        "ranked": QMetric("entropy", start="ranked"),
        "projection": QMetric(n_components=2),
        "policy": NeighborPolicy(QMetric(), n_neighbors=3),
        "policy, no metric": NeighborPolicy(),
        "policy, projection": NeighborPolicy(QMetric(n_components=2)),
        "policy, pipeline": NeighborPolicy(pipeline),
        "least squares": LeastSquaresPolicy(),
        "least squares, basic": LeastSquaresPolicy("basic"),
        "lasso": RegressionPolicy(),
        "kernel": KernelPolicy(QMetric()),
        "kernel, no metric": KernelPolicy(),
        "kernel, pipeline": KernelPolicy(pipeline),
    }.items():
        estimator.set_params(random_state=0).fit(X, q, actions=actions)
        yield name, estimator, fresh
    valued = 30 * X[:, 1] + (2 * actions - 1) * X[:, 0]
    for kind in (NeighborPolicy, KernelPolicy):
        policy = kind(QMetric(), random_state=0)
        policy.fit(X, valued, actions=actions, groups=np.arange(80) // 4)
        yield f"{kind.__name__}, state value", policy, fresh * [1, 9, 1, 1]
    table = rng.integers(4, size=(5001, 4))
    policy = KernelPolicy(random_state=0)
    policy.fit(table, table[:, 0] * (table[:, 1] % 2), actions=table[:, 1] % 2)
    yield "kernel, centres", policy, fresh
    frame, named = (pd.DataFrame(S, columns=list("abcd")) for S in (X, fresh))
    policy = NeighborPolicy(QMetric(), random_state=0)
    words = np.array(["down", "up"])[actions]
    yield "policy, frame", policy.fit(frame, q, actions=words), named.to_dict("list")
    following = X + 0.2 * np.sin(X[:, [1]])
    yield "increments", IncrementMetric(0).fit(X, next_states=following), fresh
    log = {"actions": actions, "rewards": q, "next_states": following}
    tree = DecisionTreeRegressor(max_depth=3)
    for name, agent in {
        "agent": FittedQ(QMetric()),
        "agent, no metric": FittedQ(),
        "agent, regressor": FittedQ(QMetric(), regressor=tree),
        "agent, PCA": FittedQ(PCA(2)),
        "agent, projection": FittedQ(QMetric(n_components=2)),
    }.items():
        agent.set_params(gamma=0.8, random_state=0)
        yield name, agent.fit(X, **log, terminated=X[:, 2] > 0.8), fresh
    agent = FittedQ(QMetric(), gamma=0.9, random_state=0)
    yield "agent, online", agent.learn(gymnasium.make("CartPole-v1"), 300), fresh / 10
    agent = FittedQ(QMetric(), gamma=0.9, random_state=0)
    yield "agent, table", agent.learn(gymnasium.make("FrozenLake-v1"), 300), np.eye(16)
    agent = FittedQ(make_pipeline(Landmarks(), QMetric()), gamma=0.9, random_state=0)
    agent.learn(gymnasium.make("metricrl/GloveCatch-v0"), 200)
    yield "agent, frames", agent, agent.get_log()["states"][::20]
    yield from masked_and_trending()
    yield "given weights", QMetric().fit_weights(X, [1, 0, 2, 0]), fresh
    task = jumping_task("wide", 0)
    yield "landmarks", Landmarks(random_state=0).fit(task.X), task.X_test[:3]
    policy = KernelPolicy(make_pipeline(Landmarks(), QMetric()), random_state=0)
    yield "images", policy.fit(task.X, task.y, actions=task.actions), task.X_test[:3]


def environments():
    game = gymnasium.make("metricrl/PixelCatch-v0", width=3, start="filled")
    X = np.random.default_rng(0).normal(size=(100, 4))
    metrics = {"weights": QMetric(random_state=0), "PCA": PCA(2)}
    metrics["projection"] = QMetric(n_components=2, random_state=0)
    catch = gymnasium.make("metricrl/GloveCatch-v0")
    frames = [catch.reset(seed=seed)[0] for seed in range(60)]
    return {
        "landmarks": LandmarkObservation(catch, Landmarks(random_state=0).fit(frames)),
        **{
            name: MetricObservation(gymnasium.make("CartPole-v1"), m.fit(X, X[:, 2]))
            for name, m in metrics.items()
        },
        "game": game,
        "distractors": AddDistractors(gymnasium.make("CartPole-v1"), 3, "driven"),
    }


def explained(estimator, states):
    """Return the fields of what an estimator says of the first state, if it can."""
    return (
        estimator.explain(states[:1])._asdict() if "explain" in dir(estimator) else {}
    )


def objects():
    """Return each pickle's bytes, with what the object inside gave."""
    kept = {"estimators": {}, "environments": {}}
    tables = list(reports())
    kept["reports"] = {name: (pickle.dumps(r), str(r)) for name, r, _ in tables}
    learned = [(f"from_log, {name}", r.policy, fresh) for name, r, fresh in tables]
    for name, estimator, states in [*estimators(), *learned]:
        given = pd.DataFrame(states) if isinstance(states, dict) else states
        methods = [
            m for m in ("transform", "q_values", "predict") if m in dir(estimator)
        ]
        kept["estimators"][name] = {
            "pickle": pickle.dumps(estimator),
            "states": states,
            "outputs": {m: getattr(estimator, m)(given) for m in methods},
            "explained": explained(estimator, given),
            "attributes": [key for key in vars(estimator) if key[0] != "_"],
            "log": estimator.get_log() if hasattr(estimator, "get_log") else None,
        }
    for name, env in environments().items():
        env.reset(seed=0)
        kept["environments"][name] = {
            "pickle": pickle.dumps(env),
            "steps": [env.step(step % 2)[:4] for step in range(5)],
        }
    X, y, actions, *_ = rule_task("xor", 0, 200, 2)
    policy = LeastSquaresPolicy().fit(X[:50], y[:50], actions=actions[:50])
    table = compare_policies({"ours": policy}, X, y, actions=actions, probabilities=0.5)
    kept["results"] = pickle.dumps([interval([1, 2]), table])
    return kept


def arguments(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def names():
    """Return the arguments of every name on the API page."""
    page = (BOOK / "api.md").read_text()
    found = set(re.findall(r"metricrl\.[\w.]*\w", page))
    for owner, members in re.findall(r"autoclass:: (\S+)\n +:members: (.*)", page):
        found |= {f"{owner}.{member}" for member in members.split(", ")}
    values = {name: pkgutil.resolve_name(name) for name in sorted(found)}
    return {k: arguments(v) if callable(v) else None for k, v in values.items()}


if __name__ == "__main__":
    HERE.mkdir(exist_ok=True)
    (HERE / "objects.pickle.gz").write_bytes(
        gzip.compress(pickle.dumps(objects()), mtime=0)
    )
    lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in names().items()]
    (HERE.parent / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    main(
        ["figure2", "--out", str(HERE), "--widths", "2", "--trials", "2", "--jobs", "1"]
    )
    (HERE / "figure2.png").unlink()
