"""What policies share: acting greedily, and remembering a log."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from ..data.hashing import draws, hash_rows
from ..metric.base import LearnedMetric
from ..metric.routing import Transformer, check_metric, embed, fit_metric, with_weight
from ..storage import StoredEstimator
from ..validation import (
    Array,
    Label,
    Seed,
    all_or_nothing,
    check_actions,
    check_columns,
    check_fit_size,
    check_fit_states,
    check_groups,
    check_new_states,
    check_values,
    draw_seed,
    note_columns,
)
from .seen import fingerprints

TIED = 1e-13  # of the largest |Q|: actions this close differ only by rounding


def range_of(Z: Array) -> Array:
    """Return the least and the greatest value, (2, k), of each column of Z, (n, k)."""
    return np.array([Z.min(axis=0), Z.max(axis=0)], float)


def warn_if_far(Z: Array, logged: Array) -> None:
    """Warn if rows lie outside a `range_of` by more than its own length.

    That is their root mean square distance from it, in some column. The more rows
    there are, the farther the tail of their own distribution throws one of them.
    """
    low, high = logged
    outside = (Z - Z.clip(low, high)) / np.where(high > low, high - low, np.inf)
    root_mean_square = np.hypot.reduce(outside, axis=0, initial=0) / np.sqrt(len(Z))
    if (root_mean_square > 1).any():
        warnings.warn(
            "Some states lie far outside the logged range of a feature that has "
            "weight, so their Q-values are guesses. Check its units, or log them.",
            stacklevel=4,
        )


class GreedyPolicy(StoredEstimator):
    """Anything that estimates Q for each action, and takes the best."""

    actions_: Array
    _seed: int  # breaks ties
    _q_size: float  # the largest |Q| in the data, against which rounding is judged

    def q_values(self, X: ArrayLike) -> Array:
        """Estimate Q(x, a) for every action.

        Parameters
        ----------
        X : array-like of shape (n, d)
            States, one a row, with the columns of the fit.

        Returns
        -------
        ndarray of shape (n, n_actions)
            One column for each of ``actions_``.
        """
        return self._estimate(X, self._states(X), lower_bound=False)[0]

    def predict(self, X: ArrayLike) -> Array:
        r"""Choose :math:`\arg\max_a Q(x, a)`.

        :class:`KernelPolicy` and :class:`FittedQ` maximise a lower confidence bound on
        Q, so that noise does not make a rarely tried action win. Ties fall
        pseudo-randomly as a function of the seed and the state, so a state gets the
        same action every time, alone or in a batch.

        Parameters
        ----------
        X : array-like of shape (n, d)
            States, one a row, with the columns of the fit.

        Returns
        -------
        ndarray of shape (n,)
            Labels from ``actions_``.
        """
        q, keys = self._estimate(X, self._states(X), lower_bound=True)
        best = q >= q.max(axis=1, keepdims=True) - TIED * self._q_size
        if np.count_nonzero(best) > len(q):
            lottery = draws(~keys, q.shape[1]) | 1  # never 0, so a best action wins
            best = best * lottery
        return self.actions_[best.argmax(axis=1)]

    def _states(self, X: ArrayLike, fitting: bool = False) -> Array:
        """Check states, against those of the fit unless this is it."""
        return check_fit_states(self, X) if fitting else check_new_states(self, X)

    def _estimate(
        self, X: ArrayLike, states: Array, lower_bound: bool
    ) -> tuple[Array, Array]:
        """Return the Q-values, (n, n_actions), and a hash of each state, (n,).

        For a `lower_bound`, a policy that knows its own uncertainty takes that off.
        """
        raise NotImplementedError

    def _note_rows(self, X: Any, rows: Array | None = None, more: bool = False) -> None:
        """Keep what a policy that explains itself shows of its logged states."""


class MemoryPolicy(GreedyPolicy):
    """A policy that keeps the states and Q-values that it saw under each action."""

    __metadata_request__fit = {"actions": True, "groups": True}
    __metadata_request__partial_fit = {"actions": True}
    __metadata_request__score = {"actions": True}

    random_state: Seed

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
            states = self._states(X, fitting=True)
            q = check_values(y, len(states))
            labels = check_actions(actions, len(states))
            self._seed = draw_seed(self.random_state)
            self._seen = fingerprints(X, q)
            self._memory: dict[Label, tuple[Array, Array]] = {}
            self.actions_, self._q_size = labels[:0], 0.0
            self._prepare(X, q, labels, check_groups(groups, len(states)))
            self._note_rows(X)
            self._add(X, states, q, labels)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, *, actions: ArrayLike) -> Self:
        """Add rows, as in ``fit``, to the memory. A metric is not learned again.

        New actions are welcome. On an unfitted policy this is ``fit``.
        """
        if not hasattr(self, "actions_"):
            return self.fit(X, y, actions=actions)
        states = self._states(X)
        q = check_values(y, len(states))
        labels = check_actions(actions, len(states))
        if (labels.dtype.kind in "USO") != (self.actions_.dtype.kind in "USO"):
            raise ValueError(
                f"actions mixes strings and numbers: earlier ones were {self.actions_}."
            )
        with all_or_nothing(self):
            self._note_rows(X, more=True)
            self._add(X, states, q, labels)
            self._seen = np.append(self._seen, fingerprints(X, q))
        return self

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

    def _prepare(
        self, X: ArrayLike, q: Array, labels: Array, groups: Array | None
    ) -> None:
        """Check the options, and learn whatever is learned only once."""
        raise NotImplementedError

    def _add(self, X: ArrayLike, states: Array, q: Array, labels: Array) -> None:
        """Learn from more rows. X is as the caller gave it, and `states` as checked."""
        self._remember(self._features(X, states), q, labels)

    def _features(self, X: ArrayLike, states: Array) -> Array:
        return states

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class MetricPolicy(MemoryPolicy):
    """A policy that sees states through a metric, which it learns once."""

    metric: Transformer | None
    metric_: Transformer | None
    _range: Array  # of the features that were remembered

    def _states(self, X: ArrayLike, fitting: bool = False) -> Array:
        metric = self.metric if fitting else getattr(self, "metric_", None)
        if metric is None or isinstance(metric, LearnedMetric):
            return super()._states(X, fitting)
        # Another transformer may encode text or fill gaps, so only its output must be
        # finite. Here the states serve only to count the rows and to break ties.
        if fitting:
            check_fit_size(X)
        if len(np.shape(X)) > 2:  # images, whose shape is the transformer's to check
            return np.empty((np.shape(X)[0], 0))
        if fitting:
            note_columns(self, X)
        else:
            check_columns(self, X)
        try:
            return np.asarray(X, dtype=float)
        except (TypeError, ValueError):
            return np.empty((np.shape(X)[0], 0))

    def _prepare(
        self, X: ArrayLike, q: Array, labels: Array, groups: Array | None
    ) -> None:
        check_metric(self.metric)
        self.metric_ = None
        if self.metric is not None:
            metadata = {"actions": labels, "groups": groups}
            self.metric_ = fit_metric(self.metric, X, q, self._seed, **metadata)

    def _features(self, X: ArrayLike, states: Array) -> Array:
        return embed(self.metric_, X, states)

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        earlier = self._range if len(self.actions_) else features[:0]
        self._range = range_of(np.concatenate([earlier, range_of(features)]))
        super()._remember(features, q, labels)

    def _keys(self, states: Array, features: Array) -> Array:
        """Hash what the metric looks at in each state."""
        seen = with_weight(self.metric_, states) if states.size else features
        return hash_rows(seen, self._seed)
