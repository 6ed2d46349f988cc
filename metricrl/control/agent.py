"""FittedQ: learn the metric and the Q-values together."""

import warnings
from collections.abc import Sized
from copy import copy
from math import ceil, prod
from numbers import Real
from typing import Any, Self

import gymnasium
import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from ..evaluation.fitted_q import returns_to_go, value_bounds
from ..landmarks import check_images
from ..metric import QMetric
from ..metric.base import LearnedMetric
from ..metric.routing import Regressor, Transformer, check_metric, embed, with_weight
from ..policy.base import range_of, warn_if_far
from ..policy.explanation import ExplainedPolicy
from ..policy.seen import fingerprints
from ..regression.log import hash_rows
from ..regression.scaling import per_unit, standardize
from ..validation import (
    MAX_FIT_CELLS,
    Array,
    Seed,
    all_or_nothing,
    check_count,
    check_fit_size,
    check_same_columns,
    check_table_size,
    draw_seed,
    note_columns,
)
from .exploration import Explorer, Outcome
from .frames import FRAMES, PIXELS, see, split_metric
from .log import Replay, Transitions, check_log, check_table, warn_if_misleading
from .returns import within_bounds
from .round import Plan, Round, add_round
from .spaces import check_env, check_key_order, flatten, key_order
from .wrappers import LandmarkObservation

ROUNDS, OFFLINE_ROUNDS = 25, 4  # each refits the whole log, so they are few
SHORTEST_ROUND = 100  # steps: fewer would add too little to be worth a refit
TRIALS = 0.15  # the share of rounds, at the end, that only try the best policies again


