"""Order, fusion groups, guards and buffers."""

from opplanner.schedule.guards import Guards
from opplanner.schedule.schedule import Schedule, schedule_of
from opplanner.schedule.step import Step

__all__ = ["Guards", "Schedule", "Step", "schedule_of"]
