"""Learning from a fixed log: read it, and run the rounds."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..data.returns import returns_to_go
from ..data.steps import Steps
from ..data.tables import take_rows
from ..landmarks import check_images
from ..metric.pipelines import split
from ..metric.routing import Transformer, embed, fit_metric
from ..policy.greedy import range_of
from ..regression.scaling import fences
from ..regression.support import Support
from ..validation import Array, check_states, column_names
from .frames import see, split_metric
from .plan import Plan
from .replay import Replay, Transitions
from .round import Round, next_round
from .weighing import METRIC_STEPS

ROUNDS = 12


class Encoded(NamedTuple):
    """A caller's log as numbers, and the fitted steps of the metric that made them."""

    data: Transitions
    metric: Transformer | None  #: What is left of it for the rounds to fit.
    landmarks: Any = None  #: If the states are frames.
    encoder: Transformer | None = None  #: Of a table's text, gaps and names.
    names: list[str] = []  #: Of the features that `metric` is given, if they have any.


def encode_log(
    metric: Transformer | None, states: Any, next_states: Any, steps: Steps, seed: int
) -> Encoded:
    """Turn the states of a log's real `steps` into numbers, as its `metric` asks."""
    first, rest = split_metric(metric)
    if first is not None:
        shape = check_images(states).shape[1:]
        before = np.reshape(states, (-1, prod(shape)))
        after = check_images(next_states, shape).reshape(-1, prod(shape))
        landmarks, seen = see(first, transitions(steps, before, after), shape, seed)
        return Encoded(data=seen.read(), metric=rest, landmarks=landmarks)

    encoder, rest = split_encoder(metric, states)
    if encoder is not None:
        log = steps.log
        y = returns_to_go(log.rewards, 1.0 * ~log.ends)
        encoder, _ = fit_metric(encoder, log.states, y, seed, actions=log.actions)
        next_states = with_names(next_states, states)
    data = transitions(steps, states, next_states, encoder)
    shown = take_rows(states, steps.rows[:1])
    if encoder is not None:
        shown = encoder.transform(shown)
    names = [name for name in column_names(shown) if isinstance(name, str)]
    return Encoded(data=data, metric=rest, encoder=encoder, names=names)


def split_encoder(metric: Any, states: Any) -> tuple[Any, Transformer | None]:
    """Return the steps of a metric that must see the caller's own table, and the rest.

    They are fitted once, on all the rows, so that every round has the same features.
    """
    front, learned = split(metric)
    if front is None or is_numeric(states) and not (learned and column_names(states)):
        return None, metric
    return front, learned


def is_numeric(X: Any) -> bool:
    """Say whether every cell of a table is a finite number."""
    try:
        as_table(X, "states")
    except (TypeError, ValueError):
        return False
    return True


def with_names(X: Any, like: Any) -> Any:
    """Give a table the column names of another, as when its own begin with "next_"."""
    names = column_names(like)
    if not names or column_names(X) == names:
        return X
    if hasattr(X, "rename_columns"):  # pyarrow
        return X.rename_columns(names)
    renamed = type(like)(X.clone() if hasattr(X, "clone") else X)  # polars, or pandas
    renamed.columns = names
    return renamed


def as_table(X: Any, name: str) -> Array:
    """Return finite states, (n, d). An array of numbers keeps its dtype."""
    numeric = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"
    if numeric and np.size(X) and np.isfinite(X).all():
        return np.asarray(X)
    return check_states(X, name)


def transitions(
    steps: Steps, states: Any, next_states: Any, encoder: Transformer | None = None
) -> Transitions:
    """Join a log's real steps to their states. A step with no next state stays put."""

    def read(X: Any, rows: Array, name: str) -> Array:
        X = take_rows(X, rows)
        return as_table(X if encoder is None else embed(encoder, X, X), name)

    log, before = steps.log, read(states, steps.rows, "states")
    after = before[np.arange(len(before)) + ~log.ends]
    known = log.ends & steps.known
    if encoder is not None or not is_numeric(next_states):
        known &= ~steps.terminated  # Q never uses a final state; `get_log` returns it
    if known.any():
        following = read(next_states, steps.rows[known], "next_states")
        after = after.astype(np.result_type(before, following))
        after[known] = following
    replay = Replay(log.labels, after.dtype)
    replay.add(
        before=[replay.number(state) for state in before],
        actions=log.actions,
        rewards=log.rewards,
        after=[replay.number(state) for state in after],
        terminated=steps.terminated,
        last=log.ends,
    )
    return replay.read()


def run_rounds(data: Transitions, plan: Plan, rng: np.random.Generator) -> list[Round]:
    """Run the rounds of acting, with no new steps between them."""
    data = data._replace(states=without_wild_cells(data.states))
    rounds = [next_round(None, data, plan, rng)]
    while len(rounds) < ROUNDS:
        rounds.append(next_round(rounds[-1], data, plan, rng))
    return rounds


def without_wild_cells(states: Array) -> Array:
    """Clip states, (u, d), at twice the distance where outliers begin.

    An extreme in a fixed log may be a slip, or a code such as -999. It would make every
    other distance look like none.
    """
    median, fence = fences(states[:: 1 + len(states) // METRIC_STEPS].astype(float))
    reach = np.where(fence > 0, 2 * fence, np.inf)
    low, high = np.clip(range_of(states), median - reach, median + reach)
    return states.clip(low.astype(states.dtype), high.astype(states.dtype))


def why_uninformative(data: Transitions, support: Support | None) -> str:
    """Say why a log cannot tell the actions apart, or return "" if it can."""
    if data.no_signal:
        return "every way of acting in it earns the same return"
    if support is not None:
        choices = support(data.states).sum(axis=1)[data.before]
        if np.mean(choices == 1) > 0.5:
            return "most kinds of state always got the same action"
    return ""
