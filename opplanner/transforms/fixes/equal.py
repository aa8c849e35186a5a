"""Rewrites that leave the function as it is in real arithmetic, the plainest form of each first.

Some hold only where the new logarithms are defined. That must then be proved of the result.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from opplanner import ops
from opplanner.graph.builder import Value
from opplanner.transforms.fixes.real_ranges import real_range
from opplanner.transforms.match import Match
from opplanner.transforms.rewriting import Rewrite

_ALONG = "axes=axes, keepdims=keep"
_EXP_SUM = f"reduce_sum(exp(x), {_ALONG})"
_SOFTMAX = "softmax(x, axis=axis)"
_SQUARES, _MEAN = f"reduce_mean(x * x, {_ALONG})", f"reduce_mean(x, {_ALONG})"


def _softplus(x: Value) -> Any:
    """A runtime may take softplus as log(1 + exp(x)), so it is given nothing above 0."""
    return ops.relu(x) + ops.softplus(-abs(x))


def _log_add_exp(a: Value, b: Value) -> Any:
    return ops.maximum(a, b) + ops.softplus(-abs(a - b))


def _shifted_sum(m: Match, x: Value, reduce: Any = ops.reduce_sum) -> tuple[Value, Value]:
    """The largest element, and the sum of exponentials from which it was taken out."""
    top = ops.reduce_max(x, m.axes)
    total = reduce(ops.exp(x - top), m.axes, m.keep)
    return top if m.keep else ops.squeeze(top, m.axes), total


def _log_sum_exp(m: Match, x: Value, reduce: Any = ops.reduce_sum) -> Any:
    top, total = _shifted_sum(m, x, reduce)
    return top + ops.log(total)


def _shifted_quotient(m: Match, placed: Callable[[Value], Value] = lambda x: x) -> Any:
    top, total = map(placed, _shifted_sum(m, m.x))
    return ops.exp(m.a - top) / total


def _padded_softmax(m: Match) -> Any:
    """e / (S + c) is e / S times S / (S + c), a logistic of log S − log c."""
    top, total = _shifted_sum(m, m.x)
    return ops.exp(m.x - top) / total * ops.sigmoid(top + ops.log(total) - ops.log(m.c))


def _variance(m: Match) -> Any:
    distance = m.x - ops.reduce_mean(m.x, m.axes)
    return ops.reduce_mean(distance * distance, m.axes, m.keep)


def _is_count(m: Match, number: Fraction | None) -> bool:
    sizes = [m.x.shape[axis] for axis in m.axes]
    return all(isinstance(size, int) for size in sizes) and number == math.prod(sizes)


def _scaled_norm(m: Match, reduce: Any) -> Any:
    scale = ops.maximum(ops.reduce_max(abs(m.x), m.axes), 1)
    unit = m.x / scale
    return ops.sqrt(reduce(unit * unit, m.axes, m.keep)) * (scale if m.keep else ops.squeeze(scale, m.axes))


def _scaled_hypotenuse(m: Match) -> Any:
    scale = ops.maximum(abs(m.a), abs(m.b), 1)
    a, b = m.a / scale, m.b / scale
    return ops.sqrt(a * a + b * b) * scale


def _is_number(name: str) -> Callable[[Match], bool]:
    return lambda m: m.term(name).number is not None


def _lies_in(lo: float, hi: float) -> Callable[[Match], bool]:
    def holds(m: Match) -> bool:
        least, most = real_range(m.term("x"))
        return lo <= least and most <= hi

    return holds


def _log_of_part(pattern: str, part: Callable[[Match, Value], Any]) -> Rewrite:
    return Rewrite(
        "log of softmax",
        f"log({pattern.format(_SOFTMAX)})",
        lambda m: part(m, ops.log_softmax(m.x, m.axis)),
    )


def _guarded_branches(pattern: str, branch: Callable[[Match, Value], Any]) -> list[Rewrite]:
    """A backward pass multiplies the branch that is not taken by 0, so that one must be finite too."""
    name = "a harmless operand for the branch not taken"
    return [
        Rewrite(
            name,
            f"where(taken, {pattern}, other)",
            lambda m: ops.where(m.taken, branch(m, ops.where(m.taken, m.x, 1)), m.other),
        ),
        Rewrite(
            name,
            f"where(taken, other, {pattern})",
            lambda m: ops.where(m.taken, m.other, branch(m, ops.where(m.taken, 1, m.x))),
        ),
    ]


_LOGARITHMS = [
    Rewrite("log of softmax", f"log({_SOFTMAX})", lambda m: ops.log_softmax(m.x, m.axis)),
    _log_of_part("gather_elements({}, i, axis=along)", lambda m, y: ops.gather_elements(y, m.i, m.along)),
    _log_of_part("gather({}, i, axis=along)", lambda m, y: ops.gather(y, m.i, m.along)),
    _log_of_part("reshape({}, s, allow_zero=zero)", lambda m, y: ops.reshape(y, m.s, m.zero)),
    _log_of_part("transpose({}, perm=perm)", lambda m, y: ops.transpose(y, m.perm)),
    Rewrite("log of sigmoid", "log(sigmoid(x))", lambda m: ops.minimum(m.x, 0) - ops.softplus(-abs(m.x))),
    Rewrite("log of one less sigmoid", "log(1 - sigmoid(x))", lambda m: -_softplus(m.x)),
    Rewrite(
        "log of the slope of tanh",
        "log(1 - tanh(x) ** 2)",
        lambda m: (math.log(2) - abs(m.x) - ops.softplus(abs(m.x) * -2)) * 2,
    ),
    Rewrite("softplus", ["log(1 + exp(x))", "log1p(exp(x))"], lambda m: ops.softplus(m.x)),
    Rewrite("softplus", ["log(1 + exp(x))", "log1p(exp(x))", "softplus(x)"], lambda m: _softplus(m.x)),
    Rewrite("log of cosh", "log(cosh(x))", lambda m: _log_add_exp(m.x, -m.x) - math.log(2)),
    Rewrite("log of exp", "log(exp(x))", lambda m: m.x),
    Rewrite("log-sum-exp", f"log({_EXP_SUM})", lambda m: ops.reduce_log_sum_exp(m.x, m.axes, m.keep)),
    Rewrite(
        "log-sum-exp",
        [f"log({_EXP_SUM})", f"reduce_log_sum_exp(x, {_ALONG})"],
        lambda m: _log_sum_exp(m, m.x),
    ),
    Rewrite(
        "log-sum-exp", f"log(reduce_mean(exp(x), {_ALONG}))", lambda m: _log_sum_exp(m, m.x, ops.reduce_mean)
    ),
    Rewrite(
        "log-sum-exp",
        f"log(reduce_sum(w * exp(x), {_ALONG}))",
        lambda m: _log_sum_exp(m, m.x + ops.log(m.w)),
    ),
    Rewrite(
        "log-sum-exp", f"log({_EXP_SUM} + c)", lambda m: _log_add_exp(_log_sum_exp(m, m.x), ops.log(m.c))
    ),
    Rewrite("log-sum-exp", "log(exp(a) + exp(b))", lambda m: _log_add_exp(m.a, m.b)),
    Rewrite("log-sum-exp", "log(exp(a) + c)", lambda m: _log_add_exp(m.a, ops.log(m.c))),
    Rewrite("log-sum-exp", f"log(exp(a) / {_EXP_SUM})", lambda m: m.a - _log_sum_exp(m, m.x)),
    Rewrite("log of a product", "log(a * exp(x))", lambda m: ops.log(m.a) + m.x),
    Rewrite("log of a quotient", "log(exp(x) / a)", lambda m: m.x - ops.log(m.a)),
    Rewrite("log of a product", "log(a * b)", lambda m: ops.log(m.a) + ops.log(m.b)),
    Rewrite("log of a quotient", "log(a / b)", lambda m: ops.log(m.a) - ops.log(m.b)),
    Rewrite(
        "log of a product",
        f"log(reduce_prod(x, {_ALONG}))",
        lambda m: ops.reduce_sum(ops.log(m.x), m.axes, m.keep),
    ),
]

_EXPONENTIALS = [
    Rewrite(
        "softmax",
        f"exp(x) / {_EXP_SUM}",
        lambda m: ops.softmax(m.x, m.axes[0]),
        when=lambda m: m.keep and len(m.axes) == 1,
    ),
    Rewrite("shifted exponentials", f"exp(a) / {_EXP_SUM}", _shifted_quotient),
    Rewrite(
        "shifted exponentials",
        f"exp(a) / unsqueeze({_EXP_SUM}, at)",
        lambda m: _shifted_quotient(m, lambda y: ops.unsqueeze(y, m.at)),
    ),
    Rewrite("shifted exponentials", f"exp(x) / ({_EXP_SUM} + c)", _padded_softmax),
    Rewrite("tanh", "(exp(x) - exp(-x)) / (exp(x) + exp(-x))", lambda m: ops.tanh(m.x)),
    Rewrite("tanh", "(exp(x) - 1) / (exp(x) + 1)", lambda m: ops.tanh(m.x * 0.5)),
    Rewrite("tanh", "(1 - exp(x)) / (1 + exp(x))", lambda m: ops.tanh(m.x * -0.5)),
    Rewrite("logistic", ["1 / (1 + exp(-x))", "exp(x) / (1 + exp(x))"], lambda m: ops.sigmoid(m.x)),
    Rewrite("logistic", "1 / (1 + exp(x))", lambda m: ops.sigmoid(-m.x)),
    Rewrite("logistic", "a / (1 + exp(-x))", lambda m: m.a * ops.sigmoid(m.x)),
    Rewrite("logistic", "a / (1 + exp(x))", lambda m: m.a * ops.sigmoid(-m.x)),
    Rewrite("logistic", "exp(a) / (exp(a) + exp(b))", lambda m: ops.sigmoid(m.a - m.b)),
    Rewrite("one exponential", "exp(a) / exp(b)", lambda m: ops.exp(m.a - m.b)),
    Rewrite("one exponential", "exp(a) * exp(b)", lambda m: ops.exp(m.a + m.b)),
    Rewrite("one exponential", "sqrt(exp(x))", lambda m: ops.exp(m.x * 0.5)),
]

_MOMENTS = [
    Rewrite("two-pass variance", f"{_SQUARES} - {_MEAN} ** 2", _variance),
    Rewrite("two-pass variance", f"{_SQUARES} + c - {_MEAN} ** 2", lambda m: _variance(m) + m.c),
    Rewrite(
        "two-pass variance",
        f"reduce_sum(x * x, {_ALONG}) / n - (reduce_sum(x, {_ALONG}) / n) ** 2",
        _variance,
        when=lambda m: _is_count(m, m.term("n").number),
    ),
    Rewrite("a clamp on rounding", "sqrt(x)", lambda m: ops.sqrt(ops.relu(m.x)), _lies_in(0, math.inf)),
    Rewrite("a clamp on rounding", "acos(x)", lambda m: ops.acos(ops.clip(m.x, -1, 1)), _lies_in(-1, 1)),
    Rewrite("a clamp on rounding", "asin(x)", lambda m: ops.asin(ops.clip(m.x, -1, 1)), _lies_in(-1, 1)),
]

_SCALINGS = [
    Rewrite("scaling first", "matmul(a, b) * c", lambda m: (m.a * m.c) @ m.b, _is_number("c")),
    Rewrite("scaling first", "matmul(a, b) / c", lambda m: (m.a / m.c) @ m.b, _is_number("c")),
    Rewrite("scaling first", "a * b * c", lambda m: m.a * m.c * m.b, _is_number("c")),
    Rewrite("scaling first", "a * b / c", lambda m: m.a / m.c * m.b, _is_number("c")),
    Rewrite("a scaled norm", f"sqrt(reduce_sum(x * x, {_ALONG}))", lambda m: _scaled_norm(m, ops.reduce_sum)),
    Rewrite("a scaled norm", f"sqrt({_SQUARES})", lambda m: _scaled_norm(m, ops.reduce_mean)),
    Rewrite("a scaled norm", "sqrt(a * a + b * b)", _scaled_hypotenuse),
]

_BRANCHES = [
    *_guarded_branches("sqrt(x)", lambda m, x: ops.sqrt(x)),
    *_guarded_branches("log(x)", lambda m, x: ops.log(x)),
    *_guarded_branches("exp(x)", lambda m, x: ops.exp(x)),
    *_guarded_branches("power(x, p)", lambda m, x: x**m.p),
    *_guarded_branches("a / x", lambda m, x: m.a / x),
]

EQUAL = (*_LOGARITHMS, *_EXPONENTIALS, *_MOMENTS, *_SCALINGS, *_BRANCHES)
