"""The one reader of cells: it finds numbers, dates, times and labels.

A column comes as an array of numbers, or of text. So a frame reads as its CSV does.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import product
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from ..validation import Array

FEW = 20  # distinct cells, up to which such as "18-25" and "3+" are labels
STRAY = 0.02  # the share of such a column that may be words, if it is numbers
MOSTLY = 0.8  # the share of cells that makes a column one of dates or times
EPOCH = datetime(1970, 1, 1)

#: These include the words that pandas reads as gaps, so it makes no difference to us.
GAPS = ("", "?", "#n/a", "#na", "<na>", "-nan", "n/a", "na", "nan", "none", "null")
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
#: One number, with a sign, a currency, separators or a unit.
WRITTEN_NUMBER = re.compile(
    r"[^\w\s]{0,3}\s?\d+(?:[.,]\d+|[^\w/:-]\d{3})*\D{0,6}"
    r"|[A-Z]{1,3}\W?\s?-?\d+[.,][\d.,]+"
)
LISTED_NUMBERS = re.compile(r"\[[^a-df-z]*\d.*\]|\([^a-df-z]*\d.*\)", re.S)
TIMES = "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"
DAYS = """%Y-%m-%d|%Y/%m/%d|%Y-%m|%d.%m.%Y|%d/%m/%Y|%m/%d/%Y|%d/%m/%y|%m/%d/%y|%d-%m-%Y
%m-%d-%Y|%d %b %Y|%d %B %Y|%d-%b-%Y|%d-%b-%y|%b %d, %Y|%B %d, %Y"""
DATES = [
    f"{day} {time}".strip()
    for day, time in product(re.split(r"[|\n]", DAYS), ["", *TIMES, "%H:%M:%S %Z"])
]


class Kind(NamedTuple):
    """How a column is read."""

    name: str  #: "numbers", "dates", "times" or "labels".
    form: str | None = None  #: The format of its dates or times, if not ISO 8601.
    gaps: tuple[str, ...] = GAPS  #: The cells that mean "unknown", once folded.
    utc: bool = (
        False  #: Whether an offset moves a time. If not, its local clock counts.
    )


class Column(NamedTuple):
    """The n cells of a column, and what they were read as."""

    cells: Array
    kind: Kind
    values: Array  #: Folded labels; or numbers, with dates in seconds from 1970.
    gaps: Array  #: True where the value is unknown, and is "" or NaN.
    strays: Array  #: The gaps whose cells hold something else.


class Unclear(ValueError):
    """A column fits two readings. It gives the first such row, and the problem."""


def read(cells: Array, kind: Kind) -> Column:
    """Read cells, (n,), in a given way."""
    if kind.name == "numbers" and cells.dtype != object:
        values = np.where(np.isinf(cells), np.nan, cells.astype(float))
        return Column(cells, kind, values, np.isnan(values), np.isinf(cells))
    places: dict[str, int] = {}  # each distinct cell is read once
    rows = [places.setdefault(text, len(places)) for text in as_text(cells)]
    if kind.name == "labels":
        labels = [
            "" if (label := fold(text)) in kind.gaps else label for text in places
        ]
        values = np.array(labels, object)[rows]
        return Column(cells, kind, values, values == "", np.zeros(len(cells), bool))
    parse = _number if kind.name == "numbers" else _seconds
    values = np.array([parse(text, kind) for text in places])
    gaps = ~np.isfinite(values)
    strays = [
        gap and fold(t) not in kind.gaps for t, gap in zip(places, gaps, strict=True)
    ]
    values[gaps] = np.nan
    return Column(cells, kind, values[rows], gaps[rows], np.array(strays, bool)[rows])


def recognise(cells: Array) -> Column:
    """Read cells, (n,), as what most of them are. Raise `Unclear` if it is."""
    numbers = read(cells, Kind("numbers"))
    others, count = cells[numbers.strays], np.sum(~numbers.gaps | numbers.strays)
    if _floats_merge_ids(numbers):
        return read(cells, Kind("labels"))
    if not len(others) or cells.dtype != object:
        return numbers
    if moments := _find_moments(cells, others, least=MOSTLY * count):
        return moments

    listed, written = (_match(numbers, p) for p in (LISTED_NUMBERS, WRITTEN_NUMBER))
    if len(listed) > count / 2:
        raise Unclear(listed[0], "lists of numbers. Give each number its own column")
    if len(set(cells)) <= FEW and (len(written) or len(others) > STRAY * count):
        return read(cells, Kind("labels"))
    if count - len(others) + len(written) > count / 2:
        refuse_written_numbers(numbers)
    mostly_numbers = len(set(numbers.values[~numbers.gaps])) > len(set(others))
    few_others = len(others) <= STRAY * count
    return numbers if mostly_numbers or few_others else read(cells, Kind("labels"))


def refuse_written_numbers(numbers: Column) -> None:
    """Refuse cells such as "1,200" and "$5". As gaps, the largest would be lost."""
    if len(written := _match(numbers, WRITTEN_NUMBER)):
        raise Unclear(
            written[0],
            "numbers with commas, units or symbols. Write them as plain numbers, or "
            'pass a data frame, as from pandas.read_csv with decimal="," or '
            'thousands=","',
        )


def as_text(cells: Array) -> Array:
    """Return cells, (n,), as text, with "" for a gap."""
    if cells.dtype == object:
        return cells
    return np.array([cell_text(cell) for cell in cells.tolist()], object)


def cell_text(cell: Any) -> str:
    """Write any value as a file would hold it."""
    if isinstance(cell, str):
        return cell.strip()
    text = str(cell.total_seconds() if isinstance(cell, timedelta) else cell)
    return "" if text in ("None", "nan", "NaT", "<NA>") else text


def fold(text: str) -> str:
    """Return a label in one spelling: 3 and 3.0 are one, and so are Yes and yes."""
    return normalize("NFKC", text).lower().removesuffix(".0")


def _number(text: str, _: Kind) -> float:
    try:
        return (
            np.nan if "_" in text else float(text.replace("−", "-").replace("．", "."))
        )
    except ValueError:
        return TRUTHS.get(text.lower(), np.nan)


def _seconds(text: str, kind: Kind) -> float:
    """Read a moment in the kind's format, or as a frame or a saved table holds it."""
    moment = None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text) if text[4:5] == "-" else None
    with suppress(ValueError):
        moment = moment or datetime.strptime(text, kind.form or "%Y-%m-%d")
    if moment is None:
        return np.nan
    offset = kind.utc and moment.utcoffset() or timedelta(0)
    return (moment.replace(tzinfo=None) - EPOCH - offset).total_seconds()


