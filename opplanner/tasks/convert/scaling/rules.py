"""For each operator that computes with floats, its translation. A rule takes the operator's own arguments."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import prod, sqrt
from typing import Any

import numpy as np

from opplanner import ops
from opplanner.graph.operator import Operator
from opplanner.ops.contractions import summed_sizes
from opplanner.shapes import element_count
from opplanner.tasks.convert.scaling import functions
from opplanner.tasks.convert.scaling.arithmetic import (
    add,
    divide,
    laid_out,
    least_magnitude,
    matmul,
    mean,
    most,
    multiply,
    number,
    product,
    selecting,
    subtract,
    total,
)
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.floors import assumed_floor
from opplanner.tasks.convert.scaling.values import Fixed, Operand, Real, computed, headroom


def _turned(draft: Draft, x: Operand) -> Operand:
    """With its last two axes swapped."""
    rank = len(x.shape)
    perm = [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else [0]
    if isinstance(x, Real):
        return replace(x, array=np.ascontiguousarray(x.array.transpose(perm)))
    return laid_out(draft, ops.transpose, x, perm=perm)


def _by_channel(draft: Draft, x: Operand, rank: int) -> Operand:
    shape = [-1] + [1] * (rank - 2)
    return (
        replace(x, array=x.array.reshape(shape))
        if isinstance(x, Real)
        else laid_out(draft, ops.reshape, x, shape)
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
        c = multiply(draft, c, number(draft, beta)) if beta else None
    return _affine(draft, y, None if alpha == 1 else number(draft, alpha), c)


def _conv(draft: Draft, x: Operand, weight: Operand, bias: Operand | None, **attributes: Any) -> Fixed:
    if isinstance(x, Real):  # only the filters' sums are known by axis
        x = draft.within(x)
    terms, rank = most(draft, element_count(weight.shape[1:])), len(weight.shape)
    y = product(draft, ops.conv, x, weight, terms, (), range(1, rank), **attributes)
    return y if bias is None else add(draft, y, _by_channel(draft, bias, rank))


def _conv_transpose(
    draft: Draft, x: Operand, weight: Operand, bias: Operand | None, **attributes: Any
) -> Fixed:
    terms, rank = most(draft, element_count((weight.shape[0], *weight.shape[2:]))), len(weight.shape)
    y = product(draft, ops.conv_transpose, x, weight, terms, None, (0, *range(2, rank)), **attributes)
    return y if bias is None else add(draft, y, _by_channel(draft, bias, rank))


def _einsum(draft: Draft, a: Operand, b: Operand | None, *more: Operand | None, equation: str) -> Fixed:
    if any(more):
        raise draft.unsupported("An einsum of more than two operands")
    summed = summed_sizes(equation, [x.shape for x in (a, b) if x])
    terms = prod(max(most(draft, size) for size in sizes) for sizes in summed)
    if b is None:
        return total(draft, ops.einsum, a, terms, equation=equation)
    return product(draft, ops.einsum, a, b, terms, None, None, equation=equation)


def _batch_norm(draft: Draft, x: Operand, *parameters: Operand, epsilon: float) -> Fixed:
    known = [p for p in parameters if isinstance(p, Real) and not p.error]
    if (
        len(known) < len(parameters)
        or not ((spread := known[3].array.astype(np.float64) + epsilon) > 0).all()
    ):
        raise draft.unsupported("A batch_norm without constant parameters and a positive variance")
    gain = computed(f"{draft.owner}/gain", known[0].array.astype(np.float64) / np.sqrt(spread))
    factor, offset, centre = (_by_channel(draft, p, len(x.shape)) for p in (gain, known[1], known[2]))
    return _affine(draft, subtract(draft, x, centre), factor, offset)


def _rms_norm(
    draft: Draft, x: Operand, gamma: Operand | None, axis: int, epsilon: float, scale: int
) -> Fixed:
    return _affine(draft, _normalized(draft, x, axis, epsilon, assumed_floor(draft, x, axis)), gamma, None)


def _normalized(draft: Draft, x: Operand, axis: int, epsilon: float, floor: float) -> Fixed:
    if not isinstance(element_count(x.shape[axis:]), int):
        raise draft.unsupported("A norm along a named size")
    return functions.normalized(draft, x, axis, epsilon, floor)


def _centred(draft: Draft, x: Operand, axes: list[int]) -> Fixed:
    return subtract(draft, x, mean(draft, ops.reduce_mean, x, _count(draft, x, axes), axes=axes))


def _layer_norm(
    draft: Draft, x: Operand, gamma: Operand | None, beta: Operand | None, axis: int, epsilon: float
) -> Fixed:
    centred = _centred(draft, x, list(range(len(x.shape)))[axis:])
    floor = assumed_floor(draft, x, axis, centred=True)
    return _affine(draft, _normalized(draft, centred, axis, epsilon, floor), gamma, beta)


def _group_norm(
    draft: Draft, x: Operand, gamma: Operand, beta: Operand, groups: int | None, epsilon: float
) -> Fixed:
    sizes = [size for size in x.shape[1:] if isinstance(size, int)]
    if len(sizes) < len(x.shape) - 1:
        raise draft.unsupported("A norm along a named size")
    count = groups or sizes[0]
    rows = laid_out(draft, ops.reshape, x, [0, count, prod(sizes) // count])
    y = laid_out(
        draft, ops.reshape, _normalized(draft, _centred(draft, rows, [2]), -1, epsilon, 0), [0, *sizes]
    )
    return _affine(draft, y, *(_by_channel(draft, p, len(x.shape)) for p in (gamma, beta)))


def _l2_normalize(draft: Draft, x: Operand, axis: int, epsilon: float) -> Fixed:
    """Where a norm may reach epsilon, that becomes a term under its root, and no bound is left."""
    rank, count = len(x.shape), max(most(draft, x.shape[axis]), 1)
    stored, is_last = draft.within(x), axis % rank == rank - 1
    floor = max(least_magnitude(draft, stored) ** 2, assumed_floor(draft, x, -1) if is_last else 0)
    is_clear = floor * count > 2 * epsilon**2
    perm = list(range(rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    y = stored if is_last else laid_out(draft, ops.transpose, stored, perm=perm)
    y = _normalized(draft, y, -1, 0 if is_clear else epsilon**2 / count, floor)
    y = multiply(draft, y, computed(f"{draft.owner}/number", np.array(1 / sqrt(count))))
    y = y if is_last else laid_out(draft, ops.transpose, y, perm=perm)
    return y if is_clear else functions.without_bound(draft, y)


def _lp_normalize(draft: Draft, x: Operand, axis: int, p: int) -> Fixed:
    if p != 2:
        raise draft.unsupported("lp_normalize with p = 1")
    return _l2_normalize(draft, x, axis, 0)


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
        raise draft.unsupported("reduce_variance with bessel")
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
    if isinstance(exponent, Fixed | Real) and (base := draft.within(x)).lo > 0:
        return functions.exponential(draft, multiply(draft, functions.logarithm(draft, base), exponent))
    raise draft.unsupported(
        "Unless its base is above 0, a power other than ±0.5 or a whole constant from ±1 to ±8"
    )


def _reciprocal(draft: Draft, x: Operand) -> Fixed:
    return divide(draft, number(draft, 1), x)


def _softplus(draft: Draft, x: Operand) -> Fixed:
    """relu(x) + log(1 + exp(−|x|))."""
    tail = functions.exponential(draft, selecting(ops.negate, draft, selecting(ops.abs, draft, x)))
    rest = functions.logarithm(draft, add(draft, tail, number(draft, 1)))
    return add(draft, selecting(ops.relu, draft, x), rest)


def _silu(draft: Draft, x: Operand) -> Fixed:
    return multiply(draft, x, functions.activation(draft, ops.sigmoid, x))


def _hyperbolic(join: Callable[..., Fixed], draft: Draft, x: Operand) -> Fixed:
    both = (functions.exponential(draft, y) for y in (x, selecting(ops.negate, draft, x)))
    return multiply(draft, join(draft, *both), number(draft, 0.5))


def _log_softmax(draft: Draft, x: Operand, axis: int) -> Fixed:
    distance = subtract(draft, x, selecting(ops.reduce_max, draft, x, axes=[axis]))
    return subtract(draft, distance, _log_of_weights(draft, distance, axes=[axis]))


def _log_sum_exp(draft: Draft, x: Operand, axes_input: Any, **attributes: Any) -> Fixed:
    if axes_input is not None:
        attributes["axes"] = np.ravel(axes_input).tolist()
    kept = selecting(ops.reduce_max, draft, x, **attributes | {"keepdims": True})
    top = kept if attributes["keepdims"] else selecting(ops.reduce_max, draft, kept, **attributes)
    return add(draft, top, _log_of_weights(draft, subtract(draft, x, kept), **attributes))


def _log_of_weights(draft: Draft, distance: Fixed, **attributes: Any) -> Fixed:
    """The clamps change no real value: no element is above the largest, whose weight is 1."""
    weights = functions.exponential(draft, selecting(ops.minimum, draft, distance, number(draft, 0)))
    weight = _reduction(total, ops.reduce_sum, draft, weights, **attributes)
    return functions.logarithm(draft, selecting(ops.maximum, draft, weight, number(draft, 1)))


def _sloped(slope: float, rule: Callable[..., Fixed]) -> Callable[..., Fixed]:
    return lambda draft, x, *given, **how: functions.with_slope(
        draft, slope, lambda exact: rule(draft, exact, *given, **how), x
    )


def _whole(draft: Draft, x: Operand, direction: int) -> Fixed:
    """Rounds down, to nearest or up, for a `direction` of −1, 0 or 1."""
    y = stored = draft.within(x, headroom(x.magnitude + 1))
    if direction:
        step = draft.add_constant(f"{draft.owner}/one", np.array(-direction << y.exponent), y.exponent)
        y = draft.apply(ops.subtract, [y, draft.apply(ops.remainder, [y, step], {})], {})
    return draft.apply(ops.rescale, [y], draft.decided(stored.gains), scale=1)


def _sign(draft: Draft, x: Operand) -> Fixed:
    stored = draft.within(x)
    return draft.apply(ops.sign, [stored], draft.decided(stored.gains))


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
    "expm1": lambda draft, x: subtract(draft, functions.exponential(draft, x), number(draft, 1)),
    "log1p": lambda draft, x: functions.logarithm(draft, add(draft, x, number(draft, 1))),
    "sinh": partial(_hyperbolic, subtract),
    "cosh": partial(_hyperbolic, add),
    "softplus": _sloped(1, _softplus),
    "silu": _sloped(1.1, _silu),
    "log_softmax": _sloped(2, _log_softmax),
    "reduce_log_sum_exp": _sloped(1, _log_sum_exp),
    "reduce_log_sum": lambda draft, *given, **how: functions.logarithm(
        draft, _reduction(total, ops.reduce_sum, draft, *given, **how)
    ),
    "floor": partial(_whole, direction=-1),
    "round": partial(_whole, direction=0),
    "ceil": partial(_whole, direction=1),
    "sign": _sign,
    "conv_transpose": _conv_transpose,
    "einsum": _einsum,
    "lp_normalize": _lp_normalize,
    "global_max_pool": lambda draft, x: selecting(ops.reduce_max, draft, x, axes=[*range(2, len(x.shape))]),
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
    **{
        x.name: partial(_activation, x)
        for x in (ops.sigmoid, ops.tanh, ops.erf, ops.gelu, ops.softmax, ops.sin, ops.cos)
    },
    **{
        x.name: partial(selecting, x)
        for x in (ops.relu, ops.negate, ops.abs, ops.minimum, ops.maximum, ops.clip)
    },
}

# Each element of their first result is one of the data, or 0. Their other inputs are sizes and indices.
MOVES = {
    *("identity", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "expand", "tile"),
    *("fill", "concat", "slice", "split", "pad", "triangle", "gather", "gather_elements", "gather_nd"),
    *("where", "reduce_max", "reduce_min", "max_all", "max_pool", "lookup", "top_k", "reverse_sequence"),
}
# Their results are no floats, and the least error in an operand can change them.
DECISIONS = {"equal", "less", "less_equal", "greater", "greater_equal", "arg_max", "arg_min"}
