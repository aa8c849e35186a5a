"""Branches and loops. Each holds its nodes in a `Body`, and passes it all that it reads."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count as counting
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from opplanner.graph.bodies import Body
from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import (
    Array,
    DType,
    NeedsValue,
    Tensor,
    builder_of,
    concat,
    flipped,
    known_value,
    needed_value,
    sliced,
    var_of,
    where,
)
from opplanner.ir.data_sizes import size_from
from opplanner.ir.regions import Iteration, branch, repeat, scan_rows
from opplanner.shapes import Size, show_shape
from opplanner.support.errors import Error

MAX_UNROLLED = 10_000
Count = Annotated[int, Field(ge=0)]


def _real(body: Body, *arguments: Any) -> list[Array]:
    """A body by the oracles of its nodes."""
    values = dict(zip(body.inputs, map(np.asarray, arguments), strict=True))
    for node in body.needed_nodes():
        given = node.operator.invoke(
            node.operator.oracle, list(map(values.get, node.inputs)), node.attributes
        )
        values |= zip(node.outputs, given if isinstance(given, list | tuple) else [given], strict=False)
    return [np.asarray(values[name]) for name in body.outputs]


def _body(inputs: str, outputs: str, **nodes: str) -> dict[str, Any]:
    """For samples."""
    entries = {name: {"op": text.split()[0], "inputs": text.split()[1:]} for name, text in nodes.items()}
    return {"inputs": inputs.split(), "nodes": entries, "outputs": outputs.split()}


_SIGNS: dict[str, Any] = {"then": _body("x", "y", y="negate x"), "otherwise": _body("x", "y", y="abs x")}


@operator(
    oracle=lambda condition, *captured, then, otherwise: _real(then if condition else otherwise, *captured),
    samples=cases(
        good(True, reals(3, 5), **_SIGNS),
        good([False], integers(4), **_SIGNS),
        bad("type-mismatch", 1, 1.0, **_SIGNS),
    ),
    scaled="own",
    floats="stored",
    results=lambda given: len(given["then"].outputs),
)
def if_else(condition: Tensor, *captured: Tensor, then: Body, otherwise: Body) -> list[Tensor]:
    if len(then.outputs) != len(otherwise.outputs):
        message = f"The branches give {len(then.outputs)} and {len(otherwise.outputs)} results."
        raise Error("bad-attribute", message, "Give both as many outputs.")
    condition = _scalar(condition, DType.BOOL, "condition")
    taken, other = (partial(body.applied, condition, captured) for body in (then, otherwise))
    if (known := _decided(condition)) is None:
        # A branch may be ill-typed for just the sizes at which it is not taken.
        try:
            with builder_of(condition).tentatively():
                return branch(condition, taken, other)
        except (Error, NeedsValue) as failure:
            if isinstance(failure, Error) and failure.code not in ("shape-mismatch", "axis-out-of-range"):
                raise
        known = _holds(condition, "which branch is taken")
    return taken() if known else other()


def _looped(
    count: Array | None, condition: Array | None, *operands: Array, body: Body, states: int
) -> list[Array]:
    carried, rows = list(operands[:states]), list[list[Array]]()
    going = condition is None or bool(condition)
    while going and (count is None or len(rows) < count):
        proceed, *given = _real(body, len(rows), True, *carried, *operands[states:])
        going, carried = condition is None or bool(proceed), given[:states]
        rows.append(given[states:])
    if not rows:
        return [*carried, *(x[None][:0] for x in _real(body, 0, True, *operands)[1 + states :])]
    return [*carried, *map(np.stack, zip(*rows, strict=True))]


# These end by themselves, whatever `conform` makes of their inputs.
_SUMS = _body("i on total x", "more next total", next="add total x", n="size_of x", more="less i n")
_LEAST = _body("i on low x", "more next", next="minimum low x", n="size_of x", more="less i n")


@operator(
    oracle=_looped,
    samples=cases(
        good(5, True, integers(7), integers(7), body=_SUMS, states=1),
        good(9, True, reals(3), reals(3), body=_LEAST, states=1),
        bad("bad-inputs", None, None, 0, 30, body=_LEAST, states=1),
    ),
    scaled="own",
    floats="stored",
    results=lambda given: len(given["body"].outputs) - 1,
)
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *operands: Tensor, body: Body, states: Count
) -> list[Tensor]:
    """The body takes (index, condition, *operands), and gives (condition, *states, *rows)."""
    like = count if count is not None else condition
    if like is None:
        raise Error("bad-inputs", "A loop with no count and no condition never ends.", "Give it one of them.")
    _require_parts(states, len(operands), len(body.outputs) - 1)
    true = like.constant(True, DType.BOOL)
    most = (
        like.constant(DType.I64.highest, DType.I64) if count is None else _scalar(count, DType.I64, "count")
    )
    guard = true if condition is None else _scalar(condition, DType.BOOL, "condition")
    initial = operands[:states]

    def step(index: Tensor, carried: Sequence[Tensor], suffix: str = "") -> Iteration:
        proceed, *given = body.applied(like, [index, true, *carried, *operands[states:]], suffix)
        proceed = true if condition is None else _scalar(proceed, DType.BOOL, "condition")
        return Iteration(given[:states], given[states:], None if _decided(proceed) else proceed)

    with suppress(NeedsValue), builder_of(like).tentatively():
        if len(body.outputs) - 1 == states:
            return repeat(most, guard, initial, step)
        length = size_from(_iterations(most, guard, initial, step), "the number of iterations")
        return repeat(like.constant(length, DType.I64), guard, initial, step, length)
    return _unrolled(most, guard, initial, step)


class _NoEarlyEnd(NeedsValue):
    """Drops a loop that would only count to its count."""


def _iterations(most: Tensor, guard: Tensor, initial: Sequence[Tensor], step: Any) -> Tensor:
    """Stacked rows need their number first. Where the body decides that, the loop is run to find out."""

    def counted(index: Tensor, carried: list[Tensor]) -> Iteration:
        given = step(index, carried[1:], " (counting)")
        if given.proceed is None:
            raise _NoEarlyEnd
        return Iteration([index + 1, *given.states], (), given.proceed)

    with suppress(_NoEarlyEnd), builder_of(most).tentatively():
        return repeat(most, guard, [most.constant(0), *initial], counted)[0]
    return most if _decided(guard) else where(guard, most, 0)


def _unrolled(most: Tensor, guard: Tensor, initial: Sequence[Tensor], step: Any) -> list[Tensor]:
    """For a body whose shapes change from one iteration to the next."""
    purpose = "the number of iterations, with which the shapes change"
    carried, rows = list(initial), list[Sequence[Tensor]]()
    for index in counting():
        if not (_holds(most > index, purpose) and _holds(guard, purpose)):
            break
        if index == MAX_UNROLLED:
            message = f"A loop whose shapes change makes more than {MAX_UNROLLED:,} iterations."
            raise Error("limit-exceeded", message, "Give its states and its steps fixed shapes.")
        given = step(most.constant(index), carried, f"[{index}]")
        carried, guard = list(given.states), guard if given.proceed is None else given.proceed
        rows.append(given.rows)
    if not rows:
        with builder_of(most).tentatively():
            shaped = step(most.constant(0), carried, "[0]").rows
        return [*carried, *(x.constant(0).broadcast((0, *x.shape)).with_scale(x.scale) for x in shaped)]
    stacks = zip(*rows, strict=True)
    return [*carried, *(concat([x.unsqueeze(0) for x in xs], 0).with_scale(xs[0].scale) for xs in stacks)]


def _scanned(*operands: Array, body: Body, states: int, scanned: int, **layout: Sequence[int]) -> list[Array]:
    def turned(x: Array, place: int, key: str) -> Array:
        return x[::-1] if layout[key] and layout[key][place] else x

    carried, rows = list(operands[:states]), []
    sequences = [
        turned(np.moveaxis(x, (layout["input_axes"] or [0] * scanned)[place], 0), place, "input_reversed")
        for place, x in enumerate(operands[states : states + scanned])
    ]
    for items in zip(*sequences, strict=True):
        given = _real(body, *carried, *items, *operands[states + scanned :])
        carried = given[:states]
        rows.append(given[states:])
    stacks = [
        turned(np.stack(x), place, "output_reversed") for place, x in enumerate(zip(*rows, strict=True))
    ]
    axes = layout["output_axes"] or [0] * len(stacks)
    return [*carried, *(np.moveaxis(x, 0, axis) for x, axis in zip(stacks, axes, strict=True))]


_RUNNING: dict[str, Any] = {
    "body": _body("top x", "next next", next="maximum top x"),
    "states": 1,
    "scanned": 1,
}


@operator(
    oracle=_scanned,
    samples=cases(
        good(reals(5), reals(3, 5), **_RUNNING),
        good(reals(3), reals(3, 5), input_axes=[1], input_reversed=[True], output_axes=[-1], **_RUNNING),
        good(integers(2), integers(4, 2), output_reversed=[True], **_RUNNING),
        bad("axis-out-of-range", 1.0, 1.0, **_RUNNING),
    ),
    scaled="own",
    floats="stored",
    results=lambda given: len(given["body"].outputs),
)
def scan(
    *operands: Tensor,
    body: Body,
    states: Count,
    scanned: Annotated[int, Field(ge=1)] = 1,
    input_axes: tuple[int, ...] = (),
    input_reversed: tuple[bool, ...] = (),
    output_axes: tuple[int, ...] = (),
    output_reversed: tuple[bool, ...] = (),
) -> list[Tensor]:
    """The body takes the operands, with one row of each that is scanned, and gives (*states, *rows)."""
    _require_parts(states, len(operands) - scanned, len(body.outputs))
    sequences = []
    for x, axis, is_reversed in _laid_out(operands[states : states + scanned], input_axes, input_reversed):
        front = x.move_axis(axis, 0)
        sequences.append((flipped(front, 0) if is_reversed else front).with_scale(x.scale))
    like, length = sequences[0], sequences[0].shape[0]
    for x in sequences:
        message = f"The scanned inputs {show_shape(like.shape)} and {show_shape(x.shape)} must be as long"
        builder_of(x).require_equal(x.shape[0], length, message, "Give them one length.")

    def step(index: Tensor, carried: Sequence[Tensor], suffix: str = "") -> Iteration:
        rows = [row_of(x, index, length) for x in sequences]
        given = body.applied(like, [*carried, *rows, *operands[states + scanned :]], suffix)
        return Iteration(given[:states], given[states:])

    try:
        with builder_of(like).tentatively():
            results = scan_rows(like, length, operands[:states], step)
    except NeedsValue:
        ends = like.constant(length, DType.I64), like.constant(True, DType.BOOL)
        results = _unrolled(*ends, operands[:states], step)
    return results[:states] + [
        (flipped(x, 0) if is_reversed else x).move_axis(0, axis).with_scale(x.scale)
        for x, axis, is_reversed in _laid_out(results[states:], output_axes, output_reversed)
    ]


def row_of(x: Tensor, index: Tensor, length: Size) -> Tensor:
    return sliced(x, 0, 0, length).take(index, 0).with_scale(x.scale)


def _laid_out(
    tensors: Sequence[Tensor], axes: Sequence[int], directions: Sequence[bool]
) -> list[tuple[Tensor, int, bool]]:
    if {len(axes), len(directions)} - {0, len(tensors)}:
        message = f"A scan has {len(tensors)} of these tensors, and another number of axes or directions."
        raise Error("bad-attribute", message, "Give one for each, or none.")
    return list(zip(tensors, axes or [0] * len(tensors), directions or [False] * len(tensors), strict=True))


def _require_parts(states: int, taken: int, given: int) -> None:
    if states > min(taken, given):
        message = (
            f"A loop has {states} states, but {max(taken, 0)} first values and {max(given, 0)} next ones."
        )
        raise Error("bad-inputs", message, "Give each state an operand and an output of the body.")


def _scalar(x: Tensor, dtype: DType, role: str) -> Tensor:
    if x.dtype is not dtype:
        raise Error("type-mismatch", f"The {role} is {x.dtype}, and must be {dtype}.", f"Cast it to {dtype}.")
    return x.reshape(())


def _decided(condition: Tensor) -> bool | None:
    """Where it is the same in every run."""
    if (known := known_value(condition)) is None:
        return None
    builder_of(condition).note_shape_operand(var_of(condition))
    return bool(known)


def _holds(condition: Tensor, purpose: str) -> bool:
    if not isinstance(value := needed_value(condition, purpose).item(), int):
        raise NeedsValue(purpose)
    return bool(value)
