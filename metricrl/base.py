"""What every learned metric does once it has weights."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .optimizer import weights_of
from .validation import Array, check_new_states


class LearnedMetric(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A transformer after which Euclidean distance is the learned distance."""

    __metadata_request__fit = {"actions": True}

    def transform(self, X: ArrayLike) -> Array:
        r"""Map states to :math:`\sqrt\theta \circ x`, or to :math:`Ax` if projecting.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d), or (n, k) for a projection
        """
        states = check_new_states(self, X)
        if hasattr(self, "components_"):
            return states @ self.components_.T
        return states * np.sqrt(self.theta_)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the output: as the input, or "qmetric0", ... for a projection."""
        check_is_fitted(self)
        names = super().get_feature_names_out(input_features)
        if not hasattr(self, "components_"):
            return names
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(len(self.components_))], object)

    def _set_metric(self, metric: Array, scale: Array) -> None:
        """Store a metric of standardised features in the caller's units."""
        per_unit = np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)
        weights = weights_of(metric) * (scale > 0)
        self.theta_ = weights * per_unit**2
        self.feature_importances_ = weights / (weights.sum() or 1)
        vars(self).pop("components_", None)
        if metric.ndim == 2:
            self.components_ = metric * per_unit
