"""Focus: play at random, and hide the features that move on their own.

1. `play_at_random` logs some steps.
2. `weighed` marks the features that the metric of rewards, or of returns, weighs.
3. `own_motion` takes from each feature what the actions and the clock explain. Those
   two move a distractor and a real feature alike, and so prove no link. A feature
   with little motion left is kept.
4. `grow` keeps whatever is linked to a kept feature, or to what the kept features
   leave unexplained, until nothing more is.
"""

import textwrap
import warnings
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain, product
from math import ceil
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import ArrayLike
from scipy.fft import fft, rfft
from scipy.linalg import orth
from scipy.ndimage import median, uniform_filter1d
from scipy.special import ndtri
from scipy.stats import rankdata
from tqdm import tqdm

from ..data.returns import returns_to_go
from ..metric import QMetric
from ..regression.nystrom import Basis, at_width
from ..regression.scaling import per_unit, standardize
from ..threads import FILTERS, one_thread
from ..validation import Array, Seed, check_count, draw_seed
from .exploration import check_reward
from .spaces import _flattens, check_finite, check_one_env, feature_names, flatten

GAMMA = 0.9  # the discount of a return
BLOCK = 53  # steps in a row: a prime, so that it keeps step with few time limits
GAP = 13  # steps at a block's end, whose returns share their noise with the next
AGREED = 0.25  # the share of the metric's weight that the halves must have in common
LIGHT = 0.1  # of the heaviest weight: a lighter feature must be kept by its links
SURE = 5.0  # standard errors of a correlation that links two series
RIVAL = 0.9  # of the surest cause's z-score: a less sure one waits for the next round
FEWEST_CHANGES = 200  # of the reward: fewer can hide a cause that doubles its odds
FEWEST_MOVES = 400  # of a feature: fewer cannot show that it moves on its own
STEERED = 2.0  # surprises: a larger push puts a feature in the agent's hands
ROUNDING = 1e-6  # of a feature's size: a smaller surprise is a float32's error
INPUTS, CENTRES = 200, 300  # the most features, and kernels, that a regression takes
MAX_WIDTH, MAX_CELLS = 5000, 40_000_000  # entries of one step, and of all the steps
LONG = 2_000_000  # cells, from which the progress bar shows outside a terminal too

#: Why a feature is kept or hidden, and how the report says so.
REASONS = {
    "weighed": "The metric of rewards or returns weighs",
    "steered": "The actions steer",
    "linked": "These move with a kept feature",
    "cause": "These bear on what the others leave unexplained",
    "unjudged": "Random play showed too little to judge",
    "given": "The support that was given keeps",
    "hidden": "Hidden",
}
KEPT = "weighed", "cause", "steered", "linked", "unjudged"  # the surest come first


class Play(NamedTuple):
    """The n steps of random play, in order."""

    states: Array  #: Shape (n, d).
    actions: Array  #: Flattened, so that a discrete one is one-hot: shape (n, q).
    rewards: Array
    following: Array  #: The states that they led to, shape (n, d).
    terminated: Array
    last: Array  #: True where an episode ended, for any reason.

    @property
    def discrete(self) -> bool:
        """Whether each action is one of q choices."""
        ones = np.count_nonzero(self.actions, axis=1) == 1
        return bool(ones.all() and (self.actions.max(axis=1) == 1).all())

    @property
    def choices(self) -> Array:
        """The number of each action, (n,), or 0 if they are not discrete."""
        return self.actions.argmax(axis=1) * self.discrete

    @property
    def codes(self) -> Array:
        """The actions, with the squares of continuous ones: shape (n, q) or (n, 2q)."""
        A = standardize(self.actions)[0]
        return A if self.discrete else np.c_[A, standardize(A**2)[0]]

    @property
    def ages(self) -> Array:
        """The clock: how many steps each episode had taken before, shape (n,)."""
        step = np.arange(len(self.last))
        return step - np.maximum.accumulate(step * np.roll(self.last, 1))

    @property
    def surplus(self) -> Array:
        """Each reward less its choice's median, and less what termination forgoes."""
        usual = median(self.rewards, self.choices, self.choices)
        forgone = np.median(self.rewards) * GAMMA / (1 - GAMMA)
        return self.rewards - usual - self.terminated * forgone

    def changes(self, M: Array) -> Array:
        """Return the change of M, (n, k), to the next step of each episode."""
        return (np.roll(M, -1, axis=0) - M) * ~self.last[:, None]

    def returns(self, rewards: Array) -> Array:
        """Return the discounted sum of `rewards`, (n,), to the end of each episode."""
        return returns_to_go(rewards, GAMMA * ~self.last)


