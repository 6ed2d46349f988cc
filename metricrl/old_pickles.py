"""Open the pickles of earlier releases.

Formats 1 and 2 name private classes, and later ones name parts that are gone. Each is
kept here with just what it needs to give its old outputs, and `upgrade` turns the state
around it into today's. `storage.py` loads this file when it meets such a pickle.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from . import control, landmarks, policy
from .control import regressors, replay, wrappers
from .data.cells import GAPS
from .data.encoder import TableEncoder
from .evaluation import comparison
from .experiment import baselines, tasks
from .landmarks.locating import Matches, match
from .metric import IncrementMetric, QMetric
from .metric.routing import embed
from .policy.greedy import range_of
from .regression import model, nystrom
from .regression.process import Posterior
from .regression.scaling import soften
from .storage import State, StoredEstimator, stored
from .validation import Array


class Fields:
    """An object of which only the pickled attributes are needed."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


def within_bounds(q: Array, low: float, high: float) -> Array:
    """Shift Q, (n, n_actions), within bounds, so that the best actions do not tie."""
    best = q.max(axis=1, keepdims=True)
    return np.maximum(q - best + np.clip(best, low, high), low)


# Format 1.


class Model(Fields):
    """An agent's metric and Q."""

    def __call__(self, states: Array, lower_bound: bool = False) -> Array:
        if self.metric is None or not self.per_unit.any():
            return self.q(states * self.per_unit)
        return self.q(embed(self.metric, states, states))


class RadialQ(Fields):
    """Q on radial basis functions that sum to 1."""

    def __call__(self, Z: Array) -> Array:
        batches = gen_batches(len(Z), nystrom.BATCH)
        return np.vstack([self._basis(Z[rows]) @ self.weights.T for rows in batches])

    def _basis(self, Z: Array) -> Array:
        F = (Z - self.origin) / self.unit @ self.slopes + self.offsets
        F = np.exp(np.maximum(F - F.max(axis=1, keepdims=True), -30))
        return F / F.sum(axis=1, keepdims=True)


class RegressorQ(Fields):
    """Q by a regressor for each action that was tried; of either format."""

    def __call__(self, Z: Array) -> Array:
        if hasattr(self, "models"):
            fitted = dict(enumerate(self.models))
            untried = [self.untried] * len(self.models)
        else:
            fitted, untried = self.regressors, self.untried
            Z = Z * self.stretch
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

    def __call__(self, X: Array, lower_bound: bool = False) -> Array:
        batches = gen_batches(len(X), nystrom.BATCH)
        return np.vstack([self._at(X[rows] * self.per_unit) for rows in batches])

    def _at(self, X: Array) -> Array:
        basis = self.basis
        Z = (X - basis.origin) * basis.stretch
        D = (-2 * Z) @ basis.centres.T + basis.norms
        D += np.einsum("ji,ji->j", Z, Z)[:, None] + 1e-5
        heights = np.exp(-D if basis.smooth else -np.sqrt(np.abs(D))) - basis.means
        return np.column_stack([heights, np.ones(len(X))]) @ self.weights


class MeanQ(Fields):
    """The mean of some rounds' Q's, each after its transformer or None."""

    def __call__(self, X: Array, lower_bound: bool = False) -> Array:
        q = np.mean([Q(embed(first, X, X)) for first, Q in self.rounds], axis=0)
        return within_bounds(q, *self.bounds)


class NeighborPolicy(policy.NeighborPolicy):
    """Neighbours that pull in outliers and average Q less V, until a refit."""

    _fences: tuple[Array, Array] | None = None
    _value: KernelQ | None = None

    def _prepare(self, X: Any, log: Any) -> Array:
        self._fences = self._value = None
        return super()._prepare(X, log)

    def _weigh(self, features: Array) -> Array:
        Z = super()._weigh(features)
        return Z if self._fences is None else soften(Z, *self._fences)

    def _state_values(self, features: Array) -> Array:
        if self._value is None:
            return np.zeros(len(features))
        return self._value(self._weigh(features)).mean(axis=1)

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        super()._remember(features, q - self._state_values(features), labels)

    def _estimate(self, seen: Any, lower_bound: bool) -> Array:
        q = super()._estimate(seen, lower_bound)
        return q + self._state_values(seen.features)[:, None]


# Format 3.


def _round(view: State, q: Any, **_: Any) -> "Round":
    return Round(view["metric"], view["transformer"], q)


stored("view")(lambda **fields: fields)
stored("round")(_round)


class Landmarks(landmarks.Landmarks):
    """Landmarks that lie at a plain mean of the good places, until a refit."""

    def fit(self, X: Any, y: object = None) -> Any:
        today: Any = landmarks.Landmarks(**self.get_params()).fit(X)
        self.__dict__, self.__class__ = vars(today), type(today)
        return self

    def _match(self, images: Array, patches: list[Array]) -> Matches:
        def good(errors: Array, best: Array, rival: Array) -> Array:
            return errors <= np.maximum(np.sqrt(best * rival), best)

        return match(images, patches, good)


# Format 4, and the parts of format 3 that differ from it only in a name.


@stored("basis")
@stored("bumps")
def _basis(stretch: Array, **fields: Any) -> nystrom.Basis:
    return nystrom.Basis(scale=stretch, **fields)


@stored("q")
def _q(trust: Array, **fields: Any) -> model.KernelQ:
    return model.KernelQ(shrinkage=trust, **fields)


@stored("kernel q")
def _kernel_q(bumps: nystrom.Basis, doubt: Array, **fields: Any) -> model.KernelQ:
    return _q(basis=bumps, margins=doubt, **fields)


@stored("regressor q")
def _regressor_q(stretch: Array, **fields: Any) -> regressors.RegressorQ:
    return regressors.RegressorQ(factors=stretch, **fields)


