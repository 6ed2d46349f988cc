"""A round's metric: proposed by the slopes of the last Q, judged by held-out steps."""

from typing import NamedTuple, TypeGuard

import numpy as np

from ..metric import QMetric
from ..metric.choice import choose, gain_over
from ..metric.routing import Transformer, embed, fit_metric, seeded_clone
from ..metric.scoring import score
from ..policy.base import range_of
from ..regression.log import Log
from ..regression.nystrom import Setting
from ..regression.scaling import per_unit, standardize
from ..regression.slopes import shares_of
from ..regression.tuning import FOLDS, Folds
from ..storage import stored
from ..validation import Array, draw_seed
from .log import Transitions

POWERS = (0.25, 0.5, 0.75)  # of the slopes' shares, each tried as weights
FLOOR = 0.01  # the weight that all features share, so that a faint one can return
CREDIT = 0.5  # of its own share: what a feature passes on to those that move it
CAUSES = 256  # the heaviest features, among which those are sought: it costs their cube
SAMPLE = 2000  # steps that give the scales and the causes, or that fit another metric
TRIAL_STEPS, TRIAL_CENTRES = 9000, 300  # the size of the fits that judge
STRETCH = 100  # steps that stay in one fold, since neighbours share their targets

# Targets are made from Q, so they flatter a fit that follows Q's own errors. Each round
# therefore starts from a smooth fit, and leaves it only for a clear saving in error.
USUAL, SAVING = Setting(ridge=0.3, sharing=5.0, width=2.0), 0.03
TUNED = ["ridge", "width"]


@stored("view")
class View(NamedTuple):
    """How Q sees a state in one round."""

    metric: Transformer | None  #: Fitted; the agent's `metric_`.
    transformer: Transformer | None  #: The same, unless it is mere weights.
    scale: Array  #: Of each feature after the transformer, shape (d,).
    theta: Array  #: Their weights, in their own units, shape (d,).
    setting: Setting


def view_by_slopes(
    data: Transitions,
    targets: Array,
    metric: QMetric | None,
    shares: Array | None,
    final: bool,
    rng: np.random.Generator,
) -> View:
    """Weigh the features by the last Q's `shares` of slope, (d,), if that helps.

    With no metric, or no shares as yet, the standardised features weigh alike.
    """
    steps = rng.permutation(len(targets))[:TRIAL_STEPS]
    few = steps[:SAMPLE]
    # The extremes give a scale to a feature that never changes in the sample.
    sample = np.vstack([data.states[data.before[few]], range_of(data.states)])
    scale = standardize(sample)[1]
    Z = data.states[data.before[steps]] * per_unit(scale)
    folds = folds_of_steps(Z, steps, data, targets, FOLDS if final else 1, rng)

    best = plain = score("plain", 1.0 * (scale > 0), USUAL, folds)
    if metric is not None and shares is not None:
        following = data.states[data.after[few]] * per_unit(scale)
        shares = with_causes(shares, Z[:SAMPLE], following, data.actions[few])
        scored = [score("slope", w, USUAL, folds) for w in proposals(shares, scale > 0)]
        if final:  # only now may a feature get 0, for it could never return
            best = choose(plain, scored, folds)
        else:
            best = min(plain, *scored, key=lambda candidate: candidate.error)
    setting = folds.descend(best.theta, USUAL, TUNED, SAVING)[0]

    if metric is not None:
        metric = seeded_clone(metric, draw_seed(rng))
        metric.fit_weights(sample, best.theta, gain=gain_over(plain, best))
    return View(metric, None, scale, best.theta * per_unit(scale) ** 2, setting)


def view_by_transformer(
    data: Transitions,
    targets: Array,
    metric: Transformer,
    fitted: Transformer | None,
    rng: np.random.Generator,
) -> View:
    """See states through any other metric: as already `fitted`, or fitted now."""
    steps = rng.permutation(len(targets))[:TRIAL_STEPS]
    if fitted is None:
        few = steps[:SAMPLE]
        X, following = data.states[[data.before[few], data.after[few]]].astype(float)
        about = {"actions": data.actions[few], "next_states": following}
        about["groups"] = stretch_of(few, len(targets))
        fitted = fit_metric(metric, X, targets[few], draw_seed(rng), **about)
    X = data.states[data.before[steps]]
    Z = embed(fitted, X, X)
    folds, ones = folds_of_steps(Z, steps, data, targets, 1, rng), np.ones(Z.shape[1])
    return View(
        fitted, fitted, ones, ones, folds.descend(ones, USUAL, TUNED, SAVING)[0]
    )


def stretch_of(steps: Array, n: int) -> Array:
    """Number the stretch that holds each of some steps, in a log of n."""
    return steps // np.clip(n // 30, 1, STRETCH)


def folds_of_steps(
    Z: Array,
    steps: Array,
    data: Transitions,
    targets: Array,
    count: int,
    rng: np.random.Generator,
) -> Folds:
    """Cut some steps, whose states are Z, into folds that keep stretches whole."""
    groups = stretch_of(steps, len(targets))
    log = Log(Z, targets[steps, None], data.actions[steps], groups)
    return Folds(log, TRIAL_CENTRES, rng, count)


def takes_slopes(metric: Transformer | None) -> TypeGuard[QMetric]:
    """Say whether a metric asks for weights by slope, which Q itself can give.

    The default does too: in control, slopes stand in for its costly sparse search.
    """
    weights = isinstance(metric, QMetric) and metric.n_components is None
    return weights and getattr(metric, "objective", None) in ("neighbors", "slope")


def proposals(shares: Array, varying: Array) -> list[Array]:
    """Return weights, (d,), for the features that vary: their shares to each power."""
    return [
        shares_of(shares**p * varying) + FLOOR * shares_of(1.0 * varying)
        for p in POWERS
    ]


def with_causes(shares: Array, Z: Array, following: Array, actions: Array) -> Array:
    """Add to the shares, (d,), what each feature is owed for moving them.

    Each increment, from standardised states Z, (n, d), to those `following`, is
    regressed on the state and the action, (n,). A feature that explains the part f of
    an increment is owed f squared of that share, so chance fits earn next to nothing.
    """
    top = np.argsort(-shares)[:CAUSES]
    Z, increments = Z[:, top], following[:, top] - Z[:, top]
    inputs = np.column_stack(
        [Z - Z.mean(axis=0), actions[:, None] == np.unique(actions)]
    )
    # A little ridge makes twins share their credit.
    gram = inputs.T @ inputs + 0.01 * len(Z) * np.eye(inputs.shape[1])
    moments = inputs.T @ (increments - increments.mean(axis=0))
    parts = np.linalg.solve(gram, moments)[: len(top)] ** 2
    whole = np.maximum(parts.sum(axis=0), increments.var(axis=0))
    owed = np.zeros(len(shares))
    owed[top] = (parts * per_unit(whole)) ** 2 @ shares[top]
    return shares + CREDIT * owed
