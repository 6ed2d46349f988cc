"""The sparse metric: the few features that describe held-out Q in the fewest nats."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from ..descent import Optimizer
from ..kernel import neighbor_gram, stretch, weigh, weights_of
from ..objectives import neighbors
from ..problem import Block, Problem, cut
from ..regression.log import Log, hash_rows
from ..validation import Array
from .ranking import best_directions, rank_alone, rank_pairs, rank_together

BLOCK = 256  # rows; up to four times as many while more features than that remain
PRODUCT_BLOCK = 4096  # rows, for the rankings that make no Gram matrix
FLOOR = 0.25  # added to the error, so that fixing a few last rows earns little
MAX_TURNED = 1000  # the most features that a projection mixes: each round is cubic
PROGRESS = 1e-3  # of the variance of Q: a step that gains less is the last
TOTAL_OF_FEW, TOTAL_OF_ALL = 10.0, 4.0  # the first sum of the weights
LONGER, SHORTER = 1.5, 0.9  # from one number of features tried to the next
PATIENCE = 3  # numbers of features tried in vain before giving up
WIDTH_STEP, WIDTH_STEPS = 2.5, 5  # the error is flat enough in the width for these
NEWCOMER = 0.3  # of the median weight: enough for a readmitted feature to have a slope


class Description(NamedTuple):
    """A metric and its description length in nats."""

    length: float
    metric: Array


def choice_nats(d: int, k: int) -> float:
    """Return the log of d choose k."""
    return -np.log(d + 1) - betaln(k + 1, d - k + 1)


def description_length(error: float, n: int, d: int, k: int, parameters: int) -> float:
    """Count the nats in a choice of k features, their weights, and n Q-values."""
    weights = parameters / 2 * np.log(n)
    return choice_nats(d, k) + weights + n / 2 * np.log(error + FLOOR)


class HeldOutError(Problem):
    """The `neighbors` objective, whose value alone needs no derivative."""

    def loss(self, metric: Array) -> float:
        """Return the mean squared error of each row, as predicted by its block."""
        total = 0.0
        for X, Y, share, groups in self.blocks:
            sums, weight = neighbor_gram(weigh(X, metric), groups) @ Y, Y[:, -1:]
            squares = weight * (sums / sums[:, -1:] - Y / weight) ** 2
            total += share * squares.sum(dtype=float) / len(X)
        return total


class SparseSearch:
    """Search for short descriptions of a standardised log."""

    def __init__(
        self, log: Log, rng: np.random.Generator, optimizer: Optimizer
    ) -> None:
        self.Z, self.groups = log.Z.astype(np.float32, copy=False), log.groups
        self.Y = np.ones((len(log.Y), log.Y.shape[1] + 1), np.float32)
        self.rng, self.optimizer = rng, optimizer
        # Any metric predicts a state from its own copy, so copies become one row,
        # which carries their mean target and weighs as much as all of them.
        keys, self.by_action = hash_rows(self.Z, 0), []
        for rows in log.by_action():
            _, first, copy, count = np.unique(keys[rows], True, True, True)
            means = np.array([np.bincount(copy, y) / count for y in log.Y[rows].T]).T
            self.Y[rows[first], :-1] = means / np.sqrt(log.Y.shape[1])
            self.Y[rows[first]] *= count[:, None]
            self.by_action.append(np.sort(rows[first]))
        self.n, self.d = sum(map(len, self.by_action)), log.Z.shape[1]
        self.Y *= self.n / len(log.Y)
        self.problem = self.in_fresh_blocks(np.arange(self.d), BLOCK)

    def in_fresh_blocks(self, features: Array, size: int | None = None) -> HeldOutError:
        """Return the held-out error on some features, in new random blocks."""
        size, blocks = size or int(np.clip(len(features), BLOCK, 4 * BLOCK)), []
        for rows in (r for same in self.by_action for r in cut(same, size, self.rng)):
            groups = None if self.groups is None else self.groups[rows]
            if groups is not None and not np.ptp(groups):
                groups = None  # copies from many groups, each filed under the first
            X = self.Z[rows].take(features, axis=1)
            blocks.append(Block(X, self.Y[rows], len(rows) / self.n, groups))
        return HeldOutError(blocks, neighbors, neighbor_gram)

    def by_rank(self) -> Array:
        """Return weights, (d,), that fall as one over each feature's squared rank."""
        order = rank_together(self.in_fresh_blocks, self.d, self.optimizer)
        weights = (1.0 + np.argsort(order)) ** -2
        return weights / weights.sum()

    def sparse(self) -> Description:
        """Rank the features, cut each ranking, and refine the best cut."""
        whole = self.in_fresh_blocks(np.arange(self.d), PRODUCT_BLOCK)
        together = rank_together(self.in_fresh_blocks, self.d, self.optimizer)
        orders = [together, rank_alone(whole)]
        if self.d > BLOCK:  # among so many, a pair can drown in the gradient
            orders.append(rank_pairs(whole, together))
        prefixes = (prefix for order in orders for prefix in self._prefixes(order))
        best = self._refine(shortest(prefixes).metric)
        while not best.metric.all():
            grown = self._refine(self._regrow(best.metric))
            if grown.length > best.length - 1:
                break
            best = grown
        return best

    def confirmed(self) -> Array:
        """Return the sparse weights, (d,), or zeros if no feature at all is shorter."""
        none = np.zeros(self.d)
        return shortest([self._priced(none, self.problem.loss(none)), self.sparse()])[1]

    def weights(self) -> Array:
        """Return the sparse weights, (d,), or equal ones if those are shorter."""
        best = self.sparse()
        uniform, error = tune_width(
            self.problem, np.full(self.d, TOTAL_OF_ALL / self.d)
        )
        return self._choose([best, self._priced(uniform, error, parameters=1)])

    def projection(self, k: int) -> Array:
        """Return the best projection, (k, d), of the kept features or of all."""
        theta = self.weights()
        heaviest = np.argsort(-theta, kind="stable")[:MAX_TURNED]
        candidates = []
        for size in sorted({int(np.count_nonzero(theta[heaviest])), len(heaviest)}):
            features = heaviest[:size]
            problem = self.problem.on(features)
            start = best_directions(problem, k)
            start, _ = tune_width(problem, stretch(start, TOTAL_OF_ALL / len(start)))
            found = self.optimizer.descend(problem.evaluate, start, tol=PROGRESS)
            A = np.zeros((k, self.d))
            A[: len(found), features] = found
            candidates.append(self._priced(A, problem.loss(found)))
        return self._choose(candidates)

    def _choose(self, candidates: list[Description]) -> Array:
        metric = shortest(candidates).metric
        self.optimizer.note("final", self.problem.loss(metric), metric)
        return metric

    def _priced(
        self, metric: Array, error: float, parameters: int | None = None
    ) -> Description:
        k = int(np.count_nonzero(weights_of(metric)))
        parameters = parameters or int(np.count_nonzero(metric))
        return Description(
            description_length(error, self.n, self.d, k, parameters), metric
        )

    def _prefixes(self, order: Array) -> Iterator[Description]:
        """Weigh the first 1, 2, 3, 5, 8, ... features alike, while more still help."""
        k, total, lengths = 1, TOTAL_OF_FEW, []
        while True:
            found, error = tune_width(self.problem.on(order[:k]), np.full(k, total / k))
            theta, total = np.zeros(self.d), found.sum()
            theta[order[:k]] = found
            candidate = self._priced(theta, error)
            lengths.append(candidate.length)
            yield candidate
            if k == self.d or (
                len(lengths) - max(int(np.argmin(lengths)), 1) >= PATIENCE
            ):
                return
            k = min(self.d, int(np.ceil(LONGER * k)))

    def _refine(self, theta: Array) -> Description:
        """Fit the weights that are not 0, then drop the lightest while that pays."""
        kept, theta = np.flatnonzero(theta), theta.copy()
        problem = self.problem.on(kept)
        theta[kept] = self.optimizer.descend(
            problem.evaluate, theta[kept], tol=PROGRESS
        )
        heaviest, k = np.argsort(-theta, kind="stable"), len(kept)
        best, misses = self._priced(theta, problem.loss(theta[kept])), 0
        while k > 1 and misses < PATIENCE:
            k, theta = min(k - 1, int(SHORTER * k)), theta.copy()
            theta[heaviest[k:]] = 0
            shorter = self._priced(theta, problem.loss(theta[kept]))
            best = shortest([shorter, best])
            misses = 0 if best is shorter else misses + 1
        return best

    def _regrow(self, theta: Array) -> Array:
        """Give a little weight to the dropped features that the gradient wants most."""
        _, gradient = self.problem.evaluate(theta / 2)  # wider, so less noisy
        dropped, kept = np.flatnonzero(theta == 0), theta[theta > 0]
        wanted = dropped[np.argsort(gradient[dropped])[: max(3, len(kept) // 4)]]
        grown = theta.copy()
        grown[wanted] = NEWCOMER * np.median(kept)
        return grown


def shortest(candidates: Iterable[Description]) -> Description:
    """Return the candidate of least description length."""
    return min(candidates, key=lambda candidate: candidate.length)


def tune_width(problem: Problem, metric: Array) -> tuple[Array, float]:
    """Widen or narrow the kernel while its error falls; return the metric and error."""
    error = problem.loss(metric)
    for factor in (1 / WIDTH_STEP, WIDTH_STEP):
        before = error
        for _ in range(WIDTH_STEPS):
            trial = problem.loss(stretch(metric, factor))
            if trial > error - PROGRESS:
                break
            metric, error = stretch(metric, factor), trial
        if error < before:
            break
    return metric, error
