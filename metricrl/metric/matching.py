"""The paper's way to a metric: descend a loss that compares K with L."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from .. import objectives
from ..descent import Optimizer
from ..kernel import prune, scale_distances
from ..optimizer import (
    HEADROOM,
    entropy_problems,
    lagrangian,
    q_entropy,
    reachable,
    rescale,
    solve,
)
from ..problem import (
    Block,
    Objective,
    Problem,
    check_objective,
    gram_blocks,
    unit_free,
    with_q_kernel,
)
from ..regression.log import Log
from ..validation import Array, check_choice, check_positive
from .base import Found
from .targets import sets_apart, warn_if_in_sequence
from .variants import best_learner, best_projection, by_rank

MATCHED = ("entropy", "gap", "alignment")
RAISE = 2.0  # nats above the entropy of Q: the other eta that the default tries


class Descent(NamedTuple):
    """Where a descent begins and, for Eq. 2, the entropy that it keeps to."""

    start: Array | str  #: A metric of the standardised features, "equal" or "ranked".
    eta: float | str  #: In nats; or "paper", the entropy of Q; or "raised".


class Reached(NamedTuple):
    """Where it ends."""

    metric: Array
    wanted: float = np.nan  #: The eta that was asked for.
    eta: float = np.nan  #: The same, or less if that was out of reach.


@dataclass(frozen=True)
class Matching:
    """The options of such a fit. They are described in `QMetric`."""

    objective: str | Objective
    alpha: float = 1.01
    eta: float | Sequence[float] | str | None = None
    q_width: float = 0.5
    start: float | str | None = None
    multiplier: float | None = None
    log_weights: bool = False
    n_components: int | None = None

    dtype = np.float64

    @property
    def is_eq2(self) -> bool:
        """Whether the objective is the paper's."""
        return self.objective == "entropy"

    def check(self) -> None:
        """Refuse options that are invalid."""
        check_positive(self.alpha, "alpha")
        check_positive(self.q_width, "q_width")
        if self.multiplier is not None:
            check_positive(self.multiplier, "multiplier")
        if isinstance(self.eta, str):
            check_choice(self.eta, "eta", ["paper"])
        elif self.eta is not None:
            is_list = np.ndim(self.eta) == 1 and np.size(self.eta)
            for eta in np.ravel(self.eta) if is_list else [self.eta]:
                check_positive(eta, "eta")
        if isinstance(self.start, str):
            check_choice(self.start, "start", ["equal", "ranked"])
        elif self.start is not None:
            check_positive(self.start, "start")
        usual_start = self.start in (None, "equal")
        if self.n_components and (self.log_weights or not usual_start):
            raise ValueError("start and log_weights are for weights, not n_components.")

    def warn_of_unused(self) -> None:
        """Name the options that were given, and that this objective ignores."""
        given = {
            "alpha": self.alpha != Matching.alpha,
            "eta": self.eta is not None,
            "start": isinstance(self.start, Real),
            "multiplier": self.multiplier is not None,
            "log_weights": self.log_weights,
        }
        names = [name for name in given if given[name]]
        if names and not self.is_eq2:
            warnings.warn(
                f"The options {names} belong to objective='entropy', and "
                f"{self.objective!r} ignores them.",
                stacklevel=4,
            )
        descends = callable(self.objective) or self.objective in MATCHED
        if self.start == "ranked" and not descends:
            warnings.warn(
                "start='ranked' is for objectives that compare K with L, and "
                f"{self.objective!r} ignores it.",
                stacklevel=4,
            )

    def __call__(
        self, log: Log, scale: Array, rng: np.random.Generator, optimizer: Optimizer
    ) -> Found:
        """Descend as the options say. Where they leave a choice, hold out rows."""
        warn_if_in_sequence(log)
        held = log.without_copies().held_together()
        descents = self._descents(held, scale, rng)
        best = 0
        if len(descents) > 1:
            learners = [partial(self._metric, descent) for descent in descents]
            best, _ = best_learner(held, learners, rng, optimizer.max_iter)
        metric, wanted, eta = self._descend(descents[best], log, rng, optimizer)
        if eta < wanted and descents[best].eta != "raised":
            warnings.warn(
                f"eta = {wanted:.3f} nats is out of reach: these states give S(K) at "
                f"most {eta / HEADROOM:.3f}. Fitting at eta = {eta:.3f} instead.",
                stacklevel=4,
            )
        return Found(metric, "unjudged", gain=np.nan, eta=eta if self.is_eq2 else None)

    def _descents(
        self, log: Log, scale: Array, rng: np.random.Generator
    ) -> list[Descent]:
        """List the choices. The paper's comes last, so it stays unless it is beaten."""
        start: Array | str = "ranked" if self.start == "ranked" else "equal"
        if self.n_components:
            start, _ = best_projection(log, self.n_components, rng, Optimizer())
        elif self.is_eq2 and isinstance(self.start, Real):
            start = scale**2 * float(self.start)
        if not self.is_eq2:
            return [Descent(start, "paper")]

        etas = ["raised", "paper"] if self.eta is None else np.ravel(self.eta).tolist()
        if self.start is not None or self.n_components:
            return [Descent(start, eta) for eta in etas]
        papers = [Descent("equal", "paper")] if "paper" in etas else []
        return [Descent("ranked", eta) for eta in etas] + papers

    def _metric(
        self, descent: Descent, log: Log, rng: np.random.Generator, optimizer: Optimizer
    ) -> Array:
        return self._descend(descent, log, rng, optimizer).metric

    def _descend(
        self, descent: Descent, log: Log, rng: np.random.Generator, optimizer: Optimizer
    ) -> Reached:
        """Run one descent on a log."""
        d = log.Z.shape[1]
        if isinstance(descent.start, np.ndarray):
            start = descent.start
        elif descent.start == "ranked":
            start = by_rank(log.held_together(), rng)
        else:
            start = np.full(d, 1 / d)
        blocks = gram_blocks(log.Z, log.Y, sets_apart(log, rng), self.q_width, rng)
        if self.is_eq2:
            return self._constrained(blocks, start, descent.eta, optimizer)
        return Reached(self._unconstrained(blocks, start, optimizer))

    def _constrained(
        self,
        blocks: list[Block],
        start: Array,
        asked: float | str,
        optimizer: Optimizer,
    ) -> Reached:
        """Solve Eq. 2; or minimise Eq. 3, if the multiplier is given."""
        joint, marginal = entropy_problems(blocks, self.alpha)
        if isinstance(asked, str):
            wanted = q_entropy(blocks, self.alpha) + (RAISE if asked == "raised" else 0)
        else:
            wanted = asked
        eta = reachable(marginal, start, wanted)
        if not isinstance(self.start, Real):
            start = rescale(marginal, start, eta)
        if self.multiplier is None:
            metric = solve(optimizer, joint, marginal, eta, start, self.log_weights)
        else:
            eq3 = partial(lagrangian, joint=joint, marginal=marginal, eta=eta)
            loss = partial(eq3, multiplier=self.multiplier)
            metric = prune(optimizer.descend(loss, start, log=self.log_weights))
            optimizer.note("final", loss(metric)[0], metric)
        return Reached(metric, wanted, eta)

    def _unconstrained(
        self, blocks: list[Block], start: Array, optimizer: Optimizer
    ) -> Array:
        """Minimise any other objective."""
        if callable(self.objective):
            problem = Problem(blocks, with_q_kernel(self.objective))
            check_objective(problem, start)
        else:
            objective = getattr(objectives, self.objective)
            problem = Problem(blocks, with_q_kernel(objective))
        if self.n_components:
            # This start has the width that suits another loss. A descent that had to
            # mend that would take steps so long that they lose its directions.
            factors = np.logspace(-3, 1, 9)
            start = min((scale_distances(start, f) for f in factors), key=problem.loss)
        loss = unit_free(problem, start)
        metric = prune(optimizer.descend(loss, start, log=self.log_weights))
        optimizer.note("final", problem.loss(metric), metric)
        return metric
