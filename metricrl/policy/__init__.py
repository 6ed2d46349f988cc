"""Policies that learn from states, actions and their known Q-values."""

from .base import GreedyPolicy, MemoryPolicy
from .kernel_ridge import KernelPolicy
from .least_squares import LeastSquaresPolicy
from .neighbors import NeighborPolicy

__all__ = [
    "GreedyPolicy",
    "KernelPolicy",
    "LeastSquaresPolicy",
    "MemoryPolicy",
    "NeighborPolicy",
]
