"""The policy that we recommend: the regression of Q, under the metric."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ..metric.base import LearnedMetric, with_zeros
from ..metric.routing import Transformer, embed, last_step
from ..regression.log import Log
from ..regression.model import regress
from ..regression.nystrom import Setting
from ..regression.scaling import fences, per_unit, soften, standardize
from ..regression.support import Support, find_support
from ..regression.trend import Trend, find_trend
from ..regression.tuning import tune
from ..stats import find_wild
from ..validation import Array, Seed, check_table_size
from .explanation import ExplainedPolicy, Recalled
from .greedy import MetricPolicy, range_of, warn_if_far

POLICY_CENTRES = 1500  # of a large log; and the rows that a setting is first tuned on


class KernelPolicy(MetricPolicy, ExplainedPolicy):
    r"""Estimate Q by kernel ridge regression under a metric, and act greedily.

    .. math:: \hat Q(x, a) = b_a + \sum_c w_{ca} \exp\big(-(d(x, c) / \ell)^p\big)

    Each action's mean :math:`b_a` is shrunk towards that of all the actions. Where the
    log repeats its states, as a table does, :math:`\hat Q` then moves towards what that
    very state and action earned, as far as the repeats agree.

    The centres c are the logged states or, past about 5,000 of them, at most 1,500, so
    the cost is linear in the rows. The width :math:`\ell`, the power p (1 or 2), the
    ridge, and how much the actions share are chosen by the error on held-out rows:
    1,500 of them, and more while it is unclear that the state sways the decision.
    Outlying features are pulled in. Rewards never are, since Q is their mean; a fit
    warns if one row holds most of their variance.

    A metric can miss the gap between two close columns, and many faint effects. So a
    ridge regression for each action, on all the features, is added to :math:`\hat Q` if
    held-out rows clearly gain by it. Only then can a feature of weight 0 change Q.

    ``predict`` keeps to what the log has tried. A tree finds the regions of states in
    which the log clearly avoids an action, as under a mask, and it is not chosen there.

    The methods are those of :class:`NeighborPolicy`. ``partial_fit`` keeps the metric,
    the trend and those regions, but tunes and fits again on all the rows seen, so give
    it large batches. Rows times actions may be at most 500 million.

    Parameters
    ----------
    metric : transformer or None, default=None
        As in :class:`NeighborPolicy`, but None standardises the features.
    random_state : int, Generator, RandomState or None, default=None
        Draws the centres and the rows to tune on, breaks ties, and seeds a metric that
        has no seed of its own.

    Attributes
    ----------
    metric_ : transformer or None
        The fitted clone of `metric`.
    actions_ : ndarray of shape (n_actions,)
        The sorted labels of the actions.
    setting_ : dict
        The "ridge", "sharing" and "width" that were chosen, and whether the kernel is
        "smooth" (p = 2).
    trend_ : ndarray of shape (n_actions, d), or None
        The slopes of that ridge regression, if it was added: by each standardised
        feature, after any steps that come before a learned metric.
    """

    _support: Support | None = None  # unless the log chose alike everywhere
    _trend: Trend | None = None  # if held-out rows bore one out
    _detrended: Array  # each remembered Q-value, less that trend

    def __init__(
        self, metric: Transformer | None = None, *, random_state: Seed = None
    ) -> None:
        self.metric = metric
        self.random_state = random_state

    @property
    def trend_(self) -> Array | None:
        """The slopes of the linear trend, if there is one."""
        check_is_fitted(self)
        return None if self._trend is None else self._trend.slopes

    def _unweighted(self, X: ArrayLike, states: Array) -> Array:
        """Return the features as they are before a learned metric drops any."""
        metric: Any = self.metric_
        if isinstance(metric, Pipeline) and isinstance(metric[-1], LearnedMetric):
            return embed(metric[:-1], X, states) if len(metric) > 1 else states
        return states if isinstance(metric, LearnedMetric) else embed(metric, X, states)

    def _prepare(
        self, X: ArrayLike, q: Array, labels: Array, groups: Array | None
    ) -> None:
        check_table_size(len(q), "rows", len(np.unique(labels)), "actions")
        super()._prepare(X, q, labels, groups)
        self._groups = groups
        self._rows: tuple[Array, ...] = ()  # the features, the Q-values and the actions
        self._support = self._trend = None

    def _add(self, X: ArrayLike, states: Array, q: Array, labels: Array) -> None:
        """Fit the kernel. If there is a trend, fit the kernel to Q less that."""
        first, known = not self._rows, self.actions_
        self._remember(self._features(X, states), q, labels)
        all_features = self._unweighted(X, states)
        actions = self.actions_.searchsorted(labels)
        if first:
            self._learn_once(all_features, actions)
        else:
            self._extend(all_features, actions, np.isin(self.actions_, known))
        if self._trend is not None:
            linear = self._trend(all_features)[np.arange(len(q)), actions]
            self._detrended = np.append(self._detrended, q - linear)
            self._fit_kernel(self._detrended)
        elif not first:
            self._fit_kernel(self._earned)

    def _learn_once(self, all_features: Array, actions: Array) -> None:
        """Find the support, a first Q, and any trend in all the features, (n, d)."""
        rng = np.random.default_rng(self._seed)
        support = find_support(all_features, actions, self._groups, rng)
        self._support = support if len(support.counts) > 1 else None
        self._fit_kernel(self._earned)

        self._trend = self._find_trend(all_features)
        self._detrended = np.empty(0)

    def _find_trend(self, all_features: Array) -> Trend | None:
        log = self._log(self._earned)
        whole = log._replace(Z=all_features)
        rows = whole.originals()
        if len(rows) < len(log.Z):  # or a large log is copied in vain
            whole, log = whole.take(rows), log.take(rows)
        log = log._replace(groups=whole.held_together().groups)
        weights = getattr(last_step(self.metric_), "feature_importances_", np.ones(1))
        return find_trend(
            whole.Z,
            log,
            self._theta(log),
            Setting(**self.setting_),
            centres=POLICY_CENTRES,
            n_weights=int(np.count_nonzero(weights)) if np.ptp(weights) else 0,
            rng=np.random.default_rng(self._seed),
        )

    def _extend(self, all_features: Array, actions: Array, known: Array) -> None:
        """Count more rows in the support, and make room for actions not yet `known`."""
        if self._support is not None:
            counts = with_zeros(self._support.counts, known).astype(int)
            self._support = self._support._replace(counts=counts).add(
                all_features, actions
            )
        if self._trend is not None:
            slopes = with_zeros(self._trend.slopes.T, known).T
            self._trend = self._trend._replace(slopes=slopes)

    def _remember(self, features: Array, q: Array, labels: Array) -> None:
        if not self._rows:
            self._fences = fences(features)
            self._range = range_of(features)
        self._range = range_of(np.concatenate([self._range, range_of(features)]))
        rows = [soften(features, *self._fences), q.copy(), labels.copy()]
        if self._rows:
            if self._groups is not None:  # each new row is its own group
                new = self._groups.max() + 1 + np.arange(len(q))
                self._groups = np.concatenate([self._groups, new])
            rows = [np.concatenate(pair) for pair in zip(self._rows, rows, strict=True)]
        _, q, labels = self._rows = tuple(rows)
        self.actions_, actions = np.unique(labels, return_inverse=True)
        self._q_size = np.abs(q).max()
        _warn_if_wild(q, actions, self._labels)

    @property
    def _earned(self) -> Array:
        _, q, _ = self._rows
        return q

    def _log(self, y: Array) -> Log:
        """Return the remembered rows, with the targets y, (n,)."""
        Z, _, labels = self._rows
        return Log(Z, y[:, None], self.actions_.searchsorted(labels), self._groups)

    def _theta(self, log: Log) -> Array:
        """Return the weights that the features still need. A metric's have theirs."""
        if self.metric_ is not None:
            return np.ones(log.Z.shape[1])
        return per_unit(standardize(log.Z, np.float32)[1]) ** 2

    @np.errstate(under="ignore")
    def _fit_kernel(self, y: Array) -> None:
        """Tune the kernel regression to targets, (n,), and fit it."""
        log = self._log(y).without_copies()
        theta, rng = self._theta(log), np.random.default_rng(self._seed)
        setting = tune(log.held_together(), theta, POLICY_CENTRES, rng)
        self._q = regress(log, theta, setting, POLICY_CENTRES, self._seed)
        self.setting_ = setting._asdict()

    def _estimate(
        self, X: ArrayLike, states: Array, lower_bound: bool
    ) -> tuple[Array, Array]:
        Z = self._features(X, states)
        warn_if_far(Z, self._range)
        with np.errstate(under="ignore"):
            q = self._q(soften(Z, *self._fences), lower_bound)
        support = self._support if lower_bound else None
        if self._trend is not None or support is not None:
            all_features = self._unweighted(X, states)
        if self._trend is not None:
            q += self._trend(all_features)
        if support is not None:
            q = np.where(support(all_features), q, -np.inf)
        return q, self._keys(states, Z)

    def _recall(self, X: ArrayLike, states: Array) -> Recalled:
        logged, earned, actions = self._rows
        offsets = logged - soften(self._features(X, states), *self._fences)
        if self.metric_ is None:
            offsets *= per_unit(standardize(logged)[1])
        return Recalled(
            q=self.q_values(X)[0],
            offsets=offsets,
            actions=actions,
            earned=earned,
            rows=np.arange(len(logged)),
        )


def _warn_if_wild(q: Array, actions: Array, rows: Array | None) -> None:
    """Warn if one of many rewards scatters more than all the others together."""
    means = np.bincount(actions, q) / np.bincount(actions)
    if (wildest := find_wild(q - means[actions])) is not None:
        row = wildest if rows is None else rows[wildest]
        warnings.warn(
            f"The reward in row {row}, {q[wildest]:g}, holds most of the variance "
            "of y. Q is a mean, so it rests on that row. Remove it if it is a mistake.",
            stacklevel=5,
        )
