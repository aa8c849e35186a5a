"""The NumPy interpreter, which defines what every primitive computes and where taint goes."""

from opplanner.backends.reference.failures import Failure
from opplanner.backends.reference.interpreter import Trace, trace
from opplanner.backends.reference.replay import Replay, evaluate, replay, size_failures, value_failures
from opplanner.backends.reference.values import canonical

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
