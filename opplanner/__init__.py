"""Proves tensor graphs free of NaN, overflow and bad indices, and runs them with repeatable bits."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opplanner import ops
    from opplanner.api import (
        Graph,
        Plan,
        Report,
        check,
        convert,
        export,
        fix,
        from_torch,
        grad,
        load,
        plan,
    )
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
    "convert",
    "export",
    "fix",
    "from_torch",
    "grad",
    "load",
    "operator",
    "ops",
    "plan",
]

# Imported on first use, so that `opplanner --help` need not wait for NumPy. The rest is in `api`.
_HOMES = {
    "support.errors": ("Error", "GuardError"),
    "ir": ("Tensor",),
    "graph.builder": ("Value",),
    "graph.operator": ("Sample", "operator"),
    "planner.verdicts": ("Obligation",),
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    if name in __all__:
        home = next((home for home, names in _HOMES.items() if name in names), "api")
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
