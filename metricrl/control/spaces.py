"""Check an environment, turn its observations into rows, and score an agent in it."""

from collections.abc import Collection
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from ..stats import Estimate, interval
from ..validation import Array, Seed, check_count, draw_seed

#: Wrappers that are known to leave a flattened observation as it is.
KEEP_OBSERVATIONS = (
    gymnasium.ActionWrapper,
    gymnasium.RewardWrapper,
    wrappers.FlattenObservation,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.TimeLimit,
)


def check_one_env(env: object) -> None:
    """Refuse a vector of environments, or anything else that is not Gymnasium's."""
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "num_envs"):
        raise TypeError(
            "This takes one environment, not a vector of them: use gymnasium.make(id), "
            "or env.envs[0]."
        )
    if not hasattr(env, "observation_space"):
        raise TypeError(
            f"env must be an environment, as gymnasium.make(id) gives; got {env!r}."
        )


def check_env(env: gymnasium.Env) -> Array:
    """Return the labels of an environment's actions, or say how to make it usable."""
    check_one_env(env)
    actions, seen = env.action_space, env.observation_space
    if not isinstance(actions, spaces.Discrete):
        advice = "gymnasium.wrappers.DiscretizeAction(env, bins=5)"
        if not isinstance(actions, spaces.Box):
            advice = (
                "gymnasium.wrappers.TransformAction(env, choices.__getitem__, "
                "gymnasium.spaces.Discrete(len(choices))), where choices lists them"
            )
        raise TypeError(f"FittedQ needs Discrete actions; got {actions}. Use {advice}.")
    if not _flattens(seen):
        parts = seen.items() if isinstance(seen, spaces.Dict) else ()
        keys = [key for key, part in parts if _flattens(part)]
        advice = f" Use gymnasium.wrappers.FilterObservation(env, {keys})."
        raise TypeError(f"Gymnasium cannot flatten {seen}.{advice if keys else ''}")
    return (int(actions.start) + np.arange(actions.n)).astype(actions.dtype)


def _flattens(space: spaces.Space) -> bool:
    try:
        return space.is_np_flattenable
    except NotImplementedError:  # a space of the environment's own, as MiniGrid has
        return False


def key_order(space: spaces.Space | None) -> list[str]:
    """List the keys of every `Dict` in a space, in the order of flattening."""
    if isinstance(space, spaces.Dict):
        return [k for key, part in space.items() for k in (key, *key_order(part))]
    parts = space if isinstance(space, spaces.Tuple) else ()
    return [key for part in parts for key in key_order(part)]


def check_key_order(keys: list[str], space: spaces.Space) -> None:
    """Refuse a space that would flatten in another order than the one learned on."""
    if keys and key_order(space) and keys != key_order(space):
        raise ValueError(
            f"The observation's keys are {key_order(space)}, but learning saw {keys}. "
            "Their order sets that of the features, so give the Dict the same one."
        )


def feature_names(env: gymnasium.Env) -> list[str]:
    """Name the entries of a flattened observation, or return [] for a plain array.

    An environment's own ``feature_names`` come first, unless a wrapper may move them.
    """
    while not hasattr(env, "feature_names") and isinstance(env, KEEP_OBSERVATIONS):
        env = env.env
    names = getattr(env, "feature_names", None)
    if isinstance(names, Collection) and not isinstance(names, str):
        return [str(name) for name in names]
    space = env.observation_space
    return [] if isinstance(space, spaces.Box) else _entries(space, "")


