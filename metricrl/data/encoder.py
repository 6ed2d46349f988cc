"""The one encoder: from a table that has been read to features with no gaps."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..storage import StoredEstimator
from ..validation import Array, Seed, draw_seed
from .cells import FEW, Column, Kind, read
from .tables import Table, cells_of, columns_of

RECURS = 5  # rows that a label needs, to get a feature of its own
LABELS = 250  # of one column, at most
CELLS = 20_000_000  # in the features of all the labels, at most
COMPONENTS = 8  # features of free text
DAY = 86_400  # seconds
#: The parts of a date, and the days after which each comes round again.
PERIODS = {"hour": 1, "seconds": np.inf, "weekday": 7, "day": 31, "month": 365}

#: From the column and the part that make each feature, to what fills its gaps.
Fills: TypeAlias = dict[tuple[Any, str], float]


def choose_features(
    table: Table, most_labels: int, clocks: Collection[Any] = ()
) -> Fills:
    """Choose a table's features. One of its `clocks` gives only what recurs in it."""
    fills = {}
    for name, column in table.items():
        for part in _parts(column, most_labels, name in clocks):
            values = feature(column, part)
            known = values[~np.isnan(values)]
            fills[name, part] = float(np.median(known)) if len(known) else 0.0
    return fills


def _parts(column: Column, most_labels: int, is_clock: bool) -> list[str]:
    kind, known = column.kind.name, column.values[~column.gaps]
    if is_clock:
        days = np.ptp(known) / DAY if kind == "dates" else 0
        return [part for part, period in PERIODS.items() if days >= 2 * period]
    parts = {"numbers": ["value"], "times": ["hour"], "dates": [*PERIODS]}.get(kind)
    if parts is None:
        commonest = Counter(sorted(known)).most_common(most_labels)
        parts = [f"is {label}" for label, count in commonest if count >= RECURS]
    return [*parts, "missing"] if column.gaps.any() else parts


def feature(column: Column, part: str) -> Array:
    """Return one part of a column, (n,), with NaN where it is unknown."""
    if part == "missing":
        return 1.0 * column.gaps
    if part.startswith("is "):
        return 1.0 * (column.values == part.removeprefix("is "))
    if part in ("value", "seconds"):
        return column.values
    return np.where(column.gaps, np.nan, calendar(np.nan_to_num(column.values))[part])


def calendar(seconds: Array) -> dict[str, Array]:
    """Return the parts that recur of some moments, (n,), counted from 1970."""
    days = (seconds // DAY).astype(int).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return {
        "hour": seconds // 3600 % 24 + seconds // 60 % 60 / 60,
        "weekday": (days.astype(int) + 3) % 7,  # from Monday
        "day": (days - months).astype(int) + 1,
        "month": months.astype(int) % 12 + 1,
    }


def encode(table: Table, fills: Fills, ready: dict[Any, Array] = {}) -> Array:  # noqa: B006
    """Return the features, (n, k). Those that are `ready` are not made again."""
    Z = np.empty((len(next(iter(table.values())).gaps), len(fills)))
    for j, ((name, part), fill) in enumerate(fills.items()):
        values = (
            ready[name, part] if (name, part) in ready else feature(table[name], part)
        )
        Z[:, j] = np.where(np.isnan(values), fill, values)
    return Z


class TableEncoder(TransformerMixin, StoredEstimator):
    """Encode a log for its policy, and read later rows by name, in the same way.

    Parameters
    ----------
    kinds : dict
        From each column's name to the fields of its `Kind`.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the features of free text, which need skrub.
    clocks : list, optional
        The columns that only count the log's rows or its time.

    Attributes
    ----------
    used_ : list
        The columns that later rows must hold, in a form that can be read. Whoever
        knows that the policy ignores some can leave those out.
    """

    def __init__(
        self,
        kinds: dict[Any, tuple[Any, ...]],
        random_state: Seed = None,
        clocks: Collection[Any] = (),
    ) -> None:
        self.kinds = kinds
        self.random_state = random_state
        self.clocks = clocks

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the labels that recur, and what to put in a gap."""
        self.used_ = list(self.kinds)
        table, self.labels_, self.texts_ = self.read(X), {}, {}
        written = {n: c for n, c in table.items() if c.kind.name == "labels"}
        most = CELLS // (1 + sum(len(column.gaps) for column in written.values()))
        self.fills_ = choose_features(
            table, int(np.clip(most, 10, LABELS)), self.clocks
        )
        for name, column in written.items():
            labels, counts = np.unique(column.values[~column.gaps], return_counts=True)
            self.labels_[name] = list(labels[:LABELS])
            rare = counts[counts < RECURS].sum()
            if rare > max(counts.sum() / 2, 4 * COMPONENTS) and name not in self.clocks:
                from skrub import StringEncoder

                seed = draw_seed(self.random_state) % 2**32
                encoder = StringEncoder(COMPONENTS, random_state=seed)
                self.texts_[name] = encoder.fit(_series(column))
        self.fills_ |= dict.fromkeys(self._spelt(table), 0.0)
        if not self.fills_:
            raise ValueError(
                f"None of the columns {list(self.kinds)} holds anything that recurs. A "
                "policy needs more than a clock, or labels that each occur once."
            )
        self.output_to_input_ = {f"{name}: {part}": name for name, part in self.fills_}
        self.feature_names_in_ = np.array(list(self.kinds), object)
        return self

    def transform(self, X: Any) -> Array:
        """Return the features, (n, k), in float64 and with no gaps."""
        check_is_fitted(self)
        table = self.read(X)
        for name in self.used_:
            _check_strays(name, table[name])
            _check_labels(name, table[name], self.labels_.get(name, []))
        return encode(table, self.fills_, self._spelt(table))

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the features, each after its column."""
        return np.array(list(self.output_to_input_), object)

    def read(self, X: Any) -> Table:
        """Read the fit's columns. One that is absent, and is not used, is all gaps."""
        columns = columns_of(X, list(self.kinds))
        if absent := [name for name in self.used_ if name not in columns]:
            raise ValueError(f"X lacks the columns {absent}, which the policy uses.")
        gaps = [None] * len(next(iter(columns.values())))
        return {
            name: read(cells_of(columns.get(name, gaps)), Kind(*kind))
            for name, kind in self.kinds.items()
        }

    def _spelt(self, table: Table) -> dict[tuple[Any, str], Array]:
        """Return the features of free text, by their column and their part."""
        return {
            (name, part): values.to_numpy()
            for name, encoder in self.texts_.items()
            for part, values in encoder.transform(_series(table[name])).items()
        }


def _series(column: Column) -> Any:
    import pandas as pd

    return pd.Series(column.values, name="text", dtype="string")


def _check_strays(name: Any, column: Column) -> None:
    """Refuse numbers or dates in a new form. A few words among them are gaps."""
    strays = list(column.cells[column.strays])
    reworded = [cell for cell in strays if re.search(r"\d", str(cell))]
    if reworded or len(strays) > np.sum(~column.gaps):
        form = f" in the form {column.kind.form}" if column.kind.form else ""
        raise ValueError(
            f"Column {name!r} held {column.kind.name}{form} in the log, and "
            f"{(reworded or strays)[0]!r} cannot be read so. Write it as the log did."
        )


def _check_labels(name: Any, column: Column, logged: list[str]) -> None:
    """Refuse labels that are written anew. If they are few, warn of a new one."""
    given = set(column.values) - {""}
    new = sorted(given - set(logged))
    padded = {label.lstrip("0"): label for label in logged if label.isdecimal()}
    if cut := [label for label in new if label in padded]:
        raise ValueError(
            f"Column {name!r} has the label {cut[0]!r}, where the log had "
            f"{padded[cut[0]]!r}. Read that column as text, as with dtype=str."
        )
    if new and 0 < len(logged) <= FEW:
        message = f"Column {name!r} has the label {new[0]!r}, but the log had {logged}."
        if len(new) == len(given) > 1:
            raise ValueError(f"{message} Write the labels as the log did.")
        warnings.warn(
            f"{message} The actions for that label are guesses.", stacklevel=2
        )
