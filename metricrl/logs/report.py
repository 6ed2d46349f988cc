"""What `from_log` returns, and how it prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..control import FittedQ
from ..evaluation.comparison import Comparison, paragraph, some
from ..metric.sources import final_step, importances
from ..policy import KernelPolicy

if TYPE_CHECKING:
    from .reading import Notes, Table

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


def describe(table: Table, notes: Notes, policy: KernelPolicy | FittedQ) -> str:
    """Say how each column was read, what was left out, and what mattered."""
    mattered = [_mattered(policy.metric_), *_trend(policy)]
    sections = [_rows(table, notes), _columns(table, notes), mattered]
    return "\n\n".join(
        "\n".join(paragraph(line, indent="  ") for line in lines) for lines in sections
    )


def _rows(table: Table, notes: Notes) -> list[str]:
    used = len(table.rewards)
    within = (
        "" if table.episodes is None else f", in {table.episodes[-1] + 1:,} episodes"
    )
    lines = [f"Used {used:,} of {notes.total:,} rows{within}."]
    for why, rows in notes.left_out.items():
        lines.append(f"Left out for {why}: {_places(rows, notes.unit)}.")
    for name, cells in notes.strays.items():
        texts = some(list(dict.fromkeys(map(str, cells))), 3)
        places = _places(list(cells.index), notes.unit)
        lines.append(f"Read as a gap in {name!r}: {texts}, in {places}.")
    return lines


def _places(rows: list[Any], unit: str) -> str:
    return f"{unit}{'s' * (len(rows) > 1)} {some(rows, SHOWN)}"


def _columns(table: Table, notes: Notes) -> list[str]:
    lines = [f"{role.capitalize()}: {name!r}." for role, name in notes.roles.items()]
    if table.propensities is None:
        lines.append(
            "Probability: estimated, which assumes that the columns hold all that "
            "swayed both action and reward."
        )
    by_kind: dict[str, list[Any]] = {}
    for name, kind in table.kinds.items():
        form = f" ({kind.form})" if kind.form else ""
        by_kind.setdefault(kind.name.capitalize() + form, []).append(name)
    # Numbers are what a reader expects, so only a long list of those is cut short.
    for kind_name, names in by_kind.items():
        most = 2 * SHOWN if kind_name == "Numbers" else len(names)
        lines.append(f"{kind_name}: {some(names, most)}.")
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


def _trend(policy: Any) -> list[str]:
    """Name the columns that carry a policy's linear trend, if it has one."""
    if getattr(policy, "trend_", None) is None:
        return []
    sizes: Counter[Any] = Counter()
    columns = policy.metric_[0].output_to_input_.values()
    for name, slopes in zip(columns, policy.trend_.T, strict=True):
        sizes[name] += slopes @ slopes
    names = [name for name, size in sizes.most_common() if size > sizes.total() / 100]
    return [f"Q also has a linear trend in {some(names, SHOWN)}."]
