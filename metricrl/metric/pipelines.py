"""Part a pipeline from the learned metric that ends it."""

from typing import Any

from sklearn.pipeline import Pipeline, make_pipeline

from ..data.encoder import TableEncoder
from .base import LearnedMetric


def is_estimator(value: object) -> bool:
    """Say whether a value follows scikit-learn's conventions."""
    return hasattr(value, "fit") and hasattr(value, "get_params")


def steps_of(metric: Any) -> list[Any]:
    """List the steps of a pipeline, and of those in it; or else the metric alone."""
    if isinstance(metric, Pipeline):
        return [inner for _, step in metric.steps for inner in steps_of(step)]
    return [metric] if is_estimator(metric) else []  # "passthrough"


def reads_by_name(metric: Any) -> bool:
    """Say whether a metric finds and checks its own columns, as from_log's does."""
    return any(isinstance(step, TableEncoder) for step in steps_of(metric)[:1])


def split(metric: Any) -> tuple[Any, LearnedMetric | None]:
    """Return the steps that make a metric's features, and the one that weighs them.

    Either may be None. A transformer of another library is all of the first part.
    """
    *front, last = steps_of(metric) or [None]
    if not isinstance(last, LearnedMetric):
        return metric, None
    return make_pipeline(*front) if front else None, last