def play_at_random(
    env: gymnasium.Env, steps: Iterable[int], rng: np.random.Generator
) -> Play:
    """Take a random action for each of `steps`, and reset when an episode ends."""
    space, actions = env.observation_space, deepcopy(env.action_space)
    actions.seed(draw_seed(rng))

    def read(observation: Any) -> Array:
        return flatten(space, observation).astype(float)  # a copy, of a buffer too

    rows, state = [], check_finite(read(env.reset(seed=draw_seed(rng))[0]))
    for _ in steps:
        action = actions.sample()
        code = np.array(spaces.flatten(actions, action), float)
        seen, paid, terminated, truncated, _ = env.step(action)
        reward, following = check_reward(paid), read(seen)
        if terminated and not np.isfinite(following).all():  # no learner uses it
            following = state
        last = bool(terminated or truncated)
        rows.append((state, code, reward, following, bool(terminated), last))
        state = check_finite(following)
        if last:
            state = check_finite(read(env.reset()[0]))
    return Play(*map(np.array, zip(*rows, strict=True)))


def weighed(play: Play, states: Array, rng: np.random.Generator, bar: tqdm) -> Array:
    """Mark the features, (d,), that bear on rewards or on returns, by the metric.

    It is fitted to each of those on each half of the log: its odd blocks, and its even
    ones. If the halves agree on neither, chance may explain it, and none is marked.
    """
    n, d = states.shape
    blocks, place = np.divmod(np.arange(n), BLOCK)
    targets = play.surplus, play.returns(play.surplus)
    # Any other action than a discrete one is a few more features.
    X = states if play.discrete else np.c_[states, play.actions]
    shares = np.zeros((2, 2, d))
    for target, half in product((0, 1), (0, 1)):
        rows = (blocks % 2 == half) & (place < BLOCK - GAP)
        y, metric = rankdata(targets[target][rows]), QMetric(random_state=rng)
        with FILTERS, warnings.catch_warnings(action="ignore", category=UserWarning):
            metric.fit(X[rows], y, actions=play.choices[rows], groups=blocks[rows])
        weights = metric.feature_importances_[:d] * (metric.kind_ != "plain")
        shares[target, half] = weights / (weights.sum() or 1)
        bar.update()
    total, agreed = shares.sum(axis=(0, 1)), shares.min(axis=1).sum(axis=1).max()
    return (total > LIGHT * total.max()) & (agreed > AGREED)


class Motion(NamedTuple):
    """How the features moved. The first four arrays have shape (n, d)."""

    states: Array  #: Standardised.
    following: Array  #: In the same units.
    surprises: Array
    levels: Array  #: The part of each state that its first value and surprises made.
    common: Array  #: An orthonormal basis for the actions and the clock, (n, c).
    still: Array  #: Marks the features that moved too little to be judged, (d,).
    steered: Array  #: Marks those that the actions move much more than chance, (d,).


