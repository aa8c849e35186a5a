"""Bounds on the distance between what a program computes and real arithmetic."""

from opplanner.analysis.roundoff.bounds import OutputBound, error_bounds

__all__ = ["OutputBound", "error_bounds"]
