"""Score weights of the features by the error of Q on held-out rows."""

from typing import NamedTuple

import numpy as np

from ..regression.model import KernelQ
from ..regression.nystrom import Setting
from ..regression.tuning import Folds
from ..validation import Array
from .sparse import choice_nats


class Candidate(NamedTuple):
    """Weights of the standardised features, and how well Q is predicted under them."""

    kind: str
    thetas: Array  #: Shape (folds, d): a fold may have learned weights of its own.
    setting: Setting
    fits: list[KernelQ]  #: One for each fold.
    errors: Array  #: The squared error of each held-out row.

    @property
    def error(self) -> float:
        """The mean of the errors."""
        return float(self.errors.mean())

    @property
    def size(self) -> int:
        """The number of features that it keeps."""
        return int(np.count_nonzero(self.thetas, axis=1).max())

    @property
    def theta(self) -> Array:
        """The weights, (d,): the `size` heaviest of the folds' mean."""
        return heaviest(self.thetas.mean(axis=0), self.size)


def score(kind: str, thetas: Array, setting: Setting, folds: Folds) -> Candidate:
    """Predict each fold from the others, under weights, (d,) or (folds, d).

    The sparse search has seen the held-out rows. Its choice of k features, and their k
    weights, may have fitted that many nats of their noise, which it must give back.
    """
    fits = folds.fit(thetas, setting)
    found = Candidate(kind, np.atleast_2d(thetas), setting, fits, folds.errors(fits))
    if kind != "sparse":
        return found
    return charge(found, choice_nats(thetas.shape[-1], found.size) + found.size)


def charge(candidate: Candidate, nats: float) -> Candidate:
    """Raise n errors by some nats: their ratio is worth n / 2 times its logarithm."""
    errors = candidate.errors
    return candidate._replace(errors=errors * np.exp(2 * nats / len(errors)))


def clearly_worse(one: Candidate, other: Candidate, folds: Folds) -> bool:
    """Say whether `one` errs more than `other`, by over two standard errors.

    The errors are paired row by row, and only the groups of rows are independent:
    this is the cluster-robust standard error. Both squared and absolute errors count,
    or a few huge misses would hide a small harm to all the other rows.
    """
    excess = np.array([one.errors**p - other.errors**p for p in (1, 0.5)])
    by_group = [np.bincount(folds.groups, each - each.mean()) for each in excess]
    return bool((excess.sum(axis=1) > 2 * np.linalg.norm(by_group, axis=1)).any())


def heaviest(thetas: Array, count: int) -> Array:
    """Give 0 to all but the `count` largest weights along the last axis."""
    ranks = np.argsort(-thetas, kind="stable").argsort(kind="stable")
    return thetas * (ranks < count)
