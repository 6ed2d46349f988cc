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

#: One row of a learning curve.
Outcome = TypedDict("Outcome", {"step": int, "return": float, "greedy": bool})


def explore(
    q: Array | None,
    tried: Array,
    noise: Array,
    scale: float,
    rng: np.random.Generator,
    *,
    epsilon: float = 0.05,
    hold: int = 32,
    perturb: bool = True,
    count: bool = True,
) -> tuple[int, int]:
    r"""Return an exploring action, and the number of steps for which to take it.

    With chance `epsilon`, or if there is no `q`, it is random, and is held for a time
    drawn from a zeta distribution, at most `hold` steps: dithering goes nowhere in a
    system with inertia. Otherwise it is the best by

    .. math:: Q_a + (z_a + v \sqrt N) / \sqrt{1 + n_a},

    where exploring has `tried` action a for n of its N visits here. The episode's own
    `noise` z is there to `perturb` a safe but poor habit. The term that goes by `count`
    returns to an action that once looked bad; the `scale` v is the rewards' range. All
    arrays have shape (n_actions,).
    """
    if q is None or rng.random() < epsilon:
        steps = rng.zipf(1.5 if q is None else 2)  # longer, with nothing to go on
        return int(rng.integers(len(tried))), min(steps, hold)
    bonus = perturb * noise + count * scale * np.sqrt(tried.sum())
    return int(np.argmax(q + bonus / np.sqrt(1 + tried))), 1


class Explorer:
    """Fill a log and a learning curve, playing the policies of some `rounds`.

    An episode may span several calls of `run`. It is cut at `longest` steps, unless the
    environment has a time limit. That length doubles for as long as every way of acting
    has earned the same.
    """

    def __init__(
        self, env: gymnasium.Env, log: Replay, longest: int, rng: np.random.Generator
    ) -> None:
        self.env, self.log, self.rng, self.space = env, log, rng, env.observation_space
        self.longest = np.inf if has_time_limit(env) else longest
        self.rounds: list[Round] = []
        self.curve: list[Outcome] = []
        #: Of the greedy episodes, by the number of the round that played them.
        self.returns: dict[int, list[float]] = defaultdict(list)
        self.tried: Counter[tuple[int, int]] = Counter()  # by state and action
        self.q_scale = self.reward_scale = 0.0  # the units of the two bonuses
        self.steps: Iterator[None] = iter(())  # of the episode that is under way

    def run(self, steps: int, trial: bool = False) -> None:
        """Take steps. Every other episode explores, and the rest try the latest round.

        In a `trial` none explores: once the latest round has played, each goes to the
        one that looks best. While the log is `flat`, all actions are random.
        """
        self.latest, end = None, len(self.log) + steps
        if self.rounds and not (data := self.log.read()).flat:
            self.latest = self.rounds[-1]
            some = data.states[self.rng.choice(data.before, steps)]
            self.q_scale = np.median(self.latest.values(some).std(axis=1))
            self.reward_scale = np.ptp(data.rewards)
        while len(self.log) < end:
            if next(self.steps, "over"):
                greedy = self.latest if trial or len(self.curve) % 2 else None
                if trial and greedy and greedy.number in self.returns:
                    greedy = self.best(caution=0)
                self.steps = self.episode(greedy)

    def best(self, caution: float) -> Round:
        """Return the round whose mean return, less `caution` standard errors, is best.

        The variance of a return is pooled over the rounds. A tie goes to the later one,
        and so does the choice if fewer than two have played.
        """
        played = [each for each in self.rounds[::-1] if each.number in self.returns]
        if len(played) < 2:
            return self.rounds[-1]
        returns = [self.returns[each.number] for each in played]
        n, means, spread = (
            np.array([*map(f, returns)]) for f in (len, np.mean, np.var)
        )
        variance = n @ spread / max(n.sum() - len(n), 1)
        return played[np.argmax(means - caution * np.sqrt(variance / n))]

    def episode(self, greedy: Round | None) -> Iterator[None]:
        """Play one episode, and pause after each step.

        A `greedy` round plays all of it, so the return is its own. Without one, the
        episode explores around whichever round is the latest.
        """
        log, rng = self.log, self.rng
        state = check_finite(
            flatten(self.space, self.env.reset(seed=draw_seed(rng))[0])
        )
        row, noise = log.number(state), rng.normal(size=len(log.labels))
        began, total, held, over = len(log), 0.0, 0, False
        while not over:
            if greedy:
                action = int(greedy.values(state[None]).argmax())
            elif held > 1:
                held -= 1
            else:
                q = self.latest.values(state[None])[0] if self.latest else None
                tried = np.array([self.tried[row, a] for a in range(len(noise))])
                bonus = self.q_scale * noise, self.reward_scale
                action, held = explore(q, tried, *bonus, rng)
            self.tried[row, action] += not greedy  # a greedy loop would bar its way

            seen, paid, terminated, truncated, _ = self.env.step(
                int(log.labels[action])
            )
            reward, following = np.asarray(paid, float), flatten(self.space, seen)
            if reward.size != 1 or not np.isfinite(reward):
                raise ValueError(f"The environment gave a reward of {paid}.")
            # What follows termination is never used, so it may be missing.
            if not terminated or np.isfinite(following).all():
                state = check_finite(following)
            cut = len(log) + 1 - began >= self.longest
            over = bool(terminated or truncated or cut)
            before, row, total = row, log.number(state), total + reward.item()
            log.add(before, action, reward.item(), row, bool(terminated), over)

            if over:
                self.curve.append(
                    {"step": len(log), "return": total, "greedy": bool(greedy)}
                )
            if over and greedy:
                self.returns[greedy.number].append(total)
            if cut and not self.latest and log.read().flat:
                self.longest *= 2  # nothing has happened yet, so wait longer
            yield


def has_time_limit(env: gymnasium.Env) -> bool:
    """Say whether any of an environment's wrappers is a `TimeLimit`."""
    if isinstance(env, gymnasium.wrappers.TimeLimit):
        return True
    return isinstance(env, gymnasium.Wrapper) and has_time_limit(env.env)
