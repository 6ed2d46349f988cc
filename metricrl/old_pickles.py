"""Open the pickles of earlier releases.

Formats 1 and 2 name private classes. Each is kept here with just what it needs to
give its old outputs, and `upgrade` turns the state around it into today's.
"""

import sys
from typing import Any

import numpy as np

from . import control, landmarks, policy
from .control import wrappers
from .control.returns import within_bounds
from .control.round import Round
from .evaluation import comparison
from .experiment import baselines, tasks
from .metric import QMetric, increments
from .metric.routing import embed
from .policy.base import range_of
from .regression import model
from .regression.nystrom import Basis as KernelBasis
from .regression.nystrom import batches
from .regression.scaling import soften
from .storage import State, StoredEstimator, stored
from .validation import Array


class Fields:
    """An object of which only the pickled attributes are needed."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


# Format 1.


class Model(Fields):
    """An agent's metric and Q."""

    def __call__(self, states: Array, cautious: bool = False) -> Array:
        if self.metric is None or not self.per_unit.any():
            return self.q(states * self.per_unit)
        return self.q(embed(self.metric, states, states))


class RadialQ(Fields):
    """Q on radial basis functions that sum to 1."""

    def __call__(self, Z: Array) -> Array:
        return np.vstack([self._basis(Z[p]) @ self.weights.T for p in batches(len(Z))])

    def _basis(self, Z: Array) -> Array:
        F = (Z - self.origin) / self.unit @ self.slopes + self.offsets
        F = np.exp(np.maximum(F - F.max(axis=1, keepdims=True), -30))
        return F / F.sum(axis=1, keepdims=True)


class RegressorQ(Fields):
    """Q by a regressor for each action that was tried; of either format."""

    def __call__(self, Z: Array) -> Array:
        if hasattr(self, "models"):
            fitted, untried = (
                dict(enumerate(self.models)),
                [self.untried] * len(self.models),
            )
        else:
            fitted, untried, Z = self.regressors, self.untried, Z * self.stretch
        q = np.tile(np.asarray(untried, float), (len(Z), 1))
        for action, regressor in fitted.items():
            if regressor is not None:
                q[:, action] = np.ravel(regressor.predict(Z))
        return q


# Format 2.

Basis = Learner = Settings = Fields


class KernelQ(Fields):
    """Q as a sum of bumps, each less its typical height, and a constant."""

    per_unit: Array | float = 1.0

    def __call__(self, X: Array, cautious: bool = False) -> Array:
        return np.vstack(
            [self._at(X[rows] * self.per_unit) for rows in batches(len(X))]
        )

    def _at(self, X: Array) -> Array:
        basis = self.basis
        Z = (X - basis.origin) * basis.stretch
        D = (-2 * Z) @ basis.centres.T + basis.norms
        D += np.einsum("ji,ji->j", Z, Z)[:, None] + 1e-5
        heights = np.exp(-D if basis.smooth else -np.sqrt(np.abs(D))) - basis.means
        return np.column_stack([heights, np.ones(len(X))]) @ self.weights


class MeanQ(Fields):
    """The mean of some rounds' Q's, each after its transformer or None."""

    def __call__(self, X: Array, cautious: bool = False) -> Array:
        q = np.mean([Q(embed(first, X, X)) for first, Q in self.rounds], axis=0)
        return within_bounds(q, *self.bounds)


class NeighborPolicy(policy.NeighborPolicy):
    """Neighbours that pull in outliers and average Q less V, until a refit."""

    _fences: tuple[Array, Array] | None = None
    _value: KernelQ | None = None

    def _prepare(self, *log: Any) -> None:
        self._fences = self._value = None
        super()._prepare(*log)

    def _features(self, X: Any, states: Array) -> Array:
        Z = super()._features(X, states)
        return Z if self._fences is None else soften(Z, *self._fences)

    def _state_values(self, Z: Array) -> Array:
        return np.zeros(len(Z)) if self._value is None else self._value(Z).mean(axis=1)

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        super()._remember(features, q - self._state_values(features), labels)

    def _estimate(self, X: Any, states: Array, cautious: bool) -> tuple[Array, Array]:
        q, keys = super()._estimate(X, states, cautious)
        return q + self._state_values(self._features(X, states))[:, None], keys


# Format 3.


def _round(view: State, q: Any, settled: bool, **_: Any) -> Round:
    """Return an agent's round, whose standard error is not known."""
    return Round(-1, 0, view["metric"], view["transformer"], q, np.inf, settled)


stored("view")(lambda **fields: fields)
stored("round")(_round)
stored("bumps")(lambda **fields: KernelBasis(**fields))
stored("kernel q")(
    lambda bumps, doubt, **fields: model.KernelQ(bumps, margins=doubt, **fields)
)


def upgrade(estimator: StoredEstimator, found: int, state: State) -> State:
    """Return today's state for an estimator that was pickled in the format `found`."""
    if found < 3:
        state = _to_format_3(estimator, state)
    if isinstance(estimator, policy.NeighborPolicy) and "_memory" in state:
        sizes = [len(state["_memory"][a][1]) for a in state["actions_"].tolist()]
        state["_taken"] = state["actions_"].repeat(
            sizes
        )  # the log's order was not kept
    return state


def _to_format_3(estimator: StoredEstimator, state: State) -> State:
    if isinstance(estimator, QMetric):
        state = {"start": None, "multiplier": None, "log_weights": False} | state
        if "theta_" in state:
            state["decision_importances_"] = np.full(len(state["theta_"]), np.nan)
    if isinstance(estimator, policy.base.MetricPolicy) and "_memory" in state:
        remembered = [rows[0] for rows in state["_memory"].values()]
        state["_range"] = range_of(np.concatenate(remembered))
    if isinstance(estimator, policy.KernelPolicy) and "_q" in state:
        state["_rows"] = state["_memory"].pop(None)
        state["_q"].per_unit = state.pop("_per_unit")
    if type(estimator) is policy.NeighborPolicy and (
        state.get("_fences") or state.get("_value")
    ):
        estimator.__class__ = NeighborPolicy
    if isinstance(estimator, control.FittedQ):
        state = {"warm_start": False} | state
        state.pop("_settings", None)
        if "_model" in state:
            state |= _agent(state)
    return state


def _agent(state: State) -> State:
    learner = state.pop("_learner", None)
    log = learner.log.read() if learner else None
    return {
        "_log": log,
        "_round": Round(
            -1, 0, state["metric_"], None, state.pop("_model"), np.inf, True
        ),
        "_bounds": (-np.inf, np.inf),
        "_range": np.zeros((2, 1)),  # of no length, so nothing is far from it
    }


StoredEstimator._upgrade = upgrade  # type: ignore[assignment]
vars(control)["Model"] = Model
for _module, _old_paths in {
    __name__: "_released bellman metric.ridge control.learner control.regression "
    "control.settings",
    wrappers.__name__: "distractors control.distractors control.observation "
    "control.landmark_observation",
    increments.__name__: "increments",
    baselines.__name__: "baselines",
    tasks.__name__: "tasks",
    policy.__name__: "policy.neighbors policy.least_squares",
    landmarks.__name__: "landmarks.transformer",
    comparison.__name__: "policy.value policy.robust",
}.items():  # a pickle names the module that its class was in
    for _path in _old_paths.split():
        sys.modules[f"metricrl.{_path}"] = sys.modules[_module]
