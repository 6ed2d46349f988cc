"""Recognise the rows that a policy was fitted on, which would bias its value."""

from contextlib import suppress
from datetime import date
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from ..data.tables import cells
from ..validation import Array


def numbers(table: Array) -> Array:
    """Return cells as floats: dates as days, and text and gaps as NaN."""

    def number(cell: Any) -> float:
        with suppress(TypeError, ValueError):
            return float(cell.toordinal() if isinstance(cell, date) else cell)
        return np.nan

    plain = table.dtype.kind not in "OUS"
    found = (table if plain else np.frompyfunc(number, 1, 1)(table)).astype(float)
    return np.where(np.isfinite(found), found, np.nan)


def fingerprints(X: ArrayLike, y: Array) -> Array:
    """Hash each row's reward with some of its cells. A fit keeps this as ``_seen``."""
    table = cells(X)
    some = table[:, :: 1 + table.shape[1] // 32]  # at most 32 columns
    rows = np.column_stack([numbers(some), y])
    return np.array([crc32(row.tobytes()) for row in rows], dtype=np.uint32)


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
