"""Proves `ignores` and `causal`: which elements of each value can change with a part of one input.

docs/masking.md gives the argument.
"""

from opplanner.analysis.masking.influence import Influence, Leak, Reach

__all__ = ["Influence", "Leak", "Reach"]
