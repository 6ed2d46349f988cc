"""Matrix-based Rényi entropy (Section 2.2), in nats."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from .validation import Array, check_gram_size, check_positive, check_states


def renyi_entropy(K: ArrayLike, alpha: float = 1.01) -> float:
    r"""Compute the entropy of a Gram matrix (Eq. 1).

    .. math:: S_\alpha(K) = \frac{1}{1 - \alpha} \log \operatorname{tr} B^\alpha,
              \qquad B = K / \operatorname{tr} K

    Parameters
    ----------
    K : array-like of shape (n, n)
        Symmetric and positive semi-definite, with at most 10,000 rows.
    alpha : float, default=1.01
        The order, above 0. At 1 the result is the limit,
        :math:`-\operatorname{tr} B \log B`.

    Returns
    -------
    float
        Nats, from 0 to log n.

    Examples
    --------
    >>> round(renyi_entropy(np.eye(4)), 4)  # log 4
    1.3863
    """
    alpha = check_positive(alpha, "alpha")
    return spectrum_entropy(_check_gram(K, "K")[1], alpha, _precision(K))


def joint_entropy(K: ArrayLike, L: ArrayLike, alpha: float = 1.01) -> float:
    r"""Compute the joint entropy of two Gram matrices of the same samples.

    .. math:: S_\alpha(K, L) = S_\alpha(K \circ L)

    Parameters
    ----------
    K, L : array-like of shape (n, n)
        Each is first scaled to a unit diagonal.
    alpha : float, default=1.01
        The order, as in :func:`renyi_entropy`.

    Returns
    -------
    float
        Nats.
    """
    alpha = check_positive(alpha, "alpha")
    first, second = _check_pair(K, L)
    return gram_entropy(first * second, alpha, _precision(K, L))


def conditional_entropy(L: ArrayLike, K: ArrayLike, alpha: float = 1.01) -> float:
    r"""Compute the entropy that is left in L once K is known.

    .. math:: S_\alpha(L \mid K) = S_\alpha(K \circ L) - S_\alpha(K)

    Parameters
    ----------
    L, K : array-like of shape (n, n)
        Each is first scaled to a unit diagonal.
    alpha : float, default=1.01
        The order, as in :func:`renyi_entropy`.

    Returns
    -------
    float
        Nats.
    """
    alpha = check_positive(alpha, "alpha")
    given, other = _check_pair(K, L)
    both = gram_entropy(given * other, alpha, _precision(K, L))
    return both - gram_entropy(given, alpha, _precision(K))


def spectrum_entropy(eigenvalues: Array, alpha: float, precision: float = 0) -> float:
    """Return Rényi's entropy of eigenvalues, once they are scaled to sum to 1."""
    p = eigenvalues[_significant(eigenvalues, precision)]
    p = p / p.sum()
    if alpha == 1:
        entropy = -p @ np.log(p)
    elif abs(alpha - 1) < 0.1:  # log sum p^alpha, without cancellation near alpha = 1
        entropy = np.log1p(p @ np.expm1((alpha - 1) * np.log(p))) / (1 - alpha)
    else:
        entropy = logsumexp(alpha * np.log(p)) / (1 - alpha)
    return max(0.0, float(entropy))


def gram_entropy(K: Array, alpha: float, precision: float = 0) -> float:
    """Return `renyi_entropy` of a matrix that is known to be valid."""
    return spectrum_entropy(np.linalg.eigvalsh(K), alpha, precision)


def entropy_and_derivative(K: Array, alpha: float) -> tuple[float, Array]:
    r"""Return :math:`S_\alpha(K)` and its derivative by K, for a fixed diagonal.

    .. math:: \frac{\partial S_\alpha}{\partial K} = \frac{\alpha}{1 - \alpha}
              \frac{K^{\alpha - 1}}{\operatorname{tr} K^\alpha} + c I

    The multiple of I touches only the diagonal, which never moves. It is chosen
    to keep the limit at alpha = 1 finite.
    """
    eigenvalues, U = np.linalg.eigh(K)
    ratio = eigenvalues / eigenvalues[-1]  # of the largest, so no power overflows
    log_ratio = np.log(np.maximum(ratio, len(K) * np.finfo(float).eps))
    slope = log_ratio if alpha == 1 else np.expm1((alpha - 1) * log_ratio) / (alpha - 1)
    slope *= -alpha / (eigenvalues[-1] * np.sum(ratio[_significant(ratio)] ** alpha))
    return spectrum_entropy(eigenvalues, alpha), (U * slope) @ U.T


def _significant(eigenvalues: Array, precision: float = 0) -> Array:
    # Rounding noise of 1e-16, raised to alpha = 0.1, would count as 0.03.
    noise = max(len(eigenvalues) * np.finfo(float).eps, precision)
    return eigenvalues > noise * eigenvalues.max()


def _precision(*matrices: ArrayLike) -> float:
    """Return the rounding error that float32 leaves in a product of the matrices."""
    single = sum(np.asarray(K).dtype == np.float32 for K in matrices)
    return single * float(np.finfo(np.float32).eps)


def _check_gram(K: ArrayLike, name: str) -> tuple[Array, Array]:
    """Return a valid Gram matrix and its eigenvalues."""
    shape = np.shape(K)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square matrix; got shape {shape}.")
    check_gram_size(shape[0])
    matrix = check_states(K, name)
    tolerance = 1e-6  # admits a matrix that was computed in float32
    if np.abs(matrix - matrix.T).max() > tolerance * np.abs(matrix).max():
        raise ValueError(f"{name} must be symmetric.")
    eigenvalues = np.linalg.eigvalsh(matrix)
    if eigenvalues[0] < -tolerance * eigenvalues[-1]:
        raise ValueError(
            f"{name} must be positive semi-definite; its least eigenvalue is "
            f"{eigenvalues[0]:.3g}."
        )
    if eigenvalues[-1] <= 0:
        raise ValueError(f"{name} is all zero, so it cannot be divided by its trace.")
    return matrix, eigenvalues


def _check_pair(K: ArrayLike, L: ArrayLike) -> list[Array]:
    """Return two valid Gram matrices of one size, scaled to unit diagonals."""
    pair = []
    for name, given in (("K", K), ("L", L)):
        matrix, _ = _check_gram(given, name)
        if (np.diag(matrix) <= 0).any():
            raise ValueError(f"{name} has a zero on its diagonal, which cannot be 1.")
        root = np.sqrt(np.diag(matrix))
        pair.append(matrix / root / root[:, None])
    if pair[0].shape != pair[1].shape:
        raise ValueError(f"K has shape {pair[0].shape}, but L has {pair[1].shape}.")
    return pair
