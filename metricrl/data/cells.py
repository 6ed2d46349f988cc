"""What each column holds: numbers, dates, times or labels. Needs pandas and skrub."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format
from skrub import Cleaner

FEW = 20  # distinct cells, up to which such as "18-25" and "3+" are labels
STRAY = 0.02  # the share of cells that may be numbers in another form, and be gaps
MOSTLY = 0.8  # the share of cells that makes a column one of dates or times
GUESSES = 10  # cells from which the format of dates is guessed

# One number, with a sign, a currency, separators or a unit.
WRITTEN_NUMBER = (
    r"[^\w\s]{0,3}\s?\d+(?:[.,]\d+|[^\w/:-]\d{3})*\D{0,6}"
    r"|[A-Z]{1,3}\W?\s?-?\d+[.,][\d.,]+"
)
CLOCK_FORMATS = "%H:%M", "%H:%M:%S", "%I:%M %p"


class Kind(NamedTuple):
    """How a column is read."""

    name: str  #: "numbers", "dates", "times" or "labels".
    form: str | None = None  #: The format of dates or times that are written as text.


def as_text(column: pd.Series) -> pd.Series:
    """Return cells as text with no spaces around it, and empty ones as gaps."""
    text = column.astype("string").str.strip()
    return text.mask(text == "")


def folded(column: pd.Series) -> pd.Series:
    """Return cells as text that is the same in any case and any form of Unicode."""
    return as_text(column).str.normalize("NFKC").str.lower()


def as_numbers(column: pd.Series) -> pd.Series:
    """Return cells as float64, with a gap for each that is no finite number."""
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    if not types.is_numeric_dtype(column):
        text = as_text(column).str.replace("−", "-")
        column = pd.to_numeric(text, errors="coerce")
    numbers = column.astype(float)
    return numbers.where(np.isfinite(numbers))


def read_as(column: pd.Series, kind: Kind) -> pd.Series:
    """Return a column as its kind, with a gap for each cell that is not of it."""
    if kind.name == "numbers":
        return as_numbers(column)
    if kind.name == "labels":  # 3 and 3.0 are one label, and so are Yes and yes
        return folded(column).str.replace(r"\.0$", "", regex=True)
    if not types.is_datetime64_any_dtype(column):
        text = as_text(column)
        column = pd.to_datetime(text, format=kind.form, errors="coerce", utc=True)
        if kind.name == "dates":  # a table that was saved again holds them like this
            plain = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
            column = column.fillna(plain)
    return column.dt.tz_convert(None) if column.dt.tz else column


def find_kinds(table: pd.DataFrame, unit: str) -> tuple[dict[Any, Kind], pd.DataFrame]:
    """Return each column's kind, and which cells are strays: not gaps, nor of it.

    skrub finds the gaps and the dates, once for the whole table. It leaves a column as
    text for one bad cell, so such columns are then checked. `unit` is "line" or "row".
    """
    kinds: dict[Any, Any] = {name: _declared(column) for name, column in table.items()}
    strays = pd.DataFrame(False, table.index, table.columns)
    # skrub takes only strings as names.
    written = {str(i): name for i, name in enumerate(kinds) if kinds[name] is None}
    text = pd.DataFrame({i: as_text(table[name]) for i, name in written.items()})
    cleaner = Cleaner(drop_null_fraction=None)
    cleaned = cleaner.fit_transform(text) if written else text
    for i, name in written.items():
        present = cleaned[i].notna().to_numpy()
        steps = cleaner.all_processing_steps_[i]
        forms = [step.format_ for step in steps if hasattr(step, "format_")]
        cells = text[i][present].rename(name)
        kind = Kind("dates", forms[0]) if forms else _check_text(cells, unit)
        strays[name] = present & read_as(table[name], kind).isna().to_numpy()
        kinds[name] = kind
    return kinds, strays


def _declared(column: pd.Series) -> Kind | None:
    """Return the kind of a column that has a type, or that holds only numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column):
        return Kind("labels")
    if types.is_datetime64_any_dtype(column):
        return Kind("dates")
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return Kind("numbers")
    only_numbers = as_numbers(column).count() == as_text(column).count()
    return Kind("numbers") if only_numbers else None


def _check_text(cells: pd.Series, unit: str) -> Kind:
    """Return the kind of cells, none a gap, that skrub left as text."""
    numeric = as_numbers(cells).notna()
    others = cells[~numeric]
    if not len(others):
        return Kind("numbers")
    reworded = others[others.str.fullmatch(WRITTEN_NUMBER)]
    moments = _find_moments(cells) if numeric.mean() < 1 - MOSTLY else None
    if moments:
        return moments
    if len(reworded) and cells.nunique() <= FEW:
        return Kind("labels")
    if numeric.sum() + len(reworded) > len(cells) / 2:
        refuse_written_numbers(reworded, unit, allowed=int(STRAY * len(cells)))
    mostly_numbers = cells[numeric].nunique() > others.nunique()
    return Kind("numbers" if mostly_numbers else "labels")


def refuse_written_numbers(reworded: pd.Series, unit: str, allowed: int) -> None:
    """Refuse more than a few numbers such as "1,200" and "$5", which are ambiguous."""
    if len(reworded) > allowed:
        raise ValueError(
            f"Column {reworded.name!r} holds numbers with commas, units or symbols, "
            f"such as {reworded.iloc[0]!r} in {unit} {reworded.index[0]}. Write them "
            "as plain numbers, or pass a data frame, as from pandas.read_csv with "
            'decimal="," or thousands=",". If they are labels, make the column a '
            "category, or remove it."
        )


def _find_moments(cells: pd.Series) -> Kind | None:
    """Return the format of dates or of times that most cells have, if there is one."""
    sample = cells.iloc[:: max(1, len(cells) // GUESSES)]
    if sample.str.contains(r"\d\D+\d").mean() < 0.5:
        return None
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = [
            guess_datetime_format(cell, dayfirst=dayfirst)
            for dayfirst in (False, True)
            for cell in sample
        ]
    kinds = [Kind("dates", form) for form in dict.fromkeys(guesses) if form]
    kinds += [Kind("times", form) for form in CLOCK_FORMATS]
    shares = [read_as(cells, kind).notna().mean() for kind in kinds]
    return kinds[np.argmax(shares)] if max(shares) >= MOSTLY else None
