"""The rivals that the book measures against, each tuned on its own training rows."""

import warnings
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV

from .hashing import hash_rows
from .policy import MemoryPolicy
from .validation import Array, Seed, check_choice


def _lasso(X: Array, q: Array, seed: int) -> Any:
    """Choose the penalty by 5-fold cross-validation."""
    folds = min(5, len(q))
    return LassoCV(alphas=np.geomspace(0.3, 0.001, 12) * q.std(), cv=folds).fit(X, q)


def _extra_trees(X: Array, q: Array, seed: int) -> Any:
    """Choose the leaf size and the features tried at a split by out-of-bag error."""

    def forest(trees: int, **options: Any) -> Any:
        return ExtraTreesRegressor(trees, random_state=seed, **options).fit(X, q)

    grid = [
        {"min_samples_leaf": n, "max_features": f} for n in (1, 5) for f in (0.3, 1.0)
    ]
    best = max(
        grid, key=lambda o: forest(30, bootstrap=True, oob_score=True, **o).oob_score_
    )
    return forest(100, **best)


MODELS = {"lasso": _lasso, "extra_trees": _extra_trees}


class RegressionPolicy(MemoryPolicy):
    """One tuned regressor of Q for each action: `model` is "lasso" or "extra_trees"."""

    def __init__(self, model: str = "lasso", *, random_state: Seed = None) -> None:
        self.model = model
        self.random_state = random_state

    def _prepare(self, X: Any, q: Array, labels: Array) -> None:
        check_choice(self.model, "model", MODELS)

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        super()._remember(features, q, labels)
        self.models_ = [self._fit_one(*self._memory[a]) for a in self.actions_.tolist()]

    def _fit_one(self, X: Array, q: Array) -> Any:
        if not np.ptp(q):
            return DummyRegressor().fit(X, q)
        with warnings.catch_warnings():
            # The least penalties converge slowly, and few trees leave rows unscored.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
            return MODELS[self.model](X, q, self._seed)

    def _estimate(self, X: Any, states: Array) -> tuple[Array, Array]:
        q = np.column_stack([model.predict(states) for model in self.models_])
        return q, hash_rows(states, self._seed)
