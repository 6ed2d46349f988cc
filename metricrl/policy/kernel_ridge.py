"""The policy that we recommend: the regression of Q, under the metric."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ..metric.base import with_zeros
from ..metric.pipelines import steps_of
from ..metric.routing import Transformer, fit_features, weighted
from ..regression.log import Log
from ..regression.model import KernelQ, regress
from ..regression.scaling import fences, per_unit, soften, standardize
from ..regression.support import Support, find_support
from ..regression.trend import Trend, find_trend
from ..regression.tuning import tune
from ..stats import find_wild
from ..validation import Array, Seed, all_or_nothing, check_table_size, draw_seed
from .explanation import ExplainedPolicy, Recalled
from .greedy import Seen, range_of, warn_if_far
from .memory import DecisionPolicy
from .seen import fingerprints

POLICY_CENTRES = 1500  # of a large log; and the rows that a setting is first tuned on


class KernelPolicy(DecisionPolicy, ExplainedPolicy):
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
    ridge regression for each action, on the features whose slopes are sure, is added to
    :math:`\hat Q` if held-out rows clearly gain by it. Only then can a feature of
    weight 0 change Q.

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
        feature, after any steps that come before a learned metric. The others' are 0.
    """

    _support: Support | None = None  # unless the log chose alike everywhere
    _trend: Trend | None = None  # if held-out rows bore one out
    _centres: int | None = None  # in place of POLICY_CENTRES, for a quicker fit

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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        actions: ArrayLike,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from a log, as :meth:`NeighborPolicy.fit` does."""
        with all_or_nothing(self):
            log = self._read(X, y, actions, groups)
            check_table_size(len(log.actions), "rows", len(log.labels), "actions")
            seed = draw_seed(self.random_state)

            # 1. The metric, and the states under it.
            metric, features = fit_features(self.metric, X, log, seed)
            Z = weighted(metric, features)
            limits = fences(Z)
            rows = Log(
                soften(Z, *limits), log.rewards[:, None], log.actions, log.groups
            )

            # 2. Two things that see every feature: the support, and a linear trend.
            rng, centres = np.random.default_rng(seed), self._centres or POLICY_CENTRES
            support = find_support(features, log.actions, log.groups, rng)
            trend = _find_trend(features, rows, metric, centres, seed)
            left = log.rewards - along(trend, features, log.actions)

            # 3. The kernel regression of what the trend leaves.
            rest = rows._replace(Y=left[:, None])
            q, setting = _fit_kernel(rest, metric, centres, seed)

            self.metric_, self.actions_, self.setting_ = metric, log.labels, setting
            self._q, self._trend, self._detrended = q, trend, left
            self._support = support if len(support.counts) > 1 else None
            self._fences, self._range = limits, range_of(Z)
            self._rows = rows.Z, log.rewards.copy(), log.taken
            self._groups, self._seed = log.groups, seed
            self._q_size = np.abs(log.rewards).max()
            self._seen = fingerprints(X, log.rewards)
            self._note_rows(X)
            _warn_if_wild(log.rewards, log.actions, self._labels)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, *, actions: ArrayLike) -> Self:
        """Add rows. Keep the metric, the trend and the regions, and fit Q again."""
        if not hasattr(self, "actions_"):
            return self.fit(X, y, actions=actions)
        log = self._read_more(X, y, actions)
        with all_or_nothing(self):
            features, new = log.states, weighted(self.metric_, log.states)
            added = soften(new, *self._fences), log.rewards, log.taken
            Z, earned, taken = map(np.concatenate, zip(self._rows, added, strict=True))
            labels, codes = np.unique(taken, return_inverse=True)
            known, latest = np.isin(labels, self.actions_), codes[-len(new) :]

            support, trend, groups = self._support, self._trend, self._groups
            if support is not None:
                counts = with_zeros(support.counts, known).astype(int)
                support = support._replace(counts=counts).add(features, latest)
            left = earned
            if trend is not None:
                trend = trend._replace(slopes=with_zeros(trend.slopes.T, known).T)
                more = log.rewards - along(trend, features, latest)
                left = np.append(self._detrended, more)
            if groups is not None:  # each new row is its own group
                groups = np.append(groups, groups.max() + 1 + np.arange(len(new)))
            rows = Log(Z, left[:, None], codes, groups)

            fitted = _fit_kernel(rows, self.metric_, POLICY_CENTRES, self._seed)
            self._q, self.setting_ = fitted
            self._support, self._trend, self._detrended = support, trend, left
            self._range = range_of(np.concatenate([self._range, new]))
            self._rows, self._groups, self.actions_ = (Z, earned, taken), groups, labels
            self._q_size = np.abs(earned).max()
            self._seen = np.append(self._seen, fingerprints(X, log.rewards))
            self._note_rows(X, more=True)
            _warn_if_wild(earned, codes, self._labels)
        return self

    def _estimate(self, seen: Seen, lower_bound: bool) -> Array:
        Z = weighted(self.metric_, seen.features)
        warn_if_far(Z, self._range)
        with np.errstate(under="ignore"):
            q = self._q(soften(Z, *self._fences), lower_bound)
        if self._trend is not None:
            q += self._trend(seen.features)
        if lower_bound and self._support is not None:
            q = np.where(self._support(seen.features), q, -np.inf)
        return q

    def _recall(self, seen: Seen) -> Recalled:
        logged, earned, actions = self._rows
        offsets = logged - soften(weighted(self.metric_, seen.features), *self._fences)
        if self.metric_ is None:
            offsets *= per_unit(standardize(logged)[1])
        (q,) = self._estimate(seen, lower_bound=False)
        return Recalled(q, offsets, actions, earned, rows=np.arange(len(logged)))


def along(trend: Trend | None, features: Array, actions: Array) -> Array | float:
    """Return what any trend adds to Q, (n,), at some states and their actions."""
    return 0.0 if trend is None else trend(features)[np.arange(len(actions)), actions]


def _find_trend(
    features: Array, log: Log, metric: Transformer | None, centres: int, seed: int
) -> Trend | None:
    whole = log._replace(Z=features)
    rows = whole.originals()
    groups = np.asarray(whole.held_together().groups)
    if log.groups is None:  # copies that are held together would make any slope sure
        pairs = groups * (log.actions.max() + 1) + log.actions
        rows = rows[np.sort(np.unique_all(pairs[rows]).indices)]
    log = log._replace(groups=groups)
    if len(rows) < len(log.Z):  # or a large log is copied in vain
        whole, log = whole.take(rows), log.take(rows)
    last = [metric, *steps_of(metric)][-1]
    weights = getattr(last, "feature_importances_", np.ones(1))
    return find_trend(
        whole.Z,
        log,
        _theta(log, metric),
        centres=centres,
        n_weights=int(np.count_nonzero(weights)) if np.ptp(weights) else 0,
        rng=np.random.default_rng(seed),
    )


def _theta(log: Log, metric: Transformer | None) -> Array:
    """Return the weights that the features still need. A metric's have theirs."""
    if metric is not None:
        return np.ones(log.Z.shape[1])
    return per_unit(standardize(log.Z, np.float32)[1]) ** 2


@np.errstate(under="ignore")
def _fit_kernel(
    log: Log, metric: Transformer | None, centres: int, seed: int
) -> tuple[KernelQ, dict[str, Any]]:
    """Tune the kernel regression to a log, and return its fit and its setting."""
    log = log.without_copies()
    theta, rng = _theta(log, metric), np.random.default_rng(seed)
    setting = tune(log.held_together(), theta, centres, rng)
    return regress(log, theta, setting, centres, seed), setting._asdict()


def _warn_if_wild(q: Array, actions: Array, rows: Array | None) -> None:
    """Warn if one of many rewards scatters more than all the others together."""
    if (wildest := find_wild(q, actions)) is not None:
        row = wildest if rows is None else rows[wildest]
        warnings.warn(
            f"The reward in row {row}, {q[wildest]:g}, holds most of the variance "
            "of y. Q is a mean, so it rests on that row. Remove it if it is a mistake.",
            stacklevel=3,
        )
