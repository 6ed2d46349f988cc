"""What a policy is worth, estimated from a log that another policy made."""

from .episodes import compare_returns
from .value import compare_policies, estimate_value, value_scorer

__all__ = ["compare_policies", "compare_returns", "estimate_value", "value_scorer"]
