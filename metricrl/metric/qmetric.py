"""QMetric: check the input, scale it, and hand it to a solver."""

import warnings
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from .. import objectives
from ..descent import Loss, Optimizer
from ..kernel import check_theta, prune
from ..optimizer import (
    entropy_problems,
    lagrangian,
    q_entropy,
    reachable,
    rescale,
    solve,
)
from ..problem import Block, Objective, Problem, gram_blocks, with_q_kernel
from ..regression.log import Log
from ..regression.scaling import robust_mean, standardize
from ..validation import (
    Array,
    Seed,
    all_or_nothing,
    check_choice,
    check_count,
    check_fit_states,
    check_positive,
    check_q,
)
from .base import LearnedMetric
from .choice import judge_projection, learn_metric
from .sparse import SparseSearch
from .targets import rebalance, sets_apart, warn_if_in_sequence

OBJECTIVES = ("neighbors", "entropy", "gap", "alignment")
#: The objectives that held-out rows judge, and the kinds of metric that each tries.
KINDS = {"neighbors": ("sparse", "slope"), "sparse": ("sparse",), "slope": ("slope",)}


class QMetric(LearnedMetric):
    r"""Learn a distance under which states with like Q-values are close.

    .. math:: d_\theta^2(x, x') = \sum_i \theta_i (x_i - x'_i)^2
              \qquad\text{or}\qquad d_A^2(x, x') = \lVert A (x - x') \rVert^2

    Only states that were logged under the same action are compared. Features and
    Q-values may be in any units.

    Parameters
    ----------
    objective : str or callable, default="neighbors"
        "neighbors" learns a "sparse" metric, which keeps a few features, and a
        "slope" metric, which grades them all. It keeps the fewest features that
        predict held-out Q as well as any, and gives the rest exactly 0. If nothing
        clearly beats the plain standardised distance, every feature stays.
        Name either to try it alone. "entropy" is the paper's Eq. 2:
        minimise :math:`S_\alpha(K \circ L)` subject to :math:`S_\alpha(K) = \eta`,
        both averaged over actions. "gap" and "alignment" compare K with L and need no
        constraint. So may a function of your own, ``(K, L) -> (loss, dloss/dK)``.
    alpha : float, default=1.01
        The order of the entropy. For "entropy" alone.
    eta : float or None, default=None
        The entropy of the states in nats; None is that of the Q-values. For
        "entropy" alone. An action with over 512 rows is cut into random blocks,
        and eta is then the mean entropy of a block.
    q_width : float, default=0.5
        The width of the Q kernel, :math:`L = \exp(-(q - q')^2 / 2\sigma^2)`, as
        :math:`\sigma` over the standard deviation of Q within actions.
        "neighbors", "sparse" and "slope" have no Q kernel.
    start : float, "ranked" or None, default=None
        Where an objective that compares K with L begins its descent. None gives the
        standardised features equal weights, as the paper does. "ranked" takes the
        sparse search's first ranking, and weighs each feature by one over the square
        of its rank; none is dropped. A number is every feature's weight in the
        caller's units, for "entropy" alone. A projection has its own start.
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
        ``ConvergenceWarning`` and the metric reached by then.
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
        What was found. "plain" means that nothing beat the plain metric, and comes
        with a warning. Objectives that compare K with L hold out no rows, so what
        they find is "unjudged".
    gain_ : float
        The share of the plain metric's held-out squared error that this one removes.
        Both are measured by regressions on two thirds of the rows, after outlying
        Q-values are pulled in. Where a few features explain most of Q, only 300 rows
        are used, and the plain metric would catch up on more. It is 0 for the plain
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
        "entropy" and "multiplier". The last describes the result; for the default,
        its loss is 1 - ``gain_``.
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
        eta: float | None = None,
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
            Each row's episode. Rows of one group never vouch for each other.
            Objectives that compare K with L take one row of each group at a time, so
            they need dozens of groups.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            states = check_fit_states(self, X)
            self._check_options(states.shape[1])
            Y = rebalance(check_q(y, len(states), every_action=actions is None))
            self.__dict__.pop("eta_", None)
            self.kind_, self.gain_, self.shared_ = "plain", 0.0, 0.0
            dtype = np.float32 if self._kinds else np.float64
            self.decision_importances_ = np.full(states.shape[1], np.nan)
            self._learn(states, Y, actions, groups, dtype)
        return self

    def fit_weights(
        self, X: ArrayLike, weights: ArrayLike, *, gain: float = np.nan
    ) -> Self:
        """Take weights that were found elsewhere, and learn only the features' scales.

        This is how :class:`FittedQ` makes its ``metric_``. ``kind_`` becomes "plain" if
        the weights are equal, and "slope" if not.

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
            self._check_options(states.shape[1])
            if self.n_components is not None:
                raise ValueError("fit_weights takes weights, so not n_components.")
            theta = check_theta(weights, states.shape[1], "weights")
            Z, scale = standardize(states)
            self._set_metric(theta, scale, robust_mean(states, Z, scale))
            self.__dict__.pop("eta_", None)
            self.kind_ = "slope" if len(set(theta[scale > 0])) > 1 else "plain"
            self.gain_, self.shared_ = gain, 0.0
            self.decision_importances_ = np.full(len(scale), np.nan)
            size = int(np.count_nonzero(self.theta_))
            self.history_ = [{"stage": "final", "loss": 1 - gain, "n_features": size}]
            self.n_iter_ = 1
        return self

    @property
    def _kinds(self) -> tuple[str, ...]:
        """The kinds of metric to try; none if the objective compares K with L."""
        return () if callable(self.objective) else KINDS.get(self.objective, ())

    def _check_options(self, d: int) -> None:
        if not callable(self.objective):
            check_choice(self.objective, "objective", KINDS | dict.fromkeys(OBJECTIVES))
        check_positive(self.alpha, "alpha")
        check_positive(self.q_width, "q_width")
        check_count(self.max_iter, "max_iter")
        options = {"eta": self.eta, "start": self.start, "multiplier": self.multiplier}
        if isinstance(self.start, str):
            check_choice(options.pop("start"), "start", ["ranked"])
        for name, value in options.items():
            if value is not None:
                check_positive(value, name)
        k = self.n_components
        if k is not None and check_count(k, "n_components") > d:
            raise ValueError(f"n_components={k} is more than n_features={d}.")
        if k is not None and (self.start or self.log_weights):
            raise ValueError("start and log_weights are for weights, not n_components.")
        given = any(options.values()) or self.log_weights or self.alpha != 1.01
        if given and self.objective != "entropy":
            warnings.warn(
                "alpha, eta, start, multiplier and log_weights belong to "
                f"objective='entropy', and {self.objective!r} ignores them.",
                stacklevel=3,
            )
        if self.start == "ranked" and self._kinds:
            warnings.warn(
                "start='ranked' is for objectives that compare K with L, and "
                f"{self.objective!r} ignores it.",
                stacklevel=3,
            )

    def _solve(
        self, log: Log, scale: Array, rng: np.random.Generator, optimizer: Optimizer
    ) -> Array:
        warn_if_in_sequence(log)
        varying = scale > 0
        start = np.full(varying.sum(), 1 / varying.sum())
        if self.n_components is not None:
            start = SparseSearch(log, rng, optimizer).projection(self.n_components)
        if not self._kinds:
            if self.start == "ranked":
                start = SparseSearch(log, rng, optimizer).by_rank()
            self.kind_, self.gain_ = "unjudged", np.nan
            blocks = gram_blocks(log.Z, log.Y, sets_apart(log, rng), self.q_width, rng)
            return self._match_kernels(blocks, start, scale[varying], optimizer)
        if self.n_components is None:
            choice = learn_metric(log, self._kinds, rng, optimizer)
            optimizer.note("final", 1 - choice.gain, choice.metric)
        else:
            choice = judge_projection(log, start, rng)
        self.kind_, found, self.gain_, self.shared_, decisive = choice
        self.decision_importances_[varying] = decisive
        self.decision_importances_[~varying] = 0
        if self.kind_ == "plain":
            outcome = (
                "This projection is no better" if self.n_components else "It keeps that"
            )
            warnings.warn(
                "QMetric found nothing that predicts held-out Q better than the plain "
                f"distance between standardised features. {outcome}.",
                stacklevel=4,
            )
        return found

    def _match_kernels(
        self, blocks: list[Block], start: Array, scale: Array, optimizer: Optimizer
    ) -> Array:
        """Solve Eq. 2, or minimise Eq. 3 or another loss that compares K with L."""
        loss: Loss
        if self.objective == "entropy":
            joint, marginal = entropy_problems(blocks, self.alpha)
            eta = self.eta or q_entropy(blocks, self.alpha)
            self.eta_ = eta = reachable(marginal, start, eta)
            weight = None if isinstance(self.start, str) else self.start
            start = weight * scale**2 if weight else rescale(marginal, start, eta)
            if self.multiplier is None:
                return solve(optimizer, joint, marginal, eta, start, self.log_weights)
            eq3 = partial(lagrangian, joint=joint, marginal=marginal, eta=eta)
            loss = partial(eq3, multiplier=self.multiplier)
        else:
            own = self.objective
            objective = own if callable(own) else getattr(objectives, own)
            loss = Problem(blocks, with_q_kernel(objective)).evaluate
        found = prune(optimizer.descend(loss, start, log=self.log_weights))
        optimizer.note("final", loss(found)[0], found)
        return found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
