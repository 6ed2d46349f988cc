"""Learn from images: turn a log of frames into one of their landmarks' features."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline

from ..landmarks import Landmarks
from ..metric.pipelines import steps_of
from ..metric.routing import Transformer, seeded_clone
from .replay import Replay, Transitions

FRAMES = 1000  # of random play, at most, on which an agent fits its landmarks
PIXELS = 300_000_000  # values in those frames, at most


def split_metric(metric: Transformer | None) -> tuple[Any, Transformer | None]:
    """Return the `Landmarks` that begin a metric, frozen or not, and the rest of it."""
    first, *rest = steps_of(metric) or [None]
    if not isinstance(getattr(first, "estimator", first), Landmarks):
        return None, metric
    if len(rest) > 1:
        return first, make_pipeline(*rest)
    return first, rest[0] if rest else None


def see(
    unfitted: Any, data: Transitions, shape: tuple[int, ...], seed: int
) -> tuple[Landmarks, Replay]:
    """Fit landmarks on a log of flattened frames, and return them and what they see."""
    frames = data.states.reshape(-1, *shape)
    fitted = seeded_clone(unfitted, seed).fit(frames, None)
    landmarks = copy(getattr(fitted, "estimator", fitted)).set_params(changes=True)
    log = Replay(data.labels, np.float32)
    starts = np.flatnonzero(data.last[:-1]) + 1
    for run in np.split(np.arange(len(data.last)), starts):
        shown = frames[np.append(data.before[run], data.after[run[-1]])]
        rows = [log.number(features) for features in landmarks.transform(shown)]
        log.add(
            before=rows[:-1],
            actions=data.actions[run],
            rewards=data.rewards[run],
            after=rows[1:],
            terminated=data.terminated[run],
            last=data.last[run],
        )
    return landmarks, log