def _match(numbers: Column, pattern: re.Pattern[str]) -> list[int]:
    """Return the rows of the strays that have a pattern."""
    rows = np.flatnonzero(numbers.strays).tolist()
    return [row for row in rows if pattern.fullmatch(numbers.cells[row])]


def _floats_merge_ids(numbers: Column) -> bool:
    """Say whether whole numbers differ only in their last digits or their zeros."""
    cells, values = numbers.cells, numbers.values
    if cells.dtype == object:
        digits = np.array([text.isdecimal() for text in cells], bool)
        cells, values = cells[digits], values[digits]
    return cells.dtype.kind in "Oiu" and len(set(cells)) > len(np.unique(values))


def _find_moments(cells: Array, others: Array, least: float) -> Column | None:
    """Read cells in the format of dates or times that fits most, if `least` do."""
    sample = others[:: 1 + len(others) // 10]
    if len(others) < least or not any(re.search(r"\d\D+\d", text) for text in sample):
        return None
    kinds = [Kind("dates", form) for form in DATES]
    kinds += [Kind("times", form) for form in TIMES]
    if read(sample, Kind("dates")).gaps.mean() < 0.5:
        kinds = [Kind("dates")]
    likely = [read(cells, k) for k in kinds if read(sample, k).gaps.mean() < 0.5]
    likely.sort(key=lambda column: column.gaps.sum())
    if not likely or np.sum(~likely[0].gaps) < least:
        return None
    best = likely[0]
    for rival in likely[1:]:
        differ = np.flatnonzero(np.abs(rival.values - best.values) > 0)
        if rival.gaps.sum() == best.gaps.sum() and len(differ):
            raise Unclear(
                differ[0],
                "dates that may have the day first, or the month. Write them as "
                "2024-01-31, or pass a data frame that holds them as dates",
            )
    return best
