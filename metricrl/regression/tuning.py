"""Held-out error: the one judge of a ridge, a width and a metric."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..kernel import weigh
from ..stats import hold_out, z_score
from ..validation import Array
from .log import Log
from .model import regress
from .nystrom import Basis, Setting, ridge_path

FOLDS = 3
CLEAR = 8.0  # a z-score of held-out gain past which more rows are not needed

#: The values that each part of a setting is tuned over, one step at a time.
GRIDS: dict[str, Sequence[float]] = {
    "ridge": [1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0],
    "sharing": [0.01, 1.0, 30.0, 1e3, 1e5],
    "width": [0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0],
}


class Folds:
    """A log cut into thirds by its groups, each to be predicted from the others.

    Only the first `count` thirds are predicted. Every fit has the same random numbers,
    so that two errors differ only by what was changed.
    """

    def __init__(
        self, log: Log, centres: int, rng: np.random.Generator, count: int = FOLDS
    ) -> None:
        groups = np.unique_inverse(np.asarray(log.groups)).inverse_indices
        held = hold_out(groups, FOLDS, rng)[:count]
        # One group alone can only be judged on itself.
        self.train = [log.take(rows if rows.all() else ~rows) for rows in held]
        self.test = [log.take(rows) for rows in held]
        self.rows = np.concatenate([np.flatnonzero(rows) for rows in held])
        self.Y = log.Y[self.rows]
        self.actions = log.actions[self.rows]
        self.groups = groups[self.rows]
        self.n_actions = log.actions.max() + 1
        self.centres = centres
        self.seed = int(rng.integers(2**31))

    def forecast(
        self, metrics: Array, ridges: Sequence[float], smooth: bool = False
    ) -> Array:
        """Predict held-out targets at each ridge, (r, n, m), under each fold's metric.

        This is the regression with each action fitted alone, so that all the ridges
        and targets share one Gram matrix. A metric's own scale is the kernel's width.
        """
        forecasts = []
        for train, test, metric in zip(self.train, self.test, metrics, strict=True):
            Z, new = weigh(train.Z, metric), weigh(test.Z, metric)
            found = np.zeros((len(ridges), *test.Y.shape), Z.dtype)
            for rows in train.by_action():
                asked = test.actions == train.actions[rows[0]]
                if not asked.any():
                    continue
                m = min(self.centres, len(rows))
                centres = Z[rows[np.arange(m) * len(rows) // m]]  # evenly spaced
                basis = Basis.around(centres, np.ones(Z.shape[1]), smooth)
                mean = train.Y[rows].mean(axis=0)
                w = ridge_path(basis, Z[rows], train.Y[rows] - mean, ridges)
                found[:, asked] = mean + basis(new[asked], Z.dtype) @ w
            forecasts.append(found)
        return np.concatenate(forecasts, axis=1)

    def q_values(self, theta: Array, setting: Setting) -> Array:
        """Return Q, (n, A), at the held-out rows, by the whole regression."""
        forecasts = []
        for train, test in zip(self.train, self.test, strict=True):
            q = regress(train, theta, setting, self.centres, self.seed, self.n_actions)
            forecasts.append(q(test.Z))
        return np.vstack(forecasts)

    def misses(self, q: Array) -> Array:
        """Return the squared error, (n,), of Q, (n, A), at each held-out action."""
        return (q[np.arange(len(q)), self.actions] - self.Y[:, 0]) ** 2

    def descend(
        self,
        theta: Array,
        start: Setting,
        names: Iterable[str] = GRIDS,
        saving: float = 0.002,
    ) -> tuple[Setting, float]:
        """Move along the named grids while each step saves that share of the error.

        Returns the last setting, and its error.
        """
        best, least = start, self._error(theta, start)
        moves = [(name, step) for name in names for step in (-1, 1)]
        tried, untried = {start}, list(moves)
        while untried:
            name, step = untried.pop(0)
            grid = GRIDS[name]
            place = grid.index(getattr(best, name)) + step
            moved = best._replace(**{name: grid[np.clip(place, 0, len(grid) - 1)]})
            if moved in tried:
                continue
            tried.add(moved)
            error = self._error(theta, moved)
            if error < (1 - saving) * least:
                best, least = moved, error
                untried = [(name, step), *moves]  # go on the same way first
        return best, least

    def tune(self, theta: Array) -> Setting:
        """Choose the whole setting, the kernel too, under weights theta."""
        saving = min(0.002, 3 / len(self.Y))  # more rows tell a smaller one from chance
        best, least = self.descend(theta, Setting(), saving=saving)
        # The Gaussian kernel is tried when narrow and when nearly linear.
        rivals = [best._replace(smooth=True, width=width) for width in (1.0, 4.0)]
        error, rival = min((self._error(theta, rival), rival) for rival in rivals)
        return self.descend(theta, rival, saving=saving)[0] if error < least else best

    def _error(self, theta: Array, setting: Setting) -> float:
        return float(self.misses(self.q_values(theta, setting)).mean())


def tune(log: Log, theta: Array, centres: int, rng: np.random.Generator) -> Setting:
    """Choose a setting on ever more rows, until the state clearly sways the decision.

    The first sample has as many rows as `centres`. Larger ones get fewer centres,
    since an effect that needs them is too faint to be seen in detail.
    """
    for sample in log.growing(centres, rng):
        fewer = max(centres**3 // len(sample.Z) ** 2, 100)
        folds = Folds(sample, fewer, rng)
        setting = folds.tune(theta)
        q = folds.q_values(theta, setting)
        # Under this Q, one action would be the best in every state.
        additive = q.mean(axis=0) + q.mean(axis=1, keepdims=True) - q.mean()
        if z_score(folds.misses(additive) - folds.misses(q), folds.groups) > CLEAR:
            break
    return setting
