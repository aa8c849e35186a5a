"""Proves tensor graphs free of NaN, overflow and bad indices, and runs them with repeatable bits."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opplanner import ops
    from opplanner.api import Graph, Plan, Report, check, grad, load, plan
    from opplanner.graph.builder import Value
    from opplanner.graph.operator import Sample, operator
    from opplanner.ir import Tensor
    from opplanner.planner.verdicts import Obligation
    from opplanner.support.errors import Error, GuardError

__all__ = [
    "Error",
    "Graph",
    "GuardError",
    "Obligation",
    "Plan",
    "Report",
    "Sample",
    "Tensor",
    "Value",
    "check",
    "grad",
    "load",
    "operator",
    "ops",
    "plan",
]

# Imported on first use, so that `opplanner --help` need not wait for NumPy.
_HOMES = {
    "api": ("Graph", "Plan", "Report", "check", "grad", "load", "plan"),
    "support.errors": ("Error", "GuardError"),
    "ir": ("Tensor",),
    "graph.builder": ("Value",),
    "graph.operator": ("Sample", "operator"),
    "planner.verdicts": ("Obligation",),
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
