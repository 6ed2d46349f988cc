"""Fitted Q evaluation (Le, Voloshin and Yue, 2019): Q of a given policy, from a log."""

import warnings
from typing import NamedTuple

import numpy as np

from ..data.decisions import Decisions
from ..data.returns import lambda_returns, return_bounds, returns_to_go
from ..metric import QMetric
from ..regression.log import Log
from ..regression.model import Regression
from ..regression.nystrom import Setting
from ..threads import FILTERS, one_thread
from ..validation import Array
from .crossfit import most_telling
from .robust import gains

EVALUATION_CENTRES = 300
METRIC_STEPS = 5000  # steps from which the metric is learned
SWEEPS = 400  # at most
SETTLED = 2e-4  # the mean change in a sweep, as a share of the targets' spread
DRAWS = 6  # of the wild bootstrap
# Not tuned: targets that are made from Q favour a fit that follows Q's own errors.
SETTING = Setting(ridge=0.3, sharing=5.0)


class Fit(NamedTuple):
    """A policy's Q along a log. Each field has shape (n,)."""

    targets: Array
    theirs: Array  #: Q of the logged action.
    ours: Array  #: Q of the policy's action.

    def gains(self, weights: Array) -> Array:
        """Return the policy's gain at each step, given its importance weights."""
        return gains(self.targets, self.theirs, self.ours, weights)


class Evaluator:
    """Fit Q of one policy after another, on a log whose states are encoded as Z."""

    def __init__(
        self, Z: Array, log: Decisions, groups: Array, gamma: float, seed: int
    ) -> None:
        self.log = log
        self.discounts = gamma * ~log.ends
        self.bounds = return_bounds(log, gamma)
        self.returns = returns_to_go(log.rewards, self.discounts)
        rng = np.random.default_rng(seed)
        self.signs = rng.choice([-1.0, 1.0], (DRAWS, len(Z)))
        Z = most_telling(Z, self.returns)
        with one_thread():
            self.regression = Regression(
                Log(Z, self.returns[:, None], log.actions),
                _weights(Z, log._replace(groups=groups), self.returns, seed),
                SETTING,
                n_actions=len(log.labels),
                centres=EVALUATION_CENTRES,
                rng=rng,
                many_fits=True,
            )

    def fit(self, chosen: Array) -> Fit:
        """Return Q of the policy that takes the `chosen` actions, (n,)."""
        return self._settle(chosen, self.log.rewards, self.bounds)

    def errors(self, chosen: Array, fit: Fit) -> list[Fit]:
        """Draw errors that noise could have put in a policy's `fit`.

        This is the wild bootstrap. Q is linear in the rewards, so an error is the Q of
        a task that pays Bellman's residuals, with random signs. It is large where
        the policy dwells in states for which few of the log's steps speak.
        """
        following = np.roll(fit.ours.clip(*self.bounds), -1)
        residuals = self.log.rewards + self.discounts * following - fit.theirs
        widest = np.ptp(self.bounds) * np.array([-1, 1])
        return [self._settle(chosen, sign * residuals, widest) for sign in self.signs]

    def _settle(self, chosen: Array, rewards: Array, bounds: Array) -> Fit:
        r"""Repeat :math:`Q(x, a) \leftarrow r + \gamma\, Q(x', \pi(x'))`.

        A target follows the log's own rewards for as long as the policy agrees with it.
        """
        logged, steps = self.log.actions, np.arange(len(chosen))
        traces = np.roll(chosen == logged, -1)
        asked = chosen % len(self.log.labels)  # any will do for one never logged
        targets = returns_to_go(rewards, self.discounts)
        with one_thread():
            for _ in range(SWEEPS):
                _, q = self.regression.fit(targets)
                before = targets
                following = np.roll(q[steps, asked].clip(*bounds), -1)
                targets = lambda_returns(rewards, self.discounts, following, traces)
                if np.abs(targets - before).mean() <= SETTLED * targets.std():
                    break
        return Fit(targets=targets, theirs=q[steps, logged], ours=q[steps, asked])


def _weights(Z: Array, log: Decisions, returns: Array, seed: int) -> Array:
    """Return a metric's weights, (d,), for the rewards and the returns together.

    Rewards are far less noisy than returns, and show features that returns hide.
    """
    few = np.random.default_rng(seed).permutation(len(Z))[:METRIC_STEPS]
    about = {"actions": log.actions[few], "groups": np.asarray(log.groups)[few]}
    with FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
        metrics = [
            QMetric(random_state=seed).fit(Z[few], y[few], **about)
            for y in (log.rewards, returns)
        ]
    # One that found nothing would only add the noise back.
    learned = [metric for metric in metrics if metric.kind_ != "plain"] or metrics
    return np.sum([metric.feature_importances_ for metric in learned], axis=0)
