"""The default metric: follow one path, and let held-out rows say where to stop.

1. `marginal_scores` gives each feature a first weight, from its own evidence.
2. `path` steps down the `gradient` of `agreement`, a relative of the paper's Eq. 2
   that is low when near states have like Q-values. It drops the weakest fifth of the
   features, and repeats until one is left.
3. `walk` follows that path without some of the rows, and stops where a regression
   predicts their Q best. `fewest` counts the features that it needs there.
4. `learn_weights` follows the path that far on all the rows. Then it searches once
   more, in what is left of Q.

Every log here has standardised states Z, and targets Y that are centred within each
action. Its groups, such as episodes, are held out whole.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ..kernel import neighbor_gram, theta_gradient
from ..objectives import agreement
from ..problem import cut
from ..regression.log import Log
from ..regression.nystrom import Setting, at_width
from ..regression.tuning import CLEAR, FOLDS, Folds
from ..threads import parallel_map
from ..validation import Array
from .targets import standardize_targets

DEGREE = 6  # of the polynomials in each feature: enough for two peaks
HEAD_START = 1.5  # a first weight is a z-score to this power
NEIGHBORS, REACH = 10, 0.6  # the kernel's width: so much of the way to that neighbour
STEP = 0.3  # of the way from a log weight to what this round would make it
SURVIVE = 0.8  # the share of features that outlives a round
BLOCK, ROUND_ROWS = 256, 4096  # rows compared with each other; rows in one round
CENTRES, RIDGES = 100, (0.003, 0.1, 2.0, 30.0)  # of the regression that judges
FIRST_ROWS = 3000  # on which a path is judged, before any more
SLACK = 1.5, 0.005  # what a simpler metric may give up: nats, and a share of the gain
SURE = 1.0, 2.0  # the z-score of held-out gain that each of the searches must reach
LIGHT = 0.1  # of the heaviest weight: the second search looks at no heavier feature

#: From a log to the metrics that are to be judged, the simplest last.
Path: TypeAlias = Callable[[Log, np.random.Generator], Iterator[Array]]


def marginal_scores(log: Log) -> Array:
    """Return z-scores, (d,): how surely a polynomial in each feature alone moves Q.

    Each orthonormal polynomial, under each action, removes some squared error. The sum
    is compared with its mean and variance by chance, at the degree where it stands out
    most.
    """
    total, mean, variance = np.zeros((3, DEGREE, log.Z.shape[1]))
    for X, Y, _, groups in map(log.take, log.by_action()):
        Y = Y - Y.mean(axis=0)
        if len(X) <= DEGREE or Y.var() < 1e-9:
            continue
        member = csr_array((np.ones(len(X), X.dtype), (groups, np.arange(len(X)))))
        y = Y[:, [Y.var(axis=0).argmax()]]
        before, basis = np.zeros_like(X), np.full_like(X, len(X) ** -0.5)
        for degree in range(DEGREE):  # by the three-term recurrence
            raised = X * basis
            for lower in (basis, before):
                raised -= lower * np.einsum("ji,ji->i", lower, raised)
            # A feature with few values runs out of polynomials, but for rounding.
            size = np.sqrt(_squares(raised))
            before, basis = basis, raised / np.where(size > 1e-3, size, np.inf)
            # The design effect: rows of one group share their luck, so count for less.
            effect = _squares(member @ (basis * y)) / (_squares(basis * y) + 1e-30)
            total[degree] += _squares(Y.T @ basis) / effect.clip(1)
            mean[degree] += (size > 1e-3) * Y.var(axis=0).sum()
            variance[degree] += (size > 1e-3) * 2 * (Y.var(axis=0) ** 2).sum()
    total, mean, variance = np.cumsum([total, mean, variance], axis=1) + 1e-30
    spread = variance / (9 * mean**2)  # of the cube root, which is nearly normal
    z = (np.cbrt(total / mean) - 1 + spread) / np.sqrt(spread)
    return np.where(mean > 1e-20, z, 0).max(axis=0)


def _squares(M: Array) -> Array:
    return np.einsum("ji,ji->i", M, M)


def kernel_width(X: Array, theta: Array, groups: Array) -> float:
    """Return the squared width at which a row of X, (b, d), has a few neighbours.

    Holding their number fixed does what the constraint S(K) = eta does in Eq. 2.
    """
    weighted = X * theta
    D = np.einsum("ji,ji->j", weighted, X) - 2 * weighted[:32] @ X.T  # 32 rows will do
    D[groups[:32, None] == groups] = D.max()
    D.sort(axis=1)
    beyond_nearest = D[:, min(NEIGHBORS, len(X) // 3)] - D[:, 0]
    floor = 0.02 * theta.sum() / len(theta) ** 0.5  # for states that repeat
    return float(REACH * beyond_nearest.mean() + floor)


def gradient(log: Log, theta: Array, rng: np.random.Generator) -> Array:
    """Return the slope of `agreement` by theta, (d,), in random blocks of one action.

    The Q kernel is linear, L = Y Y', since it is the mean of Q that decides an action.
    """
    total, theta = np.zeros(len(theta)), theta.astype(log.Z.dtype)
    log = log.take(rng.permutation(len(log.Z))[:ROUND_ROWS])
    size = min(max(3 * len(theta), BLOCK), 4 * BLOCK)  # more features need more pairs
    blocks = [rows for same in log.by_action() for rows in cut(same, size, rng)]
    for X, Y, _, groups in map(log.take, blocks):
        if groups is None or not np.ptp(groups):  # no other group can vouch for them
            groups = np.arange(len(X))
        if len(X) > 3:
            width = kernel_width(X, theta, groups)
            K = neighbor_gram(X * np.sqrt(theta / width), groups)
            K *= agreement(K, np.dot(Y, Y.T))[1]
            total += theta_gradient(X, K) / width
    return total


def path(log: Log, rng: np.random.Generator) -> Iterator[Array]:
    """Yield weights, (d,), whenever the features have halved, and for the last two.

    A log weight is a moving average of the first one plus the standardised gradient.
    The steps are not summed, since every round reuses the same rows.
    """
    d = log.Z.shape[1]
    w = first = HEAD_START * np.log(marginal_scores(log).clip(1))  # w is log theta
    alive, rounds = np.arange(d), 0
    while len(alive):
        theta = np.exp(w - w.max())
        g = gradient(log._replace(Z=log.Z.take(alive, axis=1)), theta, rng)
        downhill = ((np.median(g) - g) / (g.std() + 1e-30)).clip(-3, 3)
        w = w + STEP * (first[alive] + downhill - w)
        if rounds % 3 == 0 or len(w) < 3:
            yield np.bincount(alive, np.exp(w - w.max()), d)
        kept = np.argsort(-w, kind="stable")[: int(SURVIVE * len(w))]
        alive, w, rounds = alive[kept], w[kept], rounds + 1


class Walk(NamedTuple):
    """What held-out rows say of a path's metrics."""

    folds: Folds
    metrics: list[Array]  #: At each stop, one for each fold. Stop 0 is equal weights.
    errors: Array  #: Mean squared, at each stop and ridge.
    z: float  #: How surely the best of them beats each action's mean.

    @property
    def variance(self) -> float:
        """The error of each action's mean, on the same rows."""
        return float((self.folds.Y**2).sum(axis=1).mean())

    @property
    def best(self) -> tuple[int, float]:
        """The last stop that is as good as any, and its best ridge."""
        least = self.errors.min(axis=1)
        stop = int(np.flatnonzero(self.as_good(least, least.min()))[-1])
        return stop, RIDGES[self.errors[stop].argmin()]

    def as_good(self, error: Array, least: float) -> Array:
        """Say whether an error is within `SLACK` of the least.

        Under Gaussian noise, n errors cost n / 2 times the log of their mean in nats.
        """
        nats, share = SLACK
        gain, n = max(self.variance - least, 0), len(self.folds.Y)
        return error <= least * np.exp(2 * nats / n) + share * gain


