"""Read a log from a file or a data frame, and check its rows. Needs pandas."""

import csv
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.stats import chi2_contingency

from ..data.cells import (
    WRITTEN_NUMBER,
    Kind,
    as_numbers,
    as_text,
    find_kinds,
    folded,
    read_as,
    refuse_written_numbers,
)
from ..evaluation.comparison import Doubt, some
from ..evaluation.crossfit import FOLDS
from ..stats import find_wild
from ..validation import Array, check_fit_size, column_names

FEWEST_ROWS = 10
MARK = "\x1f too long"  # stands in for a row with more cells than the header
NO_LABEL = ["na", "n/a", "#n/a", "<na>", "nan", "null", "?"]  # "none" may be an action
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
SELECTED = 0.05  # the share of rows with no reward from which their actions are tested


class Table(NamedTuple):
    """The n usable rows of a log, with each episode's together."""

    states: pd.DataFrame  #: The caller's other columns, each read as its kind.
    kinds: dict[Any, Kind]
    actions: Array  #: Their labels.
    rewards: Array
    propensities: Array | None
    episodes: Array | None  #: Numbered from 0.
    groups: Array | None  #: Numbered from 0.


class Notes(NamedTuple):
    """What reading a log found."""

    unit: str  #: "line" for a file, and "row" for a data frame.
    total: int  #: Rows, before any were left out.
    roles: dict[str, Any]  #: The column of the action, the reward and so on.
    left_out: dict[str, list[Any]]  #: The rows' labels, for each reason.
    strays: dict[Any, pd.Series]  #: By column, the cells that were read as gaps.
    doubts: list[Doubt]


def read_log(log: Any, names: Mapping[str, Any]) -> tuple[Table, Notes]:
    """Read a log, given the name of each role's column, or None for its own name."""
    unit = "line" if isinstance(log, str | os.PathLike) else "row"
    raw = _read_file(log) if unit == "line" else _as_frame(log)
    roles = _find_roles(raw, names, unit)
    columns = {role: raw[name].reset_index(drop=True) for role, name in roles.items()}
    _refuse_written_rewards(raw[roles["reward"]], unit)
    read = pd.DataFrame({role: _read_role(role, c) for role, c in columns.items()})
    reasons = _reasons(read)
    left_out = {
        why: list(raw.index[reasons == why]) for why in reasons.dropna().unique()
    }
    kept = read[reasons.isna()]
    _check_enough(kept, left_out, raw, roles, unit)

    episodes, groups = (_number(kept.get(role)) for role in ("episode", "group"))
    if episodes is not None:
        order = np.argsort(episodes, kind="stable")
        kept, episodes = kept.iloc[order], episodes[order]
        groups = None if groups is None else groups[order]
    _check_units(episodes, groups, roles)

    cells = raw.iloc[kept.index].drop(columns=list(roles.values()))
    if not cells.shape[1]:
        raise ValueError(
            f"The log has only the columns {some(list(raw))}. A policy needs at least "
            "one more, of what was known before the action."
        )
    kinds, strays = find_kinds(cells, unit)
    table = Table(
        states=pd.DataFrame({c: read_as(cells[c], kind) for c, kind in kinds.items()}),
        kinds=kinds,
        actions=_typed(kept.action),
        rewards=kept.reward.to_numpy(),
        propensities=kept.probability.to_numpy() if "probability" in kept else None,
        episodes=episodes,
        groups=groups,
    )
    notes = Notes(
        unit=unit,
        total=len(raw),
        roles=roles,
        left_out=left_out,
        strays={c: cells[c][odd.to_numpy()] for c, odd in strays.items() if odd.any()},
        doubts=_wild_reward(table, unit) + _selection(read),
    )
    return table, notes


