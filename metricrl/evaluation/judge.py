"""The one judge: value some policies on a checked log, and give the verdict.

A single decision is an episode of one step. Longer ones also get a second estimate.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..data.decisions import Decisions, find_copies
from ..data.hashing import number_rows
from ..data.returns import return_bounds, returns_to_go
from ..data.tables import Table, as_numbers, read_table
from ..regression.support import Support, find_support
from ..validation import Array
from .candidates import conclude, rare_actions, weigh, with_constants
from .comparison import Comparison, Doubt
from .crossfit import acts_as_one, forecast_actions, forecast_rewards
from .doubts import (
    FEWEST,
    check_randomness,
    check_reach,
    check_support,
    count_draws,
    name_deciders,
)
from .encoding import encode, encode_levels
from .fitted_q import Evaluator
from .robust import Candidate, Sample, Valued, gains


class Judge:
    """The models of a log, which every candidate shares.

    `table` is its states, as they were read. Its `clocks` do not tell copies apart.
    """

    def __init__(
        self,
        log: Decisions,
        table: Table,
        gamma: float,
        seed: int,
        clocks: Collection[Any] = (),
    ) -> None:
        self.log, self.table, self.gamma, self.seed = log, table, gamma, seed
        self.sequential = log.last is not None
        self.units = log.episode if log.groups is None else log.groups
        self.groups = self._keep_copies_together(clocks)
        self.returns = returns_to_go(log.rewards, gamma * ~log.ends)
        self.discounts = gamma**log.step
        self.states, self.sources, self.Z = self._encode()
        self.estimated = self._estimate_propensities()
        self.draws = self._count_draws()
        if self.sequential:
            self.future = Evaluator(self.states, log, self.groups, gamma, seed)

    @cached_property
    def support(self) -> Support:
        """Where the log has tried each action. A lone value of decisions needs none."""
        log, rng = self.log, np.random.default_rng(self.seed)
        units = log.episode if self.sequential else log.groups
        return find_support(self.states, log.actions, units, rng)

    def compare(
        self, chosen: dict[str, Array], known: Sequence[Doubt], constants: bool = True
    ) -> tuple[Comparison, list[Doubt]]:
        """Compare the actions that policies have `chosen`, each (n,).

        Returns the comparison, and the doubts about it, after those that are `known`.
        """
        log, y = self.log, self.returns
        everyone = with_constants(chosen, log.labels) if constants else chosen
        rare = rare_actions(log.actions, log.labels) if constants else []
        choices = np.array([log.actions, *everyone.values()])
        hints = np.array(list(chosen.values()))
        theirs, *forecasts = forecast_rewards(
            self.Z, y, choices, hints, self.groups, self.seed
        )

        valued = {}
        doubts = [*known, *check_randomness(log, self.Z, self.groups, self.seed)]
        for (name, actions), ours in zip(everyone.items(), forecasts, strict=True):
            candidate = weigh(actions, log.actions, log.propensities, self.estimated)
            unsupported = self._check(name, candidate)
            doubts += [] if name in rare else unsupported
            gained = self._by_episode(gains(y, theirs, ours, candidate.weights))
            valued[name] = self._value(
                candidate, gained, supported=not unsupported, on_trial=name in chosen
            )

        starts = log.step == 0
        low, high = return_bounds(log, self.gamma)[:, 0]
        sample = Sample(y[starts], self.groups[starts], (low, high), errors=y - theirs)
        found = conclude(valued, list(chosen), sample, doubts, rare)
        found.notes.insert(0, self._legend())
        if constants and (deciders := self.support.deciders()):
            name_deciders(found, [self.sources[j] for j in deciders])
        return found, doubts

    def _keep_copies_together(self, clocks: Collection[Any]) -> Array:
        """Return the groups, (n,), that are independent of each other."""
        if self.sequential or self.log.groups is not None:
            return self.units
        timeless = {name: c for name, c in self.table.items() if name not in clocks}
        copies = find_copies(as_numbers(timeless or self.table), self.log)
        return copies if copies.max() >= FEWEST else self.units  # so few are a table

    def _encode(self) -> tuple[Array, list[Any], Array]:
        """Return the states as numbers, their columns, and both with their levels."""
        log, table = self.log, self.table
        units, targets = self.groups, [log.rewards]
        if self.sequential:  # the step's number is a feature, for any time limit
            table = table | read_table({"the step's number": log.step})
            units, targets = log.episode, [log.rewards, self.returns]
        (states, sources), columns = encode(table), list(table.values())
        # A group is a level too, unless its rows cannot speak for each other.
        if not (self.sequential or acts_as_one(log.actions, units)):
            columns += read_table({"group": units}).values()
            units = log.episode
        levels = [
            encode_levels(columns, states, y, log.actions, units, self.seed)
            for y in targets
        ]
        return states, sources, np.hstack([states, *levels])

    def _estimate_propensities(self) -> Array | None:
        """Return each action's, (n, n_actions), unless the recorded ones will do."""
        log = self.log
        if not self.sequential and log.propensities is not None:
            return None
        estimated = forecast_actions(self.Z, log.actions, self.groups, self.seed)
        if not self.sequential:
            return estimated
        # One untried step can undo an episode, and the trees smooth over so few states.
        possible = self.support(self.states)
        possible[np.arange(len(possible)), log.actions] = True
        return estimated * possible

    def _count_draws(self) -> Array | None:
        """Return each row's share of a draw, unless the propensities were recorded."""
        log = self.log
        if log.propensities is not None:
            return None
        if self.sequential:  # a state that comes back draws its action anew
            return count_draws(log.actions, self.groups, np.arange(len(log.actions)))
        copies = number_rows(as_numbers(self.table))
        return count_draws(log.actions, self.units, copies)

    def _check(self, name: str, candidate: Candidate) -> list[Doubt]:
        """Return any doubt that the log supports a candidate."""
        episode, draws = self.log.episode, self.draws
        if self.sequential and (
            doubts := check_reach(name, candidate, episode, self.discounts, draws)
        ):
            return doubts
        return check_support(name, candidate, self.returns, self.groups, draws)

    def _by_episode(self, step_gains: Array) -> Array:
        return np.bincount(self.log.episode, self.discounts * step_gains)

    def _value(
        self, candidate: Candidate, gained: Array, supported: bool, on_trial: bool
    ) -> Valued:
        """Value a candidate, given what it `gained` in each episode to first order."""
        earned = self.returns[self.log.step == 0]
        if not self.sequential:
            return Valued(candidate, earned + gained[None])
        # Fitted Q evaluation is slow, so it is spared where it can change no advice.
        whole, shifts, weights = gained, [0.0], candidate.weights
        if on_trial or supported:
            fit = self.future.fit(candidate.chosen)
            whole = self._by_episode(fit.gains(weights))
        if supported and (on_trial or gained.mean() > 0):
            errors = self.future.errors(candidate.chosen, fit)
            shifts = [self._by_episode(error.gains(weights)).mean() for error in errors]
        terms = earned + np.array([whole, gained])
        return Valued(candidate, terms, np.array(shifts), supported)

    def _legend(self) -> str:
        """Say what the figures are."""
        if not self.sequential:
            over = "rows" if self.groups.max() + 1 == len(self.groups) else "groups"
            return (
                "Values are mean rewards for one step, not returns. Brackets hold 95% "
                f"intervals, over {over}."
            )
        gamma = self.gamma
        discounted = (
            f"discounted by {gamma:g} a step" if gamma < 1 else "not discounted"
        )
        return (
            f"Values are returns over the logged episodes, {discounted}. A bracket is "
            "the hull of two estimates' intervals, and not a 95% interval. It can "
            "overstate a gain, so trust its sign more than its ends."
        )
