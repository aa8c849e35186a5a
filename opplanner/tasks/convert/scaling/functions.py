"""Activations, elementary functions and norms in fixed point. Their contracts give their errors."""

from collections.abc import Callable
from dataclasses import replace
from math import exp, inf, ldexp, sqrt
from typing import Any

from opplanner import ops
from opplanner.claims.contracts import Approximate
from opplanner.claims.evaluation import value_of
from opplanner.claims.syntax import parse
from opplanner.graph.operator import Operator
from opplanner.ir import Builder, DType, Prim, Tensor
from opplanner.shapes import element_count
from opplanner.tasks.convert.scaling.arithmetic import at_least_a_unit, least_magnitude, most
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.values import Fixed, Operand, combined, headroom, whole_bits

_FINEST = 30  # the tables of exp and log hold no more digits
_FINEST_SCALE = 40  # that an operator takes
_EXP_ERROR = 1.01, 2e-7  # of the contract: in stored units, and relative


def activation(draft: Draft, operator: Operator, x: Operand, **attributes: Any) -> Fixed:
    """Of a function whose contract bounds its slope."""
    slope, stored = _terms(operator).slope, draft.within(x, 56)  # its table's span must fit as well
    assert isinstance(slope, float)
    largest = stored.magnitude + 1 if operator is ops.gelu else 1
    return _approximated(draft, operator, stored, slope, headroom(largest), **attributes)


def exponential(draft: Draft, x: Operand) -> Fixed:
    stored = draft.within(x)
    top = stored.ends[1]
    if (finest := headroom(largest := _exp(top), 60)) < 0:
        raise draft.too_large(largest)

    def error(y: Fixed) -> float:
        return _EXP_ERROR[0] + _EXP_ERROR[1] * y.hi

    return _approximated(
        draft, ops.exp, stored, _exp(top + draft.error(stored.gains)), min(finest, _FINEST), error
    )


def logarithm(draft: Draft, x: Operand) -> Fixed:
    stored = draft.within(x)
    if stored.lo == 0 and isinstance(x, Fixed) and x.lo > 0:
        stored = at_least_a_unit(draft, stored)
    least = least_magnitude(draft, stored)
    return _approximated(draft, ops.log, stored, 1 / least if least else inf, _FINEST)


def root(draft: Draft, x: Operand) -> Fixed:
    stored = draft.within(x)
    # |√c − √r| is at most |c − r| / (√c + √r), and at most √|c − r|.
    steepness = max(
        2 * sqrt(least_magnitude(draft, stored)), sqrt(error := draft.error(stored.gains)) / 1.001
    )
    slope = 1 / steepness if 0 < steepness < inf else inf if error else 1.0
    return _approximated(draft, ops.sqrt, stored, slope, headroom(stored.magnitude) // 2)


def normalized(draft: Draft, x: Operand, axis: int, epsilon: float, floor: float = 0) -> Fixed:
    """x / √(mean(x²) + epsilon), where the real mean is known to be at least `floor`."""
    count = most(draft, element_count(x.shape[axis:]))
    stored = draft.within(x, 60 - max(whole_bits(sqrt(count * epsilon)), 0))
    # The slope is at most 1 / the divisor in the 2-norm, in which an error is at most √count times as large.
    divisor = max(sqrt(epsilon), sqrt(floor + epsilon) - draft.error(stored.gains))
    slope = sqrt(count) / divisor if divisor else inf
    return _approximated(draft, ops.rms_norm, stored, slope, _FINEST, axis=axis, epsilon=epsilon)


def with_slope(draft: Draft, slope: float, function: Callable[[Fixed], Fixed], x: Operand) -> Fixed:
    """The error of x passes through the function as a whole, which moves less than its steps do."""
    stored = draft.within(x)
    y = function(replace(stored, gains={}))
    return replace(y, gains=combined((1, y.gains), (slope, stored.gains)))


def without_bound(draft: Draft, x: Fixed) -> Fixed:
    return replace(x, gains=draft.unbounded())


def _terms(operator: Operator) -> Approximate:
    provision = operator.contract.provision(DType.I64)
    assert provision is not None
    assert provision.approximate is not None
    return provision.approximate


def _exp(x: float) -> float:
    return exp(max(x, -700)) if x < 700 else inf


def _approximated(
    draft: Draft,
    operator: Operator,
    x: Fixed,
    slope: float,
    finest: int,
    error: Callable[[Fixed], float] | None = None,
    **attributes: Any,
) -> Fixed:
    site = draft.site()
    if (exponent := min(finest, _FINEST_SCALE, draft.cap(site))) < 0:
        raise draft.too_large(x.magnitude)
    attributes["scale"] = 2**exponent
    y = draft.apply(operator, [x], combined((slope, x.gains)), **attributes)
    units = error(y) if error else _stated_error(draft, operator, x, y, attributes)
    return draft.rounded(y, site, ldexp(units, -exponent), unit=1)


def _stated_error(draft: Draft, operator: Operator, x: Fixed, y: Fixed, attributes: dict[str, Any]) -> float:
    """In stored units, from a contract whose bound depends on the scales, and grows with a row's length."""
    if not isinstance(stated := _terms(operator).absolute, str):
        return stated
    shape = [size if isinstance(size, int) else 1 for size in x.shape]
    if "axis" in attributes:
        shape[attributes["axis"]] = most(draft, x.shape[attributes["axis"]])
    builder = Builder(draft.program.bounds)
    first, result = (
        Tensor(builder, builder.emit(Prim.INPUT, (), DType.I64, tuple(shape), name=z.name), 2**z.exponent)
        for z in (x, y)
    )
    scope = {**operator.by_name([first]), **attributes, "y": result}
    value = value_of(parse(stated), scope, builder)
    assert isinstance(value, int | float)
    return float(value)
