"""Policies that learn from single decisions, whose Q-values are known."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from ..data.decisions import Decisions, read_decisions
from ..data.hashing import hash_rows
from ..metric.base import LearnedMetric
from ..metric.pipelines import reads_by_name, split
from ..metric.routing import check_metric, weighted
from ..validation import (
    Array,
    Label,
    Seed,
    all_or_nothing,
    check_actions,
    check_fit_size,
    check_fit_states,
    check_values,
    draw_seed,
    note_columns,
)
from .greedy import GreedyPolicy, Seen
from .seen import fingerprints


class DecisionPolicy(GreedyPolicy):
    """How such a policy checks a log, and how scikit-learn scores it."""

    __metadata_request__fit = {"actions": True, "groups": True}
    __metadata_request__partial_fit = {"actions": True}
    __metadata_request__score = {"actions": True}

    random_state: Seed

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        actions: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        r"""Return :math:`R^2` between y and the Q-values at the logged actions.

        The arguments are as in ``fit``; `sample_weight`, shape (n,), weighs the rows.
        """
        estimates = self.q_values(X)
        q = check_values(y, len(estimates))
        labels = check_actions(actions, len(estimates))
        unknown = set(labels.tolist()) - set(self.actions_.tolist())
        if unknown:
            raise ValueError(
                f"actions has labels that fit never saw: {sorted(unknown)}."
            )
        logged = estimates[np.arange(len(q)), np.searchsorted(self.actions_, labels)]
        return float(r2_score(q, logged, sample_weight=sample_weight))

    def _see(self, X: Any) -> Seen:
        seen, metric = super()._see(X), getattr(self, "metric_", None)
        if isinstance(metric, LearnedMetric | None) or reads_by_name(metric):
            return seen
        # Another transformer may merge many states, which should not all tie alike.
        state = weighted(metric, seen.features)
        with suppress(TypeError, ValueError):
            state = np.asarray(X, float) if len(np.shape(X)) == 2 else state
        return seen._replace(keys=hash_rows(state, self._seed))

    def _read(self, X: Any, y: Any, actions: Any, groups: Any) -> Decisions:
        """Check the log of a fit, and note its columns.

        Its states are finite numbers, unless the metric has steps that encode them.
        """
        metric = getattr(self, "metric", None)
        check_metric(metric)
        if split(metric)[0] is None:
            X = check_fit_states(self, X)
        else:
            check_fit_size(X)
            if len(np.shape(X)) <= 2:
                note_columns(self, X)
        return read_decisions(X, y, actions, groups=groups)

    def _read_more(self, X: Any, y: Any, actions: Any) -> Decisions:
        """Check more rows against the fit. Their states become its features."""
        log = read_decisions(self._see(X).features, y, actions)
        if (log.labels.dtype.kind in "USO") != (self.actions_.dtype.kind in "USO"):
            raise ValueError(
                f"actions mixes strings and numbers: earlier ones were {self.actions_}."
            )
        return log

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class MemoryPolicy(DecisionPolicy):
    """A policy that keeps the states and Q-values that it saw under each action."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        actions: ArrayLike,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from a log. If this fails, an earlier fit is left as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
            States: one row for each decision, with what was known before it.
        y : array-like of shape (n,)
            The Q-value of the action taken in each state.
        actions : array-like of shape (n,)
            Those actions, as whole numbers or strings.
        groups : array-like of shape (n,), optional
            Each row's episode. In learning the metric and in tuning, rows of one
            group are never used to predict each other.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            log = self._read(X, y, actions, groups)
            self._seed = draw_seed(self.random_state)
            self._seen = fingerprints(X, log.rewards)
            self._memory: dict[Label, tuple[Array, Array]] = {}
            self.actions_, self._q_size = log.labels[:0], 0.0
            self._remember(self._prepare(X, log), log.rewards, log.taken)
            self._note_rows(X)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, *, actions: ArrayLike) -> Self:
        """Add rows, as in ``fit``, to the memory. A metric is not learned again.

        New actions are welcome. On an unfitted policy this is ``fit``.
        """
        if not hasattr(self, "actions_"):
            return self.fit(X, y, actions=actions)
        log = self._read_more(X, y, actions)
        with all_or_nothing(self):
            self._seen = np.append(self._seen, fingerprints(X, log.rewards))
            self._remember(log.states, log.rewards, log.taken)
            self._note_rows(X, more=True)
        return self

    def _prepare(self, X: ArrayLike, log: Decisions) -> Array:
        """Check the options, learn what is learned only once, and return features."""
        raise NotImplementedError

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        self._memory = dict(self._memory)
        for action in set(labels.tolist()):
            old_features, old_q = self._memory.get(action, (features[:0], q[:0]))
            self._memory[action] = (
                np.concatenate([old_features, features[labels == action]]),
                np.concatenate([old_q, q[labels == action]]),
            )
        self.actions_ = np.union1d(self.actions_, labels)
        self._q_size = max(self._q_size, np.abs(q).max())
