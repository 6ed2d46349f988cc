"""Act in an environment, and log every step.

An exploring episode departs from the best action in two ways. Now and then it holds a
random action for a random time, as dithering goes nowhere in a system with inertia. And
it adds a bonus to each action's Q, which shrinks as a state tries that action. One part
is the episode's own random taste, which can lead out of a safe, poor habit. The other
grows with the state's visits, so an action that once looked bad is still tried.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import gymnasium
import numpy as np

from ..regression.slopes import SLOPE_ROWS
from ..validation import Array, draw_seed
from .log import Replay
from .spaces import check_finite, flatten

EPSILON = 0.05  # the chance that a step of an exploring episode starts a random action
LONGEST_HOLD = 64  # steps; the chance of a hold falls with the square of its length

#: One row of a learning curve.
Outcome = TypedDict("Outcome", {"step": int, "return": float, "greedy": bool})


@dataclass
class Episode:
    """An episode that is under way."""

    state: Array
    greedy: bool
    taste: Array  #: Standard normal, one for each action.
    steps: int = 0
    total: float = 0.0
    action: int = 0
    hold: int = 0  #: Further steps for which a random action is repeated.


class Explorer:
    """Fill a log and a learning curve. An episode may span several calls of `run`.

    Episodes are cut at `longest` steps, unless the environment has a time limit. That
    length doubles for as long as every way of acting has earned the same.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        log: Replay,
        curve: list[Outcome],
        longest: int,
        rng: np.random.Generator,
    ) -> None:
        self.env, self.log, self.curve, self.rng = env, log, curve, rng
        self.space = env.observation_space
        self.longest = np.inf if has_time_limit(env) else longest
        self.episode: Episode | None = None
        self.tried: Counter[tuple[int, int]] = Counter()  # by state and action
        self.q_scale = self.reward_scale = 0.0  # the units of the bonus's two parts

    def run(self, steps: int, q: Callable[[Array], Array] | None) -> None:
        """Take steps. Every other episode is greedy in Q; with no Q, all are random."""
        if q is not None and len(self.log):
            data = self.log.read()
            some = data.states[self.rng.choice(data.before, SLOPE_ROWS)]
            self.q_scale = np.median(q(some).std(axis=1))
            self.reward_scale = data.rewards.std()
        for _ in range(steps):
            if self.episode is None:
                seen = self.env.reset(seed=draw_seed(self.rng))[0]
                greedy = q is not None and len(self.curve) % 2 == 1
                taste = self.rng.normal(size=len(self.log.labels))
                state = check_finite(flatten(self.space, seen))
                self.episode = Episode(state, greedy, taste)
            self.choose(self.episode, q)
            if self.step(self.episode):
                cut = self.episode.steps >= self.longest
                if cut and q is None and self.log.read().flat:
                    self.longest *= 2  # nothing has happened yet, so wait longer
                self.episode = None

    def choose(self, episode: Episode, q: Callable[[Array], Array] | None) -> None:
        """Set the episode's next action: held, newly random, or the best."""
        row, actions = self.log.number(episode.state), range(len(self.log.labels))
        if episode.hold:
            episode.hold -= 1
        elif q is None or (not episode.greedy and self.rng.random() < EPSILON):
            episode.action = int(self.rng.integers(len(actions)))
            episode.hold = min(self.rng.zipf(2), LONGEST_HOLD) - 1
        else:
            worth = q(episode.state[None])[0]
            if not episode.greedy:
                tried = np.array([self.tried[row, action] for action in actions])
                neglect = self.reward_scale * np.sqrt(tried.sum())
                bonus = self.q_scale * episode.taste + neglect
                worth = worth + bonus / np.sqrt(1 + tried)
            episode.action = int(worth.argmax())
        self.tried[row, episode.action] += 1

    def step(self, episode: Episode) -> bool:
        """Take that action and log the step. Say whether the episode is over."""
        label = int(self.log.labels[episode.action])
        seen, reward, terminated, truncated, _ = self.env.step(label)
        rewards = np.ravel(np.asarray(reward, float))
        if len(rewards) != 1 or not np.isfinite(rewards[0]):
            raise ValueError(f"The environment gave a reward of {reward}.")
        following = flatten(self.space, seen)
        if terminated and not np.isfinite(following).all():  # it is never used
            following = episode.state
        episode.steps += 1
        episode.total += rewards.item()
        over = bool(terminated or truncated or episode.steps >= self.longest)
        outcome = rewards.item(), check_finite(following), bool(terminated), over
        self.log.add(episode.state, episode.action, *outcome)
        episode.state = following
        if over:
            step, total = len(self.log), episode.total
            self.curve.append({"step": step, "return": total, "greedy": episode.greedy})
        return over


def has_time_limit(env: gymnasium.Env) -> bool:
    """Say whether any of an environment's wrappers is a `TimeLimit`."""
    if isinstance(env, gymnasium.wrappers.TimeLimit):
        return True
    return isinstance(env, gymnasium.Wrapper) and has_time_limit(env.env)
