"""Time in a log: the columns that are its clocks, and the order of its steps."""

import re
from typing import Any

import numpy as np

from ..data.cells import Column, read
from ..data.tables import Table
from ..validation import Array

STEP = (
    r"(time)?[\W_]*step([\W_]*(id|idx|index|no|nr|num|number))?"  #: Names of counters.
)


def find_clocks(table: Table, places: Array, units: list[Array]) -> list[Any]:
    """Name the dates, and the whole numbers that never repeat, that only rise or fall.

    That is down the caller's table, in which the rows had these `places`, (n,). A date
    may instead do so within each episode or group, which `units`, each (n,), number.
    """
    clocks, whole_table = [], np.zeros(len(places))
    for name, column in table.items():
        if column.kind.name == "dates":
            readings = [column.values, _instants(column)]
            moves = [
                _moves(r, u, places) for r in readings for u in [whole_table, *units]
            ]
        else:
            moves = [_moves(_serial_numbers(column), whole_table, places)]
        if any((each > 0).any() != (each < 0).any() for each in moves):
            clocks.append(name)
    return clocks


def check_order(table: Table, clocks: list[Any], episodes: Array) -> None:
    """Refuse episodes, numbered (n,), whose rows are out of order by dates or steps.

    A column that counts down, or a date that is no clock, only looks out of order. So
    such a column is believed unless another one rises through every episode.
    """
    places, against, sure, confirmed = np.arange(len(episodes)), [], [], False
    for name, column in table.items():
        dated = column.kind.name == "dates"
        named = bool(re.fullmatch(STEP, str(name).strip(), re.IGNORECASE))
        counts = column.kind.name == "numbers" and (named or _counts(column, episodes))
        if not (dated or counts or name in clocks):
            continue
        readings = {"dates": _instants, "labels": _serial_numbers}.get(column.kind.name)
        moves = _moves(
            readings(column) if readings else column.values, episodes, places
        )
        if (moves < 0).any():
            against.append(name)
            sure += [name] * (named or dated and not (moves > 0).any())
        elif dated or counts:
            confirmed |= bool((moves > 0).any())
    if wrong := sure or against * (not confirmed):
        raise ValueError(
            f"Column {wrong[0]!r} goes backwards within an episode. Sort each "
            "episode's rows by time, the oldest first, and give each episode a label "
            "of its own. If they are in order, remove that column, or add one called "
            "'step' that counts up through each episode."
        )


def _moves(values: Array, units: Array, places: Array) -> Array:
    """Return the changes from each known value to the next of its unit, by `places`."""
    rows = np.lexsort((places, units))
    rows = rows[~np.isnan(values[rows])]
    return np.diff(values[rows])[np.diff(units[rows]) == 0]


def _instants(dates: Column) -> Array:
    """Return dates by UTC, which runs on where local clocks differ."""
    return read(dates.cells, dates.kind._replace(utc=True)).values


def _serial_numbers(column: Column) -> Array:
    """Return whole numbers that never repeat, as in 17 or "order 17"; or else NaN."""
    values = column.values
    if column.kind.name == "labels":
        known = values[~column.gaps]
        alike = len({re.sub(r"\d+", "0", label) for label in known}) == 1
        digits = [re.sub(r"\D", "", label) if alike else "" for label in values]
        first = int(max(digits, key=bool) or 0)  # long ids differ by more than rounding
        values = np.array([float(int(k) - first) if k else np.nan for k in digits])
    known = values[~np.isnan(values)]
    serial = not (known % 1).any() and len(np.unique(known)) == len(known)
    return (
        values
        if serial and len(known) > len(values) / 2
        else np.full(len(values), np.nan)
    )


def _counts(numbers: Column, episodes: Array) -> bool:
    """Say whether a column counts steps, up or down, alike in every episode."""
    values = numbers.values
    rows = np.lexsort((values, episodes))
    within = np.diff(episodes[rows], prepend=-1) == 0
    rises, firsts = np.diff(values[rows], prepend=0)[within], values[rows][~within]
    return bool(len(rises) and np.ptp(firsts) == 0 and (rises == 1).all())
