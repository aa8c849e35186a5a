"""Composes contracts along a graph, and emits obligations."""

from opplanner.planner.programs import program_of

__all__ = ["program_of"]
