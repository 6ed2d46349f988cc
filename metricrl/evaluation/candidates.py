"""The candidates that a log judges: each policy, the log, and each constant action."""

import warnings
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..validation import Array, check_actions
from .comparison import Comparison, Doubt, some, verdict
from .doubts import FEWEST, foresees
from .robust import Candidate, Sample, Valued, standing


class Policy(Protocol):
    """Anything that chooses an action in each state."""

    def predict(self, X: Any) -> ArrayLike:
        """Return one action for each row."""


def check_policies(policies: Mapping[str, Policy]) -> None:
    """Refuse anything but some named policies."""
    if not isinstance(policies, Mapping) or not policies:
        raise ValueError('policies must map names to policies, as in {"new": policy}.')
    if "log" in policies:
        raise ValueError('"log" cannot name a policy.')


def number(decisions: ArrayLike, labels: Array, n: int, lenient: bool) -> Array:
    """Return a policy's actions as places in `labels`; others get the next place."""
    try:
        found = check_actions(decisions, n).tolist()
    except ValueError as error:
        raise ValueError(f"{error} (in what the policy predicts)") from None
    places = {label: i for i, label in enumerate(labels.tolist())}
    if never := sorted(set(found) - set(places)):
        message = f"The policy chooses actions that this log never took: {never}."
        if not lenient:
            raise ValueError(f"{message} The log cannot say what they are worth.")
        warnings.warn(f"{message} Their worth is only a forecast.", stacklevel=3)
    return np.array([places.get(label, len(places)) for label in found])


def with_constants(chosen: dict[str, Array], labels: Array) -> dict[str, Array]:
    """Add to the policies' actions, each (n,), those of each constant action."""
    n = len(next(iter(chosen.values())))
    constants = {f"always {a}": np.broadcast_to(i, n) for i, a in enumerate(labels)}
    if constants.keys() & chosen:
        raise ValueError('"always <action>" cannot name a policy.')
    return chosen | constants


def weigh(
    chosen: Array, logged: Array, given: Array | None, estimated: Array | None
) -> Candidate:
    """Return the candidate that takes the `chosen` actions, (n,).

    `given`, (n,), are the recorded propensities of the `logged` actions, which bound
    those of the others. `estimated`, (n, n_actions), are a model's, of every action.
    """
    agrees, propensity = chosen == logged, np.ones(len(chosen))
    if estimated is not None:
        padded = np.pad(estimated, [(0, 0), (0, 1)])  # for an action never logged
        propensity = padded[np.arange(len(chosen)), chosen]
    if given is None:
        exact = propensity
    else:
        exact = given
        propensity = np.minimum(propensity, np.where(agrees, given, 1 - given))
    weights = np.divide(1, exact, out=np.zeros(len(chosen)), where=agrees)
    return Candidate(chosen=chosen, propensity=propensity, weights=weights)


def rare_actions(logged: Array, labels: Array) -> list[str]:
    """Name the constant actions that have too few rows to be judged."""
    return [f"always {action}" for action in labels[np.bincount(logged) < FEWEST]]


def conclude(
    valued: dict[str, Valued],
    policies: list[str],
    sample: Sample,
    doubts: list[Doubt],
    rare: list[str],
) -> Comparison:
    """Compare the first of some `policies` with each candidate, and give the verdict.

    Those of `valued` that are not policies are the constant actions.
    """
    estimates, n = len(valued[policies[0]].terms), len(sample.errors)
    # "Do as the log does" is a new action, which always agrees.
    action = 1 + max(each.candidate.chosen.max() for each in valued.values())
    log = Valued(
        candidate=Candidate(np.full(n, action), np.ones(n), np.ones(n)),
        terms=np.tile(sample.earned, (estimates, 1)),
    )
    constants = [name for name in valued if name not in policies]
    first, everyone = valued[policies[0]], valued | {"log": log}
    found = Comparison()
    for name in [*policies, "log", *constants]:
        found[name] = standing(everyone[name], first, sample)
    leads = {
        name: standing(log, valued[name], sample).lead
        for name in constants
        if name not in rare
    }
    led = [name for name in leads if found[name].lead.low > 0]
    unproven = [
        name for name in led if foresees(first.candidate, valued[name].candidate)
    ]
    beaten = [name for name in led if name not in unproven]
    found.verdict = verdict(found, leads, beaten, doubts)

    unsaid = [doubt for doubt in doubts if doubt.why not in found.verdict]
    found.notes = [doubt.why for doubt in unsaid if doubt.about not in constants]
    if thin := [doubt.about for doubt in unsaid if doubt.about in constants]:
        found.notes.append(f"In doubt, for lack of support: {some(thin)}.")
    if unproven:
        found.notes.append(
            f"The lead over {some(unproven)} is in doubt: {policies[0]!r} foresees the "
            "log's actions better than the probabilities do."
        )
    if rare:
        found.notes.append(f"Set aside, with under {FEWEST} rows: {some(rare)}.")
    return found
