"""Open a log: a CSV file, or a data frame."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..data.tables import columns_of
from ..validation import Array, check_fit_size, column_names

SEPARATORS = ",;\t|"


def open_log(log: Any) -> tuple[dict[Any, Any], Array, str]:
    """Return a log's columns, each row's label, and whether it is a "line" or "row"."""
    if isinstance(log, str | os.PathLike):
        return *_read_file(Path(log).expanduser()), "line"
    if not column_names(log):
        raise TypeError(
            f"log must be a data frame or the path of a CSV; got {type(log).__name__}."
        )
    check_fit_size(log)
    columns = {
        name: cells for name, cells in columns_of(log).items() if _is_named(name)
    }
    labels = log.index.to_numpy() if hasattr(log, "iloc") else np.arange(len(log))
    return columns, labels, "row"


def _is_named(name: Any) -> bool:
    """Say whether a column is more than the index of a frame that was saved."""
    return name != "" and not str(name).startswith("Unnamed: ")


def _read_file(path: Path) -> tuple[dict[Any, Any], Array]:
    """Return a CSV's columns as text, and the line on which each row begins."""
    rows: list[list[str]] = []
    lines = [1]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator = max(SEPARATORS, key=file.readline().count)
            file.seek(0)
            reader = csv.reader(
                file, delimiter=separator, skipinitialspace=True, strict=True
            )
            for row in reader:
                rows.append(_whole(row, rows[0], separator) if rows else row)
                lines.append(reader.line_num + 1)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} must be saved as UTF-8. {error}") from None
    except csv.Error as error:
        raise ValueError(
            f"In {path}, line {lines[-1]} cannot be read: {error}. The first line must "
            "name the columns, with no title above it. A cell or a name that holds a "
            'comma or a quote needs quotes around it, as in "a ""big"" sale".'
        ) from None
    if len(rows) < 2:
        raise ValueError(
            f"{path} has no rows below a first line that names the columns."
        )
    names = [name.strip() for name in rows[0]]
    if twice := [name for name in names if _is_named(name) and names.count(name) > 1]:
        raise ValueError(f"The log has more than one column called {twice[0]!r}.")
    columns = zip(names, zip(*rows[1:], strict=True), strict=True)
    named = {name: list(cells) for name, cells in columns if _is_named(name)}
    return named, np.array(lines[1:-1])


def _whole(row: list[str], header: list[str], separator: str) -> list[str]:
    """Return one cell for each column. A blank line is a row of gaps."""
    width = len(header)
    if not "".join(row).strip():
        return [""] * width
    if len(row) < width or "".join(row[width:]).strip():
        raise csv.Error(f"it has {len(row)} cells, but the first line has {width}")
    if any("\n" in cell and cell.count(separator) >= width - 1 for cell in row):
        raise csv.Error("a quote opens there, and seems to swallow the lines below")
    return row[:width]