def _q_at(q: Any, X: Array, lower_bound: bool = False) -> Array:
    return q(X) if isinstance(q, regressors.RegressorQ) else q(X, lower_bound)


@stored("forecast")
class Forecast(NamedTuple):
    """Two policies, each from half of a log, and the Q of each from the other half."""

    first: Any
    of_first: Any
    second: Any
    of_second: Any
    bounds: tuple[float, float]

    def __call__(self, X: Array, chosen: Array) -> Array:
        rows = np.arange(len(X))
        a, b = self.of_first(X), self.of_second(X)
        held_out = a[rows, _q_at(self.first, X, True).argmax(axis=1)]
        held_out += b[rows, _q_at(self.second, X, True).argmax(axis=1)]
        q = (a + b + (held_out - (a + b)[rows, chosen])[:, None]) / 2
        return within_bounds(q, *self.bounds)


@stored("round without sigma")
class Round(NamedTuple):
    """An agent's last round in any format up to 4. It answers as today's is asked."""

    metric: Any
    transformer: Any
    q: Any
    limits: tuple[Any, Any] = (-np.inf, np.inf)
    forecast: Forecast | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)  #: Of what it reports.
    offline: bool = False  #: Only then did it take its margins off.
    number: int = 0
    no_signal: bool = False

    def _features(self, states: Array) -> Array:
        states = states.clip(*self.limits)
        return embed(self.transformer, states, states)

    @np.errstate(under="ignore")
    def posterior(self, states: Array, **_: Any) -> Posterior:
        q = self.q(self._features(states))
        return Posterior(q, np.zeros_like(q))

    @np.errstate(under="ignore")
    def values(self, states: Array, lower_bound: bool) -> Array:
        X = self._features(states)
        if lower_bound:
            return _q_at(self.q, X, self.offline)
        if self.forecast is None:
            return within_bounds(self.q(X), *self.bounds)
        q = self.forecast(X, _q_at(self.q, X, True).argmax(axis=1))
        return within_bounds(q, *self.bounds)


stored("fitted round")(
    lambda metric, transformer, q, limits, forecast, **_: Round(
        metric, transformer, q, limits, forecast
    )
)


def upgrade(estimator: StoredEstimator, found: int, state: State) -> State:
    """Return today's state for an estimator that was pickled in the format `found`."""
    if found < 3:
        state = _to_format_3(estimator, state)
    if found < 4:
        state = _to_format_4(estimator, state)
    if found < 5:
        state = _to_format_5(estimator, state)
    return _to_format_6(estimator, state)


def _to_format_6(estimator: StoredEstimator, state: State) -> State:
    if isinstance(estimator, TableEncoder):
        # Its times were in UTC, and only an empty cell was a label's gap.
        old = {"labels": (("",), True)}
        kinds = state["kinds"].items()
        state["kinds"] = {n: (*k, *old.get(k[0], (GAPS, True))) for n, k in kinds}
        state |= {"clocks": (), "used_": list(state["kinds"])}
    return state


def _to_format_5(estimator: StoredEstimator, state: State) -> State:
    if isinstance(estimator, control.FittedQ) and "_round" in state:
        bounds, offline = state.pop("_bounds"), state.get("_space") is None
        state["_round"] = state["_round"]._replace(bounds=bounds, offline=offline)
    if isinstance(estimator, policy.memory.DecisionPolicy) and "actions_" in state:
        state.setdefault("_seen", np.empty(0, np.uint32))
    if isinstance(estimator, landmarks.Landmarks):
        # These carried no number, so only their attributes tell the format.
        state = {"changes": False, "_block": 1, "_dullest": (np.inf, -np.inf)} | state
        if not state.pop("_weighted", False) and "patches_" in state:
            estimator.__class__ = Landmarks
    return state


def _to_format_4(estimator: StoredEstimator, state: State) -> State:
    if isinstance(estimator, policy.NeighborPolicy) and "_memory" in state:
        # The log's order was not kept.
        sizes = [len(state["_memory"][a][1]) for a in state["actions_"].tolist()]
        state["_taken"] = state["actions_"].repeat(sizes)
    return state


def _to_format_3(estimator: StoredEstimator, state: State) -> State:
    if isinstance(estimator, QMetric):
        state = {"start": None, "multiplier": None, "log_weights": False} | state
        if "theta_" in state:
            state["decision_importances_"] = np.full(len(state["theta_"]), np.nan)
    if "metric_" in state and "_memory" in state:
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
        "_round": Round(state["metric_"], None, state.pop("_model")),
        "_bounds": (-np.inf, np.inf),
        "_range": np.zeros((2, 1)),  # of no length, so nothing is far from it
    }


def classes_of(module: str) -> dict[str, type]:
    """Return, by name, the classes that pickles may seek in a module that is gone."""
    last = module.rpartition(".")[2]
    if last in ("neighbors", "least_squares"):
        return _by_name(policy.NeighborPolicy, policy.LeastSquaresPolicy)
    if last == "log":
        return _by_name(replay.Replay, replay.Transitions)
    if last == "encoder":
        return _by_name(TableEncoder)
    if last in ("value", "robust"):
        return _by_name(comparison.Comparison, comparison.Standing)
    if last in ("distractors", "observation", "landmark_observation"):
        observers = wrappers.MetricObservation, wrappers.LandmarkObservation
        return _by_name(wrappers.AddDistractors, *observers)
    if last in ("increments", "baselines", "tasks"):
        return _by_name(IncrementMetric, baselines.RegressionPolicy, tasks.Task)
    return {name: value for name, value in globals().items() if isinstance(value, type)}


def _by_name(*classes: type) -> dict[str, type]:
    return {each.__name__: each for each in classes}
