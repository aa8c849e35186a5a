"""Where an operator's primitives, even in real arithmetic, are not its equation."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opplanner.analysis.ranges import analyze
from opplanner.analysis.roundoff.drift import SLACK, Rounding, Value, spacing, underflow, unit_roundoff
from opplanner.claims.contracts import Approximate
from opplanner.claims.evaluation import value_of
from opplanner.claims.syntax import parse
from opplanner.errors import Error
from opplanner.ir import Builder, DType, NodeTrace, Prim, Program, Range, Tensor, Var, var_of
from opplanner.ir.folding import MAX_FOLDED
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
    views: tuple[Var, ...]  # from the node's result back to `result`: a reader may merge them with its own
    scale: int
    inputs: tuple[Var | None, ...]
    input_scales: tuple[int, ...]

    @property
    def gain(self) -> float:
        """The most that the result moves for a unit change of the first input, both in stored units."""
        slope = math.inf if self.terms.slope is None else self.terms.slope
        return slope * self.scale / self.input_scales[0]

    def rounding(self, out: Value, given: Iterable[Value], bounds: Bounds) -> Rounding:
        """The contract's bound, for these inputs and this result."""
        dtype, ulp = out.var.dtype, self.terms.ulp
        absolute = self._absolute(
            bounds,
            dict(zip((*filter(None, self.inputs), self.result), map(_range, (*given, out)), strict=True)),
        )
        if not (ulp and dtype.is_float):
            return Rounding(absolute + ulp, absolute + ulp)
        floor, relative = absolute + 2 * ulp * underflow(dtype), 2 * ulp * unit_roundoff(dtype)
        size = (out.size + floor) / (1 - relative) if relative < 0.5 else math.inf
        return Rounding((absolute + ulp * spacing(size, dtype)) * SLACK, floor, relative)

    def _absolute(self, bounds: Bounds, ranges: Mapping[Var, Range]) -> float:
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
            Program(needed_for([var_of(value), *inputs.values()]), inputs, {}, limits, builder.bounds)
        )
        interval = found.interval(var_of(value))
        finite = not (found.may_be_infinite(var_of(value)) or found.may_be_nan(var_of(value)))
        return float(interval[1]) if interval and finite else math.inf


class Meaning:
    def __init__(self, program: Program) -> None:
        self.approximations = _approximations(program)
        self.rounded_constants = _rounded_constants(program)
        self.truncations = _truncations(program) - self.approximations.keys()

    def node_of(self, var: Var) -> str:
        return self.approximations[var].node.name if var in self.approximations else var.node


def _approximations(program: Program) -> dict[Var, Approximation]:
    narrowed = {
        (_uncast(var), var.node): var for var in program.vars if var.prim is Prim.CAST and var.dtype.is_half
    }
    found = {}
    for node in program.nodes.values():
        terms = node.provision.approximate
        if terms is None or (terms.slope is None and node.operator.is_shipped):
            continue
        given = [program.values[name] if name else None for name in node.inputs]
        inputs = tuple(var and narrowed.get((_uncast(var), node.name), var) for var in given)
        scales = tuple(program.scales.get(name, 1) for name in node.inputs)
        for place, name in enumerate(node.outputs):
            if not name:
                continue
            result, views = _unviewed(_unrounded(program.values[name], node.name))
            only_moved = any(result is _unviewed(var)[0] for var in given if var)
            # Integers round nothing by themselves, so a user's Approximate on them speaks of the definition.
            if not only_moved and not (terms.slope is None and result.dtype.is_float):
                scale = program.scales.get(name, 1)
                found[result] = Approximation(node, terms, place, result, views, scale, inputs, scales)
    return found


def _rounded_constants(program: Program) -> set[Var]:
    """Numbers in definitions, such as 1/3, that are neither short nor among those that the graph stores."""
    stored = set(program.values.values())
    suspects = {
        var: long
        for var in program.vars
        if var.prim is Prim.CONSTANT and var.dtype in (DType.F32, DType.F64)
        if var not in stored and var.array.size <= MAX_FOLDED
        if (long := {x for x in var.array.ravel().tolist() if not _is_short(x, var.dtype)})
    }
    if not suspects:
        return set()
    numbers = set(_stored_numbers(program, stored))
    with np.errstate(over="ignore"):
        numbers |= {float(np.float32(number)) for number in numbers}
    return {var for var, long in suspects.items() if long - numbers}


def _truncations(program: Program) -> set[Var]:
    """Results that drop a fraction. Plain integers do so by their equation; scaled ones stand for reals."""
    return {
        var
        for node in (program.nodes.values() if program.scales else ())
        if any(name in program.scales for name in (*node.inputs, *node.outputs))
        for var in (_unviewed(program.values[name])[0] for name in node.outputs if name)
        if var.node == node.name and var.dtype.is_integer
        if var.prim in (Prim.DIV, Prim.FLOOR_DIV)
        or (var.prim is Prim.CAST and var.operands[0].dtype.is_float)
    }


def _range(x: Value) -> Range:
    dtype = x.var.dtype
    if dtype.is_float:
        return Range(x.lo, x.hi)
    return Range(max(int(x.lo), dtype.lowest), min(int(x.hi), dtype.highest))


def _unviewed(var: Var) -> tuple[Var, tuple[Var, ...]]:
    views = []
    while var.prim in (Prim.RESHAPE, Prim.TRANSPOSE):
        views.append(var)
        var = var.operands[0]
    return var, tuple(views)


def _uncast(var: Var) -> Var:
    while var.prim is Prim.CAST and var.operands[0].dtype.is_float and var.dtype.is_float:
        var = var.operands[0]
    return var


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
        arrays += [x for x in node.attributes.values() if isinstance(x, float)]
    for array in map(np.asarray, arrays):
        if array.size <= MAX_FOLDED:
            yield from array.astype(np.float64).ravel().tolist()
