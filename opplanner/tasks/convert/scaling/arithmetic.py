"""Selections, sums, products and quotients in fixed point: their scales, and how errors pass through them."""

from collections.abc import Sequence
from math import inf, ldexp
from typing import Any

import numpy as np

from opplanner import ops
from opplanner.graph.operator import Operator
from opplanner.ops.fixed_point import MOST_TERMS, digit_bits
from opplanner.shapes import Size
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.values import (
    F64_ERROR,
    ROOM,
    Fixed,
    Operand,
    Real,
    combined,
    computed,
    either,
    headroom,
    whole_bits,
)

_ENOUGH_BITS = 18  # after the point; a thrifty draft widens a product only to keep so many
_ROUNDING_ROOM = 1.25  # for what rounding adds to the operands of a product, unless their scales are tiny


def most(draft: Draft, size: Size) -> int:
    return draft.program.bounds.interval(size)[1]


def number(draft: Draft, value: float) -> Real:
    return Real(f"{draft.owner}/number", np.array(value, np.float64))


def selecting(operator: Operator, draft: Draft, *operands: Operand | None, **attributes: Any) -> Fixed:
    """Of an operator that rounds nothing, and moves no further than the operand that moves most."""
    given = [x for x in operands if x is not None]
    stored = draft.aligned(given, max(x.magnitude for x in given))
    present = iter(stored)
    inputs: list[Fixed | str] = ["" if x is None else next(present) for x in operands]
    return draft.apply(operator, inputs, either(*(x.gains for x in stored)), **attributes)


def clipped(draft: Draft, x: Operand, limit: float) -> Fixed:
    return selecting(ops.clip, draft, x, number(draft, -limit), number(draft, limit))


def laid_out(
    draft: Draft, operator: Operator, x: Operand, *axes: int | list[int], **attributes: Any
) -> Fixed:
    stored = draft.within(x)
    names = [draft.add_constant(f"{draft.owner}/axes", np.array(each, np.int64)) for each in axes]
    return draft.apply(operator, [stored, *names], stored.gains, **attributes)


def add(draft: Draft, a: Operand, b: Operand, operator: Operator = ops.add) -> Fixed:
    x, y = draft.aligned([a, b], a.magnitude + b.magnitude)
    return draft.apply(operator, [x, y], combined((1, x.gains), (1, y.gains)))


def subtract(draft: Draft, a: Operand, b: Operand) -> Fixed:
    return add(draft, a, b, ops.subtract)


def multiply(draft: Draft, a: Operand, b: Operand) -> Fixed:
    return product(draft, ops.multiply, a, b, 1, (), ())


def matmul(draft: Draft, a: Operand, b: Operand) -> Fixed:
    return product(draft, ops.matmul, a, b, most(draft, a.shape[-1]), (-1,), (-min(len(b.shape), 2),))


