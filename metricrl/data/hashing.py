"""Tell equal rows by their hashes, and draw numbers that depend on a row alone."""

import numpy as np

from ..validation import Array


def _mix(bits: Array) -> Array:
    """Scramble uint64s in place, with the constants of SplitMix64."""
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def draws(keys: Array, count: int) -> Array:
    """Return `count` pseudo-random uint64s for each key: (n,) to (n, count)."""
    return _mix(keys[:, None] + np.arange(count, dtype=np.uint64) * 0x9E3779B97F4A7C15)


def hash_rows(X: Array, seed: int) -> Array:
    """Return one uint64 for each row of X, (n, d): equal rows get equal ones."""
    salt = draws(np.array([seed % 2**64], np.uint64), X.shape[1] + 1)[0]
    keys = np.empty(len(X), np.uint64)
    step = max(1, 2**16 // len(salt))
    for start in range(0, len(X), step):
        rows = np.add(X[start : start + step], 0.0, dtype=float)  # so that -0 is 0
        bits = rows.view(np.uint64)
        keys[start : start + step] = _mix(bits ^ salt[1:]).sum(axis=1) + salt[0]
    return keys


def number_rows(X: Array) -> Array:
    """Number the distinct rows of X, (n, d), as they appear; return each row's."""
    _, first, kind, _ = np.unique_all(hash_rows(X, 0))
    return first.argsort().argsort()[kind]
