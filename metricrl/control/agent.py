"""FittedQ: learn the metric and the Q-values together."""

import warnings
from contextlib import suppress
from numbers import Real
from typing import Any, Self

import gymnasium
import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

from ..data.returns import returns_to_go, value_bounds
from ..data.steps import Steps, read_steps
from ..metric import QMetric
from ..metric.base import LearnedMetric
from ..metric.routing import Regressor, Transformer, check_metric, embed, with_weight
from ..policy.explanation import ExplainedPolicy, Recalled
from ..policy.greedy import Seen, range_of, warn_if_far
from ..policy.seen import fingerprints
from ..regression.scaling import per_unit, standardize
from ..regression.support import Support, find_support
from ..validation import (
    MAX_FIT_CELLS,
    Array,
    Seed,
    all_or_nothing,
    check_count,
    check_fit_size,
    draw_seed,
    note_columns,
)
from . import offline, online
from .exploration import Outcome
from .frames import split_metric
from .plan import Plan
from .replay import Transitions
from .round import Round
from .spaces import check_finite, feature_names, flatten, key_order


class FittedQ(ExplainedPolicy):
    r"""Alternate between estimating Q and learning a metric from it.

    Every few rounds the metric is fitted to the targets of Q. Under that metric, each
    round repeats a regression whose simplest form is

    .. math:: Q(x, a) \leftarrow r + \gamma\, (1 - \text{terminated}) \max_b Q(x', b)

    A time limit bootstraps; termination does not. The regression is that of
    :class:`KernelPolicy`, with a Laplace kernel and a fixed ridge and width, read as a
    Gaussian process. So each Q has a standard deviation :math:`\sigma`, and the policy
    maximises :math:`Q - 0.3 \sigma` after ``learn``, and :math:`Q - \sigma`
    after ``fit``. ``q_values`` gives that Q. It is no forecast of the return: for one,
    use :func:`evaluate_agent` or :func:`compare_returns`. There is a warning if the log
    cannot tell the actions apart, or if Q has not settled in ``fit``.

    For images, give ``make_pipeline(Landmarks(), QMetric())`` as the metric, or
    ``Landmarks()`` alone for none. The landmarks are fitted once, and a state is then
    their features and the changes in those, as from :class:`LandmarkObservation`. No
    frame is kept, so ``get_log`` returns such states. ``q_values`` and ``predict`` take
    a table of them, or frames, which they read as successive ones of one episode.

    Parameters
    ----------
    metric : transformer or None, default=None
        Such as ``QMetric()``. It is fitted to the targets of a sample of the steps, and
        is given arrays. Its weights are averaged with the last fit's, or with equal
        ones, if that clearly predicts held-out steps better; its
        ``decision_importances_`` are from before that. None learns no
        metric, and only standardises. In ``fit``, a pipeline may encode a data frame,
        text or gaps before the metric that ends it. Those steps are fitted once, and
        ``get_log`` then returns their output.
    regressor : scikit-learn regressor or None, default=None
        Stands for Q, one clone for each action. None is the Gaussian process. With a
        regressor, :math:`\sigma` still comes from the process, since it depends on
        where the log has been and not on how Q is fitted.
    gamma : float, default=0.99
        The discount, at least 0 and below 1.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the exploration, the environment's resets, and a metric or regressor
        that has no seed of its own.
    verbose : bool, default=False
        Show a progress bar during ``learn``.
    warm_start : bool, default=False
        Let ``learn`` go on from the last ``learn`` or ``fit``, with its log.

    Attributes
    ----------
    metric_ : transformer or None
        A fitted clone of `metric`: the one that the policy uses. A :class:`QMetric` has
        the names of a table's columns, or an environment's ``feature_names``. Failing
        those, it names the parts of an observation that is no plain array: "x[0]=14" is
        1 when part 0 has the value 14. For images it is a pipeline that begins with the
        fitted landmarks, and takes frames.
    actions_ : ndarray of shape (n_actions,)
        The labels of the actions.
    learning_curve_ : list of dict
        For each episode of ``learn``: the "step" at which it ended, its "return",
        and whether it was "greedy". Empty after ``fit``.
    history_ : list of dict
        For each fit of Q: the "step" at which it was made, and the "metric" it used
        (after any landmarks).
    n_steps_ : int
        The number of transitions that were taken, or given and used.
    left_out_ : dict
        After ``fit``: from each reason to the places of the rows that were not used.
    """

    history_: list[dict[str, Any]]
    learning_curve_: list[Outcome]
    _log: Transitions | None = None
    _round: Round
    _space: gymnasium.Space | None = None  # of the observations, after `learn`
    _landmarks: Any = None  # fitted, if the metric begins with Landmarks
    _encoder: Transformer | None = None  # fitted, if it begins by encoding a table
    _support: Support | None = None  # of the log, after `fit`
    _shown: Array | float = np.nan  # the landmarks' features in `act`'s last frame

    def __init__(
        self,
        metric: Transformer | None = None,
        *,
        regressor: Regressor | None = None,
        gamma: float = 0.99,
        random_state: Seed = None,
        verbose: bool = False,
        warm_start: bool = False,
    ) -> None:
        self.metric = metric
        self.regressor = regressor
        self.gamma = gamma
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def learn(self, env: gymnasium.Env, total_steps: int) -> Self:
        r"""Explore an environment, in rounds of acting and refitting.

        Three steps in ten follow the policy, in episodes of their own. The others
        follow a second Q, which is paid for reaching what is uncertain. The agent keeps
        its last fit. Advantage learning leaves the Q of the actions that it does not
        choose too low, by less than :math:`\sigma`.

        Landmarks are fitted on a first 1,000 steps of random play, or fewer if the run
        is short or the frames are large. Those steps count, and are in the log.

        Ctrl-C stops early with a warning, and any other exception passes on. Either
        way, an unfitted or warm-started agent keeps what its new steps have taught it.
        Any other keeps its earlier fit, and so does one that took no step.

        Parameters
        ----------
        env : gymnasium.Env
            With ``Discrete`` actions, and any observations that Gymnasium can flatten.
            A ``Discrete`` part becomes one feature for each of its values (one-hot).
            Its episodes need not end. Without a ``TimeLimit`` they are cut at a
            fortieth of the steps, a length that doubles while nothing happens.
        total_steps : int
            Calls of ``env.step``. Steps times features may be at most 500 million.

        Returns
        -------
        self
        """
        budget, plan = check_count(total_steps, "total_steps"), self._plan()
        fitted = hasattr(self, "actions_")
        earlier = self._earlier() if fitted and self.warm_start else None
        seed = self._seed if earlier else draw_seed(self.random_state)
        run = online.start(env, budget, split_metric(self.metric)[0], earlier, seed)
        try:
            run.play(plan, self.verbose)
        except BaseException as error:
            steps = len(run.explorer.log) - (self.n_steps_ if earlier else 0)
            keeps_earlier_fit = fitted and not (earlier and steps)
            if steps and not keeps_earlier_fit:
                self._keep_run(run, plan, seed)
            if not (isinstance(error, KeyboardInterrupt) and (steps or fitted)):
                raise
            kept = " The earlier fit is kept." if keeps_earlier_fit else ""
            warnings.warn(f"Interrupted after {steps} steps.{kept}", stacklevel=2)
        else:
            self._keep_run(run, plan, seed)
            self._warn()
        return self

    def fit(
        self,
        states: ArrayLike,
        *,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        autoreset: bool | None = None,
    ) -> Self:
        """Learn afresh from logged transitions alone.

        It runs the rounds of ``learn``, with no Q to explore and no advantage learning.
        No new step will correct a Q that noise has raised, so the policy's confidence
        bound is lower, and it keeps to the actions that the log tried in like states.
        Rows that pad a finished episode, or that reset it, are left out, and listed in
        ``left_out_``.

        With enough rows their order makes no difference. With few, time order helps:
        where one row leads into the next, the targets use the rewards of both.

        Parameters
        ----------
        states, next_states : array-like of shape (n, d)
            The state before and after each step. After termination it may be NaN.
            With :class:`Landmarks` they are frames, (n, h, w) or (n, h, w, c), in time
            order, since a change needs the frame before; and none may be NaN.
        actions : array-like of shape (n,)
            The action of each step, as whole numbers or strings.
        rewards : array-like of shape (n,)
            The reward of each step.
        terminated : array-like of shape (n,)
            True where the task ended, so that nothing follows.
        truncated : array-like of shape (n,), optional
            True where an episode was cut short.
        autoreset : bool, optional
            After an episode ends, a vector environment may log its reset as a row that
            pays 0. True leaves such rows out, and False keeps them. By default they are
            left out if environments take turns in the log. In any other log they could
            be real steps, so they raise an error.

        Returns
        -------
        self
        """
        if split_metric(self.metric)[0] is None:  # frames are not kept
            check_fit_size(states)
        log = states, actions, rewards, next_states, terminated, truncated
        return self._fit_steps(read_steps(*log, autoreset), states, next_states)

    def _fit_steps(self, steps: Steps, states: Any, next_states: Any) -> Self:
        """Learn from the real `steps` among a caller's states."""
        with all_or_nothing(self):
            plan, seed = self._plan(), draw_seed(self.random_state)
            reading = offline.encode_log(self.metric, states, next_states, steps, seed)
            data, rng = reading.data, np.random.default_rng(seed)
            support = find_support(data.states[data.before], data.actions, None, rng)
            plan = plan._replace(
                metric=reading.metric, offline=True, supported=support(data.states)
            )
            rounds = offline.run_rounds(data, plan, rng)

            self._forget()
            self._landmarks, self._encoder = reading.landmarks, reading.encoder
            self._support, self._seed = support, seed
            self._keep(data, rounds)
            if self._landmarks is None:
                note_columns(self, states)
            self._name_features(reading.names)
            self._note_rows(states, steps.rows)
            self._seen = fingerprints(steps.log.states, steps.log.rewards)
            self.left_out_ = steps.left_out
            self._warn(stacklevel=4)
        return self

    def act(self, observation: Any) -> np.generic:
        """Choose the action for one observation, as the environment gave it.

        After ``fit``, which sees no environment, it must be an array of d numbers.
        With :class:`Landmarks` it is a frame, and is compared with the last one given,
        so call ``begin_episode`` after each reset.
        """
        check_is_fitted(self)
        if self._landmarks:
            observation, self._shown = self._landmarks._next(observation, self._shown)
        space = self._space
        row = np.ravel(observation) if space is None else flatten(space, observation)
        if space is None and len(row) != self.n_features_in_:
            raise ValueError(
                f"The agent was fitted on rows of {self.n_features_in_} features, and "
                f"this observation has {len(row)}. If those rows came from get_log, "
                "play in gymnasium.wrappers.FlattenObservation(env)."
            )
        if self._encoder is not None:
            return self.predict(row[None])[0]
        features = check_finite(row)[None].astype(float)  # which have no column names
        return self._choose(self._keyed(features, self._round.metric))[0]

    def begin_episode(self) -> None:
        """Tell ``act`` that its next frame has none before it."""
        self._shown = np.nan

    def get_log(self) -> dict[str, Array]:
        """Return a copy of every transition so far, as the arguments of ``fit``.

        With :class:`Landmarks`, or steps that encode a table, the states are their
        features, so fit an agent without them.
        """
        data = self._logged()
        return {
            "states": data.states[data.before],
            "actions": self.actions_[data.actions],
            "rewards": data.rewards,
            "next_states": data.states[data.after],
            "terminated": data.terminated,
            "truncated": data.last & ~data.terminated,
        }

    def _logged(self) -> Transitions:
        check_is_fitted(self)
        if self._log is None:
            raise ValueError("This agent was saved by a version that kept no log.")
        return self._log

    def _earlier(self) -> online.Earlier:
        """Return what a warm start goes on from."""
        if self._encoder is not None:
            raise ValueError(
                "This agent's pipeline encodes a table, and an environment gives none. "
                "For warm_start, fit it on an array of numbers."
            )
        return online.Earlier(
            data=self._logged(),
            last=self._round,
            landmarks=self._landmarks,
            keys=key_order(self._space),
        )

    def _plan(self) -> Plan:
        """Check the options, and gather them for the rounds."""
        check_metric(self.metric)
        metric = split_metric(self.metric)[1]
        if isinstance(metric, QMetric):  # now, and not after a round of steps
            metric._algorithm(d=MAX_FIT_CELLS)
        if self.regressor is not None and not hasattr(self.regressor, "predict"):
            raise TypeError(
                f"regressor must be None or a regressor; got {self.regressor!r}."
            )
        if not isinstance(self.gamma, Real) or not 0 <= float(self.gamma) < 1:
            raise ValueError(
                f"gamma must be at least 0 and below 1; got {self.gamma!r}."
            )
        return Plan(metric, self.regressor, float(self.gamma))

    def _forget(self) -> None:
        """Drop what an earlier fit has left, and a new one may not replace."""
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.pop("left_out_", None)
        self._columns: list[object] = []
        self.history_, self.learning_curve_ = [], []
        self._space = self._encoder = None

    def _keep_run(self, run: online.Run, plan: Plan, seed: int) -> None:
        """Take the last policy of a run, however it ended."""
        data, env = run.explorer.log.read(), run.explorer.env
        if not run.rounds:
            run.refit(plan)
        if run.earlier is None:
            self._forget()
        self.learning_curve_ = self.learning_curve_ + run.explorer.curve
        self._space, self._landmarks = env.observation_space, run.landmarks
        self._support, self._seed = None, seed
        self._keep(data, run.rounds)
        self._name_features(feature_names(env))
        states = data.states[data.before]
        self._note_rows(states)
        self._seen = fingerprints(states, data.rewards)

    def _keep(self, data: Transitions, rounds: list[Round]) -> None:
        """Take the policy of the last of some rounds, and add them to the history."""
        self._log, self._round = data, rounds[-1]
        history = [{"step": each.steps, "metric": each.metric} for each in rounds]
        self.history_ = self.history_ + history
        self.actions_, self.n_steps_ = data.labels, len(data.actions)
        self.n_features_in_ = data.states.shape[1]
        self.metric_ = metric = self._round.metric
        if front := self._landmarks or self._encoder:
            self.metric_ = make_pipeline(front, metric or "passthrough")
        bounds = value_bounds(data.rewards, float(self.gamma) * ~data.terminated)
        self._q_size = max(map(abs, bounds))
        self._range = with_weight(metric, range_of(data.states))
        self.begin_episode()

    def _name_features(self, names: list[str]) -> None:
        """Tell the metric, which saw only arrays, what its features are called."""
        metric = self._round.metric
        if isinstance(metric, LearnedMetric) and self._landmarks is None:
            metric.observation_keys_ = key_order(self._space)
            if len(names) == metric.n_features_in_:
                metric.feature_names_in_ = np.array(names, object)

    def _warn(self, stacklevel: int = 3) -> None:
        """Say so if what was learned is in doubt."""
        if cause := offline.why_uninformative(self._logged(), self._support):
            warnings.warn(
                f"The log cannot tell the actions apart: {cause}. The policy may be "
                "poor. It needs steps that try other actions, and that fare better "
                "and worse.",
                stacklevel=stacklevel,
            )
        if self._support is not None and not self._round.settled:
            warnings.warn(
                "Q had not settled when the sweeps ran out. More steps or a smaller "
                "gamma may help.",
                ConvergenceWarning,
                stacklevel=stacklevel,
            )

    def _as_table(self, x: Any) -> Any:
        """Return one state as a table. It may be an observation, as `act` takes."""
        space, d = self._space, getattr(self, "n_features_in_", 0)
        if space is not None and not isinstance(space, gymnasium.spaces.Box):
            with suppress(TypeError, ValueError, LookupError):  # or it is flat already
                return flatten(space, x)[None]
        elif isinstance(x, np.ndarray) and x.ndim > 1 and x.size == d:
            return x.reshape(1, d)
        elif self._landmarks and np.shape(x)[:2] == self._landmarks.image_shape_[:2]:
            return self._landmarks.transform(np.asarray(x)[None])
        return super()._as_table(x)

    def _see(self, X: Any) -> Seen:
        """Check states, which may be a stack of the images that `act` takes."""
        check_is_fitted(self)
        shape: tuple[int, ...] = np.shape(X) if self._encoder is None else ()
        if len(shape) > 2 and self._landmarks:
            X = self._landmarks.transform(X)
        elif len(shape) > 2 and (self._space is None or shape[1:] == self._space.shape):
            X = np.reshape(X, (shape[0], -1))
        return self._encode(X, self._encoder, self._round.metric)

    def _estimate(self, seen: Seen, lower_bound: bool) -> Array:
        warn_if_far(with_weight(self._round.metric, seen.features), self._range)
        q = self._round.values(seen.features, lower_bound)
        if lower_bound and self._support is not None:
            q = np.where(self._support(seen.features), q, -np.inf)
        return q

    def _recall(self, seen: Seen) -> Recalled:
        data, metric = self._logged(), self._round.metric
        logged = embed(metric, data.states, data.states)
        offsets = logged[data.before] - embed(metric, seen.features, seen.features)
        if metric is None:
            offsets *= per_unit(standardize(logged.astype(float))[1])
        return Recalled(
            q=self._round.posterior(seen.features).mean[0],
            offsets=offsets,
            actions=self.actions_[data.actions],
            earned=returns_to_go(data.rewards, float(self.gamma) * ~data.last),
            rows=np.arange(len(offsets)),
        )
