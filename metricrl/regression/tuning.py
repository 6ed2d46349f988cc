"""Held-out error: the one judge of a ridge, a width and a metric."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..validation import Array
from .log import Log
from .model import KernelQ, Regression
from .nystrom import Setting

FOLDS = 3

#: The values that each part of a setting is tuned over, a rung at a time.
LADDERS: dict[str, Sequence[float]] = {
    "ridge": [1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0],
    "sharing": [0.01, 1.0, 30.0, 1e3, 1e5],
    "width": [0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0],
}


def regress(
    log: Log, n_actions: int, theta: Array, setting: Setting, centres: int, seed: int
) -> KernelQ:
    """Fit Q once, to the one target of a log."""
    rows = log.Z, np.arange(len(log.Z)), log.actions, log.Y[:, 0]
    rng = np.random.default_rng(seed)
    regression = Regression(*rows, n_actions, theta, setting, centres, rng)
    return regression.fit(log.Y[:, 0])[0]


class Folds:
    """A log cut into thirds by its groups, each to be predicted from the others.

    Only the first `count` thirds are predicted. Every fit has the same random numbers,
    so that two errors differ only by what was changed.
    """

    def __init__(
        self, log: Log, centres: int, rng: np.random.Generator, count: int = FOLDS
    ) -> None:
        groups = np.unique(np.asarray(log.groups), return_inverse=True)[1]
        fold = rng.permutation(groups.max() + 1)[groups] % FOLDS
        held = [fold == number for number in np.unique(fold)[:count]]
        # One group alone can only be judged on itself.
        self.train = [log.take(rows if rows.all() else ~rows) for rows in held]
        self.test = [log.take(rows) for rows in held]
        self.groups = np.concatenate([groups[rows] for rows in held])
        self.n_actions, self.centres = log.actions.max() + 1, centres
        self.seed = int(rng.integers(2**31))

    def fit(self, thetas: Array, setting: Setting) -> list[KernelQ]:
        """Fit Q outside each fold, under weights for all, (d,), or each, (folds, d)."""
        thetas = np.broadcast_to(thetas, (len(self.train), thetas.shape[-1]))
        return [
            regress(train, self.n_actions, theta, setting, self.centres, self.seed)
            for train, theta in zip(self.train, thetas, strict=True)
        ]

    def errors(self, fits: Iterable[KernelQ]) -> Array:
        """Return the squared error of each held-out row, in the order of `groups`."""
        misses = [
            q(test.Z)[np.arange(len(test.Z)), test.actions] - test.Y[:, 0]
            for q, test in zip(fits, self.test, strict=True)
        ]
        return np.concatenate(misses) ** 2

    def descend(
        self,
        theta: Array,
        start: Setting,
        names: Iterable[str] = LADDERS,
        saving: float = 0.002,
    ) -> tuple[Setting, float]:
        """Walk the named ladders while each step saves that share of the error.

        Returns the last setting, and its error.
        """
        best, least = start, self.errors(self.fit(theta, start)).mean()
        moves = [(name, step) for name in names for step in (-1, 1)]
        tried, untried = {start}, list(moves)
        while untried:
            name, step = untried.pop(0)
            rung = LADDERS[name].index(getattr(best, name)) + step
            value = LADDERS[name][np.clip(rung, 0, len(LADDERS[name]) - 1)]
            moved = best._replace(**{name: value})
            if moved not in tried:
                tried.add(moved)
                error = self.errors(self.fit(theta, moved)).mean()
                if error < (1 - saving) * least:
                    best, least, untried = moved, error, [(name, step), *moves]
        return best, least

    def tune(self, theta: Array, start: Setting) -> Setting:
        """Choose the whole setting, the kernel too, under weights theta."""
        best, least = self.descend(theta, start)
        if best.smooth:
            return best
        # The Gaussian kernel gets a glance when narrow and when nearly linear.
        rivals = [best._replace(smooth=True, width=width) for width in (1.0, 4.0)]
        error, rival = min((self.errors(self.fit(theta, s)).mean(), s) for s in rivals)
        return self.descend(theta, rival)[0] if error < least else best
