"""Recognise the rows that a policy was fitted on, which would bias its value."""

from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils import gen_batches

from ..data.cells import EPOCH, Column
from ..data.encoder import DAY
from ..data.tables import columns_of, read_table, take_rows
from ..validation import Array

BATCH = 50_000  # rows that are read at once, to spare memory


def fingerprints(X: ArrayLike, y: Array) -> Array:
    """Hash each row's reward with some of its cells. A fit keeps this as ``_seen``."""
    columns = list(columns_of(X).items())
    some = columns[:: 1 + len(columns) // 32]  # at most 32 columns
    hashes = np.zeros(len(y), np.uint32)
    for batch in gen_batches(len(y), BATCH):
        rows = np.arange(batch.start, batch.stop)
        table = read_table({name: take_rows(cells, rows) for name, cells in some})
        numbers = np.column_stack([*map(_numbers, table.values()), y[batch]])
        hashes[batch] = [crc32(row.tobytes()) for row in numbers]
    return hashes


def _numbers(column: Column) -> Array:
    """Return a column as pickles hold its hashes: dates as days, and labels as NaN."""
    if column.kind.name == "labels":
        return np.full(len(column.gaps), np.nan)
    days = column.kind.name != "numbers"
    return column.values // DAY + EPOCH.toordinal() if days else column.values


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
