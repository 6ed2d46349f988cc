"""Policies that learn from states, actions and their known Q-values."""

from .kernel_ridge import KernelPolicy
from .memory import MemoryPolicy
from .paper import LeastSquaresPolicy, NeighborPolicy

__all__ = ["KernelPolicy", "LeastSquaresPolicy", "MemoryPolicy", "NeighborPolicy"]
