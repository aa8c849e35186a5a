"""Builds control flow: branches and loops whose blocks are functions of tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from opplanner.ir.builder import Builder, NeedsValue
from opplanner.ir.dtypes import DType
from opplanner.ir.emission import beside, bounds_of, builder_of, var_of
from opplanner.ir.primitives import Block, Prim, Var
from opplanner.ir.program import Role
from opplanner.ir.tensor import Tensor
from opplanner.shapes import Shape, Size
from opplanner.support.errors import Error

MAX_DEPTH = 16


class Iteration(NamedTuple):
    """What one pass through a loop's body gives."""

    states: Sequence[Tensor]
    rows: Sequence[Tensor] = ()  # to be stacked
    proceed: Tensor | None = None


def branch(
    condition: Tensor, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """Raises `NeedsValue` where the two differ in their shapes, or in what they require of the sizes."""
    builder, first_check = builder_of(condition), len(builder_of(condition).checks)
    blocks = Block(var_of(condition)), Block(var_of(~condition))
    conditions: list[Var] = []
    given: list[Sequence[Tensor]] = []
    for block, body in zip(blocks, (then, otherwise), strict=True):
        with _building(builder, block, conditions):
            given.append(_like(body(), given[0], "branches") if given else body())
            block.results = tuple(map(var_of, given[-1]))
    if not all(isinstance(x.condition, Var) or x.settled for x in builder.checks[first_check:]):
        raise NeedsValue("which branch is taken")
    return _results(condition, blocks, conditions, [(x, x.shape) for x in given[0]])


def repeat(
    count: Tensor,
    guard: Tensor,
    initial: Sequence[Tensor],
    body: Callable[[Tensor, list[Tensor]], Iteration],
    length: Size = 0,
) -> list[Tensor]:
    """The last states, then the stacked rows. With rows, the body must run just `length` times."""
    builder, conditions = builder_of(count), list[Var]()
    block = Block(var_of(guard), var_of(count))
    with _building(builder, block, conditions):
        block.counter = builder.emit(Prim.COUNTER, (var_of(count),), DType.I64, ())
        block.states = tuple(
            builder.emit(Prim.STATE, (var_of(x),), x.dtype, x.shape, start=place)
            for place, x in enumerate(initial)
        )
        states = [beside(x, var).with_scale(x.scale) for x, var in zip(initial, block.states, strict=True)]
        given = body(beside(count, block.counter), states)
        block.results = tuple(map(var_of, [*_like(given.states, initial, "iterations"), *given.rows]))
        block.proceed = None if given.proceed is None else var_of(given.proceed)
    types = [*((x, x.shape) for x in initial), *((x, (length, *x.shape)) for x in given.rows)]
    return _results(count, (block,), conditions, types)


def scan_rows(
    like: Tensor, length: Size, initial: Sequence[Tensor], body: Callable[[Tensor, list[Tensor]], Iteration]
) -> list[Tensor]:
    """`repeat`, just `length` times."""
    return repeat(like.constant(length, DType.I64), like.constant(True, DType.BOOL), initial, body, length)


@contextmanager
def _building(builder: Builder, block: Block, conditions: list[Var]) -> Iterator[None]:
    """Adds to `conditions` what the block's checks are about."""
    if len(builder.blocks) >= MAX_DEPTH:
        message = f"Branches and loops nest more than {MAX_DEPTH} deep."
        raise Error("limit-exceeded", message, "Flatten some of them.")
    first = len(builder.checks)
    with builder.inside(block):
        yield
        for place, check in enumerate(builder.checks[first:], first):
            if isinstance(condition := check.condition, Var) and condition.within in (None, *builder.blocks):
                if condition.within is not block:  # it is to hold only where the block runs
                    condition = builder.copy(condition)
                    builder.checks[place] = replace(check, condition=condition)
                conditions += filter(None, [condition, check.subject])
                block.requirements += (condition,) if check.role is Role.REQUIREMENT else ()


def _like(given: Sequence[Tensor], model: Sequence[Tensor], what: str) -> list[Tensor]:
    if [(x.dtype, x.scale) for x in given] != [(x.dtype, x.scale) for x in model]:
        listed = " and ".join(f"({', '.join(x.dtype for x in side)})" for side in (model, given))
        message = f"The {what} give {listed}, and must agree in their dtypes and scales."
        raise Error("type-mismatch", message, "Cast or rescale the results that differ.")
    for x, y in zip(given, model, strict=True):
        if x.rank != y.rank or not all(map(bounds_of(x).eq, x.shape, y.shape)):
            raise NeedsValue(f"the shapes that the {what} give")
    return [x.reshape(y.shape) for x, y in zip(given, model, strict=True)]


def _results(
    like: Tensor, blocks: Sequence[Block], conditions: Sequence[Var], types: Sequence[tuple[Tensor, Shape]]
) -> list[Tensor]:
    builder = builder_of(like)
    own = (x for block in blocks for x in (*block.entry, block.counter, *block.states, *block.exit))
    operands = tuple(dict.fromkeys([*filter(None, own), *conditions]))
    region = builder.emit(Prim.REGION, operands, DType.BOOL, (), blocks=tuple(blocks))
    for block in blocks:
        block.region = region
    return [
        beside(like, builder.emit(Prim.RESULT, (region,), x.dtype, shape, start=place)).with_scale(x.scale)
        for place, (x, shape) in enumerate(types)
    ]
