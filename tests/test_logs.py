"""Logs shaped like real ones: each kind gets the right answer, or says why not."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostRegressor
from sklearn.feature_selection import RFECV, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils import get_tags

from metricrl import (
    IncrementMetric,
    KernelPolicy,
    LeastSquaresPolicy,
    NeighborPolicy,
    QMetric,
)

both_policies = pytest.mark.parametrize("kind", [NeighborPolicy, KernelPolicy])


def draw(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X, fresh = rng.uniform(-1, 1, (n, d)), rng.uniform(-1, 1, (500, d))
    return rng, X, rng.integers(2, size=n), fresh


def accuracies(metric, X, q, actions, fresh, best, groups=None):
    """Those of five neighbours and of the kernel policy, under a fitted metric."""
    frozen = FrozenEstimator(metric)
    policies = NeighborPolicy(frozen, n_neighbors=5), KernelPolicy(frozen)
    for policy in policies:
        policy.set_params(random_state=0).fit(X, q, actions=actions, groups=groups)
    return [np.mean(policy.predict(fresh) == best) for policy in policies]


@pytest.mark.parametrize(
    ("value", "effect", "kept"),
    [
        (lambda X: 30 * X[:, 1], lambda x: x, [0, 1]),
        (lambda X: 1000 * np.sin(X[:, 1]), lambda x: x, [0, 1]),
        (lambda X: 5 * X[:, 1:4].sum(axis=1), lambda x: np.sign(x) / 2, [0, 1, 2, 3]),
    ],
)
def test_a_large_state_value_does_not_hide_what_decides_the_action(value, effect, kept):
    rng, X, actions, fresh = draw(1500, 10)
    q = value(X) + (2 * actions - 1) * effect(X[:, 0]) + rng.normal(0, 0.1, 1500)
    metric = QMetric(random_state=0).fit(X, q, actions=actions)
    assert list(metric.get_support(indices=True)) == kept and metric.shared_ > 0.9
    # Five neighbours' values vary by more than the effect, so only a fitted Q sees it.
    assert accuracies(metric, X, q, actions, fresh, fresh[:, 0] > 0)[1] > 0.95


def episodes(clock):
    rng, X, actions, fresh = draw(2000, 5)
    q = ((2 * actions - 1) * X[:, 0]).reshape(20, 100)
    for step in range(98, -1, -1):
        q[:, step] += 0.9 * q[:, step + 1]
    slow = np.arange(2500.0)[:, None]
    if clock == "drift":
        slow = rng.normal(size=(25, 100, 6)).cumsum(axis=1).reshape(-1, 6)
    return np.c_[X, slow[:2000]], q.ravel(), actions, np.c_[fresh, slow[2000:]]


@pytest.mark.parametrize("clock", ["row number", "drift"])
@pytest.mark.usefixtures("few_centres")
def test_with_groups_a_clock_does_not_pass_for_a_cause(clock):
    X, q, actions, fresh = episodes(clock)
    groups = [f"day {row // 100}" for row in range(2000)]
    metric = QMetric(random_state=0).fit(X, q, actions=actions, groups=groups)
    assert metric.feature_importances_.argmax() == 0
    assert accuracies(metric, X, q, actions, fresh, fresh[:, 0] > 0, groups)[1] > 0.93


def test_rows_in_sequence_warn_unless_grouped_or_shuffled():
    X, q, actions, _ = (column[:400] for column in episodes("row number"))
    metric, order = QMetric("gap"), np.random.default_rng(0).permutation(400)
    with pytest.warns(UserWarning, match="in sequence.*groups="):
        metric.fit(X, q, actions=actions)
    with warnings.catch_warnings(action="error"):
        metric.fit(X, q, actions=actions, groups=np.arange(400) // 20)
        metric.fit(X[order], q[order], actions=actions[order])


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (np.zeros(120), "one label"),
        (np.arange(119), "120 states, but groups has 119"),
        ([np.nan] + [1.0] * 119, "none missing"),
        ([None] + ["a"] * 119, "none missing"),
        (np.ones((120, 2)), "one label a state"),
    ],
)
def test_bad_groups(log, groups, cause):
    with pytest.raises(ValueError, match=cause):
        QMetric().fit(*log[:2], actions=log[2], groups=groups)


@both_policies
def test_groups_are_routed_like_actions(log, kind):
    class Witness(StandardScaler):
        def fit(self, X, y, groups=None):
            self.groups_ = groups
            return super().fit(X)

    groups = np.arange(120) // 10
    policy = kind(make_pipeline(Witness(), QMetric()))
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(policy, {"random_state": [0]}, cv=GroupKFold(2))
        search.fit(*log[:2], actions=log[2], groups=groups)
    assert np.array_equal(search.best_estimator_.metric_[0].groups_, groups)


@pytest.mark.filterwarnings("ignore:QMetric found nothing")
@pytest.mark.parametrize("coding", ["smooth", "random", "one-hot"])
def test_states_of_a_table_stay_apart(coding):
    rng = np.random.default_rng(0)
    states, Q = np.array(list(np.ndindex(7, 4, 2))), rng.normal(size=(56, 2))
    if coding == "smooth":  # the last feature matters little, but it can tip the choice
        Q = (states @ [1, 0.5, 0.3] - 3.6)[:, None] * [1, -1]
    states = np.eye(56) if coding == "one-hot" else states
    cells, actions = rng.integers(56, size=1500), rng.integers(2, size=1500)
    log = states[cells], Q[cells, actions], actions
    metric = QMetric(random_state=0).fit(*log[:2], actions=actions)
    assert accuracies(metric, *log, states, Q.argmax(axis=1)) == [1, 1]


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_reported_as_nothing(seed):
    rng, X, actions, _ = draw(600, 20, seed)
    with pytest.warns(UserWarning, match="found nothing"):
        metric = QMetric(random_state=0).fit(X, rng.normal(size=600), actions=actions)
    assert (metric.kind_, metric.gain_) == ("plain", 0) and metric.get_support().all()


def test_a_projection_of_noise_says_so():
    rng, X, _, _ = draw(200, 6)
    with pytest.warns(UserWarning, match="projection is no better"):
        metric = QMetric(n_components=2, random_state=0).fit(X, rng.normal(size=200))
    assert metric.kind_ == "plain" and metric.transform(X).shape == (200, 2)


def test_the_gain_is_about_what_fresh_rows_show():
    rng, X, actions, _ = draw(1600, 20)
    q = (2 * actions - 1) * np.sin(3 * X[:, 0]) + rng.normal(0, 0.7, 1600)
    policies = [KernelPolicy(metric, random_state=0) for metric in (QMetric(), None)]
    ours, plain = (
        1
        - p.fit(X[:600], q[:600], actions=actions[:600]).score(
            X[600:], q[600:], actions=actions[600:]
        )
        for p in policies
    )
    assert policies[0].metric_.gain_ == pytest.approx(1 - ours / plain, abs=0.1)


def test_many_small_effects_get_graded_weights():
    rng, X, _, _ = draw(600, 120)
    q = X[:, :60].sum(axis=1) + rng.normal(size=600)
    metric = QMetric(random_state=0).fit(X, q)
    real, idle = metric.feature_importances_.reshape(2, 60)
    assert metric.gain_ > 0.1 and real.sum() > 3 * idle.sum()
    assert np.count_nonzero(real) > 50


@pytest.mark.parametrize("objective", ["neighbors", "gap"])
def test_q_for_every_action(objective):
    _, X, _, _ = draw(300, 8)
    Q = 1000 * X[:, [1]] + X[:, [0]] * [-1, 0, 1]
    metric = QMetric(objective, random_state=0).fit(X, pd.DataFrame(Q))
    assert list(np.flatnonzero(metric.feature_importances_ > 0.01)) == [0, 1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("d", [3, 6, 7, 10, 49])
def test_equal_weights_are_all_selected(d):
    _, X, _, _ = draw(20, d)
    assert SelectFromModel(QMetric()).fit(X, np.ones(20)).get_support().all()


def test_six_features_that_matter_alike_are_all_kept():
    _, X, _, _ = draw(400, 6)
    selector = SelectFromModel(QMetric(random_state=0))
    with warnings.catch_warnings(action="ignore"):
        selector.fit(X, X.sum(axis=1))
    assert selector.get_support().any() and selector.estimator_.get_support().all()


@both_policies
def test_a_pipeline_may_encode_text_and_fill_gaps(kind):
    rng, X, actions, _ = draw(300, 1)
    frame = pd.DataFrame({"x": X[:, 0], "site": rng.choice(list("abcdefghijkl"), 300)})
    best = (frame.site < "g").to_numpy()
    frame.loc[::7, "x"] = np.nan
    encode = make_column_transformer(
        (OneHotEncoder(), ["site"]), (SimpleImputer(), ["x"])
    )
    policy = kind(make_pipeline(encode, QMetric()), random_state=0)
    policy.fit(frame, (actions == best) * 1.0, actions=actions)
    assert np.array_equal(pickle.loads(pickle.dumps(policy)).predict(frame), best)
    with pytest.raises(ValueError, match="feature names"):
        policy.predict(frame[["site", "x"]])
    with pytest.raises(ValueError, match="(?s)NaN.*the metric's output"):
        kind(StandardScaler()).fit(frame[["x"]], X[:, 0], actions=actions)


@both_policies
@pytest.mark.parametrize("table", [pa.table, pl.DataFrame])
def test_other_tables_work_as_pandas_does(log, kind, table):
    columns = dict(zip("abcdef", log[0].T, strict=True))
    ours, theirs = (
        kind(QMetric(), random_state=0).fit(t(columns), log[1], actions=log[2])
        for t in (pd.DataFrame, table)
    )
    assert np.allclose(
        ours.q_values(pd.DataFrame(columns)), theirs.q_values(table(columns))
    )
    with pytest.raises(ValueError, match="feature names"):
        theirs.predict(table(dict(reversed(columns.items()))))


@pytest.mark.parametrize("unit", ["datetime64[s]", "timedelta64[s]"])
def test_a_missing_date_is_refused_like_nan(unit):
    dates = pd.DataFrame({"when": np.array([1, 2, "NaT"], object).astype(unit)})
    for X in (dates, dates.to_numpy(), dates.assign(x=1.0)):
        with pytest.raises((ValueError, TypeError), match="column ('when'|0)"):
            QMetric().fit(X, [1, 2, 3])


@both_policies
def test_a_frozen_metric_is_untouched(log, kind):
    inner = QMetric().fit(*log[:2], actions=log[2])
    before = pickle.dumps(inner)
    for metric in (
        FrozenEstimator(inner),
        make_pipeline(FrozenEstimator(inner), QMetric("gap")),
    ):
        kind(metric).fit(log[0], -log[1], actions=log[2])
    assert pickle.dumps(inner) == before


def test_the_increment_metric_says_what_a_policy_lacks(log):
    with pytest.raises(ValueError, match="next_states.*FrozenEstimator"):
        NeighborPolicy(IncrementMetric()).fit(*log[:2], actions=log[2])


@pytest.mark.parametrize("kind", [NeighborPolicy, KernelPolicy, LeastSquaresPolicy])
def test_tags_say_that_y_is_required(kind):
    assert get_tags(kind()).target_tags.required


@pytest.mark.parametrize("routing", [False, True])
def test_steps_that_cross_validate_work_and_get_the_groups(routing):
    rng = np.random.default_rng(0)
    X, actions = rng.integers(4, size=(300, 3)), rng.integers(2, size=300)
    best, groups = X[:, 0] > 1, np.arange(300) // 10
    y = (actions == best) + 0.5 * X[:, 0] + rng.normal(0, 0.01, 300)
    unrouted = SelectFromModel(AdaBoostRegressor(n_estimators=3, random_state=0))
    for first in TargetEncoder(), RFECV(Ridge(), cv=GroupKFold(3)), unrouted, None:
        policy = KernelPolicy(make_pipeline(first, QMetric()), random_state=0)
        with config_context(enable_metadata_routing=routing):
            policy.fit(X, y, actions=actions, groups=groups)
        assert np.mean(policy.predict(X) == best) > 0.95


@pytest.mark.parametrize("shape", [(501_000, 1000), (50_100, 100, 100)])
def test_too_many_cells_are_refused_before_a_pipeline_starts(log, shape):
    never = FunctionTransformer(lambda X: pytest.fail("The pipeline started."))
    policy = KernelPolicy(make_pipeline(never, QMetric()))
    with pytest.raises(ValueError, match="501,000,000 cells"):
        policy.fit(np.broadcast_to(0.0, shape), log[1], actions=log[2])


def test_a_long_tail_is_rarely_far_outside_but_other_units_are():
    warned = 0
    for seed in range(30):
        X, fresh = np.random.default_rng(seed).lognormal(size=(2, 500, 10))
        policy = NeighborPolicy().fit(X, X[:, 0], actions=np.arange(500) % 2)
        with warnings.catch_warnings(record=True, action="always") as said:
            policy.predict(fresh)
        warned += len(said)
    assert warned <= 1
    for wrong in fresh * 100, np.r_[fresh, np.full((1, 10), 9999)]:
        with pytest.warns(UserWarning, match="far outside"):
            policy.predict(wrong)


def test_a_long_log_shows_a_faint_effect():
    rng, X, actions, fresh = draw(40_000, 2)
    better = np.sin(6 * X[:, 0]) > 0
    clicks = rng.random(40_000) < np.where(actions == better, 0.05, 0.02)
    for metric in (None, QMetric()):
        policy = KernelPolicy(metric, random_state=0).fit(X, clicks, actions=actions)
        assert np.mean(policy.predict(fresh) == (np.sin(6 * fresh[:, 0]) > 0)) > 0.9


def loans(seed):
    """A loan pays 3, but -120 in 5% of cases where feature 3 is positive."""
    rng = np.random.default_rng(seed)
    X, lent = rng.normal(size=(3000, 8)), rng.integers(2, size=3000)
    lost = (X[:, 3] > 0) & (rng.random(3000) < 0.05)
    q = lent * np.where(lost, -120, 3) + X[:, 0] + rng.normal(0, 3, 3000)
    return X, q, lent, rng.normal(size=(4000, 8))


def test_rare_large_losses_count_in_full():
    earned = []
    for X, q, lent, fresh in map(loans, range(3)):
        policy = KernelPolicy(QMetric(), random_state=0).fit(X, q, actions=lent)
        assert policy.metric_.feature_importances_.argmax() == 3
        earned.append(policy.predict(fresh) * np.where(fresh[:, 3] > 0, -3.15, 3))
    # The best is 1.5, and lending to all or none earns 0. Some 40 losses place the edge
    # only roughly: over twelve logs a policy earns 1.21, with a deviation of 0.13.
    assert np.mean(earned) > 1.1


def test_one_mistyped_reward_does_not_decide_the_metric():
    rng, X, actions, _ = draw(600, 10)
    q = (2 * actions - 1) * X[:, 0] + rng.normal(0, 0.3, 600)
    q[X[:, 5].argmax()] = 1e6
    metric = QMetric(random_state=0).fit(X, q, actions=actions)
    assert list(metric.get_support(indices=True)) == [0]


def test_a_steady_action_is_not_blamed_for_the_noise_of_another():
    rng, X, _, fresh = draw(4000, 3)
    steady = np.arange(4000) < 76
    q = np.where(steady, 10, rng.normal(0, 100, 4000))
    policy = KernelPolicy(random_state=0).fit(X, q, actions=steady)
    assert policy.predict(fresh).mean() > 0.9


def test_a_policy_owns_its_rows(log):
    X, q, actions = log
    buffers = q[:60].copy(), actions[:60].copy()
    policy = KernelPolicy(random_state=0).fit(X[:60], buffers[0], actions=buffers[1])
    buffers[0][:], buffers[1][:] = q[60:], actions[60:]
    policy.partial_fit(X[60:], buffers[0], actions=buffers[1])
    clean = KernelPolicy(random_state=0).fit(X[:60], q[:60], actions=actions[:60])
    clean.partial_fit(X[60:], q[60:], actions=actions[60:])
    assert np.array_equal(policy.q_values(X), clean.q_values(X))


def test_keeping_the_only_feature_is_a_finding():
    _, X, _, _ = draw(200, 1)
    with warnings.catch_warnings(action="error"):
        assert QMetric(random_state=0).fit(X, X[:, 0] ** 2).theta_ > 0


@pytest.mark.parametrize("count", [2, 3])
def test_a_few_groups_show_a_pair_and_invent_nothing(count):
    rng, X, _, _ = draw(600, 10)
    groups = np.arange(600) % count
    metric = QMetric(random_state=0).fit(X, X[:, 3] * X[:, 4], groups=groups)
    assert list(metric.get_support(indices=True)) == [3, 4]
    with warnings.catch_warnings(action="ignore"):
        kinds = [metric.fit(X, q, groups=groups).kind_ for q in rng.random((10, 600))]
    assert kinds.count("plain") >= 9