def own_motion(play: Play) -> Motion:
    r"""Find each feature's surprise e, by least squares, and its own level u.

    .. math:: x_{t+1} = \rho x_t + \beta^\top c_t + e_t, \quad u_{t+1} = \rho u_t + e_t

    Here c holds the action, and smooth functions of the clock. An episode's first u is
    its first x.
    """
    both = np.vstack([play.states, play.following])
    both = np.round(both * per_unit(np.abs(both).max(axis=0)), 12)  # any units will do
    time = 2 * np.log2(1 + play.ages)  # so that knots are closest just after a reset
    clock = (1 - np.abs(time[:, None] - np.arange(time.max() + 1))).clip(0)
    common = orth(np.c_[clock, play.codes])

    before, after = np.split(both, 2)
    levels, ahead = less(before, common), less(after, common)
    rho = (levels * ahead).sum(axis=0) / ((levels**2).sum(axis=0) + 1e-20)
    surprises = ahead - rho * levels
    memory = rho.clip(-1, 1)
    for t in np.flatnonzero(play.ages):
        levels[t] = memory * levels[t - 1] + surprises[t - 1]

    # A goal moves on few steps, a cycle at few frequencies, and a timer as foreseen.
    steps = np.count_nonzero(play.following != play.states, axis=0)
    spectrum = np.abs(fft(surprises, axis=0))
    frequencies = spectrum.sum(axis=0) ** 2 / ((spectrum**2).sum(axis=0) + 1e-30)
    foreseen = surprises.std(axis=0) < ROUNDING
    still = (np.minimum(steps, frequencies) < FEWEST_MOVES) | foreseen

    # Random play may never show what a wrist is for. Medians overlook its hard stops.
    moved = after - rho * before
    pushes = moved - less(moved, orth(play.codes))
    push, chance = (np.median(np.abs(M), axis=0) for M in (pushes, surprises))
    steered = push > STEERED * chance

    states, following = np.split(standardize(both)[0], 2)
    levels = less(levels, common)
    return Motion(states, following, surprises, levels, common, still, steered)


def less(M: Array, basis: Array) -> Array:
    """Return what least squares on an orthonormal basis, (n, c), leaves of M."""
    return M - basis @ (basis.T @ M)


def normal_scores(M: Array) -> Array:
    """Give each column of M a Gaussian's values, so that a few jolts cannot decide."""
    order, scores = np.ascontiguousarray(M.T).argsort(), np.empty(M.T.shape)
    quantiles = ndtri(np.arange(1, len(M) + 1) / (len(M) + 1))
    np.put_along_axis(scores, order, quantiles[None], axis=1)
    return scores.T


def traits(*series: Array) -> Iterator[Array]:
    """Yield the normal scores of each series, (n, k), and those of its size."""
    for M in series:
        yield normal_scores(M)
        yield normal_scores(np.abs(M))


class Spectra(NamedTuple):
    """Some centred series, (n, k), and their power at each frequency."""

    series: Array
    power: Array

    @classmethod
    def of(cls, M: Array) -> "Spectra":
        """Centre the columns of M, and smooth their periodograms."""
        M = (M - M.mean(axis=0)).astype(np.float32)
        power = uniform_filter1d(np.abs(rfft(M, axis=0)) ** 2, 5, axis=0)
        return cls(M, power.clip(0))


def z_scores(u: Spectra, v: Spectra) -> Array:
    r"""Return how surely each of k series is correlated with each of m, as (k, m).

    Two slow series agree by chance more than two quick ones. Their power P says by how
    much, summed over all n frequencies.

    .. math:: z = n \Big|\sum_t u_t v_t\Big| \Big/ \sqrt{\sum_f P_u(f) P_v(f)}
    """
    error = np.sqrt(2 * u.power.T @ v.power) / len(u.series)
    return np.abs(u.series.T @ v.series) / (error + 1e-30)


def strongest(series: Iterable[Array], others: list[Spectra], basis: Array) -> Array:
    """Return each of m features' best z-score, over its `others` and all `series`.

    Only the part of a series that the `basis` leaves unexplained counts.
    """
    best = np.zeros(others[0].series.shape[1])
    for M in series:
        u = Spectra.of(less(M, basis))
        best = np.max([best, *(z_scores(u, v).max(axis=0) for v in others)], axis=0)
    return best


