"""Learning the metric and Q together, in an environment or from its log."""

from .agent import FittedQ
from .spaces import evaluate_agent
from .wrappers import AddDistractors

__all__ = ["AddDistractors", "FittedQ", "evaluate_agent"]
