"""An objective summed over blocks of rows, as a function of the metric."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .descent import Loss
from .kernel import form_of, gram, weigh
from .validation import Array

Objective: TypeAlias = Callable[[Array, Array], tuple[float, Array]]

GRAM_BLOCK = 512  # rows compared with L at once: their eigenvalues cost the cube


class Block(NamedTuple):
    """Rows that are compared with each other, and with no others."""

    X: Array  #: Standardised states, shape (b, d).
    target: Array  #: What the objective needs of their Q-values, shape (b, m).
    share: float  #: The block's part in the total loss.
    groups: Array | None = None  #: Shape (b,): passed to the kernel, if given.


class Term(NamedTuple):
    """What one block adds to a loss, under some metric."""

    X: Array  #: Its states, shape (b, d).
    Z: Array  #: The same, weighted.
    loss: float
    G: Array  #: (dloss/dK) * K, shape (b, b).
    share: float


@dataclass(frozen=True)
class Problem:
    r"""A loss as a function of the metric: weights (d,) or a projection (k, d).

    Parameters
    ----------
    blocks : list of Block
    objective : callable
        From a block's Gram matrix and target to a loss and its derivative by K.
    kernel : callable, optional
        From a block's weighted rows to their Gram matrix. The default, ``gram``, is
        the Gaussian :math:`\exp(-\lVert z - z' \rVert^2)`.
    """

    blocks: list[Block]
    objective: Objective
    kernel: Callable[..., Array] = gram

    def loss(self, metric: Array) -> float:
        """Return the loss of `metric` alone, with no gradient."""
        return sum(term.share * term.loss for term in self.terms(metric))

    def evaluate(self, metric: Array) -> tuple[float, Array]:
        """Return the loss, and its gradient in the shape of `metric`."""
        total, gradient = 0.0, np.zeros(metric.shape)
        for X, Z, loss, G, share in self.terms(metric):
            total += share * loss
            gradient += share * form_of(metric).gradient(X, Z, G)
        return total, gradient

    def terms(self, metric: Array) -> Iterator[Term]:
        """Yield the term of each block."""
        for X, target, share, groups in self.blocks:
            Z = weigh(X, metric)
            K = self.kernel(Z) if groups is None else self.kernel(Z, groups)
            loss, G = self.objective(K, target)
            yield Term(X=X, Z=Z, loss=float(loss), G=G * K, share=share)


def check_objective(problem: Problem, metric: Array) -> None:
    """Refuse an objective that gives no derivative at `metric`, or a wrong one.

    The test is one central difference. Each weight moves the way that the gradient says
    is uphill, so nothing cancels.
    """
    first = problem.blocks[0]
    K = problem.kernel(weigh(first.X, metric))
    returned: Any = problem.objective(K, first.target)
    pair = isinstance(returned, tuple | list) and len(returned) == 2
    loss, by_K = returned if pair else (0.0, None)
    if by_K is None or np.ndim(loss) or not set(np.shape(by_K)) <= {1, len(K)}:
        raise TypeError(
            "An objective must return a pair: the loss, which is a number, and its "
            f"derivative by each entry of K, which is an array of shape {K.shape}."
        )
    loss, gradient = problem.evaluate(metric)
    step = 1e-4 * np.copysign(metric, gradient)
    claimed = np.vdot(gradient, step)
    found = (problem.loss(metric + step) - problem.loss(metric - step)) / 2
    if not np.isclose(found, claimed, rtol=0.05, atol=1e-10 * abs(loss)):
        raise ValueError(
            f"The objective's derivative is wrong. It says that a small step changes "
            f"the loss by {claimed:.3g}, but the change is {found:.3g}. Return the "
            "loss and its derivative by each entry of K; check the sign first."
        )


def unit_free(problem: Problem, start: Array) -> Loss:
    """Return the loss in units of its own slope at `start`, and counted from there.

    So a descent's tolerances mean the same for any multiple of an objective, and the
    history still gets the loss itself.
    """
    origin, slope = problem.evaluate(start)
    unit = np.abs(slope * start).sum() or 1.0

    def scaled(metric: Array) -> tuple[float, Array, dict[str, float]]:
        loss, gradient = problem.evaluate(metric)
        return (loss - origin) / unit, gradient / unit, {"loss": loss}

    return scaled


def with_q_kernel(objective: Objective) -> Objective:
    """Build L from a block's scaled Q-values when it is needed, rather than keep it."""
    return lambda K, q: objective(K, gram(q))


def rows_by_label(labels: Array) -> list[Array]:
    """Return the row numbers of each label, in the labels' sorted order."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])


def cut(rows: Array, size: int, rng: np.random.Generator) -> list[Array]:
    """Deal `rows` by `rng` into as few equal blocks of at most `size` as will do."""
    if len(rows) <= size:
        return [rows]
    return np.array_split(rng.permutation(rows), ceil(len(rows) / size))


def gram_blocks(
    Z: Array, q: Array, groups: list[Array], q_width: float, rng: np.random.Generator
) -> list[Block]:
    """Pair states, (n, d), with Q-values, (n, m); each set of rows counts alike."""
    q = q / (q_width * np.sqrt(2))
    return [
        Block(Z[rows], q[rows], len(rows) / len(group) / len(groups))
        for group in groups
        for rows in cut(group, GRAM_BLOCK, rng)
    ]
