"""QMetric: check the input, and hand it to one of two algorithms."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ..kernel import check_theta
from ..problem import Objective
from ..regression.scaling import robust_mean, standardize
from ..validation import (
    Array,
    Seed,
    all_or_nothing,
    check_choice,
    check_count,
    check_fit_states,
    check_q,
)
from .base import Algorithm, Found, LearnedMetric, with_zeros
from .default import SEARCHED, Search
from .matching import MATCHED, Matching
from .targets import rebalance

OBJECTIVES = ("neighbors", *MATCHED)


class QMetric(LearnedMetric):
    r"""Learn a distance under which states with like Q-values are close.

    .. math:: d_\theta^2(x, x') = \sum_i \theta_i (x_i - x'_i)^2
              \qquad\text{or}\qquad d_A^2(x, x') = \lVert A (x - x') \rVert^2

    Only states that were logged under the same action are compared. Features and
    Q-values may be in any units.

    Parameters
    ----------
    objective : str or callable, default="neighbors"
        "neighbors", or its alias "sparse", follows the gradient of
        :func:`~metricrl.objectives.agreement` along a path of ever fewer features, and
        stops where held-out Q is predicted best. A feature that held-out rows can do
        without gets exactly 0. "slope" weighs features by the slopes of a fitted Q,
        and is judged alike. "entropy" is the paper's Eq. 2:
        minimise :math:`S_\alpha(K \circ L)` subject to :math:`S_\alpha(K) = \eta`,
        both averaged over actions. "gap" and "alignment" compare K with L and need no
        constraint. So may a function of your own, ``(K, L) -> (loss, dloss/dK)``,
        whose loss may be in any units.
    alpha : float, default=1.01
        The order of the entropy. For "entropy" alone.
    eta : float, list of float, "paper" or None, default=None
        The entropy of the states in nats, for "entropy" alone. "paper" is that of the
        Q-values. Held-out rows choose from a list, and take the last of those that do
        equally well. None tries the paper's, and 2 nats more. An action with over 512
        rows is cut into random blocks, and eta is then the mean entropy of a block.
    q_width : float, default=0.5
        The width of the Q kernel, :math:`L = \exp(-(q - q')^2 / 2\sigma^2)`, as
        :math:`\sigma` over the standard deviation of Q within actions.
        "neighbors", "sparse" and "slope" do not use it.
    start : float, "equal", "ranked" or None, default=None
        Where an objective that compares K with L begins its descent; the paper does not
        say. "equal" weighs the standardised features alike. "ranked" weighs each by one
        over the square of its rank along the default's path; none is dropped. None is
        "equal", but for "entropy". There it is "ranked", unless an equal start and the
        paper's eta do as well on held-out rows. A number is every feature's weight in
        the caller's units, for "entropy" alone. A projection has its own start.
    multiplier : float or None, default=None
        Minimise Eq. 3 at this fixed :math:`\lambda`, in place of solving Eq. 2. For
        "entropy" alone.
    log_weights : bool, default=False
        Search over the paper's :math:`\theta = 10^w`, in place of :math:`\theta = u^2`.
        For "entropy" alone, with no projection.
    n_components : int or None, default=None
        Learn a projection A with this many rows, in place of one weight a feature.
    max_iter : int, default=500
        The most iterations of any one descent. Running out gives a
        ``ConvergenceWarning`` and the metric reached by then. The search for weights
        has a fixed number of rounds, and ignores this.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator, RandomState or None, default=None
        Deals the rows into blocks and folds.

    Attributes
    ----------
    theta_ : ndarray of shape (d,)
        Weights in the caller's units; negligible ones are exactly 0. For a
        projection, the diagonal of :math:`A^\top A`.
    components_ : ndarray of shape (n_components, d)
        The projection A in the caller's units, if one was asked for.
    feature_importances_ : ndarray of shape (d,)
        The weights of the standardised features, scaled to sum to 1.
    decision_importances_ : ndarray of shape (d,)
        Which features change the decision: each one's share of the mean squared slopes
        of the differences between actions. A feature that moves all actions alike has
        next to none. It is 0 with one action, and NaN where no Q was fitted to the
        features: for a projection, an "unjudged" metric, and given weights.
    kind_ : {"sparse", "slope", "projection", "plain", "unjudged"}
        What was found. "sparse" has dropped features. "slope" grades them all, or came
        from that objective. "plain" is equal weights, and comes with a warning if no
        feature predicts Q at all. Objectives that compare K with L are not measured
        against the plain metric, so what they find is "unjudged".
    gain_ : float
        The share of the plain metric's held-out squared error that this one removes.
        Small regressions measure both, where the path's error is least, so it is a
        little optimistic. A long log is judged on a sample if that gives a clear
        answer, and on all of its rows the gain may be smaller. It is 0 for the plain
        metric, and NaN if "unjudged".
    shared_ : float
        The share of the variance of Q that the state explains whatever the action.
        It is 0 with one action, and where it was not measured.
    mean_, scale_ : ndarray of shape (d,)
        The centre and the spread of each feature; a constant one has spread 0.
    eta_ : float
        The entropy that the fit was held to. For "entropy" alone.
    history_ : list of dict
        For each iteration its "stage", "loss" and "n_features"; for "entropy" also
        "entropy" and "multiplier". The last describes the result. For the default,
        a row is a stop on the path, and its loss is the held-out error as a share of
        the plain metric's; the last is 1 - ``gain_``.
    n_iter_ : int
        The length of ``history_``.
    n_features_in_ : int
        The number of features, d.
    feature_names_in_ : ndarray of shape (d,)
        The column names, if X had them.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 20))
    >>> np.flatnonzero(QMetric(random_state=0).fit(X, X[:, 3] * X[:, 7]).theta_)
    array([3, 7])
    """

    def __init__(
        self,
        objective: str | Objective = "neighbors",
        *,
        alpha: float = 1.01,
        eta: float | Sequence[float] | str | None = None,
        q_width: float = 0.5,
        start: float | str | None = None,
        multiplier: float | None = None,
        log_weights: bool = False,
        n_components: int | None = None,
        max_iter: int = 500,
        verbose: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.objective = objective
        self.alpha = alpha
        self.eta = eta
        self.q_width = q_width
        self.start = start
        self.multiplier = multiplier
        self.log_weights = log_weights
        self.n_components = n_components
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        actions: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the metric. If this fails, an earlier fit is left as it was.

        Parameters
        ----------
        X : array-like of shape (n, d)
            States, at most 500 million cells. Past 100,000 rows it takes a sample.
        y : array-like of shape (n,) or (n, n_actions)
            The Q-value of the action taken in each state; or, with no `actions`, the
            Q-values of every action.
        actions : array-like of shape (n,), optional
            Discrete labels of the actions taken. None means one action.
        groups : array-like of shape (n,), optional
            Each row's episode. A group is held out whole, to prevent leakage.
            Objectives that compare K with L take one row of each group at a time, so
            they need dozens of groups.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            states = check_fit_states(self, X)
            algorithm = self._algorithm(states.shape[1])
            Y = rebalance(check_q(y, len(states), every_action=actions is None))
            self._report(self._learn(algorithm, states, Y, actions, groups))
        return self

    def fit_weights(
        self, X: ArrayLike, weights: ArrayLike, *, gain: float = np.nan
    ) -> Self:
        """Take weights that were found elsewhere, and learn only the features' scales.

        ``kind_`` becomes "plain" if the weights are equal, and "slope" if not.

        Parameters
        ----------
        X : array-like of shape (n, d)
            States.
        weights : array-like of shape (d,)
            Of the standardised features. None is negative.
        gain : float, default=nan
            Becomes ``gain_``.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            states = check_fit_states(self, X)
            self._algorithm(states.shape[1])
            if self.n_components is not None:
                raise ValueError("fit_weights takes weights, so not n_components.")
            theta = check_theta(weights, states.shape[1], "weights")
            Z, scale = standardize(states)
            self._set_metric(theta, scale, robust_mean(states, Z, scale))
            kind = "slope" if len(set(theta[scale > 0])) > 1 else "plain"
            self._report(Found(theta, kind, gain))
            size = int(np.count_nonzero(self.theta_))
            self.history_ = [{"stage": "final", "loss": 1 - gain, "n_features": size}]
            self.n_iter_ = 1
        return self

    def _algorithm(self, d: int) -> Algorithm:
        """Check the options against d features, and return the algorithm they name."""
        if not callable(self.objective):
            check_choice(self.objective, "objective", SEARCHED + MATCHED)
        check_count(self.max_iter, "max_iter")
        k = self.n_components
        if k is not None and check_count(k, "n_components") > d:
            raise ValueError(f"n_components={k} is more than n_features={d}.")
        matching = Matching(
            objective=self.objective,
            alpha=self.alpha,
            eta=self.eta,
            q_width=self.q_width,
            start=self.start,
            multiplier=self.multiplier,
            log_weights=self.log_weights,
            n_components=k,
        )
        matching.check()
        matching.warn_of_unused()
        if self.objective in SEARCHED:
            return Search(objective=str(self.objective), n_components=k)
        return matching

    def _report(self, found: Found) -> None:
        """Set the attributes that describe a metric."""
        self.kind_, self.gain_, self.shared_ = found.kind, found.gain, found.shared
        self.decision_importances_ = np.full(len(self.scale_), np.nan)
        if found.decision_importances is not None:
            varying = self.scale_ > 0
            self.decision_importances_ = with_zeros(found.decision_importances, varying)
        self.__dict__.pop("eta_", None)
        if found.eta is not None:
            self.eta_ = found.eta

    def _halfway_to(self, weights: Array) -> Self:
        moved = super()._halfway_to(weights)
        if self.kind_ == "sparse" and moved.theta_[self.scale_ > 0].all():
            moved.kind_ = "slope"
        return moved

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