def regressors(play: Play, motion: Motion, kept: Array) -> Array:
    """Return a basis, (n, b), for functions of the `kept` columns and the action."""
    X = motion.states[:, kept]
    inputs = np.c_[X, standardize(play.actions)[0]]
    centres = inputs[:: ceil(len(inputs) / CENTRES)]
    theta = at_width(np.ones(inputs.shape[1]), inputs, 1.0)
    kernels = Basis.around(centres, theta, smooth=True)(inputs)
    return orth(np.c_[motion.common, X, X**2, kernels])


def unexplained(play: Play, motion: Motion, kept: Array, basis: Array) -> Array:
    """Return what a regression on the `kept` leaves of termination and reward, (n, 4).

    A faint cause is lost in a reward, but stands out in this residual. The first two
    columns count a rare prize in full, and the others are their normal scores.
    """
    Y = motion.following[:, kept]
    basis = orth(np.c_[basis, Y, Y**2])  # a reward may depend on where a step leads
    ends = less(play.terminated[:, None], basis)
    paid = less(play.rewards[:, None] / np.abs(play.rewards).max(), basis)
    R = np.c_[ends, less(paid, orth(ends))]  # or a crash would hide a small cost
    return np.c_[R, less(normal_scores(R), basis)]


def causes(
    play: Play, motion: Motion, kept: Array, own: list[Spectra], whole: list[Spectra]
) -> Array:
    """Say how surely each of m features bears on what the `kept` leave unexplained.

    That is their own next values, termination, and the reward. A slow cause shows in
    the change of a residual, and a delayed one in its discounted sum. It may only scale
    a feature or an action, as friction or a price does. The m features are given by the
    traits of their `own` motion, and by those of their `whole` level.
    """
    basis, codes = regressors(play, motion, kept), play.codes
    R = less(motion.surprises[:, kept], basis)
    scaled = (R * factor for factor in (motion.states[:, kept], *codes.T[..., None]))
    series = chain(traits(R, play.changes(R)), scaled)
    of_motion = strongest(series, own, motion.common)

    R = unexplained(play, motion, kept, basis)
    changes, later = play.changes(R), np.apply_along_axis(play.returns, 0, R)
    factors = np.c_[np.ones(len(R)), motion.states[:, kept], codes]
    series = chain(
        (each[:, None] * factors for each in np.c_[R, changes, later].T),
        (each[:, None] * codes for each in np.roll(changes, 1, axis=0).T),
    )
    # Here the whole level counts, since the actions may move a cause of the reward.
    return np.maximum(of_motion, strongest(series, own + whole, basis))


def grow(play: Play, motion: Motion, first: Array) -> tuple[Array, Array]:
    """Grow the kept set from the features marked `first`, (d,), still or steered.

    Returns each feature's reason, (d,), and its strongest link in each round, (r, d).
    """
    marks = [first, motion.still, motion.steered]
    reasons = np.select(marks, ["weighed", "unjudged", "steered"], "hidden")
    new, judged, rounds = reasons != "hidden", reasons == "hidden", []
    moves = traits(motion.surprises[:, judged], motion.levels[:, judged])
    own = [Spectra.of(M) for M in moves]
    whole = [
        Spectra.of(M) for M in traits(less(motion.states[:, judged], motion.common))
    ]

    def note(scores: Array) -> Array:
        z = np.zeros(len(reasons))
        z[judged] = scores
        rounds.append(np.where(reasons == "hidden", z, np.nan))
        return rounds[-1]

    while new.any() and "hidden" in reasons:
        levels = less(motion.states[:, new], motion.common)
        moves = traits(levels, motion.surprises[:, new])
        new = note(strongest(moves, own, motion.common)) > SURE
        reasons[new] = "linked"
        if not new.any():
            kept = np.hstack([np.flatnonzero(reasons == why) for why in KEPT])
            z = note(causes(play, motion, kept[:INPUTS], own, whole))
            new = z > max(SURE, RIVAL * np.nanmax(z))  # others may only stand in for it
            reasons[new] = "cause"
    return reasons, np.reshape(rounds, (-1, len(reasons)))


