"""What `from_log` returns, and how it prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..control import FittedQ
from ..data.cells import as_text
from ..data.encoder import TableEncoder
from ..evaluation.comparison import Comparison, paragraph, some
from ..metric.pipelines import steps_of
from ..metric.sources import final_step, importances
from ..policy import KernelPolicy

if TYPE_CHECKING:
    from .reading import Reading

SHOWN = 6  # names or lines in one list


@dataclass(repr=False, eq=False)
class Report:
    """A policy and the verdict on it. It unpacks as ``policy, comparison``."""

    policy: KernelPolicy | FittedQ
    comparison: Comparison
    states: Any  #: The data frame that the policy was fitted on.
    left_out: dict[str, list[Any]]  #: For each reason, the labels of the rows.
    text: str  #: All that is printed before the comparison.

    def __iter__(self) -> Iterator[Any]:
        return iter((self.policy, self.comparison))

    def __repr__(self) -> str:
        return f"{self.text}\n\n{self.comparison}"


def describe(
    reading: Reading, policy: KernelPolicy | FittedQ, warned: dict[str, bool]
) -> str:
    """Say what was left out, how each column was read, and what the policy uses.

    `warned` maps each warning to whether the fit on all the rows gave it.
    """
    uses = [
        f"{words} {some(names, len(names))}."
        for words, names in _beside_the_metric(policy).items()
        if names
    ]
    warnings = [
        f"{'The fit' if final else 'A fold'} warned: {message}"
        for message, final in warned.items()
    ]
    mattered = [_mattered(policy.metric_), *uses, *warnings]
    sections = [_rows(reading), _columns(reading, policy), mattered]
    return "\n\n".join(
        "\n".join(paragraph(line, indent="  ") for line in lines) for lines in sections
    )


def columns_used(policy: Any) -> list[Any]:
    """Name the columns that can move a policy's actions."""
    weighed = _sources(policy, np.flatnonzero(policy.metric_[-1].theta_))
    others = [name for names in _beside_the_metric(policy).values() for name in names]
    return list(dict.fromkeys(weighed + others))


def encoder_of(policy: Any) -> TableEncoder:
    """Return the step of a policy's metric that reads its table."""
    return steps_of(policy.metric_)[0]


def _sources(policy: Any, features: Any) -> list[Any]:
    """Name the columns that some features, given by their numbers, were made from."""
    columns = list(encoder_of(policy).output_to_input_.values())
    return list(dict.fromkeys(columns[feature] for feature in features))


def _beside_the_metric(policy: Any) -> dict[str, list[Any]]:
    """Name the columns that can move an action with no weight, for each reason."""
    trend, table = [], range(0)
    if getattr(policy, "trend_", None) is not None:
        sizes = np.linalg.norm(policy.trend_, axis=0)
        trend = np.argsort(-sizes)[: np.count_nonzero(sizes)].tolist()
    if hasattr(policy, "_round") and policy._round.q.table is not None:
        table = range(policy.metric_[-1].n_features_in_)
    mask = policy._support.deciders() if policy._support else []
    reasons = {
        "Q also has a linear trend in": trend,
        "The policy keeps to the actions that the log tried, by": mask,
        "States recur, so Q also has a value for each, by": table,
    }
    return {words: _sources(policy, each) for words, each in reasons.items()}


def _rows(reading: Reading) -> list[str]:
    log, unit = reading.log, reading.unit
    total = len(log.actions) + sum(map(len, reading.left_out.values()))
    within = "" if log.last is None else f", in {log.last.sum():,} episodes"
    lines = [f"Used {len(log.actions):,} of {total:,} rows{within}."]
    for why, rows in reading.left_out.items():
        lines.append(f"Left out for {why}: {_places(rows, unit)}.")
    for name, column in reading.table.items():
        if column.strays.any():
            texts = some(list(dict.fromkeys(as_text(column.cells[column.strays]))), 3)
            places = _places(list(log.states.index[column.strays]), unit)
            lines.append(f"Read as a gap in {name!r}: {texts}, in {places}.")
    return lines


def _places(rows: list[Any], unit: str) -> str:
    return f"{unit}{'s' * (len(rows) > 1)} {some(rows, SHOWN)}"


def _columns(reading: Reading, policy: Any) -> list[str]:
    lines = [f"{role.capitalize()}: {name!r}." for role, name in reading.roles.items()]
    if reading.log.propensities is None:
        lines.append(
            "Probability: estimated, which assumes that the columns hold all that "
            "swayed both action and reward."
        )
    by_kind: dict[str, list[Any]] = {}
    for name, column in reading.table.items():
        kind = column.kind
        form = f" ({kind.form})" if kind.form else ""
        by_kind.setdefault(kind.name.capitalize() + form, []).append(name)
    # Numbers are what a reader expects, so only a long list of those is cut short.
    for kind_name, names in by_kind.items():
        most = 2 * SHOWN if kind_name == "Numbers" else len(names)
        lines.append(f"{kind_name}: {some(names, most)}.")
    for name in reading.clocks:
        parts = [part for of, part in encoder_of(policy).fills_ if of == name]
        seen = f"only its {', '.join(parts)}" if parts else "none of it"
        lines.append(f"Clock: {name!r}. The policy sees {seen}.")
    return lines


def _mattered(metric: Any) -> str:
    last = final_step(metric)
    if last.kind_ == "plain" and last.n_features_in_ > 2:
        return "What mattered: no column stood out."
    shares = [
        f"{name!r} {share:.0%}"
        for name, share in importances(metric).items()
        if share >= 0.005
    ]
    more = f" and {len(shares) - SHOWN} more" if len(shares) > SHOWN else ""
    return f"What mattered: {', '.join(shares[:SHOWN])}{more}."
