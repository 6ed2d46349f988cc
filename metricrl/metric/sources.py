"""Trace a pipeline's features, and their weights, back to the caller's columns."""

import re
from collections import Counter
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion
from sklearn.utils.validation import check_is_fitted

from .pipelines import steps_of


def importances(metric: Any, *, decision: bool = False) -> dict[str, float]:
    """Say how much each of the caller's columns matters, the heaviest first.

    The features that a pipeline makes from a column, such as "crop_rye" and
    "crop_oats" from "crop", are added up under its name.

    Parameters
    ----------
    metric : fitted QMetric or IncrementMetric, or a pipeline that ends in one
        Such as the ``metric_`` of a policy.
    decision : bool, default=False
        Give ``decision_importances_`` in place of ``feature_importances_``.

    Returns
    -------
    dict
        From each name to its share. Columns that had none are "x0", "x1" and so on.
    """
    last = final_step(metric)
    shares = last.decision_importances_ if decision else last.feature_importances_
    names = getattr(last, "feature_names_in_", [f"x{i}" for i in range(len(shares))])
    with suppress(AttributeError):  # a step need not name its output
        names = trace(steps_of(metric)[:-1]) or names
    totals: Any = Counter()
    for name, share in zip(names, shares.tolist(), strict=True):
        totals[name] += share
    return dict(totals.most_common())


def final_step(metric: Any) -> Any:
    """Return the step that ends a pipeline: a fitted metric with weights."""
    last = [metric, *steps_of(metric)][-1]
    check_is_fitted(last)
    if not hasattr(last, "feature_importances_"):
        raise TypeError(
            f"{type(last).__name__} has no weights. Pass the metric_ of an agent or "
            "a policy: a QMetric, or a pipeline that ends in one."
        )
    return last


def trace(steps: list[Any], names: Any = None) -> list[Any]:
    """Return the source of each feature that some fitted steps make.

    That is the column that it was made from or, if there was not just one, its own
    name. `names` are those of the columns, if the fit did not see them.
    """
    sources = names
    for step in steps:
        outputs = step.get_feature_names_out(names)
        if names is None:
            unnamed = [f"x{i}" for i in range(getattr(step, "n_features_in_", 0))]
            names = sources = list(getattr(step, "feature_names_in_", unnamed))
        source_of = dict(zip(names, sources, strict=True))
        inputs = _inputs(step, list(names), len(outputs))
        sources = [source_of.get(*pair) for pair in zip(inputs, outputs, strict=True)]
        names = outputs
    return sources


def _inputs(step: Any, names: list[Any], count: int) -> list[Any]:
    """Return the one input that each of a step's `count` outputs came from, or None.

    Names cannot tell: "plan_type_a" may be a level of "plan", or of "plan_type".
    """
    step = step.estimator if isinstance(step, FrozenEstimator) else step
    if hasattr(step, "output_to_input_"):  # as skrub's transformers have
        return [step.output_to_input_[name] for name in step.get_feature_names_out()]
    if isinstance(step, FeatureUnion):
        parts = (part for _, part in step.transformer_list if part != "drop")
        return [c for part in parts for c in trace(steps_of(part), names)]
    if isinstance(step, ColumnTransformer):
        found: list[Any] = [None] * count
        for label, part, columns in step.transformers_:
            places = step.output_indices_[label]
            if places.stop > places.start:
                found[places] = trace(steps_of(part), _selected(names, columns))
        return found
    # Ask a copy to name its outputs after marks that no level or suffix can mimic.
    unnamed = copy(step)
    vars(unnamed).pop("feature_names_in_", None)
    try:
        marks = [f"<<{place}>>" for place in range(len(names))]
        marked = unnamed.get_feature_names_out(marks)
    except (AttributeError, ValueError):  # it holds the names somewhere else
        marked = step.get_feature_names_out(names or None)
        return [_longest_prefix(names, output) for output in marked]
    cited = [set(re.findall(r"<<(\d+)>>", str(output))) for output in marked]
    return [names[int(*places)] if len(places) == 1 else None for places in cited]


def _selected(names: list[Any], columns: Any) -> list[Any]:
    """Return the names that a ColumnTransformer's `columns` stand for."""
    if isinstance(columns, slice) and isinstance(columns.start or columns.stop, str):
        first = names.index(columns.start or names[0])
        return names[first : names.index(columns.stop or names[-1]) + 1]
    if not isinstance(columns, slice) and isinstance(np.ravel(columns)[0], str):
        return np.ravel(columns).tolist()
    return np.ravel(np.array(names, object)[columns]).tolist()


def _longest_prefix(names: list[Any], output: str) -> Any:
    return max((c for c in names if f"__{c}_" in f"__{output}_"), key=len, default=None)
