"""Why this action here? Each action's Q, and the logged decisions behind it."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

from ..data.hashing import draws
from ..data.tables import columns_of
from ..metric.pipelines import reads_by_name
from ..metric.sources import importances
from ..validation import Array, Label, check_count
from .greedy import GreedyPolicy, Seen

SHOWN = 4  # columns, at most, whose values an explanation gives
MATTERS = 0.05  # the share of the metric's weight that such a column needs


class Reasons(NamedTuple):
    """One decision. Each dict has every action as a key."""

    action: Label  #: What ``predict`` chooses: the largest lower bound on Q.
    q: dict[Label, float]
    caution: dict[Label, float]  #: How far below Q that bound is.
    nearest: dict[Label, list[tuple[Any, float, float]]]  #: (row, distance, earned)


class Recalled(NamedTuple):
    """One state's Q, and a policy's n logged decisions as seen from that state."""

    q: Array  #: Shape (n_actions,).
    offsets: Array  #: From the state, under the metric: shape (n, k).
    actions: Array  #: Their labels, shape (n,).
    earned: Array  #: Shape (n,).
    rows: Array  #: Their places in the log, shape (n,).


class Explanation(Reasons):
    """Those reasons, with the values of the columns that matter. It prints them."""

    state: dict[Any, Any] = {}  #: By column.
    rows: dict[Any, dict[Any, Any]] = {}  #: The same, for each of the nearest rows.

    def __repr__(self) -> str:
        lines = [f"Takes {self.action!r}.", *_values(self.state, "  ")]
        for action in sorted(self.q, key=lambda a: self.caution[a] - self.q[a]):
            q, caution = self.q[action], self.caution[action]
            lines += ["", f"{action!r}: Q {q:z.4g}, less {caution:z.3g} for caution"]
            for row, distance, earned in self.nearest[action]:
                lines += [f"  row {row}, distance {distance:.3g}, earned {earned:.4g}"]
                lines += _values(self.rows.get(row, {}), "    ")
        return "\n".join(lines)


def _values(cells: dict[Any, Any], indent: str) -> list[str]:
    text = ", ".join(
        f"{name}={cell:.6g}" if isinstance(cell, float) else f"{name}={cell}"
        for name, cell in cells.items()
    )
    return fill(text, 40, initial_indent=indent, subsequent_indent=indent).splitlines()


class ExplainedPolicy(GreedyPolicy):
    """A policy that keeps its log, and so can show the decisions nearest a state."""

    _labels: Array | None = None  # the caller's, of each logged row
    _cells: dict[Any, Array] = {}  # the logged cells of the columns that matter
    _types: dict[Any, Any] = {}  # of a frame's columns, which a row of it has lost

    def explain(self, x: Any, n_neighbors: int | None = None) -> Explanation:
        """Say why the policy takes its action in one state.

        Parameters
        ----------
        x : array-like of shape (d,) or (1, d), or dict
            A state, with the columns of the fit. :class:`FittedQ` also takes an
            observation, as ``act`` does; a frame then has none before it.
        n_neighbors : int, optional
            How many logged decisions to show for each action. The default is 3 or,
            for a :class:`NeighborPolicy`, the ones that its Q averages.

        Returns
        -------
        named tuple
            The ``action``, and three dicts by action: its ``q``; the ``caution`` taken
            off that for a lower confidence bound; and its ``nearest`` logged decisions
            under the metric, each as (row, distance, what it earned).
            A row is its label in the pandas frame of
            the fit, for ``.loc``, and otherwise its place from 0. Two attributes give
            the values of up to four columns that matter most: ``state`` for x, and
            ``rows`` for each of those rows. It prints as a table.
            For :class:`FittedQ`, ``q`` is the one that it acts on, and a decision
            earned its episode's discounted return from there on.
        """
        if n_neighbors is None:
            n_neighbors = getattr(self, "n_neighbors", 3)
        count = check_count(n_neighbors, "n_neighbors")
        X = self._as_table(x)
        seen = self._see(X)
        if len(seen.keys) != 1:
            raise ValueError(f"explain takes one state; got {len(seen.keys)}.")
        (bounds,) = self._estimate(seen, lower_bound=True)
        log, actions = self._recall(seen), self.actions_.tolist()
        distances = np.linalg.norm(log.offsets, axis=1)
        labels = log.rows if self._labels is None else self._labels[log.rows]

        nearest: dict[Label, list[tuple[Any, float, float]]] = {}
        cells = {}
        for column, action in enumerate(actions):
            own = np.flatnonzero(log.actions == action)
            lottery = draws(seen.keys + column, len(own))[0]  # as for the neighbours
            shown = own[np.lexsort((lottery, distances[own]))][:count]
            nearest[action] = []
            for label, j in zip(labels[shown].tolist(), shown, strict=True):
                nearest[action].append((label, distances.item(j), log.earned.item(j)))
                cells[label] = _row(self._cells, log.rows[j])
        said = Explanation(
            action=self._choose(seen).tolist()[0],
            q=dict(zip(actions, log.q.tolist(), strict=True)),
            caution=dict(zip(actions, (log.q - bounds).tolist(), strict=True)),
            nearest=nearest,
        )
        said.state, said.rows = _row(self._cells_of(X), 0), cells
        return said

    def _note_rows(self, X: Any, rows: Array | None = None, more: bool = False) -> None:
        """Keep what `explain` shows of the logged states X, or of some `rows` of them.

        With `more`, they are added to those of the fit.
        """
        if more and self._labels is None:  # from a pickle that kept none
            return
        earlier = self._labels if more else None
        first = 0 if earlier is None else len(earlier)
        count = X.shape[0] if hasattr(X, "shape") else len(X)
        labels = first + np.arange(count)
        if hasattr(X, "iloc"):
            labels = X.index.to_numpy(None if X.index.dtype.kind in "iu" else object)
        kept = np.arange(count) if rows is None else rows
        cells = {name: column[kept] for name, column in self._cells_of(X).items()}
        if earlier is None:
            self._labels, self._cells, self._types = labels[kept], cells, _types(X)
        else:
            self._labels = np.concatenate([earlier, labels[kept]])
            self._cells = {
                name: np.concatenate([self._cells[name], column])
                for name, column in cells.items()
            }

    def _cells_of(self, X: Any) -> dict[Any, Array]:
        """Return the columns of X that matter most to the metric, by name."""
        if len(np.shape(X)) > 2:
            return {}
        d = getattr(self, "n_features_in_", 0)
        unnamed = [f"x{i}" for i in range(d)]
        named = list(getattr(self, "_columns", []))
        # With no weights to go by, a few columns are all shown, and of many, none.
        shares = dict.fromkeys(named or unnamed, float(d <= SHOWN))
        places = _places(unnamed) | _places(named)
        metric: Any = getattr(self, "metric_", None)
        if metric is not None:
            with suppress(TypeError, ValueError):  # not every metric has weights
                shares = importances(metric)
                places |= _places(getattr(metric, "feature_names_in_", []))
        heavy = [c for c, share in shares.items() if share >= MATTERS and c in places]
        by_name = columns_of(X, named) if heavy else {}
        by_place = list(by_name.values())
        return {
            name: np.asarray(
                by_name[name] if name in by_name else by_place[places[name]]
            )
            for name in heavy[:SHOWN]
        }

    def _as_table(self, x: Any) -> Any:
        """Return one state as a table of one row, with the types of the fit."""
        if hasattr(x, "iloc") and x.ndim == 1:
            x = x.to_dict()
        if not isinstance(x, Mapping):
            return [x] if len(np.shape(x)) == 1 else x
        if reads_by_name(getattr(self, "metric_", None)):
            return x
        known = getattr(self, "_columns", [])
        if absent := [name for name in known if name not in x]:
            raise ValueError(f"The state lacks the columns {absent}.")
        if not known:
            return [list(x.values())]
        import pandas as pd

        row = pd.DataFrame([[x[name] for name in known]], columns=known)
        for name, kind in self._types.items():
            cell = x[name]
            if isinstance(kind, list):
                if pd.isna(cell) or cell in kind:
                    row[name] = pd.Categorical([cell], categories=kind)
            elif isinstance(cell, Real) and float(cell).is_integer():
                row[name] = row[name].astype(int if kind == "i" else bool)
        return row

    def _recall(self, seen: Seen) -> Recalled:
        """Return one state's Q, and the logged decisions."""
        raise NotImplementedError


def _places(names: Any) -> dict[Any, int]:
    return {name: place for place, name in enumerate(names)}


def _types(X: Any) -> dict[Any, Any]:
    """Note a pandas frame's categories, and its columns of integers and of booleans.

    A row of it is one Series, which holds them all as floats.
    """
    types = X.dtypes.items() if hasattr(X, "iloc") else ()
    return {
        name: list(dtype.categories) if dtype == "category" else dtype.kind
        for name, dtype in types
        if dtype == "category" or dtype.kind in "ib"
    }


def _row(columns: dict[Any, Array], row: int) -> dict[Any, Any]:
    """Return one row's cells as Python's own values."""
    return {name: _plain(column[row]) for name, column in columns.items()}


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.datetime64):
        cell = cell.astype("datetime64[s]")
    return cell.item() if isinstance(cell, np.generic) else cell
