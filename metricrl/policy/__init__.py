"""Policies that learn from states, actions and their known Q-values."""

from .greedy import MemoryPolicy
from .kernel_ridge import KernelPolicy
from .paper import LeastSquaresPolicy, NeighborPolicy

__all__ = ["KernelPolicy", "LeastSquaresPolicy", "MemoryPolicy", "NeighborPolicy"]
