"""The NumPy interpreter, which defines what every primitive computes and where taint goes."""

from opplanner.reference.failures import Failure
from opplanner.reference.interpreter import Trace, trace
from opplanner.reference.replay import Replay, evaluate, replay, size_failures, value_failures
from opplanner.reference.values import canonical

__all__ = [
    "Failure",
    "Replay",
    "Trace",
    "canonical",
    "evaluate",
    "replay",
    "size_failures",
    "trace",
    "value_failures",
]
