"""Order, fusion groups, guards and buffers."""

from opplanner.schedule.guards import Guards
from opplanner.schedule.schedule import Schedule, peak_bytes, schedule_of, steps
from opplanner.schedule.step import Step

__all__ = ["Guards", "Schedule", "Step", "peak_bytes", "schedule_of", "steps"]
