"""Checks at the public edge. Everything behind them trusts its input."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from math import prod
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array, check_scalar, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from .threads import FILTERS

Array: TypeAlias = NDArray[Any]
Label: TypeAlias = int | float | str  #: Of an action.
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
MAX_GRAM_ROWS = 10_000  # 0.75 GiB a matrix, and minutes for its eigenvalues
MAX_FIT_CELLS = 500_000_000  # 3.7 GiB as float64
NOT_A_TIME = -(2.0**63)  # what a missing date, NaT, becomes as a number


def draw_seed(random_state: Seed) -> int:
    """Turn any accepted seed into one integer, leaving the global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return check_count(random_state, "random_state", least=0)


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return an integer option, or say why it is not one."""
    return int(check_scalar(value, name, Integral, min_val=least))


def check_positive(value: Any, name: str) -> float:
    """Return a positive, finite option, or say why it is not one."""
    check_scalar(value, name, Real, min_val=0, include_boundaries="neither")
    if not np.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value}.")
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


def check_table_size(n: int, rows: str, d: int, columns: str) -> None:
    """Refuse a table of n `rows` by d `columns` that is past the stated limit."""
    if n * d > MAX_FIT_CELLS:
        raise ValueError(
            f"{n:,} {rows} by {d:,} {columns} is {n * d:,} cells; the limit is "
            f"{MAX_FIT_CELLS:,}. Use fewer {rows}, or fewer {columns}."
        )


def check_fit_size(X: object) -> None:
    """Refuse to fit on states that are past that limit, before copying them."""
    n, *state = getattr(X, "shape", None) or [0]
    check_table_size(n, "rows", prod(state), "features")


def column_names(X: Any) -> list[Any]:
    """Return the column names of a pandas, polars or pyarrow table; else none."""
    attribute = "column_names" if hasattr(type(X), "column_names") else "columns"
    return list(getattr(X, attribute, []))


def _finite(values: Any, name: str, **options: Any) -> Array:
    """Convert to float64, refusing NaN, infinity and missing dates."""
    with FILTERS:
        numbers = check_array(values, dtype=np.float64, input_name=name, **options)
    if numbers is not values and (numbers == NOT_A_TIME).any():
        raise ValueError(f"Input {name} contains NaT, which is missing like NaN.")
    return numbers


def _bad_column(X: Any) -> str:
    """Name the first column that is not all finite numbers, if there is one."""
    table = np.asarray(X, dtype=None if hasattr(X, "shape") else object)
    if table.ndim != 2 or not len(table):
        return ""
    for label, column in zip(column_names(X) or count(), table.T, strict=False):
        try:
            _finite(column, "", ensure_2d=False)
        except (TypeError, ValueError):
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
        return _finite(X, name)
    except (TypeError, ValueError) as error:
        # scikit-learn's checks match on its own types and words, so only append.
        where = "" if sparse.issparse(X) else _bad_column(X)
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{error} (in {name}{where})") from None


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
    before, after = column_names(states), column_names(next_states)
    if before != after and set(before) & set(after):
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
        with FILTERS:
            values = column_or_1d(_finite(y, name, ensure_2d=False))
        return check_length(values, n, name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{error} (in {name})") from None


def check_q(y: Any, n: int, every_action: bool) -> Array:
    """Return Q-values as (n, 1) or, if that is allowed and given, (n, n_actions)."""
    is_matrix = np.asarray(y, object if isinstance(y, list) else None).ndim == 2
    if every_action and is_matrix:
        return check_length(check_states(y, "y"), n, "y")
    return check_values(y, n)[:, None]


def check_flags(flags: Any, n: int, name: str) -> Array:
    """Return one boolean for each state, as shape (n,)."""
    values = check_values(flags, n, name)
    if not np.isin(values, (0, 1)).all():
        raise ValueError(f"{name} must hold only booleans, or 0 and 1.")
    return values.astype(bool)


def check_groups(groups: Any, n: int) -> Array | None:
    """Return each state's group as a number from 0, shape (n,); or None for None."""
    if groups is None:
        return None
    try:
        labels = np.asarray(groups, dtype=object if isinstance(groups, list) else None)
        labels = labels.reshape(len(labels))
        if any(label is None or label != label for label in set(labels)):
            raise ValueError
        codes = np.unique(labels, return_inverse=True)[1]
    except (TypeError, ValueError):
        raise ValueError(
            "groups must be one label a state, all of one type, with none missing."
        ) from None
    if not check_length(codes, n, "groups").any():
        raise ValueError(
            "groups has one label, and a group is held out whole, to prevent leakage. "
            "Cut a single episode into blocks, such as np.arange(n) // 100."
        )
    return codes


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
            labels = _as_numbers(labels.tolist())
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


def _as_numbers(labels: list[Any]) -> Array:
    """Return numeric labels in a type that holds them. Floats would merge long ids."""
    numbers = np.array(labels)
    whole = all(isinstance(label, Integral) for label in labels)
    return np.array(labels, object) if whole and numbers.dtype == float else numbers


def check_fit_states(estimator: Any, X: Any, name: str = "X") -> Array:
    """Check the states of a fit, and note their width and names on `estimator`."""
    check_fit_size(X)
    states = check_states(X, name)
    note_columns(estimator, X)
    estimator.n_features_in_ = states.shape[1]
    return states


def note_columns(estimator: Any, X: Any) -> None:
    """Remember the width and the names of a table, whatever its cells hold."""
    validate_data(estimator, X, skip_check_array=True)
    estimator._columns = column_names(X)


def check_columns(estimator: Any, X: Any) -> None:
    """Refuse a table whose width or names are not those of the fit."""
    check_is_fitted(estimator)
    validate_data(estimator, X, reset=False, skip_check_array=True)
    known, given = getattr(estimator, "_columns", []), column_names(X)
    if known and given and given != known:  # scikit-learn compares only strings
        raise ValueError("The feature names of X, or their order, are not fit's.")


def check_new_states(estimator: Any, X: Any) -> Array:
    """Check states against those that `estimator` was fitted on."""
    # Wrong names explain more than the NaNs that they cause, so they go first.
    if column_names(X):
        check_columns(estimator, X)
        return check_states(X)
    # A control loop comes here once a step, where scikit-learn's checks would take
    # longer than the policy. So a clean array takes a short cut.
    clean = type(X) is np.ndarray and X.dtype.kind in "fiub" and np.isfinite(X).all()
    usable = clean and X.size and X.ndim == 2
    states = X.astype(np.float64, copy=False) if usable else check_states(X)
    # Names that came from an environment, and not from a table, need not be given.
    from_table = getattr(estimator, "_columns", True)
    if from_table or states.shape[1] != getattr(estimator, "n_features_in_", 0):
        check_columns(estimator, states)
    return states


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Put an estimator's attributes back if the fit inside fails or is stopped."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise
