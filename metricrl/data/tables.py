"""Take apart any table: an array, images, a frame, or rows as dicts."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np
from scipy import sparse

from ..validation import Array, column_names
from .cells import Column, Kind, Unclear, cell_text, read, recognise

#: Each column that has been read, by its name.
Table: TypeAlias = dict[Any, Column]


def columns_of(X: Any, names: Sequence[Any] = ()) -> dict[Any, Any]:
    """Return a table's columns by name. If it has none, it gets `names`, or "x0"."""
    if isinstance(X, str | PathLike):
        raise TypeError(
            "X must be a table. Read a file first, as with pandas.read_csv."
        )
    if hasattr(X, "iloc") and X.ndim == 1:  # one row of a frame
        X = X.to_dict()
    if isinstance(X, Mapping):
        is_one_row = any(np.ndim(cell) == 0 for cell in X.values())
        return {name: [cell] if is_one_row else cell for name, cell in X.items()}
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        keys = {name: None for row in X for name in row}
        return {name: [row.get(name) for row in X] for name in keys}
    if own := column_names(X):
        if twice := [name for name in own if own.count(name) > 1]:
            raise ValueError(f"The table has more than one column called {twice[0]!r}.")
        return {name: X[name] for name in own}
    rows = as_array(X)
    if len(names) not in (0, rows.shape[1]):
        raise ValueError(
            f"X has {rows.shape[1]} columns, but the fit had {len(names)}."
        )
    unnamed = [f"x{i}" for i in range(rows.shape[1])]
    return dict(zip(names or unnamed, rows.T, strict=True))


def as_array(X: Any) -> Array:
    """Return a table that has no names as an array, with one row a state."""
    rows = np.asarray(sparse.csr_array(X).toarray() if sparse.issparse(X) else X)
    if rows.dtype.kind == "U":  # NumPy has written a list's numbers as text
        rows = np.asarray(X, object)
    return rows.reshape(len(rows), -1)


def cells_of(column: Any) -> Array:
    """Return a column, (n,), as numbers if they hold it exactly, and else as text."""
    if not isinstance(column, list):
        cells = np.asarray(column)
        if cells.dtype.kind == "m":
            return cells / np.timedelta64(1, "s")
        rounded = (
            cells.dtype.kind == "f" and np.nanmax(np.abs(cells), initial=0) > 2.0**53
        )
        if cells.dtype.kind in "fiub" and cells.ndim == 1 and not rounded:
            return cells
    each = column.to_pylist() if hasattr(column, "to_pylist") else column
    return np.array([cell_text(cell) for cell in each], object)


def read_column(column: Any) -> Column:
    """Read a column as what it holds. A frame's categories are labels."""
    declared = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    if declared.startswith(("categor", "enum", "dictionary")):
        return read(cells_of(column), Kind("labels"))
    return recognise(cells_of(column))


def read_table(X: Any, like: Mapping[Any, Kind] = {}) -> Table:
    """Read a table, by any kinds of one `like` it. An unclear column is labels.

    This is for tables that a caller's own pipeline will encode. `from_log` has only our
    reading to go by, and so refuses an unclear column.
    """
    table = {}
    for name, column in columns_of(X, list(like)).items():
        try:
            known = name in like and read(cells_of(column), like[name])
            table[name] = known or read_column(column)
        except Unclear:
            table[name] = read(cells_of(column), Kind("labels"))
    return table


def as_numbers(table: Table) -> Array:
    """Return (n, d) numbers that are equal where the cells are. A gap is NaN."""

    def numbers(column: Column) -> Array:
        if column.kind.name != "labels":
            return column.values
        return np.array([crc32(v.encode()) if v else np.nan for v in column.values])

    return np.column_stack([numbers(column) for column in table.values()])


def take_rows(X: Any, rows: Array) -> Any:
    """Return some rows of a table, by their places, as a table of the same kind."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if hasattr(X, "to_pylist"):  # pyarrow
        return X.take(rows)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]
