"""Act in an environment, and log every step."""

from collections.abc import Iterator
from typing import TypedDict

import gymnasium
import numpy as np

from ..validation import Array, draw_seed
from .replay import Replay
from .round import Round
from .spaces import check_finite, flatten

GREEDY = 0.3  # the share of steps that follow the agent's own policy
EPSILON = 0.05  # the probability that an exploring choice is random

#: One row of a learning curve.
Outcome = TypedDict("Outcome", {"step": int, "return": float, "greedy": bool})


class Behaviour:
    """The choices of one episode, which is `exploring` or else follows the policy.

    Exploring maximises the optimistic Q. A few actions are random, and are held for a
    while, since dithering goes nowhere in a system with inertia. Until a reward has
    told actions apart there is no policy to follow, and noise looks as novel as
    anything else. So the episodes that would follow it take only held random actions.
    """

    def __init__(self, exploring: bool, n_actions: int, rng: np.random.Generator):
        self.exploring, self.n_actions, self.rng = exploring, n_actions, rng
        self.held: list[int] = []
        self.tried: dict[bytes, list[int]] = {}  # the actions tried, by state

    def __call__(self, state: Array, latest: Round | None) -> int:
        """Choose an action, numbered from 0, in a state, (d,)."""
        if self.held:
            return self.held.pop()
        if latest is None:
            return self.at_random()
        if not self.exploring and latest.no_signal:
            return self.at_random(min(self.rng.zipf(1.25), 32))
        if not self.exploring:
            return int(latest.values(state[None], lower_bound=True).argmax())
        if self.rng.random() < EPSILON:
            return self.at_random(min(self.rng.zipf(2), 8))
        # Sigma is stale until the next round, and would draw the agent in circles. So
        # each return to a state takes the action with the next highest bound.
        tried = self.tried.setdefault(state.tobytes(), [])
        if len(tried) == self.n_actions:
            return self.at_random()
        bounds = latest.upper_bounds(state[None])[0].astype(float)
        bounds[tried] = -np.inf
        tried.append(int(bounds.argmax()))
        return tried[-1]

    def at_random(self, steps: int = 1) -> int:
        """Return a random action, and hold it for so many steps in all."""
        action = int(self.rng.integers(self.n_actions))
        self.held = [action] * (steps - 1)
        return action


class Explorer:
    """Fill a log and a learning curve, guided by the `latest` round.

    An episode may span several calls of `run`. It is cut at `longest` steps, unless the
    environment has a time limit. That length doubles for as long as every way of acting
    has earned the same.
    """

    def __init__(
        self, env: gymnasium.Env, log: Replay, longest: int, rng: np.random.Generator
    ) -> None:
        self.env, self.log, self.rng = env, log, rng
        self.longest = np.inf if has_time_limit(env) else longest
        self.latest: Round | None = None
        self.curve: list[Outcome] = []
        self.playing = self.episodes()

    @property
    def no_signal(self) -> bool:
        """Whether no round has yet seen a reason to prefer one action."""
        return self.latest is None or self.latest.no_signal

    def run(self, until: int) -> None:
        """Take steps until the log has so many."""
        while len(self.log) < until:
            next(self.playing)

    def episodes(self) -> Iterator[None]:
        """Play one episode after another, and pause after each step.

        Greedy play is counted in steps: a policy that hovers has long episodes.
        """
        steps = greedy_steps = 0
        while True:
            if self.no_signal:
                exploring = len(self.curve) % 2 == 0
            else:
                exploring = greedy_steps >= GREEDY * steps
            for _ in self.episode(exploring):
                steps += 1
                greedy_steps += not exploring
                yield

    def episode(self, exploring: bool) -> Iterator[None]:
        """Play one episode, and pause after each step."""
        log, space = self.log, self.env.observation_space
        choose = Behaviour(exploring, len(log.labels), self.rng)
        greedy = not (exploring or self.no_signal)
        began, total, over = len(log), 0.0, False
        seen, _ = self.env.reset(seed=draw_seed(self.rng))
        state = check_finite(flatten(space, seen))
        after = log.number(state)
        while not over:
            action = choose(state, self.latest)
            label = int(log.labels[action])
            seen, paid, terminated, truncated, _ = self.env.step(label)
            reward, following = check_reward(paid), flatten(space, seen)
            # What follows termination is never used, so it may be missing.
            if not terminated or np.isfinite(following).all():
                state = check_finite(following)
            cut = len(log) + 1 - began >= self.longest
            over = bool(terminated or truncated or cut)
            before, after = after, log.number(state)
            log.add(before, action, reward, after, bool(terminated), over)

            total += reward
            if over:
                self.curve.append({"step": len(log), "return": total, "greedy": greedy})
            if cut and self.no_signal and log.read().no_signal:
                self.longest *= 2  # nothing has happened yet, so wait longer
            yield


def check_reward(paid: object) -> float:
    """Return what an environment paid, if it is one finite number."""
    reward = np.asarray(paid, float)
    if reward.size != 1 or not np.isfinite(reward):
        raise ValueError(f"The environment gave a reward of {paid}.")
    return reward.item()


def has_time_limit(env: gymnasium.Env) -> bool:
    """Say whether any of an environment's wrappers is a `TimeLimit`."""
    if isinstance(env, gymnasium.wrappers.TimeLimit):
        return True
    return isinstance(env, gymnasium.Wrapper) and has_time_limit(env.env)
