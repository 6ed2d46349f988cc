"""An objective summed over blocks of rows, as a function of the metric."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from .kernel import gram, projection_gradient, theta_gradient
from .validation import Array

Objective: TypeAlias = Callable[[Array, Array], tuple[float, Array]]


def weigh(X: Array, metric: Array) -> Array:
    """Map rows to where weights (d,), or a projection (k, d), are Euclidean."""
    if metric.ndim == 2:
        return X @ metric.T.astype(X.dtype)
    if metric.all():
        return X * np.sqrt(metric).astype(X.dtype)
    return X[:, metric > 0] * np.sqrt(metric[metric > 0]).astype(X.dtype)


def stretch(metric: Array, factor: float) -> Array:
    """Multiply every squared distance by `factor`."""
    return metric * (factor if metric.ndim == 1 else np.sqrt(factor))


class Block(NamedTuple):
    """Rows that are compared with each other, and with no others."""

    X: Array  #: Standardised states, shape (b, d).
    target: Array  #: What the objective needs of their Q-values.
    share: float  #: The block's part in the total loss.


@dataclass(frozen=True)
class Problem:
    """A loss as a function of the metric: weights (d,) or a projection (k, d)."""

    blocks: list[Block]
    objective: Objective
    kernel: Callable[[Array], Array] = gram

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""
        return sum(len(block.X) for block in self.blocks), self.blocks[0].X.shape[1]

    def mapped(self, function: Callable[[Array], Array]) -> "Problem":
        """Return the same problem on a function of each block's states."""
        return replace(self, blocks=[b._replace(X=function(b.X)) for b in self.blocks])

    def on(self, features: Array) -> "Problem":
        """Return the same problem on some of its features."""
        return self.mapped(lambda X: X.take(features, axis=1))

    def loss(self, metric: Array) -> float:
        """Return the loss alone."""
        return sum(
            share * float(self.objective(self.kernel(weigh(X, metric)), target)[0])
            for X, target, share in self.blocks
        )

    def evaluate(self, metric: Array) -> tuple[float, Array]:
        """Return the loss, and its gradient in the shape of `metric`."""
        total, gradient = 0.0, np.zeros(metric.shape)
        for X, Z, loss, G, share in self.terms(metric):
            total += share * loss
            if metric.ndim == 1:
                gradient += share * theta_gradient(X, G)
            else:
                gradient += share * projection_gradient(X, Z, G)
        return total, gradient

    def terms(
        self, metric: Array
    ) -> Iterator[tuple[Array, Array, float, Array, float]]:
        """Yield each block's X, weighted X, loss, G = (dloss/dK) * K, and share."""
        for X, target, share in self.blocks:
            Z = weigh(X, metric)
            K = self.kernel(Z)
            loss, G = self.objective(K, target)
            G *= K
            yield X, Z, float(loss), G, share
