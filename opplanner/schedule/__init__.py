"""Fusion, guards and buffers: from a program to the plain data that a backend walks."""

from opplanner.schedule.guards import Guards
from opplanner.schedule.schedule import Schedule, schedule_of

__all__ = ["Guards", "Schedule", "schedule_of"]