def walk(log: Log, path: Path, rng: np.random.Generator, hope: float = -np.inf) -> Walk:
    """Judge a path on ever more rows, for as long as the verdict is unclear.

    That is one fold of a growing sample and, last, every fold of the whole log; unless
    one fold of it has given a z-score under `hope`.
    """
    for sample in log.growing(FIRST_ROWS, rng):
        found = _walk(Folds(sample, CENTRES, rng, count=1), path, rng)
        if found.z > CLEAR:
            return found
    if found.z < hope:
        return found
    return _walk(Folds(log, CENTRES, rng, FOLDS), path, rng)


def _walk(folds: Folds, path: Path, rng: np.random.Generator) -> Walk:
    def follow(train: Log, rng: np.random.Generator) -> list[Array]:
        metrics = [np.ones(train.Z.shape[1]), *path(train, rng)]
        return [at_width(metric, train.Z, Setting().width) for metric in metrics]

    paths = parallel_map(follow, folds.train, rng.spawn(len(folds.train)))
    metrics = [np.array(stop) for stop in zip(*paths, strict=True)]
    misses = np.array(parallel_map(lambda m: _misses(folds, m, RIDGES), metrics))
    errors = misses.mean(axis=2)
    best = misses.reshape(errors.size, -1)[errors.argmin()]
    return Walk(folds, metrics, errors, folds.z_score((folds.Y**2).sum(axis=1) - best))


