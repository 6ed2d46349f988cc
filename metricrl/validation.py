"""Checks at the public edge. Everything behind them trusts its input."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import (
    check_array,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

MAX_GRAM_ROWS = 10_000
MAX_FIT_CELLS = 500_000_000


def draw_seed(random_state: Seed) -> int:
    """Turn any accepted seed into one integer, leaving the global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return check_count(random_state, "random_state", least=0)


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return an integer option, or say why it is not one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be an integer, {least} or more; got {value!r}.")
    return int(value)


def check_positive(value: Any, name: str) -> float:
    """Return a positive, finite option, or say why it is not one."""
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive, finite number; got {value!r}.")
    return float(value)


def check_choice(value: Any, name: str, choices: Any) -> str:
    """Return an option that is one of `choices`, or list them."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")
    return value


def check_gram_size(n: int) -> None:
    """Refuse an n-by-n matrix that is past the stated limit."""
    if n > MAX_GRAM_ROWS:
        raise ValueError(
            f"A Gram matrix of {n:,} rows needs {8 * n * n / 2**30:.1f} GiB; the limit "
            f"is {MAX_GRAM_ROWS:,} rows. Pass a sample of the rows."
        )


def check_fit_size(X: Any) -> None:
    """Refuse to fit on a table that is past the stated limit, before copying it."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[0] * shape[1] > MAX_FIT_CELLS:
        raise ValueError(
            f"{shape[0]:,} rows by {shape[1]:,} features is {shape[0] * shape[1]:,} "
            f"cells; the limit is {MAX_FIT_CELLS:,}. Pass a sample of the rows."
        )


def _bad_column(X: Any) -> str:
    """Name the first column that is not all finite numbers, if there is one."""
    table = np.asarray(X, dtype=None if hasattr(X, "shape") else object)
    if table.ndim != 2:
        return ""
    labels = getattr(X, "columns", range(table.shape[1]))
    for label, column in zip(labels, table.T, strict=True):
        try:
            if not np.iscomplexobj(column) and np.isfinite(column.astype(float)).all():
                continue
        except (TypeError, ValueError):
            pass
        return f", column {label!r}"
    return ""


def check_states(X: Any, name: str = "X") -> Array:
    """Return states as a finite float64 array of shape (n, d)."""
    if getattr(X, "ndim", 2) > 2:
        raise ValueError(
            f"{name} has shape {X.shape}, but a state must be one row. Flatten images "
            f"with {name}.reshape(len({name}), -1)."
        )
    try:
        return check_array(X, dtype=np.float64, input_name=name)
    except (TypeError, ValueError) as error:
        # scikit-learn's checks match on its own types and words, so only append.
        where = "" if sparse.issparse(X) else _bad_column(X)
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{error} (in {name}{where})") from None


def check_fit_states(estimator: Any, X: Any, name: str = "X") -> Array:
    """Check the states of a fit, and note their width and names on `estimator`."""
    check_fit_size(X)
    states = check_states(X, name)
    validate_data(estimator, X, skip_check_array=True)
    estimator.n_features_in_ = states.shape[1]
    estimator._columns = list(getattr(X, "columns", []))
    return states


def check_new_states(estimator: Any, X: Any) -> Array:
    """Check states against those that `estimator` was fitted on."""
    # A control loop comes here once a step, so a clean array takes a short cut.
    if (
        type(X) is np.ndarray
        and X.dtype.kind in "fiub"
        and X.shape[1:] == (getattr(estimator, "n_features_in_", None),)
        and not hasattr(estimator, "feature_names_in_")
        and len(X)
        and np.isfinite(X).all()
    ):
        return X.astype(np.float64, copy=False)
    check_is_fitted(estimator)
    if hasattr(X, "columns"):  # wrong names explain more than the NaNs they cause
        validate_data(estimator, X, reset=False, skip_check_array=True)
        known = getattr(estimator, "_columns", [])
        if known and list(X.columns) != known:  # scikit-learn compares only strings
            raise ValueError("The feature names of X, or their order, are not fit's.")
        return check_states(X)
    states = check_states(X)
    return validate_data(estimator, states, reset=False, skip_check_array=True)


def check_length(values: Array, n: int, name: str) -> Array:
    """Return `values` if it has a row for each of n states."""
    if len(values) != n:
        raise ValueError(
            f"Found inconsistent numbers of samples: {n} states, but {name} has "
            f"{len(values)} rows."
        )
    return values


def check_next_states(next_states: Any, states: Array) -> Array:
    """Return the states that followed checked `states`, in the same shape."""
    following = check_states(next_states, "next_states")
    if following.shape != states.shape:
        raise ValueError(
            f"next_states has shape {following.shape}, but the states have "
            f"{states.shape}."
        )
    return following


def check_same_columns(states: Any, next_states: Any) -> None:
    """Refuse two tables whose columns share names but do not line up."""
    names = [list(t.columns) for t in (states, next_states) if hasattr(t, "columns")]
    if len(names) == 2 and names[0] != names[1] and set(names[0]) & set(names[1]):
        raise ValueError(
            "next_states has other columns than the states, or another order."
        )


def check_values(y: Any, n: int, name: str = "y") -> Array:
    """Return one finite number for each state, as shape (n,)."""
    if y is None:
        raise ValueError(
            f"This estimator requires {name} to be passed, but the target {name} "
            "is None."
        )
    try:
        values = check_array(y, dtype=np.float64, ensure_2d=False, input_name=name)
        return check_length(column_or_1d(values), n, name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{error} (in {name})") from None


def check_flags(flags: Any, n: int, name: str) -> Array:
    """Return one boolean for each state, as shape (n,)."""
    values = check_values(flags, n, name)
    if not np.isin(values, (0, 1)).all():
        raise ValueError(f"{name} must hold only booleans, or 0 and 1.")
    return values.astype(bool)


def check_actions(actions: Any, n: int) -> Array:
    """Return one discrete label for each state, as shape (n,)."""
    if actions is None:
        raise ValueError("actions is None: pass the action taken in each state.")
    # As objects, so that a list's NaN or numbers are not quietly turned into text.
    labels = np.asarray(actions, dtype=object if isinstance(actions, list) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"actions must be discrete, one label a state; got shape {labels.shape}."
        )
    check_length(labels, n, "actions")
    if labels.dtype == object:
        if all(isinstance(label, Real | np.bool_) for label in labels):
            labels = np.array(labels.tolist())
        elif not all(isinstance(label, str) for label in labels):
            raise ValueError(
                "actions must be discrete: all whole numbers or all strings, with "
                "none missing."
            )
    if labels.dtype.kind in "fc":
        if not np.isfinite(labels).all():
            raise ValueError("actions contains NaN or infinity.")
        if (labels != np.round(labels.real)).any():
            raise ValueError(
                "actions must be discrete (whole numbers or strings), but these look "
                "continuous. Bin them, or pass them as strings if they are labels."
            )
    return labels


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Put an estimator's attributes back if the fit inside fails or is stopped."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise
