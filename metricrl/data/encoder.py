"""The features that a policy gets from a table. Needs pandas and skrub."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from skrub import StringEncoder

from ..storage import StoredEstimator
from ..validation import Array, Seed, column_names, draw_seed
from .cells import Kind, read_as

RECURS = 5  # rows that a label needs, to get a feature of its own
LABELS = 250  # of one column, at most
CELLS = 20_000_000  # in the features of all the labels, at most
COMPONENTS = 8  # features of free text


class TableEncoder(TransformerMixin, StoredEstimator):
    """Turn each column into features, by a reading that was chosen beforehand.

    So every fit on part of a table, and every later row, is read in the same way.

    Parameters
    ----------
    kinds : dict
        From each column's name to the fields of its `Kind`.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the features of free text.
    """

    def __init__(
        self, kinds: dict[Any, tuple[Any, ...]], random_state: Seed = None
    ) -> None:
        self.kinds = kinds
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the labels that recur, and what to put in a gap."""
        columns, self.labels_, self.texts_ = self._read(X), {}, {}
        written = [name for name, kind in self.kinds.items() if kind[0] == "labels"]
        for name in written:
            counts = columns[name].value_counts().sort_index()
            counts = counts.sort_values(ascending=False, kind="stable")
            most = np.clip(CELLS // (len(X) * len(written)), 10, LABELS)
            self.labels_[name] = list(counts.index[counts >= RECURS][:most])
            if counts[counts < RECURS].sum() > max(counts.sum() / 2, 4 * COMPONENTS):
                seed = draw_seed(self.random_state) % 2**32
                encoder = StringEncoder(COMPONENTS, random_state=seed)
                self.texts_[name] = encoder.fit(columns[name].fillna("").rename("text"))
        features = self._features(columns)
        self.fills_ = {key: _median(values) for key, values in features.items()}
        self.output_to_input_ = {f"{name}: {part}": name for name, part in features}
        self.feature_names_in_ = np.array(list(self.kinds), object)
        return self

    def transform(self, X: Any) -> Array:
        """Return the features, (n, k), in float64 and with no gaps."""
        check_is_fitted(self)
        features = self._features(self._read(X))
        Z = np.empty((len(X), len(features)))
        for column, (key, values) in zip(Z.T, features.items(), strict=True):
            column[:] = np.where(np.isnan(values), self.fills_[key], values)
        return Z

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the features, each after its column."""
        return np.array(list(self.output_to_input_), object)

    def _read(self, X: Any) -> dict[Any, pd.Series]:
        if not isinstance(X, pd.DataFrame):
            names = column_names(X)
            X = X.to_pandas() if names else pd.DataFrame(X, columns=list(self.kinds))
        return {
            name: read_as(X[name], Kind(*kind)) for name, kind in self.kinds.items()
        }

    def _features(self, columns: dict[Any, pd.Series]) -> dict[tuple[Any, str], Array]:
        """Return each feature, (n,), by its column and its part."""
        features: dict[tuple[Any, str], Array] = {}
        for name, column in columns.items():
            parts = self._parts(name, column) | {"missing": column.isna()}
            features |= {(name, part): np.asarray(v) for part, v in parts.items()}
        return features

    def _parts(self, name: Any, column: pd.Series) -> dict[str, Any]:
        kind = self.kinds[name][0]
        if kind == "numbers":
            return {"value": column}
        if kind == "labels":
            labels = self.labels_[name]
            codes = pd.Index(labels, dtype="string").get_indexer(column)
            parts = {f"is {label}": codes == i for i, label in enumerate(labels)}
            if name in self.texts_:
                spelt = self.texts_[name].transform(column.fillna("").rename("text"))
                parts |= dict(spelt.items())
            return parts
        hour = {"hour": column.dt.hour + column.dt.minute / 60}
        if kind == "times":
            return hour
        return hour | {
            "seconds": (column - pd.Timestamp(0)).dt.total_seconds(),
            "weekday": column.dt.day_of_week,
            "day": column.dt.day,
            "month": column.dt.month,
        }


def _median(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known.astype(float))) if len(known) else 0.0
