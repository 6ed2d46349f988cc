"""The rivals that the book measures against, each tuned on its own training rows."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LassoCV

from ..data.decisions import Decisions
from ..policy import MemoryPolicy
from ..policy.greedy import Seen
from ..threads import FILTERS
from ..validation import Array, Seed, check_choice

Logs = list[tuple[Array, Array]]  # each action's states and Q-values


def _lasso(logs: Logs, seed: int) -> list[Any]:
    """Choose the penalty and the intercept by 5-fold cross-validation.

    One choice serves every action: the rows of one are too few to choose on.
    """
    states, values = (np.concatenate(part) for part in zip(*logs, strict=True))
    unit = np.sqrt(states.var(axis=0).mean()) * values.std() or 1.0
    alphas, errors = unit * np.array([0.2, 0.1, 0.05, 0.02]), np.zeros((2, 4))
    for intercept in (0, 1):
        for X, q in (log for log in logs if len(log[1]) >= 5):
            search = LassoCV(alphas=alphas, fit_intercept=bool(intercept), max_iter=300)
            errors[intercept] += len(q) * search.fit(X, q).mse_path_.mean(axis=1)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return [Lasso(alphas[column], fit_intercept=bool(row)).fit(*log) for log in logs]


def _extra_trees(logs: Logs, seed: int) -> list[Any]:
    """Choose each action's leaf size and features a split by out-of-bag error."""

    def tuned(X: Array, q: Array) -> Any:
        def forest(trees: int, **options: Any) -> Any:
            return ExtraTreesRegressor(trees, random_state=seed, **options).fit(X, q)

        def score(options: dict[str, Any]) -> float:
            return forest(30, bootstrap=True, oob_score=True, **options).oob_score_

        grid = [
            {"min_samples_leaf": n, "max_features": f}
            for n in (1, 5)
            for f in (0.3, 1.0)
        ]
        return forest(100, **max(grid, key=score)) if np.ptp(q) else forest(1)

    return [tuned(*log) for log in logs]


MODELS = {"lasso": _lasso, "extra_trees": _extra_trees}


class RegressionPolicy(MemoryPolicy):
    """One tuned regressor of Q for each action: `model` is "lasso" or "extra_trees"."""

    def __init__(self, model: str = "lasso", *, random_state: Seed = None) -> None:
        self.model = model
        self.random_state = random_state

    def _prepare(self, X: ArrayLike, log: Decisions) -> Array:
        check_choice(self.model, "model", MODELS)
        return log.states

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        super()._remember(features, q, labels)
        logs = [self._memory[action] for action in self.actions_.tolist()]
        with FILTERS, warnings.catch_warnings():
            # The least penalties converge slowly, and few trees leave rows unscored.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
            self.models_ = MODELS[self.model](logs, self._seed)

    def _estimate(self, seen: Seen, lower_bound: bool) -> Array:
        return np.column_stack([model.predict(seen.features) for model in self.models_])
