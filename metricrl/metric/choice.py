"""The default metric: propose candidates, score them on the same rows, choose one."""

from typing import NamedTuple

import numpy as np

from ..descent import Optimizer
from ..regression.log import Log
from ..regression.nystrom import Setting
from ..regression.slopes import shares_of, squared_slopes
from ..regression.tuning import FOLDS, Folds
from ..validation import Array
from .candidates import by_cutting, by_search, by_slopes
from .scoring import Candidate, charge, clearly_worse, score
from .sparse import SparseSearch

GLANCE, TUNING = 300, 750  # rows for a first look, and for tuning a regression
WORK = 3e9  # rows times centres squared, in scoring a candidate on all the rows
EASY = 0.4  # of the advantages' variance: an error this low ends the search


class Choice(NamedTuple):
    """A metric of standardised features, and what is known of it; see `QMetric`."""

    kind: str
    metric: Array
    gain: float  #: The share of the plain metric's error that it removes.
    shared: float  #: The variance of the part of Q that all actions share.
    decisive: Array  #: Each feature's share in the slopes of the rest, shape (d,).


def learn_metric(
    log: Log, kinds: tuple[str, ...], rng: np.random.Generator, optimizer: Optimizer
) -> Choice:
    """Return the best metric of the given kinds, or the plain one if none helps."""

    def search(rows: Log) -> Array:
        return SparseSearch(rows, rng, optimizer).confirmed()

    log = log.without_copies()
    equal = np.ones(log.Z.shape[1])
    sparse = search(log) if "sparse" in kinds else 0 * equal
    held = log.held_together()  # in groups, so that no row is judged by its own copy
    if sparse.any() and (easy := glance(sparse, folds_of(held, GLANCE, rng, 1))):
        return easy

    # Propose and score. `tuner` chooses each one's regression, and `folds` judges it.
    folds, tuner = folds_of(held, log.Y.size, rng), folds_of(held, TUNING, rng)
    plain = score("plain", equal, tuner.tune(equal, Setting()), folds)
    candidates: list[Candidate] = []
    if sparse.any():
        candidates += by_search(sparse, log, folds, tuner, search)
    if "slope" in kinds:
        candidates += by_slopes("slope", plain, folds, tuner)
    return describe(choose(plain, candidates, folds), plain, folds)


def choose(plain: Candidate, candidates: list[Candidate], folds: Folds) -> Candidate:
    """Take the fewest features that no other candidate clearly beats.

    The best candidate is also tried with fewer and fewer of its features. But unless
    it clearly beats the plain metric, every feature stays; and none that errs more than
    the plain metric is ever taken.
    """
    best = min([plain, *candidates], key=lambda candidate: candidate.error)
    if not clearly_worse(plain, best, folds):
        return plain
    tried = [*candidates, *by_cutting(best, folds)]
    tried = [one for one in tried if one.error < plain.error]
    for one in sorted(tried, key=lambda candidate: (candidate.size, candidate.error)):
        if not any(clearly_worse(one, other, folds) for other in tried):
            return one
    return best


def glance(sparse: Array, folds: Folds) -> Choice | None:
    """Accept sparse weights at once if, on a few rows, they leave little to explain.

    This only saves time. The bar is set by the advantages, so a large effect on the
    state's value cannot hide a feature that decides the action.
    """
    equal = np.ones(len(sparse))
    plain = score("plain", equal, folds.descend(equal, Setting(), ["ridge"])[0], folds)
    found = score("sparse", sparse, folds.tune(sparse, Setting()), folds)
    _, advantages = variances(found, folds)
    if found.error < EASY * advantages and clearly_worse(plain, found, folds):
        return describe(found, plain, folds)
    return None


def folds_of(
    log: Log, rows: int, rng: np.random.Generator, count: int = FOLDS
) -> Folds:
    """Cut a sample of a log into folds, whose regressions cost about `WORK`."""
    sample = log.sample(rows, rng)
    return Folds(sample, int(np.sqrt(WORK / len(sample.Z))), rng, count)


def variances(candidate: Candidate, folds: Folds) -> tuple[float, float]:
    """Return the variances of Q's mean over actions, and of its advantages."""
    Q = candidate.fits[0](folds.test[0].Z)
    Q -= Q.mean(axis=0)
    shared = Q.mean(axis=1).var() if Q.shape[1] > 1 else 0.0
    return shared, Q.var() - shared


def gain_over(plain: Candidate, winner: Candidate) -> float:
    """Return the share of the plain metric's held-out error that the winner removes."""
    return 1 - winner.error / plain.error if winner.error < plain.error else 0.0


def describe(winner: Candidate, plain: Candidate, folds: Folds) -> Choice:
    """Return the winner's weights, and what its fits have shown."""
    fits = zip(winner.fits, folds.train, strict=True)
    slopes = sum(squared_slopes(q, train.Z)[1] for q, train in fits)
    decisive = shares_of(slopes * (winner.theta > 0))
    shared, _ = variances(winner, folds)
    return Choice(winner.kind, winner.theta, gain_over(plain, winner), shared, decisive)


def judge_projection(log: Log, A: Array, rng: np.random.Generator) -> Choice:
    """Measure a projection, (k, d), against the plain metric on held-out rows.

    The caller asked for A, so it is returned even if it loses. Its kind then says so.
    """
    both = log.held_together()._replace(Z=np.hstack([log.Z, log.Z @ A.T]))
    folds = folds_of(both, TUNING, rng)
    is_plain = np.r_[np.ones(A.shape[1]), np.zeros(len(A))]
    plain, turned = (
        score(kind, theta, folds.tune(theta, Setting()), folds)
        for kind, theta in (("plain", is_plain), ("projection", 1 - is_plain))
    )
    # The descent has seen these rows, and can fit two nats of noise with each entry.
    turned = charge(turned, 2 * int(np.count_nonzero(A)))
    winner = min(plain, turned, key=lambda candidate: candidate.error)
    return describe(winner, plain, folds)._replace(
        metric=A, decisive=np.full(A.shape[1], np.nan)
    )
