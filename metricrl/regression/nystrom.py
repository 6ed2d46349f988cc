r"""Kernel ridge regression, exact or by Nyström's method, with actions that share.

With V the mean of f over the A actions, and norms those of the kernel, it minimises

.. math:: \sum_c w_c (f(x_c, a_c) - y_c)^2 + \lambda \sum_a \lVert f_a - V \rVert^2
          + \frac{\lambda A}{s} \lVert V \rVert^2

over sums of m basis functions, one around each centre. A solver is factorised once.
Called with any targets y, (c,), it returns the coefficients, (m, A).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import cholesky, lapack, lu_factor, lu_solve, solve_triangular
from sklearn.utils import gen_batches

from ..kernel import scale_distances, weigh
from ..problem import rows_by_label
from ..storage import stored
from ..validation import Array
from .evidence import Pairs

BATCH = 256  # rows mapped at once, so that their kernel values stay in the cache
ROUNDING = 1e-5  # added to squared distances: it rounds the tip of exp(-distance)

#: From the numbers of some states to the basis functions' values there, (n, m).
Features: TypeAlias = Callable[[Array | slice], Array]


def at_width(metric: Array, X: Array, width: float) -> Array:
    """Scale a metric until two rows of X, (n, d), are typically 1 / width apart."""
    mean_square = 2 * weigh(X, metric).var(axis=0, dtype=float).sum()
    return scale_distances(metric, 1 / (width**2 * mean_square or 1))


@stored("kernel basis")
class Basis(NamedTuple):
    r"""The functions :math:`k(x, c) = \exp(-\lVert s \circ (x - c) \rVert^p)`."""

    columns: Array  #: The k features that have weight.
    origin: Array  #: Subtracted from them first, to spare the precision: shape (k,).
    scale: Array  #: The s above, shape (k,).
    centres: Array  #: The m centres, already placed: shape (m, k).
    norms: Array  #: Their squared lengths, shape (m,).
    smooth: bool  #: Whether p is 2, the Gaussian kernel, or 1, the Laplace kernel.

    @classmethod
    def around(cls, centres: Array, theta: Array, smooth: bool = False) -> "Basis":
        """Put a function around each centre, (m, d), with s the root of theta, (d,)."""
        columns = np.flatnonzero(theta)
        origin = centres[:, columns].mean(axis=0, dtype=float)
        scale = np.sqrt(theta[columns])
        placed = (centres[:, columns] - origin) * scale
        norms = (placed**2).sum(axis=1)
        return cls(columns, origin, scale, placed, norms, smooth)

    def place(self, X: Array) -> Array:
        """Move states, (n, d), to where the centres are, (n, k)."""
        return (X.take(self.columns, axis=1) - self.origin) * self.scale

    def _exponent(self, Z: Array) -> Array:
        """Return -log k, (n, m), at placed states and in their precision."""
        D = (-2 * Z) @ self.centres.astype(Z.dtype, copy=False).T
        D += self.norms.astype(Z.dtype, copy=False)
        D += np.einsum("ji,ji->j", Z, Z)[:, None] + ROUNDING
        return D if self.smooth else np.sqrt(np.abs(D, out=D), out=D)

    def heights(self, Z: Array) -> Array:
        """Return k, (n, m), at placed states, (n, k)."""
        D = self._exponent(Z)
        return np.exp(np.negative(D, out=D), out=D)

    def __call__(self, X: Array, dtype: DTypeLike = float) -> Array:
        """Return k, (n, m), at states of any dtype, (n, d)."""
        K: Array = np.empty((len(X), len(self.centres)), dtype)
        for rows in gen_batches(len(X), BATCH):
            K[rows] = self.heights(self.place(X[rows]).astype(dtype, copy=False))
        return K

    def squared_slopes(self, X: Array, coefficients: Array) -> Array:
        r"""Return :math:`\sum_f \overline{(\partial f / \partial x_i)^2}`, shape (d,).

        The mean is over states X, (n, d). Each f is a sum of the functions, with a
        column of `coefficients`, (m, n_functions).
        """
        Z = self.place(X)
        D = self._exponent(Z)
        # The slope of k(x, c) is pull * (c - x). The Laplace kernel's tip has none.
        tip = D**2 <= 10 * ROUNDING
        steepness = 2 if self.smooth else ~tip / (D + tip)
        pull = np.exp(-D) * steepness
        squares = np.zeros(X.shape[1])
        for w in coefficients.T:
            slope = pull @ (w[:, None] * self.centres) - (pull @ w)[:, None] * Z
            squares[self.columns] += np.mean(slope**2, axis=0) * self.scale**2
        return squares


@stored("setting")
class Setting(NamedTuple):
    """What the regression leaves to choose."""

    ridge: float = 0.1  #: The lambda above: how noisy the targets are.
    sharing: float = 1.0  #: The s above. At 1 each action is fitted alone.
    width: float = 2.0  #: In root mean square distances between states.
    smooth: bool = False  #: The Gaussian kernel, in place of the Laplace kernel.


class ExactSolver:
    """Every state that was acted in is a centre. The cost is the cube of the pairs.

    The kernel on pairs (x, a) is k(x, x') B[a, a'], with B = I + (sharing - 1) / A.
    """

    def __init__(
        self, pairs: Pairs, weights: Array, setting: Setting, features: Features
    ) -> None:
        self.mixing = np.eye(pairs.n_actions)[pairs.action]
        self.mixing += (setting.sharing - 1) / pairs.n_actions
        _, self.first, centre, _ = np.unique_all(pairs.state)
        K = np.empty((len(weights), len(weights)))
        for rows in gen_batches(len(K), BATCH):
            upper = slice(rows.start, None)  # Cholesky reads only one triangle
            heights = features(pairs.state[rows]).take(centre[upper], axis=1)
            coupled = self.mixing[rows].take(pairs.action[upper], axis=1)
            K[rows, upper] = heights * coupled
        K[np.diag_indices_from(K)] += setting.ridge / weights
        self.factor = _factor(K)

    def __call__(self, y: Array) -> Array:
        """Return the coefficients, (m, A)."""
        alpha = _solve(self.factor, y)
        return np.add.reduceat(alpha[:, None] * self.mixing, self.first)


class NystromSolver:
    """Some states are centres. The cost is linear in the pairs and in the actions.

    A `nugget` also penalises the coefficients themselves. Without it, centres that
    nearly coincide get large ones that cancel.
    """

    def __init__(
        self,
        pairs: Pairs,
        weights: Array,
        setting: Setting,
        features: Features,
        basis: Basis,
        nugget: float = 0.0,
    ) -> None:
        self.pairs, self.weights, self.features = pairs, weights, features
        norm = basis.heights(basis.centres)  # w' norm w is a function's squared norm
        m, n_actions = len(norm), pairs.n_actions
        norm += nugget * np.eye(m)
        grams = self._grams(m)
        penalty = _penalty(setting.ridge, norm, grams)
        self.factors = grams.transpose(0, 2, 1)  # in their place, in LAPACK's order
        inverses = np.zeros((m, m))
        for gram, factor in zip(grams, self.factors, strict=True):
            factor[:] = _factor(gram + penalty)
            inverses += lapack.dpotri(factor, lower=True)[0]
        inverses += np.tril(inverses, -1).T
        # The actions meet only in the sum of their coefficients, solved for first.
        self.coupling = (1 - 1 / setting.sharing) / n_actions * penalty
        system = np.eye(m) - inverses @ self.coupling
        self.system = lu_factor(system, check_finite=False)

    def _grams(self, m: int) -> Array:
        """Return F' W F for each action, (A, m, m), without holding all of F."""
        pairs = self.pairs
        grams = np.zeros((pairs.n_actions, m, m))
        for logged in rows_by_label(pairs.action):
            action = pairs.action[logged[0]]
            for batch in gen_batches(len(logged), 4 * BATCH):
                part = logged[batch]
                F = self.features(pairs.state[part]) * np.sqrt(self.weights[part, None])
                grams[action] += F.T @ F
        return grams

    def __call__(self, y: Array) -> Array:
        """Return the coefficients, (m, A)."""
        table = self.pairs.tabulate(self.weights * y)
        moments = np.zeros(self.factors.shape[:2])
        for rows in gen_batches(len(table), BATCH):
            F = self.features(rows)
            moments += table[rows].T.astype(F.dtype) @ F
        alone = np.array(list(map(_solve, self.factors, moments)))
        total = lu_solve(self.system, alone.sum(axis=0), check_finite=False)
        pull = self.coupling @ total
        return (alone + [_solve(factor, pull) for factor in self.factors]).T

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draw `count` columns for each action, (m, A * count), with mean 0.

        Their covariance is the inverse of that action's penalised Gram matrix.
        """
        noise = rng.normal(size=(*self.factors.shape[:2], count))
        options = {"lower": True, "trans": "T", "check_finite": False}
        pairs = zip(self.factors, noise, strict=True)
        return np.hstack([solve_triangular(L, z, **options) for L, z in pairs])


def ridge_path(basis: Basis, X: Array, Y: Array, ridges: Sequence[float]) -> Array:
    """Return coefficients, (r, m, t), for one action's targets, (n, t), at r ridges."""
    F, norm = basis(X, X.dtype).astype(float), basis.heights(basis.centres)
    gram, moments = F.T @ F, F.T @ Y
    factors = (_factor(gram + _penalty(ridge, norm, gram)) for ridge in ridges)
    return np.array([_solve(L, moments) for L in factors])


def _penalty(ridge: float, norm: Array, grams: Array) -> Array:
    """Add a little to the diagonal, so that rounding makes no matrix singular."""
    rounding = 1e-12 * grams.trace(axis1=-2, axis2=-1).max()
    return ridge * norm + rounding * np.eye(len(norm))


def _solve(factor: Array, y: Array) -> Array:
    return lapack.dpotrs(factor, y, lower=True)[0]


def _factor(M: Array) -> Array:
    return cholesky(M.T, lower=True, overwrite_a=True, check_finite=False)
