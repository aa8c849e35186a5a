"""Bounds on the distance between what a program computes and real arithmetic."""

from opplanner.analysis.roundoff.bounds import ErrorBound, error_bounds

__all__ = ["ErrorBound", "error_bounds"]