def can_tell(play: Play, motion: Motion) -> bool:
    """Say whether enough rewards were met, and any feature moved enough to judge."""
    changes = int(np.count_nonzero(np.diff(play.surplus)))
    return changes >= FEWEST_CHANGES and not motion.still.all()


def select(play: Play, rng: np.random.Generator, bar: tqdm) -> tuple[Array, Array]:
    """Return what `grow` does, from the metric's features. With none, judge nothing."""
    motion, d = own_motion(play), play.states.shape[1]
    if can_tell(play, motion):
        first = weighed(play, motion.states, rng, bar)
        if first.any():
            return grow(play, motion, first)
    return np.full(d, "unjudged"), np.empty((0, d))


def search(env: gymnasium.Env, steps: int, seed: int) -> tuple[Array, Array]:
    """Play at random, and `select`. Show the progress, and warn if nothing is found."""
    d, rng = spaces.flatdim(env.observation_space), np.random.default_rng(seed)
    quiet = False if steps * d >= LONG else None
    shown: dict[str, Any] = {"disable": quiet, "leave": False}
    with tqdm(range(steps), "Focus plays", unit="step", **shown) as bar:
        play = play_at_random(env, bar, rng)
    # The second bar counts the four fits, and then the growth.
    with one_thread(), tqdm(desc="Focus searches", total=4 + 1, **shown) as bar:
        reasons, links = select(play, rng, bar)
    if (reasons == "unjudged").all():
        warnings.warn(
            f"Focus keeps every feature: {steps:,} random steps told it nothing of "
            "which matter. More steps may.",
            stacklevel=3,
        )
    return reasons, links


def check_size(env: gymnasium.Env, steps: int) -> None:
    """Refuse a search that is past the stated limits, before it takes a step."""
    d, q = map(spaces.flatdim, (env.observation_space, env.action_space))
    if d + q > MAX_WIDTH:
        raise ValueError(
            f"An observation has {d:,} features and an action {q:,}, which is too "
            f"large: the limit is {MAX_WIDTH:,} in all. For an image, put "
            "LandmarkObservation first, or shrink it."
        )
    if steps * (d + q) > MAX_CELLS:
        raise ValueError(
            f"{steps:,} steps of {d + q:,} entries are too large: the limit is "
            f"{MAX_CELLS:,} cells. Use fewer steps."
        )


def check_support(support: ArrayLike, d: int) -> Array:
    """Return a mask of d features, or say why `support` is not one."""
    mask = np.asarray(support)
    if mask.dtype != bool:
        raise TypeError(
            f"support must hold booleans, as support_ does; got {mask.dtype}. For "
            f"column numbers, pass np.isin(np.arange({d}), columns)."
        )
    if mask.shape != (d,):
        raise ValueError(
            f"support has shape {mask.shape}, but an observation of this environment "
            f"flattens to {d} features."
        )
    if not mask.any():
        raise ValueError("support keeps no feature.")
    return mask


