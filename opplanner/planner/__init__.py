"""Composes operators into a plan and emits its obligations."""

from opplanner.planner.programs import program_of

__all__ = ["program_of"]
