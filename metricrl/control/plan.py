"""What stays the same from round to round."""

from typing import NamedTuple

from ..metric.routing import Regressor, Transformer
from ..regression.nystrom import Setting
from ..regression.process import Posterior
from ..validation import Array
from .bellman import Targets, q_targets
from .replay import Transitions

# Targets are made from Q, so held-out targets favour a fit that follows Q's own errors,
# and the maximum then feeds on those. That is why this setting is not tuned.
SETTING = Setting(ridge=0.5, sharing=5.0, width=1.5)
PESSIMISM = 0.3  # sigmas below Q: the lower confidence bound that the policy maximises
OPTIMISM = 0.5  # sigmas above the second Q: the upper bound that exploring maximises
OFFLINE_PESSIMISM = 1.0  # on a fixed log no new step will correct an overestimate
# A fixed log may be of a poor policy, so its traces are cut sooner. And no new step
# would undo a choice that advantage learning had wrongly locked in.
OFFLINE_TARGETS = {"fade": 5.0, "advantage": 0.0}


class Plan(NamedTuple):
    """An agent's options, and the targets that they call for."""

    metric: Transformer | None
    regressor: Regressor | None
    gamma: float
    offline: bool = False  #: Whether the log is fixed.
    #: The actions that a fixed log has tried at its states, (u, n_actions).
    supported: Array | bool = True

    @property
    def bonuses(self) -> list[float]:
        """For each Q, the sigmas that its policy adds. The first is the agent's own."""
        return [-OFFLINE_PESSIMISM] if self.offline else [-PESSIMISM, OPTIMISM]

    def targets(
        self, qs: list[Posterior], data: Transitions, **options: float
    ) -> list[Targets]:
        """Return the targets of each Q, given its values at the log's states."""
        options |= OFFLINE_TARGETS if self.offline else {}
        return [
            q_targets(q, data, self.gamma, bonus, self.supported, **options)
            for q, bonus in zip(qs, self.bonuses, strict=False)
        ]