def _read_file(path: Any) -> pd.DataFrame:
    """Return a CSV's cells as text. Each row's label is the number of its line."""
    too_long: list[list[str]] = []

    def set_aside(row: list[str]) -> list[str]:
        too_long.append(row)
        return [MARK]

    rule = f"{path} must be a UTF-8 table whose first line names the columns."
    try:
        cells = pd.read_csv(
            path,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            header=None,
            dtype="string",
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            on_bad_lines=set_aside,
        )
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{rule} {error}") from None
    breaks = sum(column.str.count("\n").fillna(0) for _, column in cells.items())
    extra_lines = np.asarray(breaks, int)  # that quoted line breaks add to each row
    cells.index = np.cumsum(1 + extra_lines) - extra_lines
    header = list(as_text(cells.iloc[0]).fillna(""))
    # A row may run past the header, as long as the cells out there are empty.
    lines = cells.index[(cells[0] == MARK).fillna(False)]
    for line, row in zip(lines, too_long, strict=True):
        if "".join(row[len(header) :]).strip():
            raise ValueError(
                f"{rule} That line is read as {header}, but line {line} has "
                f"{len(row)} cells. Remove any title above the names, and put quotes "
                "around a cell or a name that holds a comma."
            )
    if too_long:
        cells.loc[lines] = [row[: len(header)] for row in too_long]
    cells = cells.iloc[1:].set_axis(header, axis="columns")
    return _as_frame(cells)


def _as_frame(log: Any) -> pd.DataFrame:
    """Return a pandas frame, without the unnamed column that a saved index leaves."""
    if not column_names(log) and not isinstance(log, pd.DataFrame):
        raise TypeError(
            f"log must be a data frame or the path of a CSV; got {type(log).__name__}."
        )
    check_fit_size(log)
    frame = log if isinstance(log, pd.DataFrame) else log.to_pandas()
    named = [name != "" and not str(name).startswith("Unnamed: ") for name in frame]
    frame = frame.loc[:, named]
    if twice := list(frame.columns[frame.columns.duplicated()]):
        raise ValueError(f"The log has more than one column called {twice[0]!r}.")
    return frame


def _find_roles(
    raw: pd.DataFrame, names: Mapping[str, Any], unit: str
) -> dict[str, Any]:
    """Return the column of each role that has one."""

    def matching(name: Any) -> list[Any]:
        return [c for c in raw if str(c).strip().lower() == str(name).strip().lower()]

    roles: dict[str, Any] = {}
    for role in sorted(names, key=lambda role: names[role] is None):
        asked = role if names[role] is None else names[role]
        found = [column for column in matching(asked) if column not in roles.values()]
        if len(found) > 1:
            raise ValueError(f"The columns {some(found)} could each be the {role}.")
        if found:
            roles[role] = found[0]
        elif names[role] is not None:
            hint = (
                " Those are read from the first line: remove any title above the "
                "names, and put quotes around a name that holds a comma."
            )
            raise ValueError(
                f"The log has no column {asked!r} for the {role}; name one with "
                f"{role}=. Its columns are {some(list(raw), 20)}."
                + (hint if unit == "line" else "")
            )
    return roles


def _refuse_written_rewards(column: pd.Series, unit: str) -> None:
    """To leave out rewards such as "1,200" would be to leave out the largest."""
    text = as_text(column)[as_numbers(column).isna().to_numpy()].dropna()
    refuse_written_numbers(text[text.str.fullmatch(WRITTEN_NUMBER)], unit, allowed=0)


def _read_role(role: str, column: pd.Series) -> pd.Series:
    """Return a special column, with a gap for each cell that cannot serve."""
    if role == "probability":
        p = as_numbers(column)
        return p.where((p > 0) & (p <= 1 + 1e-6)).clip(upper=1)
    if role == "reward":
        if not types.is_numeric_dtype(column):
            column = as_text(column).str.lower().replace(TRUTHS)
        return as_numbers(column)
    text = as_text(column)
    gaps = text.str.lower().isin(NO_LABEL)
    text = text.mask(gaps) if text[~gaps].nunique() > 1 else text
    if role != "action":
        return text
    # Labels that differ in case, or as 1 and 1.0, take their commonest spelling.
    keys = as_numbers(text).astype("string").fillna(folded(text))
    spellings = text.groupby(keys).agg(lambda cells: cells.mode().iloc[0])
    return keys.map(spellings).astype("string")


def _typed(actions: pd.Series) -> Array:
    """Return labels as whole numbers or as booleans if all are, and else as text."""
    numbers, lower = as_numbers(actions), actions.str.lower()
    if (numbers % 1 == 0).all():
        return numbers.to_numpy(int)
    if lower.isin(["true", "false"]).all():
        return (lower == "true").to_numpy(bool)
    return actions.to_numpy(object).astype(str)


