"""The paper's baseline: linear Q-learning."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lstsq, qr_multiply, solve_triangular

from ..regression.log import hash_rows
from ..validation import Array, Label, Seed, check_choice
from .base import MemoryPolicy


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

    def _prepare(
        self, X: ArrayLike, q: Array, labels: Array, groups: Array | None
    ) -> None:
        check_choice(self.solution, "solution", ("min_norm", "basic"))
        self._coefs: dict[Label, Array] = {}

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

    def _estimate(
        self, X: ArrayLike, states: Array, cautious: bool
    ) -> tuple[Array, Array]:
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
