"""Turn any table into numbers for the models of a log, without losing a confounder."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import chi2
from sklearn.linear_model import RidgeCV

from ..data import encoder
from ..data.cells import Column
from ..data.tables import Table
from ..regression.scaling import fences, per_unit, soften
from ..stats import z_score
from ..validation import Array
from .crossfit import RIDGES, WIDEST, folds, most_telling, two_valued

INDICATORS = 30  # of a column's commonest labels
SHARES = 8  # of the commonest actions, for each level
MOST = 8  # columns whose levels are encoded
PRIOR = 5  # rows' worth of shrinkage in the mean of a level
SURE = 3.0  # standard errors by which levels must differ
SUSPECT = 0.05  # the p-value below which their actions may go with their rewards


def encode(table: Table) -> tuple[Array, list[Any]]:
    """Return standardised features, (n, d), and the column that each is made from."""
    fills = encoder.choose_features(table, INDICATORS) or {
        (next(iter(table)), "missing"): 0
    }
    Z = encoder.encode(table, fills)
    varying = np.flatnonzero(np.ptp(Z, axis=0)).tolist() or [0]
    Z, columns = Z[:, varying], [name for name, _ in fills]
    # Outliers are pulled in, so that a wild cell neither flattens the rest of its
    # column nor carries a linear forecast with it.
    return _standardised(soften(Z, *fences(Z))), [columns[j] for j in varying]


def encode_levels(
    columns: list[Column], Z: Array, y: Array, logged: Array, units: Array, seed: int
) -> Array:
    """Return what other rows of the same level did and earned, (n, m).

    A level is a value that recurs: a store's name or number, or the hour of a
    timestamp. Neither a line nor a shallow tree can tell hundreds of them apart, so
    each is replaced by its mean reward and its shares of the actions, in other folds.
    A column is left out unless its levels bear on the reward. One that only sways the
    action is no confounder, and would make the propensities extreme for nothing.

    Parameters
    ----------
    columns : list of Column
    Z : ndarray of shape (n, d)
        Those columns, from `encode`.
    y, logged : ndarray of shape (n,)
        The rewards, and the actions numbered from 0.
    units : ndarray of shape (n,)
        Numbered from 0. Rows of one unit never speak for each other.
    """
    candidates = list(_levels(columns))
    if not candidates or not np.ptp(y):
        return np.empty((len(y), 0))
    numeric = Z[:, ~two_valued(Z)]
    commonest = np.argsort(-np.bincount(logged), kind="stable")[:SHARES]
    taken = _standardised(1.0 * (logged[:, None] == commonest))
    known = np.hstack([most_telling(numeric, y), taken])
    y = (y - y.mean()) / y.std()
    residuals = y - RidgeCV(RIDGES).fit(known, y).predict(known)

    dealt, strengths, found = list(folds(units, seed)), [], []
    rows = np.arange(len(y))
    for levels in candidates:
        earned = _level_means(levels, residuals, dealt)
        shares = np.column_stack([_level_means(levels, a, dealt) for a in taken.T])
        pays = z_score(earned * residuals, rows)
        sways = z_score(np.vecdot(shares, taken), rows)
        if sways > SURE and (pays > SURE or _confounds(shares, taken, residuals)):
            found.append(np.column_stack([earned, shares]))
            strengths.append(sways + pays)
        elif pays > SURE:
            found.append(earned[:, None])
            strengths.append(pays)
    strongest = [found[i] for i in np.argsort(strengths)[::-1][:MOST]]
    return _standardised(np.hstack([np.empty((len(y), 0)), *strongest]))


def _standardised(Z: Array) -> Array:
    Z = Z - Z.mean(axis=0)
    Z *= per_unit(Z.std(axis=0))
    return Z.clip(-5, 5, out=Z)


def _levels(columns: list[Column]) -> Iterator[Array]:
    """Yield each way, (n,), of sorting the rows by a value that recurs."""
    for column in columns:
        # The numbers of a very wide table are measurements, such as pixels.
        measured = len(columns) > WIDEST and column.kind.name == "numbers"
        for values in [] if measured else [column.values, *_calendar(column)]:
            distinct, levels = np.unique(values, return_inverse=True)
            if 2 < len(distinct) <= len(levels) / 2:
                yield levels


def _calendar(column: Column) -> list[Array]:
    """Return the parts of a column's moments, if it holds any, even as Unix time."""
    if column.kind.name == "labels" or column.gaps.all():
        return []
    usual = np.nanmedian(column.values)
    units = [1.0]
    if column.kind.name == "numbers":
        units = [u for u in (1, 1e3, 1e6, 1e9) if 5e8 < usual / u < 5e9]
    if not units:
        return []
    seconds = np.nan_to_num(column.values, nan=usual) / units[0]
    hour, weekday, day, month = encoder.calendar(seconds).values()
    hour = np.floor(hour)
    return [hour, 24 * weekday + hour, weekday, day, seconds // encoder.DAY, month]


def _level_means(
    levels: Array, values: Array, dealt: list[tuple[Array, Array]]
) -> Array:
    """Return the mean of centred `values` at each row's level, in the other folds."""
    means, count = np.zeros(len(levels)), levels.max() + 1
    for fit, held in dealt:
        sums = np.bincount(levels[fit], values[fit] - values[fit].mean(), count)
        rows = np.bincount(levels[fit], minlength=count)
        means[held] = (sums / (rows + PRIOR))[levels[held]]
    return means


def _confounds(shares: Array, taken: Array, residuals: Array) -> bool:
    """Say whether a level's `shares` explain residuals beyond the action `taken`."""
    beyond = shares - taken @ np.linalg.lstsq(taken, shares)[0]
    slopes, _, rank, _ = np.linalg.lstsq(beyond, residuals, rcond=1e-6)
    explained = np.sum((beyond @ slopes) ** 2) / (residuals.var() or 1)
    return bool(chi2.sf(explained, max(rank, 1)) < SUSPECT)
