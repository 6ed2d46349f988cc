"""Any scikit-learn regressor for Q, with the Gaussian process's standard deviation.

That depends on where the log has been, and not on how its targets are fitted. So it
says as well where a regressor lacks evidence.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import clone

from ..metric.routing import Regressor
from ..regression.process import Posterior, Process, ProcessQ
from ..storage import stored
from ..validation import Array
from .replay import Transitions


@stored("regressors")
class RegressorQ(NamedTuple):
    """Fitted regressors. An action that was never tried gets the worst value."""

    factors: Array  #: They multiply the states, shape (d,).
    regressors: dict[int, Regressor]
    untried: Array  #: Shape (n_actions,).

    def __call__(self, X: Array) -> Array:
        """Return Q, (n, n_actions), at states, (n, d)."""
        q = np.tile(self.untried, (len(X), 1))
        for action, regressor in self.regressors.items():
            q[:, action] = np.ravel(regressor.predict(X * self.factors))
        return q


@stored("paired q")
class PairedQ(NamedTuple):
    """Q from regressors, and sigma from a process."""

    regressors: RegressorQ
    process: ProcessQ

    def __call__(self, X: Array, dtype: DTypeLike = float) -> Posterior:
        """Return both at states, (n, d)."""
        return Posterior(self.regressors(X), self.process(X, dtype).sigma)


class Regressors(NamedTuple):
    """Stands in for `Process`, with a clone of a regressor for each action."""

    regressor: Regressor
    states: Array  #: The log's, after any transformer: shape (u, d).
    factors: Array  #: They multiply those, shape (d,).
    data: Transitions
    process: Process

    @property
    def is_tabular(self) -> bool:
        """Whether the process has found the log to be one."""
        return self.process.is_tabular

    def fit(self, y: Array, one_step: Array, scale: float) -> tuple[PairedQ, Posterior]:
        """Do as `Process.fit` does. The regressors are fitted to y, (n,)."""
        data = self.data
        model = RegressorQ(self.factors, {}, np.full(len(data.labels), y.min()))
        for action in np.unique(data.actions).tolist():
            steps = data.actions == action
            X = self.states[data.before[steps]] * self.factors
            try:
                model.regressors[action] = clone(self.regressor).fit(X, y[steps])
                model.regressors[action].predict(X[:1])
            except ValueError as error:
                raise ValueError(
                    f"The regressor failed on action {data.labels[action]}, which was "
                    f"taken {len(X)} times: {error}"
                ) from error
        process, q = self.process.fit(y, one_step, scale)
        return PairedQ(model, process), Posterior(model(self.states), q.sigma)
