"""Learn from Q-values which states are alike.

"The paper" is Kriminger, Brockmeier, Sanchez Giraldo and Principe, "Metric Learning for
Invariant Feature Generation in Reinforcement Learning" (2013). Its Eq. 1 is the entropy
S of a Gram matrix. With K that of the states and L that of their Q-values, its Eq. 2
minimises S(K * L) while S(K) is held at eta, and its Eq. 3 is the Lagrangian of that.

The names below are the public interface. The book is the manual.
"""

from . import environment as _environment  # noqa: F401  (registers the game)
from . import glove as _glove  # noqa: F401  (registers the game of catch)
from .control import AddDistractors, FittedQ, Focus, evaluate_agent
from .control.wrappers import LandmarkObservation, MetricObservation
from .entropy import conditional_entropy, joint_entropy, renyi_entropy
from .evaluation import compare_policies, compare_returns, estimate_value, value_scorer
from .kernel import product_kernel
from .landmarks import Landmarks
from .logs import from_log
from .metric import IncrementMetric, QMetric
from .metric.sources import importances
from .policy import KernelPolicy, LeastSquaresPolicy, NeighborPolicy

__all__ = [
    "AddDistractors",
    "FittedQ",
    "Focus",
    "IncrementMetric",
    "KernelPolicy",
    "LandmarkObservation",
    "Landmarks",
    "LeastSquaresPolicy",
    "MetricObservation",
    "NeighborPolicy",
    "QMetric",
    "compare_policies",
    "compare_returns",
    "conditional_entropy",
    "estimate_value",
    "evaluate_agent",
    "from_log",
    "importances",
    "joint_entropy",
    "product_kernel",
    "renyi_entropy",
    "value_scorer",
]