def _misses(folds: Folds, metrics: Array, ridges: tuple[float, ...]) -> Array:
    return ((folds.forecast(metrics, ridges) - folds.Y) ** 2).sum(axis=2)


def heaviest(thetas: Array, k: int) -> Array:
    """Give 0 to all but the k largest weights along the last axis."""
    return thetas * (np.argsort(-thetas, kind="stable").argsort() < k)


def fewest(found: Walk) -> int:
    """Find, by bisection, how many features the best stop cannot do without."""
    (stop, ridge), least = found.best, found.errors.min()
    thetas = found.metrics[stop]
    too_few, enough = 0, int(np.count_nonzero(thetas[0]))
    while stop and enough - too_few > 1:  # equal weights have no lightest
        k = (too_few + enough) // 2
        error = _misses(found.folds, heaviest(thetas, k), (ridge,)).mean()
        too_few, enough = (too_few, k) if found.as_good(error, least) else (k, enough)
        least = min(least, error)
    return enough


def learn_weights(
    log: Log, path: Path, rng: np.random.Generator, again: bool = True
) -> tuple[Array, list[Walk]]:
    """Return weights, (d,), all 0 if nothing predicts Q, and the walks that found them.

    A large effect hides a small one. So it searches `again` among the features that
    are still light, in the standardised residuals. What it finds there weighs as much,
    in all, as the heaviest feature so far.
    """
    theta, walks = np.zeros(log.Z.shape[1]), list[Walk]()
    for sure in SURE if again else SURE[:1]:
        light = theta <= LIGHT * theta.max()
        if not light.any():
            break
        if walks:
            log = _residuals(log, theta, rng)
        among = log._replace(Z=log.Z.compress(light, axis=1))
        # Most second searches find nothing, so one fold may end them.
        found = walk(among, path, rng, hope=sure / 2 if walks else -np.inf)
        if found.z < sure:
            break
        more = np.ones(light.sum())
        if stop := found.best[0]:
            reached = next(islice(path(among, rng), stop - 1, None))
            more = heaviest(reached, fewest(found))
        theta[light] += more / more.sum() * (theta.max() or 1)
        walks.append(found)
    return theta, walks


def _residuals(log: Log, theta: Array, rng: np.random.Generator) -> Log:
    """Take from each row's Q what the other folds predict.

    The Laplace kernel suits a rough Q and the Gaussian a smooth one, so both are tried.
    """
    folds, left = Folds(log, CENTRES, rng), log.Y.copy()
    thetas = np.array([at_width(theta, log.Z, Setting().width)] * len(folds.train))
    forecasts = np.vstack([folds.forecast(thetas, RIDGES, s) for s in (False, True)])
    left[folds.rows] = min(folds.Y - forecasts, key=np.linalg.norm)
    return standardize_targets(log._replace(Y=left))
