"""Read the cells of any table: an array, images, or a frame with text and gaps."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from scipy import sparse

from ..validation import Array, column_names

SECOND = np.timedelta64(1, "s")
EPOCH = datetime(1970, 1, 1)


class Column(NamedTuple):
    """The n cells of a column. A gap has neither a number nor a text."""

    numbers: Array  #: NaN where a cell is no number. Times are in seconds.
    texts: Array  #: "" where a cell is no text.
    dated: bool  #: Whether the numbers are moments, counted from 1970.


def cells(X: Any) -> Array:
    """Return any table as an array with one row a state, whatever its cells hold."""
    dense: Any = sparse.csr_array(X).toarray() if sparse.issparse(X) else X
    try:
        table = np.asarray(dense, dtype=None if hasattr(dense, "shape") else object)
    except TypeError:  # polars and pyarrow cannot put dates beside other columns
        columns = [X[name].to_numpy().tolist() for name in column_names(X)]
        table = np.array(columns, object).T
    return table.reshape(len(table), -1)


def read_columns(X: Any) -> list[Column]:
    """Return the columns of a table, each read by its own type."""
    if hasattr(X, "iloc") and X.ndim == 2:
        return [_read_column(np.asarray(column)) for _, column in X.items()]
    if names := column_names(X):
        return [_read_column(np.asarray(X[name])) for name in names]
    return [_read_column(column) for column in cells(X).T]


def _read_column(column: Array) -> Column:
    kind, texts = column.dtype.kind, np.broadcast_to("", len(column))
    dated = kind == "M"
    if kind == "M":
        numbers = (column - np.datetime64(0, "s")) / SECOND
    elif kind == "m":
        numbers = column / SECOND
    elif kind in "fiub":
        numbers = column.astype(float)
    else:
        listed = [_moment(cell) for cell in column.tolist()]
        numbers = np.array([_number(cell) for cell in listed])
        texts = np.array([c if isinstance(c, str | bytes) else "" for c in listed], str)
        texts[np.isfinite(numbers)] = ""
        dated = any(isinstance(cell, date) for cell in listed)
    return Column(np.where(np.isfinite(numbers), numbers, np.nan), texts, dated)


def _moment(cell: Any) -> Any:
    """Return text such as "2024-03-01 14:30" as a moment. Other cells stay."""
    if isinstance(cell, str) and cell[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(cell)
    return cell


def _number(cell: Any) -> float:
    """Return a cell as a number, or NaN. A moment is read by its own clock."""
    with suppress(TypeError, ValueError):
        if isinstance(cell, datetime):
            return (cell.replace(tzinfo=None) - EPOCH).total_seconds()
        if isinstance(cell, date):
            return (cell - EPOCH.date()).total_seconds()
        if isinstance(cell, time):
            return 3600.0 * cell.hour + 60 * cell.minute + cell.second
        return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)
    return np.nan


def as_numbers(X: Any) -> Array:
    """Return a table as (n, d) numbers that are equal where its cells are.

    A gap is NaN, and a text is its checksum. An array of numbers keeps its dtype.
    """
    if isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
        return X.reshape(len(X), -1)
    columns = read_columns(X)
    for column in columns:
        written = column.texts != ""
        column.numbers[written] = [crc32(t.encode()) for t in column.texts[written]]
    return np.column_stack([column.numbers for column in columns])


def take_rows(X: Any, rows: Array) -> Any:
    """Return some rows of a table, by their places, as a table of the same kind."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if hasattr(type(X), "column_names"):  # pyarrow
        return X.take(rows)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]
