"""Find and read a log's special columns: its action, its reward and so on."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data.cells import GAPS, Kind, as_text, fold, read, refuse_written_numbers
from ..data.tables import cells_of
from ..evaluation.comparison import some
from ..validation import Array

NO_LABEL = tuple(word for word in GAPS if word != "none")  # which may be an action
#: The names of columns that may hold episodes. To read one as a state would hide them.
EPISODIC = r"(ep|episode|traj|trajectory|rollout)[\W_]*(id|idx|index|no|nr|num|number)?"
ENDING = r"(is_)?(done|terminated|truncated)"


def find_roles(
    columns: list[Any], names: Mapping[str, Any], unit: str
) -> dict[str, Any]:
    """Return the column of each role, given its name or None for the role's own."""
    roles: dict[str, Any] = {}

    def matching(pattern: str) -> list[Any]:
        free = [column for column in columns if column not in roles.values()]
        return [c for c in free if re.fullmatch(pattern, str(c).strip(), re.IGNORECASE)]

    for role in sorted(names, key=lambda role: names[role] is None):
        asked = role if names[role] is None else names[role]
        found = matching(re.escape(str(asked).strip()))
        if len(found) > 1:
            raise ValueError(f"The columns {some(found)} could each be the {role}.")
        if found:
            roles[role] = found[0]
        elif names[role] is not None:
            hint = " Remove any title above the names." if unit == "line" else ""
            raise ValueError(
                f"The log has no column {asked!r} for the {role}; name one with "
                f"{role}=. Its columns are {some(columns, 20)}.{hint}"
            )
    if "episode" not in roles and (found := matching(EPISODIC) + matching(ENDING)):
        raise ValueError(
            f"Column {found[0]!r} suggests that the rows are steps of episodes. If "
            "actions have later effects, name the column of episodes with episode=. "
            "If the rows are merely correlated, use group=. Otherwise rename it."
        )
    return roles


def read_role(role: str, column: Any) -> Array:
    """Return a special column, (n,), with a gap for each cell that cannot serve."""
    cells = cells_of(column)
    if role in ("reward", "probability"):
        numbers = read(cells, Kind("numbers"))
        refuse_written_numbers(numbers)
        p = numbers.values
        possible = np.where((p > 0) & (p <= 1 + 1e-6), p.clip(max=1), np.nan)
        return numbers.values if role == "reward" else possible
    labels = read(cells, Kind("labels", gaps=NO_LABEL))
    if len(set(labels.values[~labels.gaps])) < 2:  # so "NA" is one of the labels
        labels = read(cells, Kind("labels", gaps=("",)))
    text = pd.Series(as_text(cells), dtype=object)
    if role == "action":  # labels that differ in case take their commonest spelling
        text = text.groupby(labels.values).transform(lambda each: each.mode().iloc[0])
    else:
        text = text.str.removesuffix(".0")
    return text.mask(labels.gaps).to_numpy()


def typed(actions: Array) -> Array:
    """Return labels as whole numbers or as booleans if all are, and else as text."""
    labels, rows = np.unique(actions.astype(str), return_inverse=True)
    folded = [fold(label) for label in labels]
    if set(folded) <= {"true", "false"}:
        return np.array([label == "true" for label in folded])[rows]
    if all(re.fullmatch(r"0|-?[1-9]\d*", label) for label in folded):
        for dtype in (np.int64, np.uint64):
            if all(
                np.iinfo(dtype).min <= int(k) <= np.iinfo(dtype).max for k in folded
            ):
                return np.array([int(label) for label in folded], dtype)[rows]
    return labels[rows]
