"""The operators. Call one on the values of a `Graph` to add a node; `opplanner ops` lists them."""

import importlib as _importlib

from opplanner.claims.contracts import shipped_families as _shipped_families
from opplanner.graph import operator as _operator

for _family in _shipped_families():
    _importlib.import_module(f"{__name__}.{_family}")


def __getattr__(name: str) -> _operator.Operator:
    if name not in _operator.registry():
        raise AttributeError(f"module {__name__!r} has no operator {name!r}")
    return _operator.registry()[name]


def __dir__() -> list[str]:
    return sorted(name for name, operator in _operator.registry().items() if operator.is_shipped)
