"""Propose weights of the features: by a sparse search, by slopes, by cutting."""

from collections.abc import Callable, Iterator

import numpy as np

from ..regression.log import Log
from ..regression.nystrom import Setting
from ..regression.slopes import shares_of, slope_shares
from ..regression.tuning import Folds
from ..validation import Array
from .scoring import Candidate, heaviest, score
from .targets import standardize_targets

POWERS = (0.5, 0.5, 0.75, 1.0)  # of the slopes, by round: gentle while the fit is poor


def by_search(
    theta: Array,
    log: Log,
    folds: Folds,
    tuner: Folds,
    search: Callable[[Log], Array],
) -> Iterator[Candidate]:
    """Yield sparse weights, theta, joined by those of a `search` in what they leave.

    However small the residuals are, they are standardised, so the large effect of one
    feature cannot hide the small effect of another. Slopes then grade what was found.
    """
    found = score("sparse", theta, tuner.tune(theta, Setting()), folds)
    # Y has a column for the action taken, or for every action with `actions` all 0.
    columns = log.actions[:, None] + np.arange(log.Y.shape[1])
    left = log.Y - np.take_along_axis(found.fits[0](log.Z), columns, axis=1)
    rest = standardize_targets(log._replace(Y=left))
    more = search(rest)
    if more[theta == 0].any():
        theta = shares_of(theta) + shares_of(more)
        found = score("sparse", theta, tuner.tune(theta, found.setting), folds)
    yield found
    yield from by_slopes("sparse", found, folds, tuner)


def by_slopes(
    kind: str, last: Candidate, folds: Folds, tuner: Folds
) -> Iterator[Candidate]:
    """Weigh the features by the slopes of the `last` fit, and refit, while that helps.

    Each fold's slopes come from its own training rows, not from those that judge them.
    A feature with no weight has no slope, so it stays out.
    """
    for power in POWERS:
        fits = zip(last.fits, folds.train, strict=True)
        thetas = np.array([slope_shares(q, train.Z) for q, train in fits]) ** power
        found = score(kind, thetas, tuner.tune(thetas[0], last.setting), folds)
        yield found
        if found.error > last.error:
            return
        last = found


def by_cutting(whole: Candidate, folds: Folds) -> Iterator[Candidate]:
    """Yield a candidate without its lightest features, then without more, and so on.

    Each cut drops the weights that are at most twice the least.
    """
    ordered = np.sort(whole.thetas).mean(axis=0)[-whole.size :]
    while len(ordered := ordered[ordered > 2 * ordered[0]]):
        thetas = heaviest(whole.thetas, len(ordered))
        yield score(whole.kind, thetas, whole.setting, folds)
