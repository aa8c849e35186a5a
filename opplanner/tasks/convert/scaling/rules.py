"""For each operator that computes with floats, its translation. A rule takes the operator's own arguments."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import prod, sqrt
from typing import Any

import numpy as np

from opplanner import ops
from opplanner.graph.operator import Operator
from opplanner.shapes import element_count
from opplanner.support.errors import Error
from opplanner.tasks.convert.scaling import functions
from opplanner.tasks.convert.scaling.arithmetic import (
    add,
    divide,
    matmul,
    mean,
    most,
    multiply,
    product,
    subtract,
    total,
)
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.values import Fixed, Operand, Real, computed, either


def unsupported(draft: Draft, what: str) -> Error:
    fix = (
        "Write it with the operators in docs/fixed-point.md, or convert the part before it with --only VALUE."
    )
    return Error("unsupported-operator", f"{what} has no form in fixed point.", fix, draft.owner, draft.place)


def _number(draft: Draft, value: float) -> Real:
    return Real(f"{draft.owner}/number", np.array(value, np.float64))


def _selecting(operator: Operator, draft: Draft, *operands: Operand | None, **attributes: Any) -> Fixed:
    """Of an operator that rounds nothing, and moves no further than the operand that moves most."""
    given = [x for x in operands if x is not None]
    stored = draft.aligned(given, max(x.magnitude for x in given))
    present = iter(stored)
    inputs: list[Fixed | str] = ["" if x is None else next(present) for x in operands]
    return draft.apply(operator, inputs, either(*(x.gains for x in stored)), **attributes)


def _laid_out(draft: Draft, operator: Operator, x: Operand, *axes: list[int], **attributes: Any) -> Fixed:
    stored = draft.within(x)
    names = [draft.add_constant(f"{draft.owner}/axes", np.array(each, np.int64)) for each in axes]
    return draft.apply(operator, [stored, *names], stored.gains, **attributes)


def _turned(draft: Draft, x: Operand) -> Operand:
    """With its last two axes swapped."""
    rank = len(x.shape)
    perm = [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else [0]
    if isinstance(x, Real):
        return replace(x, array=np.ascontiguousarray(x.array.transpose(perm)))
    return _laid_out(draft, ops.transpose, x, perm=perm)


def _by_channel(draft: Draft, x: Operand, rank: int) -> Operand:
    shape = [-1] + [1] * (rank - 2)
    return (
        replace(x, array=x.array.reshape(shape))
        if isinstance(x, Real)
        else _laid_out(draft, ops.reshape, x, shape)
    )


def _affine(draft: Draft, x: Fixed, gain: Operand | None, offset: Operand | None) -> Fixed:
    x = x if gain is None else multiply(draft, x, gain)
    return x if offset is None else add(draft, x, offset)


def _gemm(
    draft: Draft,
    a: Operand,
    b: Operand,
    c: Operand | None,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
) -> Fixed:
    y = matmul(draft, _turned(draft, a) if transpose_a else a, _turned(draft, b) if transpose_b else b)
    if c is not None and beta != 1:
        c = multiply(draft, c, _number(draft, beta)) if beta else None
    return _affine(draft, y, None if alpha == 1 else _number(draft, alpha), c)


def _conv(draft: Draft, x: Operand, weight: Operand, bias: Operand | None, **attributes: Any) -> Fixed:
    if isinstance(x, Real):  # only the filters' sums are known by axis
        x = draft.within(x)
    terms, rank = most(draft, element_count(weight.shape[1:])), len(weight.shape)
    y = product(draft, ops.conv, x, weight, terms, (), range(1, rank), **attributes)
    return y if bias is None else add(draft, y, _by_channel(draft, bias, rank))


def _batch_norm(draft: Draft, x: Operand, *parameters: Operand, epsilon: float) -> Fixed:
    known = [p for p in parameters if isinstance(p, Real) and not p.error]
    if (
        len(known) < len(parameters)
        or not ((spread := known[3].array.astype(np.float64) + epsilon) > 0).all()
    ):
        raise unsupported(draft, "A batch_norm without constant parameters and a positive variance")
    gain = computed(f"{draft.owner}/gain", known[0].array.astype(np.float64) / np.sqrt(spread))
    factor, offset, centre = (_by_channel(draft, p, len(x.shape)) for p in (gain, known[1], known[2]))
    return _affine(draft, subtract(draft, x, centre), factor, offset)


def _rms_norm(
    draft: Draft, x: Operand, gamma: Operand | None, axis: int, epsilon: float, scale: int
) -> Fixed:
    return _affine(draft, _normalized(draft, x, axis, epsilon), gamma, None)


def _normalized(draft: Draft, x: Operand, axis: int, epsilon: float) -> Fixed:
    if not isinstance(element_count(x.shape[axis:]), int):
        raise unsupported(draft, "A norm along a named size")
    return functions.normalized(draft, x, axis, epsilon)


def _centred(draft: Draft, x: Operand, axes: list[int]) -> Fixed:
    return subtract(draft, x, mean(draft, ops.reduce_mean, x, _count(draft, x, axes), axes=axes))


def _layer_norm(
    draft: Draft, x: Operand, gamma: Operand | None, beta: Operand | None, axis: int, epsilon: float
) -> Fixed:
    centred = _centred(draft, x, list(range(len(x.shape)))[axis:])
    return _affine(draft, _normalized(draft, centred, axis, epsilon), gamma, beta)


def _group_norm(
    draft: Draft, x: Operand, gamma: Operand, beta: Operand, groups: int | None, epsilon: float
) -> Fixed:
    sizes = [size for size in x.shape[1:] if isinstance(size, int)]
    if len(sizes) < len(x.shape) - 1:
        raise unsupported(draft, "A norm along a named size")
    count = groups or sizes[0]
    rows = _laid_out(draft, ops.reshape, x, [0, count, prod(sizes) // count])
    y = _laid_out(draft, ops.reshape, _layer_norm(draft, rows, None, None, -1, epsilon), [0, *sizes])
    return _affine(draft, y, *(_by_channel(draft, p, len(x.shape)) for p in (gamma, beta)))


def _l2_normalize(draft: Draft, x: Operand, axis: int, epsilon: float) -> Fixed:
    """The floor under the norm becomes a term under its root, so nothing bounds the distance near 0."""
    if axis % len(x.shape) != len(x.shape) - 1:
        raise unsupported(draft, "l2_normalize along any axis but the last")
    count = max(most(draft, x.shape[-1]), 1)
    y = _normalized(draft, x, -1, epsilon**2 / count)
    return functions.without_bound(draft, multiply(draft, y, _number(draft, 1 / sqrt(count))))


def _count(draft: Draft, x: Operand, axes: Any) -> int:
    """At least the number of elements that a reduction takes in."""
    listed = [] if axes is None else np.ravel(axes).tolist()
    return most(draft, element_count([x.shape[axis] for axis in listed] or x.shape))


def _reduction(
    rule: Callable[..., Fixed],
    operator: Operator,
    draft: Draft,
    x: Operand,
    axes_input: Any = None,
    **attributes: Any,
) -> Fixed:
    if axes_input is not None:
        attributes["axes"] = np.ravel(axes_input).tolist()
    return rule(draft, operator, x, _count(draft, x, attributes.get("axes")), **attributes)


def _sum_of_squares(draft: Draft, x: Operand, *axes: Any, **attributes: Any) -> Fixed:
    return _reduction(total, ops.reduce_sum, draft, multiply(draft, x, x), *axes, **attributes)


def _variance(draft: Draft, x: Operand, axes: Any, keepdims: bool, bessel: bool) -> Fixed:
    if bessel:
        raise unsupported(draft, "reduce_variance with bessel")
    centred = _centred(draft, x, axes)
    return _reduction(
        mean, ops.reduce_mean, draft, multiply(draft, centred, centred), axes=axes, keepdims=keepdims
    )


def _cumsum(draft: Draft, x: Operand, axis: Any, **attributes: Any) -> Fixed:
    name = draft.add_constant(f"{draft.owner}/axis", np.array(axis))
    return total(draft, ops.cumsum, x, _count(draft, x, axis), name, **attributes)


def _power(draft: Draft, x: Operand, exponent: Any) -> Operand:
    value = exponent.array if isinstance(exponent, Real) else exponent
    if isinstance(value, np.ndarray) and value.size == 1 and value.ndim <= len(x.shape):
        size = abs(float(value.item()))
        if size == 0.5 or size in range(1, 9):
            y = functions.root(draft, x) if size == 0.5 else reduce(partial(multiply, draft), [x] * int(size))
            return y if value.item() > 0 else _reciprocal(draft, y)
    raise unsupported(draft, "A power other than ±0.5 or a whole constant from ±1 to ±8")


def _reciprocal(draft: Draft, x: Operand) -> Fixed:
    return divide(draft, _number(draft, 1), x)


def _softplus(draft: Draft, x: Operand) -> Fixed:
    """relu(x) + log(1 + exp(−|x|))."""
    tail = functions.exponential(draft, _selecting(ops.negate, draft, _selecting(ops.abs, draft, x)))
    rest = functions.logarithm(draft, add(draft, tail, _number(draft, 1)))
    return add(draft, _selecting(ops.relu, draft, x), rest)


def _log_softmax(draft: Draft, x: Operand, axis: int) -> Fixed:
    """The clamps change no real value: no element is above the largest, whose weight is 1."""
    distance = subtract(draft, x, _selecting(ops.reduce_max, draft, x, axes=[axis]))
    weights = functions.exponential(draft, _selecting(ops.minimum, draft, distance, _number(draft, 0)))
    weight = total(draft, ops.reduce_sum, weights, _count(draft, x, axis), axes=[axis])
    weight = _selecting(ops.maximum, draft, weight, _number(draft, 1))
    return subtract(draft, distance, functions.logarithm(draft, weight))


def _activation(operator: Operator, draft: Draft, x: Operand, scale: int, **attributes: Any) -> Fixed:
    return functions.activation(draft, operator, x, **attributes)


RULES: dict[str, Callable[..., Operand]] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "matmul": matmul,
    "gemm": _gemm,
    "conv": _conv,
    "power": _power,
    "square": lambda draft, x: multiply(draft, x, x),
    "reciprocal": _reciprocal,
    "sqrt": lambda draft, x, scale: functions.root(draft, x),
    "rsqrt": lambda draft, x: _reciprocal(draft, functions.root(draft, x)),
    "exp": lambda draft, x, scale: functions.exponential(draft, x),
    "log": lambda draft, x, scale: functions.logarithm(draft, x),
    "softplus": _softplus,
    "log_softmax": _log_softmax,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "rms_norm": _rms_norm,
    "l2_normalize": _l2_normalize,
    "cumsum": _cumsum,
    "reduce_sum_square": _sum_of_squares,
    "reduce_l2": lambda draft, *given, **how: functions.root(draft, _sum_of_squares(draft, *given, **how)),
    "reduce_variance": _variance,
    "average_pool": lambda draft, x, **how: mean(draft, ops.average_pool, x, prod(how["kernel"]), **how),
    "global_average_pool": lambda draft, x: mean(
        draft, ops.global_average_pool, x, _count(draft, x, range(2, len(x.shape)))
    ),
    **{x.name: partial(_reduction, mean, x) for x in (ops.reduce_mean, ops.mean_all)},
    **{x.name: partial(_reduction, total, x) for x in (ops.reduce_sum, ops.sum_all, ops.reduce_l1)},
    **{x.name: partial(_activation, x) for x in (ops.sigmoid, ops.tanh, ops.erf, ops.gelu, ops.softmax)},
    **{
        x.name: partial(_selecting, x)
        for x in (ops.relu, ops.negate, ops.abs, ops.minimum, ops.maximum, ops.clip)
    },
}

# Each element of their first result is one of the data, or 0. Their other inputs are sizes and indices.
MOVES = {
    *("identity", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "expand", "tile"),
    *("fill", "concat", "slice", "split", "pad", "triangle", "gather", "gather_elements", "gather_nd"),
    *("where", "reduce_max", "reduce_min", "max_all", "max_pool"),
}
# Their results are no floats, and the least error in an operand can change them.
DECISIONS = {"equal", "less", "less_equal", "greater", "greater_equal", "arg_max", "arg_min"}
