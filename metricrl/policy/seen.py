"""Recognise the rows that a policy was fitted on, which would bias its value."""

from contextlib import suppress
from datetime import date
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils import gen_batches

from ..data.tables import columns_of, take_rows
from ..validation import Array

BATCH = 50_000  # rows that are hashed at once, to spare memory


def fingerprints(X: ArrayLike, y: Array) -> Array:
    """Hash each row's reward with some of its cells. A fit keeps this as ``_seen``.

    Pickles hold these hashes, so they are a stored format. Each cell is taken alone,
    and not read by its column's kind, so a row hashes alike among any other rows.
    """
    columns = list(columns_of(X).values())
    some = columns[:: 1 + len(columns) // 32]  # at most 32 columns
    hashes = np.zeros(len(y), np.uint32)
    for batch in gen_batches(len(y), BATCH):
        rows = np.arange(batch.start, batch.stop)
        numbers = [_numbers(take_rows(column, rows)) for column in some]
        table = np.column_stack([*numbers, y[batch]])
        hashes[batch] = [crc32(row.tobytes()) for row in table]
    return hashes


def _numbers(column: Any) -> Array:
    """Return cells as floats: dates as days, and text and gaps as NaN."""
    cells = np.asarray(column)
    if cells.dtype.kind not in "fiub":
        each = column.to_pylist() if hasattr(column, "to_pylist") else column
        cells = np.array([_number(cell) for cell in each])
    return np.where(np.isfinite(cells), cells.astype(float), np.nan)


def _number(cell: Any) -> float:
    with suppress(TypeError, ValueError):
        return float(cell.toordinal() if isinstance(cell, date) else cell)
    return np.nan


def was_fitted_on(policy: object, X: ArrayLike, y: Array) -> bool:
    """Say whether more of these rows were in the policy's fit than chance explains.

    A new row repeats one of the fit about as often as those repeat each other.
    """
    if hasattr(policy, "best_estimator_"):
        return was_fitted_on(policy.best_estimator_, X, y)
    if isinstance(policy, Pipeline):
        states = policy[:-1].transform(X) if len(policy) > 1 else X
        return was_fitted_on(policy[-1], states, y)
    seen = getattr(policy, "_seen", [])  # another library's policy has none
    if not len(seen):
        return False
    given = fingerprints(X, y)
    if np.array_equal(seen, given):
        return True
    known, counts = np.unique_counts(seen)
    expected = counts[counts > 1].sum() / counts.sum()
    doubt = 2 * np.sqrt(1 / len(y) + 2 / counts.sum())  # four standard errors at most
    return bool(np.isin(given, known).mean() > expected + doubt)
