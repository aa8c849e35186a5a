"""Moved to `rules.constants`."""

from opplanner.analysis.ranges.rules.constants import Weights

__all__ = ["Weights"]
