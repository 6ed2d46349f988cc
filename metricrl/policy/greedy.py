"""What every policy shares: seeing a state, and taking the action with the best Q."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..data.hashing import draws, hash_rows
from ..metric.pipelines import reads_by_name, split
from ..metric.routing import Transformer, embed, with_weight
from ..storage import StoredEstimator
from ..validation import (
    Array,
    check_columns,
    check_new_states,
)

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


class Seen(NamedTuple):
    """Some n states, as a policy sees them."""

    features: Array  #: Before a learned metric weighs them: shape (n, d).
    keys: Array  #: A hash of each state, which breaks ties: shape (n,).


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
        return self._estimate(self._see(X), lower_bound=False)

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
        return self._choose(self._see(X))

    def _choose(self, seen: Seen) -> Array:
        q = self._estimate(seen, lower_bound=True)
        best = q >= q.max(axis=1, keepdims=True) - TIED * self._q_size
        if np.count_nonzero(best) > len(q):
            lottery = draws(~seen.keys, q.shape[1]) | 1  # never 0, so a best one wins
            best = best * lottery
        return self.actions_[best.argmax(axis=1)]

    def _see(self, X: Any) -> Seen:
        """Check states against those of the fit, and encode them as it did."""
        return self._encode(X, *split(getattr(self, "metric_", None)))

    def _encode(self, X: Any, front: Any, metric: Transformer | None) -> Seen:
        """Pass states through any steps that come in `front` of a learned metric."""
        if front is None:
            features = check_new_states(self, X)
        else:  # it may encode text or fill gaps, so only its output must be finite
            # The shape of an image is its own to check.
            if not reads_by_name(front) and len(np.shape(X)) <= 2:
                check_columns(self, X)
            features = embed(front, X, X)
        return self._keyed(features, metric)

    def _keyed(self, features: Array, metric: Transformer | None) -> Seen:
        """Hash what a metric looks at in each row of features."""
        return Seen(features, hash_rows(with_weight(metric, features), self._seed))

    def _estimate(self, seen: Seen, lower_bound: bool) -> Array:
        """Return the Q-values, (n, n_actions).

        For a `lower_bound`, a policy that knows its own uncertainty takes that off.
        """
        raise NotImplementedError

    def _note_rows(self, X: Any, rows: Array | None = None, more: bool = False) -> None:
        """Keep what a policy that explains itself shows of its logged states."""
