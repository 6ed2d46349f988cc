"""Read a log, and account for each of its rows. Needs pandas."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from ..data.cells import Column, Unclear
from ..data.decisions import Decisions
from ..data.tables import Table, cells_of, read_column, take_rows
from ..evaluation.comparison import Doubt, some
from ..evaluation.crossfit import FOLDS
from ..stats import find_wild
from ..validation import Array
from .files import open_log
from .order import check_order, find_clocks
from .roles import find_roles, read_role, typed

FEWEST_ROWS = 10
SELECTED = 0.05  # the share of rows from which a lack of actions or rewards is suspect
CREDITED = "no action (the reward counts towards the step beside it)"


class Reading(NamedTuple):
    """The usable rows of a log, each episode's together, and what became of others."""

    log: Decisions  #: Its states are a pandas frame, with the caller's row labels.
    table: Table  #: The same states, as they were read.
    clocks: list[Any]  #: The columns that only count its rows, or its time.
    roles: dict[str, Any]  #: The column of the action, the reward and so on.
    unit: str  #: "line" for a file, and "row" for a data frame.
    left_out: dict[str, list[Any]]  #: The labels of the other rows, for each reason.
    doubts: list[Doubt]


def read_log(source: Any, names: Mapping[str, Any]) -> Reading:
    """Read a log, given the name of each role's column, or None for its own name."""
    columns, labels, unit = open_log(source)
    if isinstance(p := names["probability"], Real) and p not in columns:
        columns[p] = np.full(len(labels), p)
    roles, rows = find_roles(list(columns), names, unit), pd.DataFrame()
    for role, name in roles.items():
        with _naming(name, columns[name], labels, unit):
            rows[role] = read_role(role, columns.pop(name))
    if not columns:
        raise ValueError(
            f"The log has only the columns {some(list(roles.values()))}. A policy "
            "needs at least one more, of what was known before the action."
        )

    reasons = _reasons(rows)
    left_out = {
        why: labels[reasons == why].tolist() for why in reasons.dropna().unique()
    }
    kept = _credit(rows, reasons == CREDITED)[reasons.isna()]
    _check_enough(kept, left_out, roles, unit)
    if "episode" in kept:
        kept = kept.iloc[np.argsort(_number(kept.episode), kind="stable")]
    units = {role: _number(kept[role]) for role in ("episode", "group") if role in kept}
    _check_units(units, roles)

    table, places = {}, kept.index.to_numpy()
    for name, column in columns.items():
        cells = take_rows(column, places)
        with _naming(name, cells, labels[places], unit):
            table[name] = read_column(cells)
    clocks = find_clocks(table, places, list(units.values()))
    if "episode" in units:
        check_order(table, clocks, units["episode"])

    actions, codes = np.unique(typed(kept.action.to_numpy()), return_inverse=True)
    states = pd.DataFrame({name: _values(column) for name, column in table.items()})
    log = Decisions(
        states=states.set_axis(labels[places]),
        labels=actions,
        actions=codes,
        rewards=kept.reward.to_numpy(),
        propensities=kept.probability.to_numpy() if "probability" in kept else None,
        groups=units.get("group"),
        last=np.diff(units["episode"], append=-1) != 0 if "episode" in units else None,
    )
    doubts = (
        _lost_actions(rows, roles["action"])
        + _wild_reward(log, unit)
        + _selection(rows)
    )
    return Reading(log, table, clocks, roles, unit, left_out, doubts)


@contextmanager
def _naming(name: Any, cells: Any, labels: Array, unit: str) -> Iterator[None]:
    """Say in which column and row a reading was unclear."""
    try:
        yield
    except Unclear as error:
        row, problem = error.args
        raise ValueError(
            f"Column {name!r} has {cells_of(cells)[row]!r} in {unit} {labels[row]}, "
            f"so it may hold {problem}. If they are labels, make the column a "
            "category, or remove it."
        ) from None


def _values(column: Column) -> Any:
    """Return a column as a frame holds its kind."""
    if column.kind.name == "labels":
        return pd.array(np.where(column.gaps, pd.NA, column.values), "string")
    if column.kind.name == "numbers":
        return column.values
    return (1000 * column.values).round().astype("datetime64[ms]")


