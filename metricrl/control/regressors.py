"""Q by a caller's own regressor, one clone for each action."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from ..metric.routing import Regressor, seeded_clone
from ..storage import stored
from ..validation import Array, draw_seed
from .log import Transitions


@stored("regressor q")
class RegressorQ(NamedTuple):
    """Fitted regressors. An action that was never tried gets the worst value."""

    stretch: Array  #: Multiplies the states, shape (d,).
    regressors: dict[int, Regressor]
    untried: Array  #: Shape (n_actions,).

    def __call__(self, X: Array, cautious: bool = False) -> Array:
        """Return Q, (n, n_actions), at rows X, (n, d). A regressor has no doubt."""
        q = np.tile(self.untried, (len(X), 1))
        for action, regressor in self.regressors.items():
            q[:, action] = np.ravel(regressor.predict(X * self.stretch))
        return q


def fit_regressors(
    regressor: Regressor,
    states: Array,
    data: Transitions,
    theta: Array,
    rng: np.random.Generator,
) -> Callable[[Array], tuple[RegressorQ, Array, Array]]:
    """Return a stand-in for `Regression.fit`, on the log's `states` under `theta`."""
    regressor, stretch = seeded_clone(regressor, draw_seed(rng)), np.sqrt(theta)
    Z = states * stretch

    def fit(targets: Array) -> tuple[RegressorQ, Array, Array]:
        fitted = {}
        for action in np.unique(data.actions).tolist():
            steps = data.actions == action
            try:
                fitted[action] = clone(regressor).fit(
                    Z[data.before[steps]], targets[steps]
                )
                fitted[action].predict(Z[:1])
            except ValueError as error:
                raise ValueError(
                    f"The regressor failed on action {data.labels[action]}, which was "
                    f"taken {steps.sum()} times: {error}"
                ) from error
        model = RegressorQ(stretch, fitted, np.full(len(data.labels), targets.min()))
        return model, model(states), np.zeros(1)

    return fit
