"""Policies that learn from states, actions and their known Q-values."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lstsq, qr_multiply, solve_triangular
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score

from . import validation as check
from .hashing import draws, hash_rows
from .neighbors import neighbor_mean
from .routing import check_metric, embed, fit_metric, with_weight
from .validation import Array, Seed


class GreedyPolicy(BaseEstimator):
    """Anything that estimates Q for each action, and takes the best."""

    actions_: Array
    _seed: int  # breaks ties
    _q_size: float  # the largest |Q| in the data, against which rounding is judged

    def q_values(self, X: ArrayLike) -> Array:
        """Estimate Q(x, a) for every action.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, n_actions)
            One column for each of ``actions_``.
        """
        return self._estimate(X, check.check_new_states(self, X))[0]

    def predict(self, X: ArrayLike) -> Array:
        r"""Choose :math:`\arg\max_a Q(x, a)`.

        Ties fall pseudo-randomly as a function of the seed and the state, so a state
        gets the same action every time, alone or in a batch.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
            Labels from ``actions_``.
        """
        q, keys = self._estimate(X, check.check_new_states(self, X))
        best = q >= q.max(axis=1, keepdims=True) - 1e-13 * self._q_size
        if np.count_nonzero(best) > len(q):
            best = best * (draws(~keys, q.shape[1]) | 1)
        return self.actions_[best.argmax(axis=1)]

    def _estimate(self, X: Any, states: Array) -> tuple[Array, Array]:
        """Return the Q-values, (n, n_actions), and a hash of each state, (n,)."""
        raise NotImplementedError


class MemoryPolicy(GreedyPolicy):
    """A policy that keeps the states and Q-values that it saw under each action."""

    __metadata_request__fit = {"actions": True}
    __metadata_request__partial_fit = {"actions": True}
    __metadata_request__score = {"actions": True}

    random_state: Seed

    def fit(self, X: ArrayLike, y: ArrayLike, *, actions: ArrayLike) -> Self:
        """Learn from a log. If this fails, an earlier fit is left as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
            States.
        y : array-like of shape (n,)
            The Q-value of the action taken in each state.
        actions : array-like of shape (n,)
            Those actions, as whole numbers or strings.

        Returns
        -------
        self
        """
        with check.all_or_nothing(self):
            states = check.check_fit_states(self, X)
            q = check.check_values(y, len(states))
            labels = check.check_actions(actions, len(states))
            self._seed = check.draw_seed(self.random_state)
            self._memory: dict[Any, tuple[Array, Array]] = {}
            self.actions_, self._q_size = labels[:0], 0.0
            self._prepare(X, q, labels)
            self._remember(self._features(X, states), q, labels)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, *, actions: ArrayLike) -> Self:
        """Add rows, as in ``fit``, to the memory. A metric is not learned again.

        New actions are welcome. On an unfitted policy this is ``fit``.
        """
        if not hasattr(self, "actions_"):
            return self.fit(X, y, actions=actions)
        states = check.check_new_states(self, X)
        q = check.check_values(y, len(states))
        labels = check.check_actions(actions, len(states))
        if (labels.dtype.kind in "USO") != (self.actions_.dtype.kind in "USO"):
            raise ValueError(
                f"actions mixes strings and numbers: earlier ones were {self.actions_}."
            )
        with check.all_or_nothing(self):
            self._remember(self._features(X, states), q, labels)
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
        q = check.check_values(y, len(estimates))
        labels = check.check_actions(actions, len(estimates))
        unknown = set(labels.tolist()) - set(self._memory)
        if unknown:
            raise ValueError(
                f"actions has labels that fit never saw: {sorted(unknown)}."
            )
        logged = estimates[np.arange(len(q)), np.searchsorted(self.actions_, labels)]
        return float(r2_score(q, logged, sample_weight=sample_weight))

    def _prepare(self, X: Any, q: Array, labels: Array) -> None:
        """Check the options, and learn whatever is learned only once."""
        raise NotImplementedError

    def _features(self, X: Any, states: Array) -> Array:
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


class NeighborPolicy(MemoryPolicy):
    r"""The paper's agent: Q is that of the nearest states that took the action.

    .. math:: \hat Q(x, a) = \frac1k \sum_{j \in N_k(x, a)} q_j

    where :math:`N_k(x, a)` holds the k remembered states nearest x under the metric,
    among those logged with a.

    Parameters
    ----------
    metric : transformer or None, default=None
        Such as ``QMetric()`` or a ``Pipeline``. ``actions`` reaches every step whose
        ``fit`` takes it. None is the Euclidean distance. States must be finite
        numbers before it, so impute and encode outside the policy.
    n_neighbors : int, default=1
        The k above. An action with fewer rows uses them all.
    random_state : int, Generator, RandomState or None, default=None
        Breaks ties, and seeds a metric that has no seed of its own.

    Attributes
    ----------
    metric_ : transformer or None
        The fitted clone of `metric`.
    actions_ : ndarray of shape (n_actions,)
        The sorted labels of the actions.
    """

    def __init__(
        self, metric: Any = None, *, n_neighbors: int = 1, random_state: Seed = None
    ) -> None:
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.random_state = random_state

    def _prepare(self, X: Any, q: Array, labels: Array) -> None:
        self._k = check.check_count(self.n_neighbors, "n_neighbors")
        check_metric(self.metric)
        self.metric_ = None
        if self.metric is not None:
            self.metric_ = fit_metric(self.metric, X, q, self._seed, actions=labels)

    def _features(self, X: Any, states: Array) -> Array:
        return embed(self.metric_, X, states)

    def _estimate(self, X: Any, states: Array) -> tuple[Array, Array]:
        Z = self._features(X, states)
        keys = hash_rows(with_weight(self.metric_, states), self._seed)
        q = np.empty((len(Z), len(self.actions_)))
        for column, action in enumerate(self.actions_.tolist()):
            q[:, column] = neighbor_mean(
                *self._memory[action], Z, keys + column, self._k
            )
        return q, keys


class LeastSquaresPolicy(MemoryPolicy):
    r"""The paper's baseline: one linear function of the state for each action.

    .. math:: \hat Q(x, a) = \beta_a^\top x, \qquad
              \beta_a \in \arg\min_\beta \lVert X_a \beta - q_a \rVert^2

    Parameters
    ----------
    solution : {"min_norm", "basic"}, default="min_norm"
        Which minimiser to take when there are many: the shortest, or the one from
        QR with column pivoting, which has at most rank(X_a) entries that are not 0.
    random_state : int, Generator, RandomState or None, default=0
        Breaks ties.

    Attributes
    ----------
    coef_ : ndarray of shape (n_actions, d)
        One row of coefficients for each action. As in the paper there is no
        intercept, so shifting the states or Q changes the policy.
    actions_ : ndarray of shape (n_actions,)
        The sorted labels of the actions.
    """

    def __init__(self, solution: str = "min_norm", *, random_state: Seed = 0) -> None:
        self.solution = solution
        self.random_state = random_state

    def _prepare(self, X: Any, q: Array, labels: Array) -> None:
        check.check_choice(self.solution, "solution", ("min_norm", "basic"))
        self._coefs: dict[Any, Array] = {}

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        super()._remember(features, q, labels)
        solve = _basic if self.solution == "basic" else _min_norm
        changed = {
            action: solve(*self._memory[action]) for action in set(labels.tolist())
        }
        self._coefs = self._coefs | changed
        self.coef_ = np.array(
            [self._coefs[action] for action in self.actions_.tolist()]
        )

    def _estimate(self, X: Any, states: Array) -> tuple[Array, Array]:
        # einsum adds in one order for any batch; a matrix product does not.
        q = np.einsum("ni,ai->na", np.ascontiguousarray(states), self.coef_)
        return q, hash_rows(states, self._seed)


def _min_norm(X: Array, q: Array) -> Array:
    cutoff = max(X.shape) * np.finfo(float).eps
    return lstsq(X, q, cond=cutoff, lapack_driver="gelsy", check_finite=False)[0]


def _basic(X: Array, q: Array) -> Array:
    rotated, R, pivots = qr_multiply(X, q, pivoting=True)
    diagonal = np.abs(np.diag(R))
    rank = np.count_nonzero(diagonal > max(X.shape) * np.finfo(float).eps * diagonal[0])
    coef = np.zeros(X.shape[1])
    if rank:
        coef[pivots[:rank]] = solve_triangular(R[:rank, :rank], rotated[:rank])
    return coef