def _reasons(read: pd.DataFrame) -> pd.Series:
    """Return for each row why it is left out, or a gap if it is not."""
    action, gaps = read.action, read.isna()
    counts = action.map(action.value_counts()).astype(float)
    faults = {
        "no action": gaps.action,
        "no reward that is a number": gaps.reward,
        "no probability above 0 and at most 1": gaps.get("probability"),
        "no episode": gaps.get("episode"),
        "no group": gaps.get("group"),
    }
    for label in action[counts < FOLDS].unique()[:FOLDS]:
        faults[f"the rare action {label!r}"] = (action == label).fillna(False)
    faults["other rare actions"] = counts < FOLDS
    reasons = pd.Series(None, read.index, object)
    for why, rows in faults.items():
        if rows is not None:
            reasons[rows.astype(bool) & reasons.isna()] = why
    if "episode" in read:
        # A row with neither an action nor a reward, such as a final state, is no step.
        # The loss of any other would break its episode's return.
        empty = gaps.action & (read.reward.fillna(0) == 0)
        broken = read.episode[reasons.notna() & ~empty].dropna()
        reasons[read.episode.isin(broken) & reasons.isna()] = (
            "a step lost to its episode"
        )
    return reasons


def _check_enough(
    kept: pd.DataFrame,
    left_out: dict[str, list[Any]],
    raw: pd.DataFrame,
    roles: dict[str, Any],
    unit: str,
) -> None:
    """Refuse a log of which too little is left, and say what took the most."""
    if not len(raw):
        raise ValueError("The log has the names of its columns, but no rows.")
    lost = {why: rows for why, rows in left_out.items() if why != "no action"}
    if len(kept) < FEWEST_ROWS or len(kept) < sum(map(len, lost.values())) / 4:
        commonest = sorted(left_out.items(), key=lambda item: -len(item[1]))[:2]
        causes = "".join(
            f" {len(rows)} have {why}, such as {unit} {rows[0]}."
            for why, rows in commonest
        )
        if "rare" in causes:
            causes += " Actions must be a few labels, so put amounts in bins."
        raise ValueError(
            f"Only {len(kept)} of the log's {len(raw)} rows can be used, which is too "
            f"few.{causes}"
        )
    if kept.action.nunique() < 2:
        raise ValueError(
            f"Column {roles['action']!r} has one action, {kept.action.iloc[0]!r}, so "
            "the log compares none. Log decisions that try another."
        )


def _number(labels: pd.Series | None) -> Array | None:
    """Number labels from 0, as they first appear."""
    return None if labels is None else pd.factorize(labels)[0]


def _check_units(
    episodes: Array | None, groups: Array | None, roles: dict[str, Any]
) -> None:
    """Refuse episodes and groups that cannot be dealt into folds."""
    for role, numbers in {"episode": episodes, "group": groups}.items():
        if numbers is not None and numbers.max() + 1 < FOLDS:
            raise ValueError(
                f"Column {roles[role]!r} names {numbers.max() + 1} {role}s, and a "
                f"verdict needs {FOLDS} or more. If it is part of the state, rename it."
            )
    if episodes is None or groups is None:
        return
    if np.diff(groups)[np.diff(episodes) == 0].any():
        raise ValueError(
            f"An episode of column {roles['episode']!r} lies in several groups of "
            f"{roles['group']!r}. Give each episode its own label, and one group."
        )


def _wild_reward(table: Table, unit: str) -> list[Doubt]:
    """Return a doubt if one of many rewards scatters more than all the others.

    It may be a slip or a rare disaster, so it is neither believed nor left out.
    """
    wildest = find_wild(table.rewards - table.rewards.mean())
    if wildest is None:
        return []
    why = (
        f"The reward in {unit} {table.states.index[wildest]}, "
        f"{table.rewards[wildest]:g}, holds most of the rewards' variance."
    )
    remedy = "Correct it if it is a mistake. If it is real, log until more such come."
    return [Doubt(why=why, remedy=remedy)]


def _selection(read: pd.DataFrame) -> list[Doubt]:
    """Return a doubt if rewards are often missing, and more so under some actions."""
    acted = read.dropna(subset="action")
    missing = acted.reward.isna()
    if missing.mean() < SELECTED:
        return []
    if chi2_contingency(pd.crosstab(acted.action, missing)).pvalue > 0.001:
        return []
    why = "Rewards are missing more often after some actions than after others."
    return [Doubt(why=why, remedy="Fill them in, with 0 if nothing was earned.")]
