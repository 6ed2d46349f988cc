"""Nearest-neighbour averages that are the same for a state alone or in a batch."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from ..regression.hashing import draws
from ..regression.kernel import batches
from ..validation import Array

TIE = 1e-9  # squared distances this close, relatively, are equal
LARGE = 32  # states in a batch that repays setting up a fast search
CELLS = 2**21  # the most distances that are held at once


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
    for part in batches(len(unsure), max(1, CELLS // len(memory))):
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
    memory, Z = (rows - memory.mean(axis=0) for rows in (memory, Z))
    distances, found = NearestNeighbors(n_neighbors=k + 1).fit(memory).kneighbors(Z)
    near, next_near = distances[:, k - 1 :].T ** 2
    rounding = 16 * TIE * (next_near + (Z**2).sum(axis=1))
    return found[:, :k], np.flatnonzero(next_near - near <= rounding)