def _entries(space: spaces.Space, part: str) -> list[str]:
    """Name what a `part` of an observation flattens to, as "x[0]=14" or "goal[1]"."""
    name = part or "x"
    if isinstance(space, spaces.Discrete):  # which is one-hot
        return [f"{name}={space.start + value}" for value in range(space.n)]
    if isinstance(space, spaces.Dict):
        parts = [(each, f"{part}.{key}".lstrip(".")) for key, each in space.items()]
    elif isinstance(space, spaces.Tuple):
        parts = [(each, f"{name}[{i}]") for i, each in enumerate(space)]
    elif isinstance(space, spaces.MultiDiscrete):
        choices = zip(space.nvec.flat, space.start.flat, strict=True)
        parts = [
            (spaces.Discrete(n, start=first), f"{name}[{i}]")
            for i, (n, first) in enumerate(choices)
        ]
    else:
        shape = space.shape or (spaces.flatdim(space),)
        return [f"{name}{list(index)}" for index in np.ndindex(shape)]
    return [entry for each, label in parts for entry in _entries(each, label)]


def flatten(space: spaces.Space, observation: Any) -> Array:
    """Return an observation as one row, (d,), if its space can hold it unchanged."""
    _check_fits(space, observation)
    return np.asarray(spaces.flatten(space, observation))


def _check_fits(space: spaces.Space, observation: Any) -> None:
    """Refuse what Gymnasium's `flatten` would quietly reshape, round or wrap around."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            _check_fits(part, observation[key])
    elif isinstance(space, spaces.Tuple):
        for part, seen in zip(space, observation, strict=True):
            _check_fits(part, seen)
    if space.shape is None:
        return
    values = np.asarray(observation)
    if values.shape != space.shape:
        raise ValueError(
            f"An observation has shape {values.shape}, but its space has shape "
            f"{space.shape}."
        )
    if space.dtype is None or space.dtype.kind == "f":
        return
    held = values.astype(space.dtype, copy=False)
    if (held != values).any():
        raise ValueError(
            f"An observation has values that its space's dtype, {space.dtype}, cannot "
            f"hold. Declare the space with dtype={values.dtype}."
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and held not in space:
        raise ValueError(
            f"The observation {observation} is outside its space, {space}."
        )


def check_finite(row: Array) -> Array:
    """Return a flattened observation, unless it has NaN or infinity."""
    if not np.isfinite(row).all():
        column = np.flatnonzero(~np.isfinite(row))[0]
        raise ValueError(f"An observation has NaN or infinity in column {column}.")
    return row


class Actor(Protocol):
    """Anything that can play."""

    def act(self, observation: Any) -> object:
        """Choose an action."""


def evaluate_agent(
    agent: Actor, env: gymnasium.Env, episodes: int = 10, *, random_state: Seed = None
) -> Estimate:
    """Play whole episodes, and return the mean of their undiscounted returns.

    Parameters
    ----------
    agent : FittedQ, or anything else with ``act(observation)``
        It chooses each action, and learns nothing here. If it has a method
        ``begin_episode()``, that is called after each reset.
    env : gymnasium.Env
        Its episodes must end; if they may not, wrap it in a ``TimeLimit``.
    episodes : int, default=10
        How many to play. More make the interval narrower.
    random_state : int, Generator, RandomState or None, default=None
        Seeds each episode's reset.

    Returns
    -------
    Estimate
        The ``mean``, and the ``low`` and ``high`` ends of its 95% interval, by
        Student's t.
    """
    if not hasattr(agent, "act"):
        raise TypeError(
            f"agent needs a method act(observation), which {type(agent).__name__} "
            "lacks. For a model of Stable-Baselines3, pass types.SimpleNamespace("
            "act=lambda x: model.predict(x, deterministic=True)[0][()]). For a policy "
            "that predicts rows, pass "
            "types.SimpleNamespace(act=lambda x: policy.predict([x])[0])."
        )
    check_one_env(env)
    rng = np.random.default_rng(draw_seed(random_state))
    returns = np.zeros(check_count(episodes, "episodes"))
    for episode in range(episodes):
        seen, _ = env.reset(seed=draw_seed(rng))
        ended = cut = False
        if hasattr(agent, "begin_episode"):
            agent.begin_episode()
        while not (ended or cut):
            seen, reward, ended, cut, _ = env.step(agent.act(seen))
            returns[episode] += np.asarray(reward).item()
    return interval(returns)
