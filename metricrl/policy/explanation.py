"""Why this action here? Each action's Q, and the logged decisions behind it."""

from typing import Any, NamedTuple

import numpy as np

from ..regression.log import draws
from ..validation import Array, Label, check_count
from .base import GreedyPolicy


class Explanation(NamedTuple):
    """One decision. Each dict has every action as a key. It prints as a table."""

    action: Label  #: What ``predict`` chooses: the largest Q, less its caution.
    q: dict[Label, float]
    caution: dict[Label, float]
    nearest: dict[Label, list[tuple[int, float, float]]]  #: (row, distance, earned)

    def __repr__(self) -> str:
        lines = [f"Takes {self.action!r}."]
        for action in sorted(self.q, key=lambda a: self.caution[a] - self.q[a]):
            q, caution = self.q[action], self.caution[action]
            lines += ["", f"{action!r}: Q {q:z.4g}, less {caution:z.3g} for caution"]
            lines += [
                f"  row {row:<7} at {distance:<9.3g} earned {earned:.4g}"
                for row, distance, earned in self.nearest[action]
            ]
        return "\n".join(lines)


class ExplainedPolicy(GreedyPolicy):
    """A policy that keeps its log, and so can show the decisions nearest a state."""

    def explain(self, x: Any, n_neighbors: int | None = None) -> Explanation:
        """Say why the policy takes its action in one state.

        Parameters
        ----------
        x : array-like of shape (d,) or (1, d)
            A state, with the columns of the fit.
        n_neighbors : int, optional
            How many logged decisions to show for each action. The default is 3 or,
            for a :class:`NeighborPolicy`, the ones that its Q averages.

        Returns
        -------
        named tuple
            The ``action``, and three dicts by action: its ``q``; the ``caution`` taken
            off that; and its ``nearest`` logged decisions under the metric, each as
            (row of the log from 0, distance, what it earned). It prints as a table.
            For :class:`FittedQ`, ``q`` is the one that it acts on, and a decision
            earned its episode's discounted return from there on.
        """
        k = getattr(self, "n_neighbors", 3) if n_neighbors is None else n_neighbors
        if hasattr(x, "infer_objects") and x.ndim == 1:  # a row of a DataFrame
            x = x.to_frame().T.infer_objects()
        states = self._states(X := [x] if np.ndim(x) == 1 else x)
        if len(states) != 1:
            raise ValueError(f"explain takes one state; got {len(states)}.")
        (wary,), keys = self._estimate(X, states, cautious=True)
        q, offsets, taken, earned, rows = self._recall(X, states)
        distances, labels = np.linalg.norm(offsets, axis=1), self.actions_.tolist()
        nearest = {}
        for column, action in enumerate(labels):
            own = np.flatnonzero(taken == action)
            lottery = draws(keys + column, len(own))[0]  # as for the nearest neighbours
            order = own[np.lexsort((lottery, distances[own]))]
            shown = order[: check_count(k, "n_neighbors")]
            parts = (part[shown].tolist() for part in (rows, distances, earned))
            nearest[action] = list(zip(*parts, strict=True))
        return Explanation(
            self.predict(X).tolist()[0],
            dict(zip(labels, q.tolist(), strict=True)),
            dict(zip(labels, (q - wary).tolist(), strict=True)),
            nearest,
        )

    def _recall(self, X: Any, states: Array) -> tuple[Array, ...]:
        """Return one state's Q, (n_actions,), and the n logged decisions.

        Those are their offsets from the state under the metric, (n, k), and their
        actions, earnings and row numbers, each (n,).
        """
        raise NotImplementedError
