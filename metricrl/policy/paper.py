"""The paper's two policies: its agent, which recalls, and its linear baseline."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lstsq, qr_multiply, solve_triangular
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches

from ..data.decisions import Decisions
from ..data.hashing import draws
from ..metric.routing import Transformer, fit_features, weighted
from ..validation import Array, Label, Seed, check_choice, check_count
from .explanation import ExplainedPolicy, Recalled
from .greedy import Seen, range_of, warn_if_far
from .memory import MemoryPolicy

TIE = 1e-9  # squared distances this close, relatively, are equal
LARGE = 32  # states in a batch that repays setting up a fast search
CELLS = 2**21  # the most distances that are held at once


class NeighborPolicy(MemoryPolicy, ExplainedPolicy):
    r"""The paper's agent: Q is that of the nearest states that took the action.

    .. math:: \hat Q(x, a) = \frac1k \sum_{j \in N_k(x, a)} q_j

    where :math:`N_k(x, a)` holds the k remembered states nearest x under the metric,
    among those logged with a.

    If most of Q is the state's value (the metric's ``shared_``), the neighbours'
    differences in value drown the effect of the action. Use :class:`KernelPolicy` then.

    Parameters
    ----------
    metric : transformer or None, default=None
        Such as ``QMetric()`` or a ``Pipeline``. ``actions`` and ``groups`` reach every
        step whose ``fit`` takes them. A pipeline may encode text and fill gaps. None
        is the Euclidean distance.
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
        self,
        metric: Transformer | None = None,
        *,
        n_neighbors: int = 1,
        random_state: Seed = None,
    ) -> None:
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.random_state = random_state

    def _prepare(self, X: ArrayLike, log: Decisions) -> Array:
        self._k = check_count(self.n_neighbors, "n_neighbors")
        self._taken = log.labels[:0]  # every row's action, in the log's order
        self.metric_, features = fit_features(self.metric, X, log, self._seed)
        return features

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        Z = self._weigh(features)
        earlier = [self._range] if len(self.actions_) else []
        self._range: Array = range_of(np.concatenate([*earlier, range_of(Z)]))
        self._taken = np.concatenate([self._taken, labels])
        super()._remember(Z, q, labels)

    def _weigh(self, features: Array) -> Array:
        return weighted(self.metric_, features)

    def _estimate(self, seen: Seen, lower_bound: bool) -> Array:
        Z = self._weigh(seen.features)
        warn_if_far(Z, self._range)
        q = np.empty((len(Z), len(self.actions_)))
        for column, action in enumerate(self.actions_.tolist()):
            memory, values = self._memory[action]
            q[:, column] = neighbor_mean(memory, values, Z, seen.keys + column, self._k)
        return q

    def _recall(self, seen: Seen) -> Recalled:
        by_action = [self._memory[action] for action in self.actions_.tolist()]
        logged = np.concatenate([Z for Z, _ in by_action])
        rows = np.argsort(self._taken, kind="stable")
        return Recalled(
            q=self._estimate(seen, lower_bound=False)[0],
            offsets=logged - self._weigh(seen.features),
            actions=self._taken[rows],
            earned=np.concatenate([q for _, q in by_action]),
            rows=rows,
        )


def neighbor_mean(memory: Array, q: Array, Z: Array, keys: Array, k: int) -> Array:
    """Average q, (n,), over the k rows of memory, (n, d), nearest each of Z, (m, d).

    Equally near rows are chosen by `keys`, (m,). A large batch takes a fast route,
    and goes back to the exact one wherever rounding could have changed the answer.
    """
    if len(memory) <= k:
        return np.full(len(Z), q.mean())
    nearest, unsure = np.empty((len(Z), k), int), np.arange(len(Z))
    if len(Z) >= LARGE and Z.shape[1]:
        nearest, unsure = _quickly(memory, Z, k)
    if len(unsure):
        for part in gen_batches(len(unsure), max(1, CELLS // len(memory))):
            rows = unsure[part]
            nearest[rows] = _exactly(memory, Z[rows], keys[rows], k)
    return q[np.sort(nearest, axis=1)].mean(axis=1)


def _exactly(memory: Array, Z: Array, keys: Array, k: int) -> Array:
    D = cdist(Z, memory, "sqeuclidean")
    edge = np.partition(D, k - 1, axis=1)[:, k - 1 : k]
    within = edge * (1 + TIE) >= D
    if np.count_nonzero(within) == k * len(Z):
        return np.nonzero(within)[1].reshape(-1, k)
    # Nearer rows come first, then those on the edge in the order of a lottery.
    turn = np.where(within, (draws(keys, len(memory)) >> 11).astype(float), np.inf)
    turn[edge * (1 - TIE) > D] = -1
    return np.argpartition(turn, k - 1, axis=1)[:, :k]


def _quickly(memory: Array, Z: Array, k: int) -> tuple[Array, Array]:
    """Return the nearest rows, (m, k), and the states for which the next is as near."""
    centre = memory.mean(axis=0)
    memory, Z = memory - centre, Z - centre
    distances, found = NearestNeighbors(n_neighbors=k + 1).fit(memory).kneighbors(Z)
    near, next_near = distances[:, k - 1 :].T ** 2
    rounding = 16 * TIE * (next_near + (Z**2).sum(axis=1))
    return found[:, :k], np.flatnonzero(next_near - near <= rounding)


class LeastSquaresPolicy(MemoryPolicy):
    r"""The paper's baseline: one linear function of the state for each action.

    .. math:: \hat Q(x, a) = \beta_a^\top x, \qquad
              \beta_a \in \arg\min_\beta \lVert X_a \beta - q_a \rVert^2

    ``partial_fit`` solves again for each action that it is given, from all the rows
    of that action, so its cost grows with the rows seen.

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

    def _prepare(self, X: ArrayLike, log: Decisions) -> Array:
        check_choice(self.solution, "solution", ("min_norm", "basic"))
        self._coefs: dict[Label, Array] = {}
        return log.states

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

    def _estimate(self, seen: Seen, lower_bound: bool) -> Array:
        # einsum adds in one order for any batch; a matrix product does not.
        return np.einsum("ni,ai->na", np.ascontiguousarray(seen.features), self.coef_)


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
