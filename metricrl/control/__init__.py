"""Learning the metric and Q together, in an environment or from its log."""

from ..storage import old_pickles
from .agent import FittedQ
from .focus import Focus
from .spaces import evaluate_agent
from .wrappers import AddDistractors

__all__ = ["AddDistractors", "FittedQ", "Focus", "evaluate_agent"]


def __getattr__(name: str) -> type:
    """Find the one class that pickles of format 1 name in this module."""
    if name == "Model":
        return old_pickles().Model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
