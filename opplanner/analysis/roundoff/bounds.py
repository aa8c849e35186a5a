"""The bound of a value in real units, and the nodes that it is pending to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from opplanner.analysis.ranges import Ranges
from opplanner.analysis.roundoff.forward import ErrorAnalysis
from opplanner.analysis.roundoff.shapes import rounded_shapes
from opplanner.ir import Program, Var

_MAX_CONTRIBUTORS = 10
_TRACED_STEPS = 1_000_000  # shared among the outputs

_ANALYSED: WeakKeyDictionary[Ranges, ErrorAnalysis] = WeakKeyDictionary()


@dataclass(frozen=True)
class OutputBound:
    """In real units, which are stored units over the scale."""

    bound: float | None  # None where none is proved, or where it says less than the value's range does
    contributors: list[tuple[str, float]]  # nodes, and their parts of the bound, largest first
    local: Mapping[str, float]  # what each node of the program adds when its inputs are exact
    assumes: str | None = None  # a user's operator on whose contract the bound rests


def error_bounds(program: Program, ranges: Ranges) -> dict[str, OutputBound]:
    """How far each output can be from real arithmetic on the same inputs and stored constants."""
    forward = analysed(program, ranges)
    local = _local_bounds(program, forward)
    bounds = {}
    for name, var in program.outputs.items():
        value, scale = forward.values[var], program.scales.get(name, 1)
        error = proved_error(forward, var)
        if error == math.inf or (value.lo < value.hi and error > max(value.hi - value.lo, value.size) * 1.01):
            bounds[name] = OutputBound(None, [], local)
        else:
            parts = contributors(forward, var, _TRACED_STEPS // len(program.outputs))
            assumes = forward.assumes[var].call.operator.name if var in forward.assumes else None
            shares = [(node, part / scale) for node, part in parts]
            bounds[name] = OutputBound(error / scale, shares, local, assumes)
    return bounds


def analysed(program: Program, ranges: Ranges) -> ErrorAnalysis:
    """The pass over the outputs and the subjects of claims, made once for a program's ranges."""
    if ranges not in _ANALYSED:
        roots = {*program.outputs.values(), *(claim.var for claim in program.properties)}
        analysis = ErrorAnalysis(program, ranges, roots)
        analysis.rounded_shapes = rounded_shapes(program)
        _ANALYSED[ranges] = analysis
    return _ANALYSED[ranges]


def proved_error(forward: ErrorAnalysis, var: Var) -> float:
    """In stored units; infinite where a hazard can reach the value, or a rounding its shape."""
    value = forward.values[var]
    return math.inf if value.tainted or value.overflowed or var in forward.rounded_shapes else value.error


def contributors(forward: ErrorAnalysis, root: Var, steps: int = _TRACED_STEPS) -> list[tuple[str, float]]:
    """Estimates of what the nodes that matter most add to a bound, in stored units."""
    return forward.attribution.by_node(forward.values[root], forward.semantics.node_of, steps)[
        :_MAX_CONTRIBUTORS
    ]


def _local_bounds(program: Program, forward: ErrorAnalysis) -> dict[str, float]:
    local = {}
    for node in program.nodes.values():
        errors = [
            forward.local[var].absolute / program.scales.get(name, 1) if var.node == node.name else 0.0
            for name in node.outputs
            if (var := program.values.get(name)) in forward.local
        ]
        if errors and max(errors) < math.inf:
            local[node.name] = max(errors)
    return local