def product(
    draft: Draft,
    operator: Operator,
    a: Operand,
    b: Operand,
    terms: int,
    a_axes: Sequence[int] | None,
    b_axes: Sequence[int] | None,
    **attributes: Any,
) -> Fixed:
    """Each element of the result is a sum of at most `terms` products, along those axes if known."""
    weights, other, axes = (a, b, a_axes) if isinstance(a, Real) else (b, a, b_axes)
    reach = terms * weights.magnitude  # bounds Σ|weights| over the terms of one sum
    if isinstance(weights, Real) and axes is not None:
        sums = abs(weights.array).sum(tuple(axes), dtype=np.float64)
        reach = float(sums.max(initial=0))
    magnitude = reach * other.magnitude * _ROUNDING_ROOM
    if (room := headroom(magnitude)) < 0:
        raise draft.too_large(magnitude)

    sites = draft.site(), draft.site(), draft.site()
    wanted = [
        min(draft.wanted(x, site), headroom(x.magnitude)) for x, site in zip((a, b), sites, strict=False)
    ]
    if a is b:
        wanted = [min(max(wanted), room // 2)] * 2
    exponents = _shared_out(room, wanted, whole_bits(a.magnitude) - whole_bits(b.magnitude))
    enough = [min(exponent, _ENOUGH_BITS) for exponent in wanted] if draft.thrifty else wanted
    if operator is ops.matmul and (exponents[0] < enough[0] or exponents[1] < enough[1]):
        digits = 2 * digit_bits(terms)
        wide = [
            min(exponent, headroom(x.magnitude, digits)) for x, exponent in zip((a, b), wanted, strict=True)
        ]
        if min(wide) >= 0 and sum(wide) > room and terms <= MOST_TERMS:
            exponents, operator = wide, ops.wide_matmul
            attributes = {"scale": 2 ** min(room, draft.cap(sites[2]))}

    x = draft.at(a, exponents[0], sites[0])
    y = x if a is b and exponents[0] == exponents[1] else draft.at(b, exponents[1], sites[1])
    stored_weights, stored_other = (x, y) if weights is a else (y, x)
    if isinstance(weights, Real):
        reach += terms * weights.error
    else:
        reach = terms * (stored_weights.magnitude + draft.error(stored_weights.gains))
    # For computed c, d and real r, s: c·d − r·s = c·(d − s) + (c − r)·s.
    gains = combined((terms * stored_other.magnitude, stored_weights.gains), (reach, stored_other.gains))
    result = draft.apply(operator, [x, y], gains, **attributes)
    if operator is ops.wide_matmul:
        return draft.rounded(result, sites[2], ldexp(1, -result.exponent), unit=1)
    return result


def _shared_out(room: int, wanted: Sequence[int], excess: int) -> list[int]:
    """Two exponents with a sum of at most `room`. Both get as many digits, unless one needs fewer."""
    least = min(_ENOUGH_BITS, room // 2)  # a proved range can be far wider than the values that occur
    even = min(max((room - excess) // 2, least), room - least)
    first = min(wanted[0], max(even, room - wanted[1]))
    return [first, min(wanted[1], room - first)]


def divide(draft: Draft, a: Operand, b: Operand) -> Fixed:
    if isinstance(b, Real) and not b.error and b.array.all():
        return multiply(
            draft, a, computed(f"{b.name}/reciprocal", np.asarray(1 / b.array.astype(np.float64)))
        )
    sites = draft.site(), draft.site(), draft.site()
    room = headroom(a.magnitude * _ROUNDING_ROOM)  # the dividend is multiplied by the divisor's scale
    wanted = [
        min(draft.cap(sites[0]), draft.cap(sites[2])),
        min(draft.wanted(b, sites[1]), headroom(b.magnitude)),
    ]
    exponents = _shared_out(room, wanted, 0)
    x, y = draft.at(a, exponents[0], sites[0]), draft.at(b, exponents[1], sites[1])
    if y.lo == 0 and isinstance(b, Fixed) and b.lo > 0:
        y = at_least_a_unit(draft, y)
    least = least_magnitude(draft, y)
    # c/d − r/s = (c − r)/s + (c/d)·(s − d)/s, and both |d| and |s| are at least `least`.
    slopes = (1 / least, x.magnitude / least / least) if least else (inf, inf)
    result = draft.apply(ops.divide, [x, y], combined((slopes[0], x.gains), (slopes[1], y.gains)))
    return draft.rounded(result, sites[2], ldexp(1, -result.exponent), unit=1)


def at_least_a_unit(draft: Draft, x: Fixed) -> Fixed:
    """For a positive value that rounding may have made 0."""
    unit = draft.add_constant(f"{draft.owner}/unit", np.array(1), x.exponent)
    return draft.rounded(
        draft.apply(ops.maximum, [x, unit], x.gains), draft.site(), ldexp(1, -x.exponent), unit=0
    )


def least_magnitude(draft: Draft, x: Fixed) -> float:
    """Neither the computed value nor the real one is nearer to 0."""
    lo, hi = x.ends
    return max(max(lo, -hi) * (1 - F64_ERROR) - draft.error(x.gains), 0.0)


def total(draft: Draft, operator: Operator, x: Operand, terms: int, *axes: str, **attributes: Any) -> Fixed:
    stored = draft.within(x, headroom(terms * x.magnitude))
    return draft.apply(operator, [stored, *axes], combined((terms, stored.gains)), **attributes)


def mean(draft: Draft, operator: Operator, x: Operand, terms: int, *axes: str, **attributes: Any) -> Fixed:
    """The result has the operand's scale, so that is made as fine as is of use."""
    before, after = draft.site(), draft.site()
    exponent = min(max(draft.wanted(x, before), draft.cap(after)), headroom(terms * x.magnitude), ROOM)
    stored = draft.at(x, exponent, before)
    result = draft.apply(operator, [stored, *axes], stored.gains, **attributes)
    return draft.rounded(result, after, ldexp(1, -exponent), unit=1)
