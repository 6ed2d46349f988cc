"""Act in an environment, log every step, and note how each round's policy fares."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypedDict

import gymnasium
import numpy as np

from ..validation import Array, draw_seed
from .log import Replay
from .round import Round
from .spaces import check_finite, flatten

EPSILON = 0.05  # the chance that a step of an exploring episode starts a random action

#: One row of a learning curve.
Outcome = TypedDict("Outcome", {"step": int, "return": float, "greedy": bool})


def explore(
    q: Array | None,
    tried: Array,
    noise: Array,
    scale: float,
    rng: np.random.Generator,
    *,
    epsilon: float = EPSILON,
    hold: bool = True,
    perturb: bool = True,
    count: bool = True,
) -> tuple[int, int]:
    r"""Return an exploring action, and the number of steps for which to take it.

    With chance `epsilon`, or if there is no `q`, it is random. To `hold` it is to draw
    its duration from a zeta distribution, as dithering goes nowhere in a system with
    inertia. Otherwise it is the best by

    .. math:: Q_a + (z_a + v \sqrt N) / \sqrt{1 + n_a},

    where this state has `tried` action a for n of its N visits. The episode's own
    `noise` z is there to `perturb` a safe but poor habit. The term that goes by `count`
    returns to an action that once looked bad; v is the `scale` of the rewards. All
    arrays have shape (n_actions,).
    """
    if q is None or rng.random() < epsilon:
        return int(rng.integers(len(tried))), int(rng.zipf(2)) if hold else 1
    bonus = perturb * noise + count * scale * np.sqrt(tried.sum())
    return int(np.argmax(q + bonus / np.sqrt(1 + tried))), 1


class Explorer:
    """Fill a log and a learning curve. An episode may span several calls of `run`.

    Episodes are cut at `longest` steps, unless the environment has a time limit. That
    length doubles for as long as every way of acting has earned the same.
    """

    def __init__(
        self, env: gymnasium.Env, log: Replay, longest: int, rng: np.random.Generator
    ) -> None:
        self.env, self.log, self.rng, self.space = env, log, rng, env.observation_space
        self.longest = np.inf if has_time_limit(env) else longest
        self.curve: list[Outcome] = []
        #: Of the greedy episodes, by the number of the round that played them.
        self.returns: dict[int, list[float]] = defaultdict(list)
        self.tried: Counter[tuple[int, int]] = Counter()  # by state and action
        self.q_scale = self.reward_scale = 0.0  # the units of the two bonuses
        self.steps: Iterator[None] = iter(())  # of the episode that is under way

    def run(self, steps: int, policy: Round | None) -> None:
        """Take steps. Every other episode is greedy, once the log is not `flat`."""
        self.policy, end = None, len(self.log) + steps
        if policy and not (data := self.log.read()).flat:
            self.policy = policy
            some = data.states[self.rng.choice(data.before, steps)]
            self.q_scale = np.median(policy.values(some).std(axis=1))
            self.reward_scale = data.rewards.std()
        while len(self.log) < end:
            if next(self.steps, "over"):
                self.steps = self.episode(self.policy if len(self.curve) % 2 else None)

    def compare(self, steps: int, rounds: list[Round]) -> None:
        """Take steps, giving each episode to the round that looks best, or is new."""
        end = len(self.log) + steps
        while len(self.log) < end:
            if next(self.steps, "over"):
                new = rounds[-1].number not in self.returns
                self.steps = self.episode(rounds[-1] if new else self.best(rounds, 0))

    def best(self, rounds: list[Round], caution: float) -> Round:
        """Return the round whose mean return, less `caution` standard errors, is best.

        The variance of a return is pooled over the rounds. A tie goes to the later one,
        and so does the choice if fewer than two have played.
        """
        if len(self.returns) < 2:
            return rounds[-1]
        played = [each for each in reversed(rounds) if each.number in self.returns]
        returns = [self.returns[each.number] for each in played]
        n, means, spread = np.transpose(
            [(len(r), np.mean(r), np.var(r)) for r in returns]
        )
        variance = n @ spread / max(n.sum() - len(n), 1)
        return played[np.argmax(means - caution * np.sqrt(variance / n))]

    def episode(self, greedy: Round | None) -> Iterator[None]:
        """Play one episode, and pause after each step.

        A `greedy` round plays all of it, so the return is its own. Without one, the
        episode explores around whichever policy is the latest.
        """
        seen = self.env.reset(seed=draw_seed(self.rng))[0]
        state = check_finite(flatten(self.space, seen))
        actions, noise = (
            range(len(self.log.labels)),
            self.rng.normal(size=len(self.log.labels)),
        )
        began, total, held, over = len(self.log), 0.0, 0, False
        while not over:
            row = self.log.number(state)
            if greedy:
                action = int(greedy.values(state[None]).argmax())
            elif held > 1:
                held -= 1
            else:
                q = self.policy.values(state[None])[0] if self.policy else None
                tried = np.array([self.tried[row, a] for a in actions])
                bonus = self.q_scale * noise, self.reward_scale
                action, held = explore(q, tried, *bonus, self.rng)
            self.tried[row, action] += 1
            cut = len(self.log) + 1 - began >= self.longest
            state, reward, over = self.step(state, action, cut)
            total += reward
            if over:
                step = len(self.log)
                self.curve.append(
                    {"step": step, "return": total, "greedy": bool(greedy)}
                )
                if greedy:
                    self.returns[greedy.number].append(total)
            if cut and not self.policy and self.log.read().flat:
                self.longest *= 2  # nothing has happened yet, so wait longer
            yield

    def step(self, state: Array, action: int, cut: bool) -> tuple[Array, float, bool]:
        """Take and log a step. Return the next state, the reward, and if it is over."""
        seen, paid, terminated, truncated, _ = self.env.step(
            int(self.log.labels[action])
        )
        reward = np.ravel(np.asarray(paid, float))
        if len(reward) != 1 or not np.isfinite(reward[0]):
            raise ValueError(f"The environment gave a reward of {paid}.")
        following = flatten(self.space, seen)
        if terminated and not np.isfinite(following).all():  # it is never used
            following = state
        over = bool(terminated or truncated or cut)
        outcome = reward.item(), check_finite(following), bool(terminated), over
        self.log.add(state, action, *outcome)
        return following, reward.item(), over


def has_time_limit(env: gymnasium.Env) -> bool:
    """Say whether any of an environment's wrappers is a `TimeLimit`."""
    if isinstance(env, gymnasium.wrappers.TimeLimit):
        return True
    return isinstance(env, gymnasium.Wrapper) and has_time_limit(env.env)
