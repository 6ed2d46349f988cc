"""Learning in an environment: act until the next round is due, refit, and repeat."""

from dataclasses import dataclass, field
from math import ceil
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from tqdm import tqdm

from ..landmarks import check_images
from ..validation import check_table_size, draw_seed
from .exploration import Explorer
from .frames import FRAMES, PIXELS, see
from .plan import Plan
from .replay import Replay, Transitions
from .round import Round, next_round
from .spaces import check_env, check_key_order
from .wrappers import LandmarkObservation

FEWEST_ROUNDS, MOST_ROUNDS = 5, 40  # each refits the whole log, so they are few
SHORTEST_ROUND = 100  # steps: fewer would add too little to be worth a refit


class Earlier(NamedTuple):
    """What a warm start goes on from."""

    data: Transitions
    last: Round
    landmarks: Any  #: Fitted, or None.
    keys: list[str]  #: Of the observations, in order.


@dataclass
class Run:
    """One call of `learn`. It holds what has been learned, if that call is stopped."""

    explorer: Explorer
    end: int  #: The number of steps that the log is to reach.
    landmarks: Any  #: Fitted, or None.
    earlier: Earlier | None
    rounds: list[Round] = field(default_factory=list)

    def play(self, plan: Plan, verbose: bool) -> None:
        """Act and refit in turn, until the steps are spent."""
        log = self.explorer.log
        start = len(self.earlier.data.actions) if self.earlier else 0
        with tqdm(total=self.end - start, unit="step", disable=not verbose) as bar:
            if self.earlier:  # its plan may have been another, with no Q to explore
                self.refit(plan)
            for due in schedule(len(log), self.end):
                self.explorer.run(until=due)
                self.refit(plan)
                bar.update(due - start - bar.n)

    def refit(self, plan: Plan) -> None:
        """Add a round, which then guides the explorer."""
        explorer, last = self.explorer, self.explorer.latest
        if last is None and self.earlier:
            last = self.earlier.last._replace(number=-1)  # so that the metric is due
        explorer.latest = next_round(last, explorer.log.read(), plan, explorer.rng)
        self.rounds.append(explorer.latest)


def schedule(start: int, end: int) -> list[int]:
    """Return the lengths of the log, past `start`, at which rounds are due.

    Early rounds come closer together, since they are cheap and learn the most.
    """
    count = np.clip(end // SHORTEST_ROUND, FEWEST_ROUNDS, MOST_ROUNDS)
    due = np.unique((end * np.linspace(0, 1, count + 1) ** 1.2).astype(int))
    return due[due > start].tolist() or [end]


def start(
    env: gymnasium.Env, steps: int, landmarks: Any, earlier: Earlier | None, seed: int
) -> Run:
    """Prepare to take some steps. Any `landmarks` are fitted on the first ones."""
    taken = len(earlier.data.actions) if earlier else 0
    end = taken + steps
    rng = np.random.default_rng([seed, taken])
    longest = max(end // MOST_ROUNDS, 10)  # episode, if the environment sets no limit
    if landmarks is not None:
        if earlier is None:
            return start_on_frames(env, end, landmarks, longest, rng)
        landmarks = earlier.landmarks
        env = LandmarkObservation(env, landmarks)
    explorer = Explorer(env, open_log(env, end, earlier), longest, rng)
    return Run(explorer, end, landmarks, earlier)


def start_on_frames(
    env: gymnasium.Env, end: int, landmarks: Any, longest: int, rng: np.random.Generator
) -> Run:
    """Play at random, fit the landmarks to those frames, and see through them after."""
    opening = Explorer(env, open_log(env, 0, None), longest, rng)
    blank = check_images(np.zeros((1, *(env.observation_space.shape or ()))))
    opening.run(until=min(FRAMES, PIXELS // blank.size, ceil(end / 2)))
    fitted, log = see(landmarks, opening.log.read(), blank.shape[1:], draw_seed(rng))
    check_table_size(end, "steps", 2 * len(fitted.mean_), "features")
    explorer = Explorer(LandmarkObservation(env, fitted), log, longest, rng)
    explorer.curve = opening.curve
    return Run(explorer, end, fitted, None)


def open_log(env: gymnasium.Env, steps: int, earlier: Earlier | None) -> Replay:
    """Return a log with room for so many steps: empty, or with the `earlier` ones."""
    labels = check_env(env)
    flat = gymnasium.spaces.flatten_space(env.observation_space)
    d = gymnasium.spaces.flatdim(flat)
    check_table_size(steps, "steps", d, "features")
    if earlier is None:
        return Replay(labels, np.dtype(flat.dtype))
    data = earlier.data
    if d != data.states.shape[1] or labels.tolist() != data.labels.tolist():
        raise ValueError(
            f"warm_start needs {data.states.shape[1]} features and the actions "
            f"{data.labels}, as before; the environment has {d} and {labels}."
        )
    check_key_order(earlier.keys, env.observation_space)
    log = Replay(labels, np.result_type(data.states, flat.dtype))
    log.extend(data)
    return log
