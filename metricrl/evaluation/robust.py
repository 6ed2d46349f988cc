"""The doubly robust estimate, its interval, and when neither can be trusted."""

from typing import NamedTuple

import numpy as np

from ..stats import Estimate, margin
from ..validation import Array
from .comparison import Standing

FEWEST = 30  # rows' worth of evidence under which an interval cannot be trusted
DOUBT = 2.5  # margins, of two standard errors each, past which a miss is not chance


class Candidate(NamedTuple):
    """What a log says of one policy. Each field has shape (n,)."""

    chosen: Array  # its action, numbered from 0
    chance: Array  # the log's chance of that action, or an upper bound on it
    weights: Array  # 1 / chance where the log agrees, and 0 elsewhere
    terms: Array  # whose mean is its value


def _spans(candidate: Candidate, rows: Array | slice = slice(None)) -> Array:
    """Count the states that one agreement with the log must speak for, in two ways.

    First the least likely states, up to one expected agreement among them. Then the
    states for each agreement, under the action that has the fewest.
    """
    chosen, chance, weights, _ = (field[rows] for field in candidate)
    least_likely = np.count_nonzero(np.sort(chance).cumsum() <= 1)
    each = np.bincount(chosen) / (1 + np.bincount(chosen, weights > 0))
    return np.array([least_likely, each.max(initial=0)])


def standing(
    candidate: Candidate, first: Candidate, y: Array, errors: Array, groups: Array
) -> Standing:
    """Value a candidate, and the lead of `first` over it, given a forecast's errors.

    The spread of the terms knows nothing of rows that the log happened to miss. So we
    add the variance of two imagined rows of each kind: a usual error in the least
    likely states, and, in a usual state, an error of the size that carries the
    variance, such as a rare click. Both fade faster than the spread as the log grows.
    """
    squares = errors**2
    sizes = np.array([squares.mean(), squares @ squares / (squares.sum() or 1)])

    def around(mean: float, terms: Array, spans: Array) -> Array:
        missed = 2 * sizes @ (spans / len(y)) ** 2
        return mean + np.array([0, -1, 1]) * margin(terms, groups, missed)

    apart = candidate.chosen != first.chosen
    spans = np.maximum(_spans(candidate, apart), _spans(first, apart))
    own, best = np.clip([candidate.terms.mean(), first.terms.mean()], y.min(), y.max())
    value = around(own, candidate.terms, _spans(candidate)).clip(y.min(), y.max())
    lead = around(best - own, first.terms - candidate.terms, spans)
    return Standing(Estimate(*value.tolist()), Estimate(*lead.tolist()))


def too_thin(candidate: Candidate, y: Array) -> bool:
    """Say whether too few rows speak for a candidate for its interval to hold."""
    matches = candidate.weights.sum() ** 2 / (np.sum(candidate.weights**2) or 1)
    # Where most rewards are the same, as with clicks, it is the others that count.
    telling = min(1, 3 * np.mean(y != np.median(y)))
    return min(telling * matches, len(y) / _spans(candidate).max()) < FEWEST


def miscounted(weights: Array, groups: Array, estimated: bool) -> bool:
    """Say whether weights, which should average 1, miss that by more than chance."""
    # Noise in estimated probabilities lifts the mean weight, and does no harm.
    miss = 1 - weights.mean() if estimated else abs(1 - weights.mean())
    return miss > DOUBT * margin(weights, groups) + 1e-9
