"""Where an operator's primitives, even in real arithmetic, are not its equation."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opplanner.analysis.ranges import analyze
from opplanner.claims.contracts import Approximate
from opplanner.claims.evaluation import value_of
from opplanner.claims.syntax import parse
from opplanner.errors import Error
from opplanner.ir import Builder, DType, NodeTrace, Prim, Program, Range, Tensor, Var
from opplanner.ir.program import needed_for
from opplanner.shapes import Bounds, Sym


@dataclass(frozen=True)
class Approximation:
    """A result that only its contract relates to the equation.

    The tensors are those that the definition sees: without the roundings to half precision around it.
    """

    node: NodeTrace
    terms: Approximate
    place: int  # among the node's results
    result: Var
    scale: int
    inputs: tuple[Var | None, ...]
    input_scales: tuple[int, ...]

    @property
    def gain(self) -> float:
        """The most that the result moves for a unit change of the first input, both in stored units."""
        slope = math.inf if self.terms.slope is None else self.terms.slope
        return slope * self.scale / self.input_scales[0]

    def absolute(self, bounds: Bounds, ranges: Mapping[Var, Range]) -> float:
        """The largest value of the contract's `absolute`, for tensors within `ranges`."""
        if not isinstance(self.terms.absolute, str):
            return self.terms.absolute
        builder = Builder(Bounds(bounds.ranges))
        declared: dict[str, tuple[Var, Range]] = {}

        def stand_in(var: Var, scale: int) -> Tensor:
            name = str(len(declared))
            declared[name] = builder.emit(Prim.INPUT, (), var.dtype, var.shape, name=name), ranges[var]
            return Tensor(builder, declared[name][0], scale)

        tensors = [x and stand_in(x, scale) for x, scale in zip(self.inputs, self.input_scales, strict=True)]
        scope = {**self.node.operator.by_name(tensors), **self.node.attributes}
        scope["y"] = stand_in(self.result, self.scale)
        try:
            value = value_of(parse(self.terms.absolute), scope, builder)
        except Error:  # it needs a constant size where this graph has a named one
            return math.inf
        if not isinstance(value, Tensor):
            return float(bounds.interval(value)[1] if isinstance(value, Sym) else value)
        inputs = {name: var for name, (var, _) in declared.items()}
        limits = {name: limit for name, (_, limit) in declared.items()}
        found = analyze(
            Program(needed_for([value.var, *inputs.values()]), inputs, {}, limits, builder.bounds)
        )
        interval = found.interval(value.var)
        finite = not (found.may_be_infinite(value.var) or found.may_be_nan(value.var))
        return float(interval[1]) if interval and finite else math.inf


def approximations(program: Program) -> dict[Var, Approximation]:
    narrowed = {
        (var.operands[0], var.node): var
        for var in program.vars
        if var.prim is Prim.CAST and var.dtype.is_half
    }
    found = {}
    for node in program.nodes.values():
        terms = node.provision.approximate
        if terms is None or (terms.slope is None and node.operator.is_shipped):
            continue
        given = [program.values[name] if name else None for name in node.inputs]
        inputs = tuple(var and narrowed.get((var, node.name), var) for var in given)
        scales = tuple(program.scales.get(name, 1) for name in node.inputs)
        for place, name in enumerate(node.outputs):
            result = _unrounded(program.values[name], node.name) if name else None
            # Integers round nothing by themselves, so a user's Approximate on them speaks of the definition.
            if result is None or (terms.slope is None and result.dtype.is_float) or result in given:
                continue
            found[result] = Approximation(
                node, terms, place, result, program.scales.get(name, 1), inputs, scales
            )
    return found


def rounded_constants(program: Program) -> set[Var]:
    """Numbers in definitions, such as 1/3, that are neither short nor among those that the graph stores."""
    stored = set(program.values.values())
    suspects = [
        var
        for var in program.vars
        if var.prim is Prim.CONSTANT and var.dtype in (DType.F32, DType.F64) and var.array.size == 1
        if var not in stored and not _is_short(var.array.item(), var.dtype)
    ]
    if not suspects:
        return set()
    numbers = set(_stored_numbers(program, stored))
    with np.errstate(over="ignore"):
        numbers |= {float(np.float32(number)) for number in numbers}
    return {var for var in suspects if var.array.item() not in numbers}


def _unrounded(var: Var, node: str) -> Var:
    while var.prim is Prim.CAST and var.node == node and (var.dtype.is_half or var.operands[0].dtype.is_half):
        var = var.operands[0]
    return var


def _is_short(number: float, dtype: DType) -> bool:
    if not abs(number) < DType.F32.highest or (number == int(number) and abs(number) <= 2**dtype.precision):
        return True
    return math.ldexp(math.frexp(number)[0], dtype.precision // 2).is_integer()


def _stored_numbers(program: Program, stored: set[Var]) -> Iterator[float]:
    arrays: list[Any] = [var.array for var in stored if var.prim is Prim.CONSTANT and var.dtype.is_float]
    for node in program.nodes.values():
        arrays += [x for x in node.attributes.values() if isinstance(x, float | np.ndarray)]
    for array in map(np.asarray, arrays):
        if array.size <= 64:
            yield from array.astype(np.float64).ravel().tolist()