class Focus(gymnasium.ObservationWrapper, RecordConstructorArgs):
    r"""Show any learner only the features that matter, as random play finds them.

    The observation is flattened to x, of shape (d,), and the learner sees
    ``x[support_]``, in the same units. The mask is fixed when the wrapper is made.

    :class:`QMetric` finds features that bear on rewards and returns. A better policy
    may need more, so every feature that is linked to those is kept too. The aim is a
    kept part k that the hidden part h does not affect:

    .. math:: p(r, k' \mid k, h, a) = p(r, k' \mid k, a)

    A feature that changes too little to be judged, such as a goal, is kept. So is one
    that the actions move more than twice as far as chance does. If random play tells it
    nothing, it keeps every feature, and warns. It can lose a feature that moves on its
    own and has no effect that random play shows.

    Parameters
    ----------
    env : gymnasium.Env
        One environment, whose observations and actions Gymnasium can flatten to at
        most 5,000 entries in all. It is seeded and played here, so any wrapper inside
        sees those steps. Reset it afterwards, as a learner does.
    steps : int, default=4000
        How many random steps to play. More of them show fainter effects.
    support : array-like of shape (d,) of bool, optional
        The ``support_`` of an earlier Focus. No step is then played. Use it for each
        of a vector of environments, for evaluation, and for a saved model.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the environment, the random actions and the metric.

    Attributes
    ----------
    support_ : ndarray of shape (d,) of bool
        Marks the features that are kept.
    reasons_ : ndarray of shape (d,) of str
        Why, as ``print(env)`` reports it. A feature is "weighed" by the metric,
        "steered" by the actions, "linked" to a kept one, a "cause" of what those leave
        unexplained, "unjudged", "given" by `support`, or "hidden".
    links_ : ndarray of shape (n_rounds, d)
        Each feature's strongest link in each round of growth, in standard errors.
        More than 5 keeps it, and it is NaN once the feature is kept.
    feature_names : list of str
        Of the kept features. It is empty if the environment's have no names.

    Examples
    --------
    >>> from metricrl import AddDistractors
    >>> def make():
    ...     return AddDistractors(gymnasium.make("Pendulum-v1"), 20, "driven")
    >>> env = Focus(make(), random_state=0)
    >>> env.support_[:3]
    array([ True,  True,  True])
    >>> twin = Focus(make(), support=env.support_)
    >>> twin.observation_space == env.observation_space
    True
    """

    def __init__(
        self,
        env: gymnasium.Env,
        *,
        steps: int = 4000,
        support: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> None:
        check_one_env(env)
        steps, seed = check_count(steps, "steps"), draw_seed(random_state)
        for space in (env.observation_space, env.action_space):
            if not _flattens(space):
                raise TypeError(f"Gymnasium cannot flatten {space} to an array.")
        d = spaces.flatdim(env.observation_space)
        if support is None:
            check_size(env, steps)
            self.reasons_, self.links_ = search(env, steps, seed)
        else:
            self.reasons_ = np.where(check_support(support, d), "given", "hidden")
            self.links_ = np.empty((0, d))
        self._support = self.reasons_ != "hidden"
        # The spec holds the mask, so that whatever is made from it has the same view.
        RecordConstructorArgs.__init__(self, support=self._support.tolist())
        gymnasium.ObservationWrapper.__init__(self, env)

        flat: Any = spaces.flatten_space(env.observation_space)
        low, high = flat.low[self._support], flat.high[self._support]
        self.observation_space = spaces.Box(low, high, dtype=flat.dtype)
        names = feature_names(env)
        self._names = np.array(names if len(names) == d else [], str)
        self.feature_names = self._names[self._support[: len(self._names)]].tolist()

    @property
    def support_(self) -> Array:
        """A copy of the mask, since the view must not change under a learner."""
        return self._support.copy()

    def observation(self, observation: Any) -> Array:
        """Return the kept features of one observation of the wrapped environment."""
        return flatten(self.env.observation_space, observation)[self._support]

    def __str__(self) -> str:
        d = len(self._support)
        lines = [f"Focus keeps {self._support.sum():,} of {d:,} features."]
        if (self.reasons_ == "unjudged").all():
            return f"{lines[0]} Random play told it nothing."
        names = self._names if len(self._names) else [f"x[{i}]" for i in range(d)]
        for reason, words in REASONS.items():
            if listed := [names[i] for i in np.flatnonzero(self.reasons_ == reason)]:
                more = f" and {len(listed) - 8:,} more" if len(listed) > 8 else ""
                line = f"{words}: {', '.join(listed[:8])}{more}."
                lines.append(textwrap.fill(line, 72, subsequent_indent="    "))
        return "\n".join(lines)
