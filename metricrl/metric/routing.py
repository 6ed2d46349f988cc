"""Use any transformer as a metric, and get `actions` to the steps that take it."""

from contextlib import suppress
from itertools import product
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ..data.decisions import Decisions
from ..kernel import form_of, weigh
from ..validation import Array, check_states
from .base import LearnedMetric
from .increments import IncrementMetric
from .pipelines import is_estimator, split, steps_of

Estimator = TypeVar("Estimator")


class Transformer(Protocol):
    """What a metric must be: any scikit-learn transformer."""

    def fit(self, X: ArrayLike, y: ArrayLike, **metadata: Any) -> object:
        """Learn from states and their Q-values."""

    def transform(self, X: ArrayLike) -> Array:
        """Map states to where the distance is Euclidean."""


class Regressor(Protocol):
    """Any scikit-learn regressor."""

    def predict(self, X: Array) -> Array:
        """Return one number for each row."""


def _parts(estimator: BaseEstimator) -> list[BaseEstimator]:
    """List an estimator and all those inside it, but for the frozen ones."""
    parts = [estimator, *filter(is_estimator, estimator.get_params().values())]
    frozen = [part for part in parts if isinstance(part, FrozenEstimator)]
    spared = [*frozen, *(inner for part in frozen for inner in _parts(part.estimator))]
    return [part for part in parts if not any(part is other for other in spared)]


def seeded_clone(estimator: Estimator, seed: int) -> Estimator:
    """Clone an estimator, and give `seed` to every part of it that has none."""
    copy = clone(estimator)
    for part in _parts(copy):
        options = part.get_params(deep=False)
        if options.get("random_state", 0) is None:
            part.set_params(random_state=seed % 2**32)
        # From scikit-learn 1.9, TargetEncoder takes its seed through its folds.
        if _shuffles_unseeded(part):
            part.set_params(
                cv=GroupKFold(part.cv, shuffle=True, random_state=seed % 2**32)
            )
    return copy


def _shuffles_unseeded(part: Any) -> bool:
    usual = isinstance(part, TargetEncoder) and isinstance(part.cv, int)
    return usual and part.random_state == part.shuffle == "deprecated"


def check_metric(metric: object) -> None:
    """Refuse a metric that is neither None nor a transformer."""
    usable = is_estimator(metric) and hasattr(metric, "transform")
    if metric is not None and (not usable or isinstance(metric, type)):
        raise TypeError(
            f"metric must be None or a transformer such as QMetric(); got {metric!r}."
        )


def fit_metric(
    metric: Transformer, X: ArrayLike, y: Array, seed: int, **metadata: Array | None
) -> tuple[Transformer, Any]:
    """Fit a clone of `metric`; each piece of metadata goes wherever it is accepted.

    Returns that clone, and what its last step was given.
    """
    metric = seeded_clone(metric, seed)
    metadata = {name: value for name, value in metadata.items() if value is not None}
    for part in _parts(metric):
        if isinstance(part, IncrementMetric) and "next_states" not in metadata:
            raise ValueError(
                "IncrementMetric needs next_states, which a policy lacks. Fit it "
                "first, and pass sklearn.frozen.FrozenEstimator(fitted) as the metric."
            )
        if part.get_params(deep=False).get("sparse_output"):  # metrics need dense rows
            part.set_params(sparse_output=False)
    steps = steps_of(metric)
    for step in steps:
        X = _fit_step(step, X, y, metadata, transform=step is not steps[-1])
    return metric, X


def fit_features(
    metric: Transformer | None, X: ArrayLike, log: Decisions, seed: int
) -> tuple[Transformer | None, Array]:
    """Fit a clone of any metric to a log, whose states the caller gave as X.

    Returns it, and the features of those states, before a learned metric weighs them.
    """
    if metric is None:
        return None, log.states
    metadata = {"actions": log.taken, "groups": log.groups}
    fitted, given = fit_metric(metric, X, log.rewards, seed, **metadata)
    if split(fitted)[1] is not None or not steps_of(fitted):
        return fitted, _dense(given)
    return fitted, _dense(steps_of(fitted)[-1].transform(given))


def _fit_step(step: Any, X: Any, y: Array, metadata: Any, transform: bool) -> Any:
    """Fit a step with the metadata that it or its parts take, and perhaps transform X.

    Routing is scikit-learn's one way into every kind of composite, so it is on for a
    step that takes any.
    """
    encoders = [part for part in _parts(step) if isinstance(part, TargetEncoder)]
    if encoders:
        metadata = {"groups": np.arange(len(y))} | metadata  # routing needs some
    names = {name for name in metadata if has_fit_parameter(step, name)}
    # An estimator that has no routing says so, and takes nothing by it.
    with config_context(enable_metadata_routing=True), suppress(NotImplementedError):
        for part, name in product(_parts(step)[1:], metadata):
            if has_fit_parameter(part, name):
                part.set_fit_request(**{name: True})
        for method in ("fit", "fit_transform") if transform else ("fit",):
            names |= get_routing_for_object(step).consumes(method, list(metadata))
    wanted = {name: metadata[name] for name in names}
    if wanted and any(isinstance(e.cv, KFold | StratifiedKFold) for e in encoders):
        raise ValueError(  # scikit-learn 1.9 would raise KeyError("groups")
            f"A TargetEncoder beside a step that takes {sorted(wanted)} needs folds "
            "that take groups. Leave its cv a number, or give it a GroupKFold."
        )
    with config_context(enable_metadata_routing=bool(wanted)):
        if transform and hasattr(step, "fit_transform"):
            return step.fit_transform(X, y, **wanted)
        step.fit(X, y, **wanted)
    return step.transform(X) if transform else X


def with_weight(metric: Transformer | None, states: Array) -> Array:
    """Return the columns of checked states that a fitted metric looks at."""
    if isinstance(metric, LearnedMetric):
        return states[:, metric.theta_ > 0]
    return states


def embed(metric: Transformer | None, X: ArrayLike, states: Array) -> Array:
    """Map states through a fitted metric or None, leaving out columns of weight 0.

    X is what the caller gave, names and all. `states` is X once checked, which a
    transformer of another library does not need.
    """
    if metric is None:
        return states
    if isinstance(metric, LearnedMetric):
        return weigh(states, metric._metric)
    return _dense(metric.transform(X))


def weighted(metric: Transformer | None, features: Array) -> Array:
    """Map the features of a fitted metric or None to where its distance is Euclidean.

    Behind a pipeline, features of weight 0 stay, as zeros. Pickles rely on that.
    """
    learned = split(metric)[1]
    if learned is None or learned is metric:
        return embed(learned, features, features)
    return form_of(learned._metric).apply(features, learned._metric)


def _dense(Z: Any) -> Array:
    dense = sparse.csr_array(Z).toarray() if sparse.issparse(Z) else Z
    return check_states(dense, "the metric's output")
