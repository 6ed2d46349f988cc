import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metricrl import KernelPolicy, QMetric
from metricrl.policy import kernel_ridge


@pytest.mark.parametrize(("value", "effect"), [(1, np.abs), (1000, np.sin)])
def test_a_large_log_gets_nearly_the_exact_answer(monkeypatch, value, effect):
    X, fresh = np.random.default_rng(0).uniform(-1, 1, (2, 600, 2))
    log = X, value * X[:, 1] + np.arange(600) % 2 * effect(X[:, 0])
    exact = KernelPolicy(random_state=0).fit(*log, actions=np.arange(600) % 2)
    monkeypatch.setattr(kernel_ridge, "POLICY_CENTRES", 200)
    large = KernelPolicy(random_state=0).fit(*log, actions=np.arange(600) % 2)
    assert len(large._q.coefficients) == 200
    miss = large.q_values(fresh) - exact.q_values(fresh)
    assert np.abs(miss).mean() < 0.02 + 1e-4 * value
    # What decides between the actions. Rounding errs in proportion to the value.
    assert np.abs(np.diff(miss)).mean() < 0.05 + 5e-5 * value


def test_units_and_shifts_change_nothing(log):
    X, y, actions = log
    units = np.logspace(-5, 5, 6)
    plain = KernelPolicy(random_state=0).fit(X, y, actions=actions)
    moved = KernelPolicy(random_state=0).fit(
        (X + 100) * units, 7 * y + 1e4, actions=actions
    )
    assert np.allclose(7 * plain.q_values(-X) + 1e4, moved.q_values((100 - X) * units))


def test_partial_fit_is_fit_on_all_the_rows(log):
    X, y, actions = log
    y = np.cos(3 * X[:, 0]) * (2 * actions - 1)  # no trend, since the first is kept
    actions = np.r_[actions[:100], [-1] * 20]
    grown = KernelPolicy(random_state=0).partial_fit(
        X[:90], y[:90], actions=actions[:90]
    )
    grown.partial_fit(X[90:], y[90:], actions=actions[90:])
    whole = KernelPolicy(random_state=0).fit(X, y, actions=actions)
    assert np.allclose(grown.q_values(-X), whole.q_values(-X))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_any_tiny_log_gives_finite_values(seed, n, d, grouped):
    rng = np.random.default_rng(seed)
    X, q, actions = rng.integers(3, size=(n, d)), *rng.integers(3, size=(2, n))
    groups = np.arange(n) % 2 if grouped and n > 1 else None
    with np.errstate(all="raise"):
        policy = KernelPolicy(QMetric(), random_state=0)
        policy.fit(X, q, actions=actions, groups=groups)
        assert np.isfinite(policy.q_values(X + 0.5)).all()


def test_an_action_with_one_row_can_be_chosen(log):
    X, y, actions = log
    policy = KernelPolicy(QMetric(), random_state=0)
    policy.fit(X, np.r_[9, y[1:]], actions=np.r_[2, actions[1:]])
    assert (policy.predict(X) == 2).all()


def test_a_wild_return_is_named(log):
    X, y, actions = log
    with pytest.warns(UserWarning, match="reward in row 5, 1e.09, holds most"):
        KernelPolicy().fit(X, np.where(np.arange(120) == 5, 1e9, y), actions=actions)


def test_many_rows_of_two_states_are_much_evidence():
    """A loan earns 0.32 on average unless the applicant was late; a refusal earns 0."""
    rng = np.random.default_rng(0)
    late, lent = rng.random(3000) < 0.1, rng.random(3000) < 0.6
    y = lent * np.where(rng.random(3000) < np.where(late, 0.6, 0.17), -3, 1)
    policy = KernelPolicy(random_state=0).fit(late[:, None], y, actions=lent)
    assert policy.predict([[0], [1]]).tolist() == [True, False]
