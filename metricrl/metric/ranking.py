"""Cheap first guesses at which features, or which directions, predict Q."""

from collections.abc import Callable

import numpy as np

from ..descent import Optimizer
from ..kernel import projection_gradient, weigh
from ..problem import Problem
from ..validation import Array

SPREAD = 2.0  # the standard deviation of log K along a row, while searching
SPREAD_ROWS = 64  # enough to measure that
SURVIVE = 0.8  # the share of features that outlives a round
STEP = 0.25  # the change in log theta for one standard deviation of gradient
LEAP = 3.0  # the most standard deviations that count, so one lucky round decides little
FINALISTS = 3  # features that are left in the order of their weights
DEGREE = 6  # of the polynomials tried in each feature: enough for two bumps
TILE = 512  # features multiplied at once, to stay in the cache
LEADERS = 10_240  # the most features whose products with every other are tried


def at_spread(problem: Problem, theta: Array) -> Array:
    """Scale weights so that log K varies by `SPREAD` along a row.

    Its mean is beside the point: it cancels from every ratio within the row.
    """
    Z = weigh(problem.blocks[0].X[:SPREAD_ROWS], theta)
    logs = 2 * Z @ Z.T - np.einsum("ji,ji->j", Z, Z)
    spread = np.sqrt(
        logs[~np.eye(len(Z), dtype=bool)].reshape(len(Z), -1).var(1).mean()
    )
    # Half of what independent features would give stands in for a small block.
    return theta * SPREAD / max(spread, np.linalg.norm(theta))


def rank_together(
    problem_on: Callable[[Array], Problem], d: int, optimizer: Optimizer
) -> Array:
    """Order d features by how long they last when the weakest are dropped in rounds.

    `problem_on(features)` gives the problem on those features, in fresh blocks.
    """
    order, theta = np.arange(d), np.ones(d)
    while len(theta) > FINALISTS:
        alive = order[: len(theta)]
        problem = problem_on(alive)
        theta = at_spread(problem, theta)
        loss, gradient = problem.evaluate(theta)
        optimizer.note("rank", loss, theta)
        score = (np.median(gradient) - gradient) / (gradient.std() + 1e-30)
        theta = theta * np.exp(STEP * np.clip(score, -LEAP, LEAP))
        best_first = np.argsort(-theta, kind="stable")
        alive[:] = alive[best_first]
        theta = theta[best_first[: int(SURVIVE * len(theta))]]
    return order


def rank_alone(problem: Problem) -> Array:
    """Order features by the squared error that a polynomial in each one removes.

    Each feature gets the degree that suits it, at Akaike's price of 2 a coefficient.
    """
    gains = np.zeros((DEGREE, problem.blocks[0].X.shape[1]))
    for X, target, *_ in problem.blocks:
        Y = target[:, :-1]
        before, basis = np.zeros_like(X), np.full_like(X, len(X) ** -0.5)
        for gain in gains:  # orthonormal polynomials, by their three-term recurrence
            raised = X * basis
            for lower in (basis, before):
                raised -= lower * np.einsum("ji,ji->i", lower, raised)
            size = np.sqrt(np.einsum("ji,ji->i", raised, raised))
            # A feature with few values runs out of polynomials, but for rounding.
            before, basis = basis, raised / np.where(size > 1e-3, size, np.inf)
            gain += ((Y.T @ basis) ** 2).sum(axis=0) - 2 * np.vdot(Y, Y) / len(Y)
    return np.argsort(-gains.cumsum(axis=0).max(axis=0), kind="stable")


def rank_pairs(problem: Problem, order: Array) -> Array:
    """Order features by the most of Q that their product with another explains.

    One of each pair comes from the first `LEADERS` of `order`, which bounds the cost.
    """
    d, blocks = len(order), problem.on(order).blocks
    best, targets = np.zeros(d), [block.target[:, :-1] for block in blocks]
    main = np.linalg.eigh(sum(Y.T @ Y for Y in targets))[1][:, -1]  # of several targets
    targets = [Y @ main / len(Y) ** 0.5 for Y in targets]
    for i in range(0, min(d, LEADERS), TILE):
        rows = np.s_[i : i + TILE]
        scaled = [b.X[:, rows].T * y for b, y in zip(blocks, targets, strict=True)]
        for columns in (np.s_[j : j + TILE] for j in range(i, d, TILE)):
            explained = np.zeros((), np.float32)
            for left, block in zip(scaled, blocks, strict=True):
                products = left @ block.X[:, columns]
                explained = np.add(
                    np.square(products, out=products), explained, out=products
                )
            best[rows] = np.maximum(best[rows], explained.max(axis=1))
            best[columns] = np.maximum(best[columns], explained.max(axis=0))
    return order[np.argsort(-best, kind="stable")]


def best_directions(problem: Problem, k: int) -> Array:
    """Find at most k directions, (k, d), by dropping the weakest in rounds.

    The gradient by a full matrix is symmetric, and its eigenvectors play the part
    that single features play in `rank_together`.
    """
    basis = np.eye(problem.blocks[0].X.shape[1])
    while len(basis) > k:
        turned = problem.mapped(lambda X, A=basis: X @ A.T.astype(X.dtype))  # type: ignore[misc]
        gradient = sum(
            share * projection_gradient(X, X, G)
            for X, _, _, G, share in turned.terms(
                at_spread(turned, np.ones(len(basis)))
            )
        )
        _, vectors = np.linalg.eigh(gradient)  # the steepest descent comes first
        basis = vectors[:, : max(k, int(SURVIVE * len(basis)))].T @ basis
    return basis