class FittedQ(ExplainedPolicy):
    r"""Alternate between estimating Q and learning a metric from it.

    Every few rounds the metric is fitted to the targets of Q. Under that metric, each
    round repeats a regression whose simplest form is

    .. math:: Q(x, a) \leftarrow r + \gamma\, (1 - \text{terminated}) \max_b Q(x', b)

    A time limit bootstraps; termination does not. The regression is that of
    :class:`KernelPolicy`, with its ridge and width chosen anew in each round. The
    policy is greedy in one round's Q, which is reported within what the rewards allow.
    A fit warns if Q has not settled, or if its log cannot tell the actions apart.

    For images, give ``make_pipeline(Landmarks(), QMetric())`` as the metric, or
    ``Landmarks()`` alone for none. The landmarks are fitted once, and a state is then
    their features and the changes in those, as from :class:`LandmarkObservation`. No
    frame is kept, so ``get_log`` returns such states. ``q_values`` and ``predict`` take
    a table of them, or frames, which they read as successive ones of one episode.

    Parameters
    ----------
    metric : transformer or None, default=None
        Such as ``QMetric()``. It is fitted to the targets of a sample of the steps, and
        is given arrays. None learns no metric, and only standardises.
    regressor : scikit-learn regressor or None, default=None
        Stands for Q, one clone for each action. None is kernel ridge regression.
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
        the names of a table's columns, or an environment's ``feature_names``. For
        images it is a pipeline that begins with the fitted landmarks, and takes frames.
    actions_ : ndarray of shape (n_actions,)
        The labels of the actions.
    learning_curve_ : list of dict
        For each episode of ``learn``: the "step" at which it ended, its "return",
        and whether it was "greedy". Empty after ``fit``.
    history_ : list of dict
        For each fit of Q: the "step" at which it was made, and the "metric" it used
        (after any landmarks).
    n_steps_ : int
        The number of transitions that were taken or given.
    """

    history_: list[dict[str, Any]]
    learning_curve_: list[Outcome]
    _log: Transitions | None = None
    _round: Round
    _space: gymnasium.Space | None = None  # of the observations, after `learn`
    _landmarks: Any = None  # fitted, if the metric begins with Landmarks
    _shown: Array | float = np.nan  # what they saw in the last frame given to `act`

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
        """Explore an environment, in rounds of acting and refitting.

        Every other episode is greedy, and shows how well its round's policy plays. The
        last sixth or so of the steps only try the best of those policies again, and the
        agent keeps the one that has played best. If a run is too short for two of them
        to finish an episode, it keeps the last fit. Advantage learning leaves the Q of
        the other actions too low, by at most about two standard errors.

        Landmarks are fitted on a first 1,000 steps of random play, or fewer if the run
        is short or the frames are large. Those steps count, and are in the log.

        Ctrl-C stops early with a warning, and any other exception passes on. Either
        way, an unfitted or warm-started agent keeps what it has learned, and any other
        keeps its earlier fit.

        Parameters
        ----------
        env : gymnasium.Env
            With ``Discrete`` actions, and any observations that Gymnasium can flatten.
            Its episodes need not end. Without a ``TimeLimit`` they are cut at a
            fortieth of the steps, a length that doubles while nothing happens.
        total_steps : int
            Calls of ``env.step``. Steps times features may be at most 500 million.

        Returns
        -------
        self
        """
        budget = check_count(total_steps, "total_steps")
        fitted = hasattr(self, "actions_")
        resume = fitted and self.warm_start
        seed = self._seed if resume else draw_seed(self.random_state)
        start = self.n_steps_ if resume else 0
        rng, end = np.random.default_rng([seed, start]), start + budget
        plan = self._plan(False, int(np.clip(end // SHORTEST_ROUND, 1, ROUNDS)))
        explorer = self._explorer(env, end, resume, rng)
        log = explorer.log
        if resume:
            explorer.rounds.append(self._round._replace(number=-1, forecast=None))

        try:
            with tqdm(total=budget, unit="step", disable=not self.verbose) as bar:
                for left in range(ceil(plan.rounds * budget / end), 0, -1):
                    steps = (end - len(log)) // left
                    trial = (
                        left <= ceil(TRIALS * plan.rounds) and len(explorer.returns) > 1
                    )
                    explorer.run(steps, trial)
                    if not trial and (left == 1 or not log.read().flat):
                        add_round(explorer.rounds, log.read(), plan, rng)
                    bar.update(steps)
        except BaseException as error:
            spared = fitted and not resume
            if len(log) and not spared:
                self._keep_best(explorer, plan, seed, resume)
            if not (isinstance(error, KeyboardInterrupt) and len(log)):
                raise
            kept = " The earlier fit is kept." if spared else ""
            warnings.warn(f"Interrupted after {len(log)} steps.{kept}", stacklevel=2)
        else:
            self._keep_best(explorer, plan, seed, resume)
            self._warn(offline=False)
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
    ) -> Self:
        """Learn afresh from logged transitions alone.

        No new step will correct an action that was lucky, so the policy prefers those
        that the log has tried often.

        Afterwards ``q_values`` forecasts what that policy will earn. Each half of the
        log learns a policy, and the other half values it, so luck does not flatter the
        forecast. It errs low if half the log teaches much less than the whole, and
        cannot foresee what happens in states that the log never reached.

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

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            plan, seed = self._plan(True, OFFLINE_ROUNDS), draw_seed(self.random_state)
            first, self._landmarks = split_metric(self.metric)[0], None
            if first is None:
                check_fit_size(states)
            else:
                shape = check_images(states).shape[1:]
                states = np.reshape(states, (-1, prod(shape)))
                next_states = check_images(next_states, shape).reshape(-1, prod(shape))
            table = check_table(states, "states")
            note_columns(self, states)
            check_same_columns(states, next_states)
            log = check_log(table, actions, rewards, next_states, terminated, truncated)
            if first is not None:
                self._landmarks, seen = see(first, log, shape, seed)
                log = seen.read()
                table = log.states[log.before]
            rng = np.random.default_rng(seed)
            rounds: list[Round] = []
            for _ in range(plan.rounds):
                add_round(rounds, log, plan, rng)
            self.history_, self.learning_curve_, self._space = [], [], None
            names = getattr(self, "feature_names_in_", ())
            self._keep(log, rounds, rounds[-1], seed, names)
            self._seen = fingerprints(table, log.rewards)
            self._warn(offline=True)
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
        space, unnamed = self._space, self
        row = np.ravel(observation) if space is None else flatten(space, observation)
        if space is None and len(row) != self.n_features_in_:
            raise ValueError(
                f"The agent was fitted on rows of {self.n_features_in_} features, and "
                f"this observation has {len(row)}. If those rows came from get_log, "
                "play in gymnasium.wrappers.FlattenObservation(env)."
            )
        if hasattr(self, "feature_names_in_"):  # an observation has no column names
            unnamed = copy(self)
            del unnamed.feature_names_in_
        return unnamed.predict(row[None])[0]

    def begin_episode(self) -> None:
        """Tell ``act`` that its next frame has none before it."""
        self._shown = np.nan

    def get_log(self) -> dict[str, Array]:
        """Return a copy of every transition so far, as the arguments of ``fit``.

        With :class:`Landmarks` the states are features, so fit an agent without them.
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

    def _explorer(
        self, env: gymnasium.Env, end: int, resume: bool, rng: np.random.Generator
    ) -> Explorer:
        """Prepare to act until the log has `end` steps. Landmarks are fitted here."""
        first, longest = split_metric(self.metric)[0], max(end // 40, 10)
        if first is None or resume:
            env = env if first is None else LandmarkObservation(env, self._landmarks)
            return Explorer(env, self._replay_for(env, end, resume), longest, rng)
        opening = Explorer(env, self._replay_for(env, 0, resume), longest, rng)
        blank = check_images(np.zeros((1, *(opening.space.shape or ()))))
        opening.run(min(FRAMES, PIXELS // blank.size, ceil(end / 2)))
        landmarks, log = see(first, opening.log.read(), blank.shape[1:], draw_seed(rng))
        check_table_size(end, "steps", 2 * len(landmarks.mean_), "features")
        explorer = Explorer(LandmarkObservation(env, landmarks), log, longest, rng)
        explorer.curve = opening.curve
        return explorer

    def _replay_for(self, env: gymnasium.Env, steps: int, resume: bool) -> Replay:
        """Return a log for an environment: empty, or with the steps so far."""
        labels = check_env(env)
        flat = gymnasium.spaces.flatten_space(env.observation_space)
        d = gymnasium.spaces.flatdim(flat)
        check_table_size(steps, "steps", d, "features")
        if not resume:
            return Replay(labels, np.dtype(flat.dtype))
        data = self._logged()
        if d != self.n_features_in_ or labels.tolist() != self.actions_.tolist():
            raise ValueError(
                f"warm_start needs {self.n_features_in_} features and the actions "
                f"{self.actions_}, as before; the environment has {d} and {labels}."
            )
        check_key_order(key_order(self._space), env.observation_space)
        log = Replay(labels, np.result_type(data.states, flat.dtype))
        log.extend(data)
        return log

    def _plan(self, offline: bool, rounds: int) -> Plan:
        """Check the options, and gather them for the rounds."""
        check_metric(self.metric)
        metric = split_metric(self.metric)[1]
        if isinstance(metric, QMetric):  # now, and not after a round of steps
            metric._check_options(d=MAX_FIT_CELLS)
        if self.regressor is not None and not hasattr(self.regressor, "predict"):
            raise TypeError(
                f"regressor must be None or a regressor; got {self.regressor!r}."
            )
        if not isinstance(self.gamma, Real) or not 0 <= float(self.gamma) < 1:
            raise ValueError(
                f"gamma must be at least 0 and below 1; got {self.gamma!r}."
            )
        return Plan(metric, self.regressor, float(self.gamma), offline, rounds)

    def _keep_best(self, run: Explorer, plan: Plan, seed: int, resume: bool) -> None:
        """Take the policy of the round that has played best."""
        data, env = run.log.read(), run.env
        if not run.rounds:
            add_round(run.rounds, data, plan, run.rng)
        if not resume:  # nothing of an earlier fit holds
            self.__dict__.pop("feature_names_in_", None)
            self.__dict__.pop("_seen", None)
            self._columns: list[object] = []
            self.history_, self.learning_curve_ = [], []
        self.learning_curve_, self._space = self.learning_curve_ + run.curve, run.space
        framed = plan.metric is not self.metric
        self._landmarks = env.get_wrapper_attr("_landmarks") if framed else None
        named = env.has_wrapper_attr("feature_names")
        names = env.get_wrapper_attr("feature_names") if named else ()
        self._keep(data, run.rounds[resume:], run.best(caution=1), seed, names)

    def _keep(
        self,
        log: Transitions,
        rounds: list[Round],
        best: Round,
        seed: int,
        names: Sized,
    ) -> None:
        """Take the policy of the `best` round, and add some rounds to the history."""
        self._log, self._round, self._seed = log, best, seed
        history = [{"step": each.steps, "metric": each.metric} for each in rounds]
        self.metric_, self.history_ = best.metric, self.history_ + history
        self.actions_, self.n_steps_ = log.labels, len(log.actions)
        self.n_features_in_ = log.states.shape[1]
        self._bounds = value_bounds(log.rewards, float(self.gamma) * ~log.terminated)
        self._q_size = max(map(abs, self._bounds))
        self._range = with_weight(self.metric_, range_of(log.states))
        self.begin_episode()
        if self._landmarks:
            self.metric_ = make_pipeline(self._landmarks, best.metric or "passthrough")
        elif isinstance(self.metric_, LearnedMetric):
            self.metric_.observation_keys_ = key_order(self._space)
            if len(names) == self.n_features_in_:
                self.metric_.feature_names_in_ = np.array(names, object)

    def _warn(self, offline: bool) -> None:
        """Say so if what was learned cannot be trusted."""
        warn_if_misleading(self._logged(), offline, self._seed)
        if not self._round.settled:
            warnings.warn(
                "Q had not settled when the sweeps ran out. More steps or a smaller "
                "gamma may help.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _states(self, X: ArrayLike, fitting: bool = False) -> Array:
        """Check states, which may be a stack of the images that `act` takes."""
        shape = np.shape(X)
        if len(shape) > 2 and self._landmarks:
            X = self._landmarks.transform(X)
        elif len(shape) > 2 and (self._space is None or shape[1:] == self._space.shape):
            X = np.reshape(X, (shape[0], -1))
        return super()._states(X, fitting)

    def _estimate(
        self, X: ArrayLike, states: Array, cautious: bool
    ) -> tuple[Array, Array]:
        learned, seen = self._round, with_weight(self._round.metric, states)
        warn_if_far(seen, self._range)
        if cautious:
            q = learned.values(states, cautious=self._space is None)
        else:
            q = within_bounds(learned.values(states, honest=True), *self._bounds)
        return q, hash_rows(seen, self._seed)

    def _recall(self, X: ArrayLike, states: Array) -> tuple[Array, ...]:
        data, learned = self._logged(), self._round
        Z, z = (embed(learned.metric, rows, rows) for rows in (data.states, states))
        offsets = Z[data.before] - z
        if learned.metric is None:
            offsets *= per_unit(standardize(Z.astype(float))[1])
        earned = returns_to_go(data.rewards, float(self.gamma) * ~data.last)
        taken, rows = self.actions_[data.actions], np.arange(len(earned))
        return learned.values(states)[0], offsets, taken, earned, rows
