"""Held-out error: the one judge of a ridge, a width and a metric."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..kernel import weigh
from ..validation import Array
from .log import Log
from .model import KernelQ, Regression
from .nystrom import Basis, Setting, ridge_path

FOLDS = 3
CLEAR = 8.0  # a z-score of held-out gain past which more rows are not needed

#: The values that each part of a setting is tuned over, a rung at a time.
LADDERS: dict[str, Sequence[float]] = {
    "ridge": [1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0],
    "sharing": [0.01, 1.0, 30.0, 1e3, 1e5],
    "width": [0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0],
}


def regress(
    log: Log,
    theta: Array,
    setting: Setting,
    centres: int,
    seed: int | np.random.Generator,
    n_actions: int | None = None,
) -> KernelQ:
    """Fit Q once, to the one target of a log."""
    rows = log.Z, np.arange(len(log.Z)), log.actions, log.Y[:, 0]
    n_actions, rng = n_actions or log.actions.max() + 1, np.random.default_rng(seed)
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
        self.rows = np.concatenate([np.flatnonzero(rows) for rows in held])
        self.Y, self.groups = log.Y[self.rows], groups[self.rows]
        self.actions, self.n_actions = log.actions[self.rows], log.actions.max() + 1
        self.centres, self.seed = centres, int(rng.integers(2**31))

    def z_score(self, gains: Array) -> float:
        """Return the sum of held-out rows' gains over its cluster-robust error.

        A few groups can agree by chance, so that error is at least the rows' own.
        """
        by_row = gains - gains.mean()
        error = max(map(np.linalg.norm, (by_row, np.bincount(self.groups, by_row))))
        return float(gains.sum() / (error + 1e-30))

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
            forecasts.append(found := np.zeros((len(ridges), *test.Y.shape), Z.dtype))
            for rows in train.by_action():
                asked = test.actions == train.actions[rows[0]]
                m = min(self.centres, len(rows))
                centres = Z[rows[np.arange(m) * len(rows) // m]]
                basis = Basis.around(centres, np.ones(Z.shape[1]), smooth)
                mean = train.Y[rows].mean(axis=0)
                w = ridge_path(basis, Z[rows], train.Y[rows] - mean, ridges)
                found[:, asked] = mean + basis(new[asked], Z.dtype) @ w
        return np.concatenate(forecasts, axis=1)

    def q_values(self, theta: Array, setting: Setting) -> Array:
        """Return Q, (n, A), at the held-out rows, by the whole regression."""
        options = theta, setting, self.centres, self.seed, self.n_actions
        pairs = zip(self.train, self.test, strict=True)
        return np.vstack([regress(train, *options)(test.Z) for train, test in pairs])

    def misses(self, q: Array) -> Array:
        """Return the squared error, (n,), of Q, (n, A), at each held-out action."""
        return (q[np.arange(len(q)), self.actions] - self.Y[:, 0]) ** 2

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
        best, least = start, self._error(theta, start)
        moves = [(name, step) for name in names for step in (-1, 1)]
        tried, untried = {start}, list(moves)
        while untried:
            name, step = untried.pop(0)
            rung = LADDERS[name].index(getattr(best, name)) + step
            value = LADDERS[name][np.clip(rung, 0, len(LADDERS[name]) - 1)]
            moved = best._replace(**{name: value})
            if moved not in tried:
                tried.add(moved)
                if (error := self._error(theta, moved)) < (1 - saving) * least:
                    best, least, untried = moved, error, [(name, step), *moves]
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
        folds = Folds(sample, max(centres**3 // len(sample.Z) ** 2, 100), rng)
        setting = folds.tune(theta)
        q = folds.q_values(theta, setting)
        additive = q.mean(axis=0) + q.mean(axis=1, keepdims=True) - q.mean()
        if folds.z_score(folds.misses(additive) - folds.misses(q)) > CLEAR:
            break
    return setting
