"""The result of a comparison, and its verdict in words."""

from collections.abc import Mapping
from textwrap import fill
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from ..stats import Estimate


class Standing(NamedTuple):
    """A candidate's value, and the first policy's lead over it."""

    value: Estimate
    lead: Estimate


class Comparison(dict[str, Standing]):
    """Each candidate's standing, by name. It prints as a table, and then in words."""

    notes: list[str] = []  #: What the figures are, and what casts doubt on them.
    verdict = ""  #: What to do, and why.

    def __repr__(self) -> str:
        width = self["log"].value.high - self["log"].value.low or 0.1
        digits = f"z.{max(0, 1 - int(np.log10(min(width, 100)) // 1))}f"
        rows = [["", "value", f"lead of {next(iter(self))}"]]
        rows += [[f"{k}", *(f"{e:{digits}}" for e in v)] for k, v in self.items()]
        a, b, c = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = "\n".join(f"{k:{a}}  {v:>{b}}  {d:>{c}}" for k, v, d in rows)
        words = [fill(text, 40) for text in (*self.notes, self.verdict) if text]
        return "\n\n".join([table, *words])


def verdict(found: Comparison, constants: Mapping[str, Estimate], sound: bool) -> str:
    """Say what to do, given the lead of each constant action over the log.

    A change must clearly lead the log. A constant action is the simpler change, so it
    wins unless the first policy clearly leads it too. Of many actions one will be
    lucky, so their intervals are widened by Bonferroni's rule.
    """
    first = next(iter(found))
    if not sound:
        return "Verdict: no clear gain, until the doubts above are settled."
    widen = norm.isf(0.025 / max(len(constants), 1)) / norm.isf(0.025)
    simple = {
        name: gain.mean
        for name, gain in constants.items()
        if gain.mean > widen * (gain.mean - gain.low) and found[name].lead.low <= 0
    }
    if simple:
        action = max(simple, key=simple.__getitem__).removeprefix("always ")
        return (
            f"Verdict: always take the action {action!r}. That clearly beats the log, "
            f"and {first!r} is not clearly better."
        )
    if found["log"].lead.low <= 0:
        how = "clearly worse" if found["log"].lead.high < 0 else "not clearly better"
        return f"Verdict: no clear gain. {first!r} is {how} than the log."
    ahead = [repr(name) for name, (_, lead) in found.items() if lead.high < 0]
    but = f" But it trails {', '.join(ahead)}." if ahead else ""
    return f"Verdict: switch to {first!r}. It clearly beats the log.{but}"
