"""Gymnasium wrappers: add distractors, or see through a metric or landmarks."""

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, flatten_space
from gymnasium.utils import RecordConstructorArgs
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from ..landmarks import Landmarks
from ..metric.base import LearnedMetric
from ..metric.routing import Transformer, embed
from ..regression.scaling import per_unit
from ..validation import Array, Seed, check_choice, check_count, draw_seed
from .frames import split_metric
from .spaces import check_finite, check_key_order, check_one_env, flatten

# kind: (memory rho, push b, noise sigma)
KINDS = {
    "noise": (0.0, 0.0, 1.0),
    "drift": (0.99, 0.0, (1 - 0.99**2) ** 0.5),
    "driven": (0.9, 0.3, 0.3),
}


class AddDistractors(gymnasium.Wrapper, RecordConstructorArgs):
    r"""Append n features that have no effect on reward or on the real state.

    At a reset they are standard normal. After action :math:`a` they become

    .. math:: z' = \rho z + b\, p_a + \sigma \varepsilon,
              \qquad \varepsilon \sim \mathcal N(0, I).

    The observation is flattened to shape (d + n,), real features first. The seed
    of ``reset`` fixes the noise, and the wrapped environment runs just as it
    would have alone. This wrapper has the attributes ``n`` and ``kind``, so read an
    inner environment's own through ``env.unwrapped``.

    Parameters
    ----------
    env : gymnasium.Env
        With ``Box`` observations and, for "driven", ``Discrete`` or ``Box`` actions.
    n : int
        How many features to add.
    kind : {"noise", "drift", "driven"}, default="noise"
        "noise" is independent, :math:`(\rho, b, \sigma) = (0, 0, 1)`. "drift"
        changes slowly, with :math:`\rho = 0.99`, :math:`b = 0` and unit variance.
        "driven" is pushed around by the actions, :math:`(0.9, 0.3, 0.3)`.
    random_state : int, Generator, RandomState or None, default=0
        Fixes the pushes :math:`p_a`, which are Gaussian, sum to zero over actions
        and have unit mean square for each feature. For ``Box`` actions they are
        linear in the action, with that mean and mean square when it is uniform; an
        entry that lacks a bound counts as standard normal. Two wrappers with the
        same value are the same task.
    """

    def __init__(
        self, env: gymnasium.Env, n: int, kind: str = "noise", *, random_state: Seed = 0
    ) -> None:
        self.n = check_count(n, "n", least=0)
        self.kind = check_choice(kind, "kind", KINDS)
        seed = draw_seed(random_state)
        RecordConstructorArgs.__init__(self, n=self.n, kind=kind, random_state=seed)
        gymnasium.Wrapper.__init__(self, env)
        space, actions = env.observation_space, env.action_space
        if not isinstance(space, Box):
            raise TypeError(f"AddDistractors supports Box observations; got {space}.")
        self._pushes: dict[int, Array] = {}
        if kind == "driven" and isinstance(actions, Box):
            self._slopes, self._middle = _linear_pushes(actions, self.n, seed)
        elif kind == "driven":
            if not isinstance(actions, Discrete):
                raise TypeError(
                    f"'driven' supports Discrete and Box actions; got {actions}."
                )
            pushes = np.random.default_rng(seed).normal(size=(actions.n, n))
            if actions.n > 1:
                pushes = (pushes - pushes.mean(axis=0)) / pushes.std(axis=0)
            self._pushes = dict(enumerate(pushes, start=int(actions.start)))
        self._dtype: Any = np.result_type(space.dtype, np.float32)
        self.observation_space = Box(
            np.append(space.low, np.full(n, -np.inf)).astype(self._dtype),
            np.append(space.high, np.full(n, np.inf)).astype(self._dtype),
            dtype=self._dtype,
        )
        self._rng = np.random.default_rng()
        self._z = np.zeros(n)

    @gymnasium.Wrapper.np_random.setter  # type: ignore[attr-defined]
    def np_random(self, rng: np.random.Generator) -> None:
        """Give the environment a generator, and the distractors a child of it."""
        self.env.np_random, self._rng = rng, rng.spawn(1)[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Reset the environment and draw new distractors."""
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            # A child stream: the seed itself would repeat the environment's draws.
            self._rng = np.random.default_rng(seed).spawn(1)[0]
        self._z = self._rng.normal(size=self.n)
        return np.append(observation, self._z).astype(self._dtype), info

    def step(
        self, action: Any
    ) -> tuple[Array, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the environment and the distractors."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        memory, push, noise = KINDS[self.kind]
        self._z = memory * self._z + noise * self._rng.normal(size=self.n)
        if push:
            self._z += push * self._push_of(action)
        observation = np.append(observation, self._z).astype(self._dtype)
        return observation, reward, terminated, truncated, info

    def _push_of(self, action: Any) -> Array:
        if self._pushes:
            return self._pushes[int(action)]
        return (np.ravel(action) - self._middle) @ self._slopes


def _linear_pushes(actions: Box, n: int, seed: int) -> tuple[Array, Array]:
    """Return the slopes, (q, n), of n pushes, and the action, (q,), that gives none."""
    bounded = (actions.bounded_below & actions.bounded_above).ravel()
    low = np.where(bounded, actions.low.ravel().astype(float), -(3**0.5))
    high = np.where(bounded, actions.high.ravel().astype(float), 3**0.5)
    spread = (high - low)[:, None] / 12**0.5
    slopes = np.random.default_rng(seed).normal(size=(len(low), n))
    slopes *= per_unit(spread.ravel())[:, None]
    return slopes * per_unit(np.linalg.norm(slopes * spread, axis=0)), (low + high) / 2


class MetricObservation(gymnasium.ObservationWrapper, RecordConstructorArgs):
    r"""Show an agent each observation under a fitted metric.

    The observation is flattened to x, of shape (d,), and becomes the float32 vector

    .. math:: z_i = \sqrt{\theta_i}\, (x_i - \mu_i) / c, \qquad
              c = \max_i \sqrt{\theta_i}\, \sigma_i,

    where :math:`\mu` and :math:`\sigma` are the metric's ``mean_`` and ``scale_``.
    So Euclidean distance in z is the learned distance over c, and the heaviest
    feature has about unit spread, as a network expects of its inputs. A projection
    gives :math:`A (x - \mu) / c`, with c the largest norm of a row of
    :math:`A \operatorname{diag}(\sigma)`.

    Parameters
    ----------
    env : gymnasium.Env
        With any observations that Gymnasium can flatten to an array.
    metric : fitted transformer
        Such as a ``QMetric``, or the ``metric_`` of a ``FittedQ``. It is copied, so
        a later fit does not move the features under a learner. The output of any
        other transformer, or of a metric without ``mean_``, is neither centred
        nor rescaled. If it is a pipeline that begins with :class:`Landmarks`, any
        rest of it is applied to a :class:`LandmarkObservation` of `env`.
    drop : bool, default=True
        Leave out the features whose weight is 0. With False they stay, as zeros.
        It has no effect on a projection or on another transformer.

    Examples
    --------
    >>> from metricrl import QMetric
    >>> X = np.random.default_rng(0).normal(size=(300, 4))
    >>> metric = QMetric("entropy", random_state=0).fit(X, X[:, 2])
    >>> MetricObservation(gymnasium.make("CartPole-v1"), metric).reset()[0].shape
    (1,)
    """

    def __init__(
        self, env: gymnasium.Env, metric: Transformer, *, drop: bool = True
    ) -> None:
        landmarks, rest = split_metric(metric)
        if landmarks is not None:
            landmarks = getattr(landmarks, "estimator", landmarks)  # if it is frozen
            env = LandmarkObservation(env, landmarks, changes=landmarks.changes)
            metric = FunctionTransformer() if rest is None else rest
        if not hasattr(metric, "transform") or isinstance(metric, type):
            raise TypeError(
                "metric must be a fitted transformer, such as the metric_ of a "
                f"FittedQ(QMetric()) that has learned; got {metric!r}."
            )
        check_is_fitted(metric)
        check_one_env(env)
        check_key_order(getattr(metric, "observation_keys_", []), env.observation_space)
        RecordConstructorArgs.__init__(self, metric=metric, drop=drop)
        gymnasium.ObservationWrapper.__init__(self, env)
        flat = flatten_space(env.observation_space)
        if not isinstance(flat, Box):
            raise TypeError(f"{env.observation_space} does not flatten to an array.")
        (self._width,) = flat.shape
        fitted = getattr(metric, "n_features_in_", self._width)
        if fitted != self._width:
            raise ValueError(
                f"The metric was fitted on {fitted} features, but an observation of "
                f"this environment flattens to {self._width}."
            )
        named = hasattr(metric, "feature_names_in_")
        if named and not isinstance(metric, LearnedMetric):
            raise ValueError(
                "This transformer was fitted on named columns, and an observation has "
                "no names. Fit it on an array, and pick its columns by number."
            )
        self._metric = deepcopy(metric)
        if isinstance(self._metric, LearnedMetric):
            self._set_map(self._metric, drop)
        self.observation_space = self._image_of(flat)

    def observation(self, observation: Any) -> Array:
        """Map one observation of the wrapped environment to z."""
        return self._map(check_finite(flatten(self.env.observation_space, observation)))

    def _set_map(self, metric: LearnedMetric, drop: bool) -> None:
        """Store the columns to read, their centre, and what multiplies them."""
        if not metric.theta_.any():
            raise ValueError("The metric gives no weight to any feature.")
        self._kept = np.flatnonzero(metric.theta_ if drop else np.ones(self._width))
        self._gain = getattr(metric, "components_", np.sqrt(metric.theta_))
        self._centre = getattr(metric, "mean_", np.zeros(self._width))[self._kept]
        if hasattr(metric, "scale_"):
            spread = self._gain * metric.scale_
            spread = np.linalg.norm(spread, axis=1) if spread.ndim == 2 else spread
            self._gain = self._gain / spread.max()
        self._gain = self._gain[..., self._kept]

    def _map(self, x: Array) -> Array:
        if not isinstance(self._metric, LearnedMetric):
            row = x[None].astype(float)
            return embed(self._metric, row, row)[0].astype(np.float32)
        centred = x[self._kept] - self._centre
        z = self._gain @ centred if self._gain.ndim == 2 else self._gain * centred
        return z.astype(np.float32)

    def _image_of(self, flat: Box) -> Box:
        """Return a space that holds z for every x in `flat`."""
        if not isinstance(self._metric, LearnedMetric) or self._gain.ndim == 2:
            inside = np.clip(np.zeros(self._width), flat.low, flat.high)
            return Box(-np.inf, np.inf, self._map(inside).shape, np.float32)
        # Each z rises with its own x, so the bounds map to bounds. A feature of no
        # weight is always 0, but Gymnasium warns of a Box whose bounds are equal.
        with np.errstate(over="ignore", invalid="ignore"):
            low = np.where(self._gain > 0, self._map(flat.low), np.float32(-1))
            high = np.where(self._gain > 0, self._map(flat.high), np.float32(1))
        return Box(low, high, dtype=np.float32)


class LandmarkObservation(gymnasium.ObservationWrapper, RecordConstructorArgs):
    """Show an agent the features of fitted landmarks, and how they have changed.

    An image becomes a float32 vector: the output of ``landmarks.transform``, and then
    its change since the last frame. A change is 0 after a reset, and for a place or
    an offset that was not seen in both frames. No frame is kept.

    Parameters
    ----------
    env : gymnasium.Env
        Whose observations are images, of the shape that `landmarks` was fitted on.
    landmarks : fitted Landmarks
        It is copied, so a later fit does not move the features under a learner.
    changes : bool, default=True
        With False, the changes are left out.

    Attributes
    ----------
    feature_names : list of str
        Of the entries of an observation.
    """

    def __init__(
        self, env: gymnasium.Env, landmarks: Landmarks, *, changes: bool = True
    ) -> None:
        if not isinstance(landmarks, Landmarks):
            raise TypeError(f"landmarks must be a fitted Landmarks; got {landmarks!r}.")
        check_is_fitted(landmarks)
        RecordConstructorArgs.__init__(self, landmarks=landmarks, changes=changes)
        gymnasium.ObservationWrapper.__init__(self, env)
        shape = env.observation_space.shape or ()
        if landmarks.image_shape_ not in (shape, (*shape, 1)):
            raise ValueError(
                f"The landmarks were fitted on images of shape {landmarks.image_shape_}"
                f", but this environment's observations are {env.observation_space}."
                " Stack frames after LandmarkObservation, and not before."
            )
        self._landmarks = deepcopy(landmarks).set_params(changes=changes)
        self.feature_names = list(self._landmarks.get_feature_names_out())
        bound = 2 * max(shape[:2])  # an offset can go from one extreme to the other
        self.observation_space = Box(-bound, bound, (len(self.feature_names),))
        self._last: Array | float = np.nan

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Reset the environment, and forget the last frame's features."""
        self._last = np.nan
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Array) -> Array:
        """Describe the next frame."""
        features, self._last = self._landmarks._next(observation, self._last)
        return features[: len(self.feature_names)].astype(np.float32)