def _reasons(rows: pd.DataFrame) -> pd.Series:
    """Return for each row why it is left out, or a gap if it is not."""
    action, gaps = rows.action, rows.isna()
    counts = action.map(action.value_counts()).astype(float)
    faults = {
        "no action": gaps.action,
        "no reward that is a number": gaps.reward,
        "no probability above 0 and at most 1": gaps.get("probability"),
        "no episode": gaps.get("episode"),
        "no group": gaps.get("group"),
    }
    for label in action[counts < FOLDS].unique()[:FOLDS]:
        faults[f"the rare action {label!r}"] = action == label
    faults["other rare actions"] = counts < FOLDS
    reasons = pd.Series(None, rows.index, object)
    for why, faulty in faults.items():
        if faulty is not None:
            reasons[faulty & reasons.isna()] = why
    if "episode" in rows:
        # A row with no action, such as a final state, is no step. The loss of a step
        # would break its episode's return.
        broken = rows.episode[reasons.notna() & ~gaps.action].dropna()
        reasons[rows.episode.isin(broken) & reasons.isna()] = (
            "a step lost to its episode"
        )
        used = rows.episode.isin(rows.episode[reasons.isna()])
        reasons[used & gaps.action & (rows.reward.fillna(0) != 0)] = CREDITED
    return reasons


def _credit(rows: pd.DataFrame, credited: pd.Series) -> pd.DataFrame:
    """Add some rows' rewards to the step before them in the episode, or else after."""
    if not credited.any():
        return rows
    steps = rows.index.to_series().where(rows.action.notna()).groupby(rows.episode)
    nearest = steps.ffill().fillna(steps.bfill())[credited].astype(int)
    added = np.bincount(nearest, rows.reward[credited], len(rows))
    return rows.assign(reward=rows.reward + added)


def _check_enough(
    kept: pd.DataFrame, left_out: dict[str, list[Any]], roles: dict[str, Any], unit: str
) -> None:
    """Refuse a log of which too little is left, and say what took the most."""
    lost = [rows for why, rows in left_out.items() if not why.startswith("no action")]
    if len(kept) < max(FEWEST_ROWS, sum(map(len, lost)) / 4):
        commonest = sorted(left_out.items(), key=lambda item: -len(item[1]))[:2]
        causes = "".join(
            f" {len(rows)} have {why}, such as {unit} {rows[0]}."
            for why, rows in commonest
        )
        if "rare" in causes:
            causes += " Actions must be a few labels, so put amounts in bins."
        total = len(kept) + sum(map(len, left_out.values()))
        raise ValueError(
            f"Only {len(kept)} of the log's {total} rows can be used, which is too "
            f"few.{causes}"
        )
    if kept.action.nunique() < 2:
        raise ValueError(
            f"Column {roles['action']!r} has one action, {kept.action.iloc[0]!r}, so "
            "the log compares none. Log decisions that try another."
        )


def _number(labels: pd.Series) -> Array:
    """Number labels from 0, as they first appear."""
    return pd.factorize(labels)[0]


def _check_units(units: dict[str, Array], roles: dict[str, Any]) -> None:
    """Refuse episodes and groups that cannot be dealt into folds."""
    for role, numbers in units.items():
        if numbers.max() + 1 < FOLDS:
            raise ValueError(
                f"Column {roles[role]!r} names {numbers.max() + 1} {role}s, and a "
                f"verdict needs {FOLDS} or more. If it is part of the state, rename it."
            )
    if len(units) > 1 and np.diff(units["group"])[np.diff(units["episode"]) == 0].any():
        raise ValueError(
            f"An episode of column {roles['episode']!r} lies in several groups of "
            f"{roles['group']!r}. Give each episode its own label, and one group."
        )


def _wild_reward(log: Decisions, unit: str) -> list[Doubt]:
    """Doubt a wild reward, and keep it: it may be a slip, or a rare disaster."""
    wildest = find_wild(log.rewards, log.actions)
    if wildest is None:
        return []
    why = (
        f"The reward in {unit} {log.states.index[wildest]}, "
        f"{log.rewards[wildest]:g}, holds most of the rewards' variance."
    )
    remedy = "Correct it if it is a mistake. If it is real, log until more such come."
    return [Doubt(why=why, remedy=remedy)]


def _lost_actions(rows: pd.DataFrame, name: Any) -> list[Doubt]:
    """Return a doubt if many rows have a reward and no action, at no episode's edge."""
    lost = rows.action.isna() & rows.reward.notna()
    if "episode" in rows:
        lost &= rows.episode.duplicated(keep="last") & rows.episode.duplicated()
    if lost.mean() < SELECTED:
        return []
    why = f"{lost.sum()} rows have a reward but no {name!r}, so an action may be lost."
    remedy = 'Name it. pandas reads "None" as a gap, unless keep_default_na=False.'
    return [Doubt(why=why, remedy=remedy)]


def _selection(rows: pd.DataFrame) -> list[Doubt]:
    """Return a doubt if rewards are often missing, and more so under some actions."""
    acted = rows.dropna(subset="action")
    missing = acted.reward.isna()
    if missing.mean() < SELECTED:
        return []
    if chi2_contingency(pd.crosstab(acted.action, missing)).pvalue > 0.001:
        return []
    why = "Rewards are missing more often after some actions than after others."
    return [Doubt(why=why, remedy="Fill them in, with 0 if nothing was earned.")]
