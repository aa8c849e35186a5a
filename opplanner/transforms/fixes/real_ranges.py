"""What the form of an expression says of its range in real arithmetic, whatever rounding does to it."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple, TypeAlias

from opplanner.transforms.canonical import Term

Ends: TypeAlias = tuple[Fraction | float, Fraction | float]

_DEPTH = 6
_ANY: Ends = (-math.inf, math.inf)
_BY_OPERATOR: dict[str, Ends] = {
    **dict.fromkeys(("tanh", "sin", "cos", "erf"), (-1, 1)),
    **dict.fromkeys(("sigmoid", "softmax"), (0, 1)),
    **dict.fromkeys(("exp", "softplus", "sqrt", "relu"), (0, math.inf)),
}


class _Rows(NamedTuple):
    """The rows of a tensor, and where the axes that tell them apart lie in a value computed from them."""

    key: int
    axes: tuple[int, ...]  # along which a row runs
    layout: str  # "kept" or "dropped", as those axes were; "across" for one row in each column of a product


def real_range(x: Term, depth: int = _DEPTH) -> Ends:
    if x.number is not None:
        return x.number, x.number
    if _is_cosine(x):
        return -1, 1
    if not depth or x.operator not in ("+", "*", "neg", "abs"):
        return _BY_OPERATOR.get(x.operator, _ANY)
    if _is_squared_distance(x):
        return 0, math.inf
    operands = _operands(x)
    (lo, hi), (other_lo, other_hi) = (real_range(y, depth - 1) for y in (operands[0], operands[-1]))
    if x.operator == "+":
        return lo + other_lo, hi + other_hi
    if x.operator == "neg":
        return -hi, -lo
    if x.operator == "abs":
        return 0, max(-lo, hi)
    products = [a * b if a and b else 0 for a in (lo, hi) for b in (other_lo, other_hi)]
    return max(min(products), 0) if _squared(x) else min(products), max(products)


def _operands(x: Term) -> list[Term]:
    return [operand for operand in x.operands if operand]


def _pairs(x: Term, operator: str) -> Iterator[tuple[Term, ...]]:
    """The two operands in either order."""
    return permutations(_operands(x) if x.operator == operator and len(x.operands) == 2 else (), 2)


def _squared(x: Term) -> Term | None:
    return next((a for a, b in _pairs(x, "*") if a.key == b.key), None)


def _rows(x: Term, reduction: Term) -> _Rows:
    layout = "kept" if reduction.attributes["keepdims"] else "dropped"
    return _Rows(x.key, tuple(reduction.attributes["axes"]), layout)


def _transposed(x: Term) -> Term | None:
    """The operand of a transposition that swaps the last two axes."""
    perm = list(x.attributes.get("perm") or ()) if x.operator == "transpose" else []
    rank = len(perm)
    return x.operands[0] if perm == [*range(rank - 2), rank - 1, rank - 2] else None


def _squares_of(x: Term) -> _Rows | None:
    """The rows whose sums of squares `x` holds."""
    if x.operator == "reduce_sum" and (row := _squared(_operands(x)[0])):
        return _rows(row, x)
    inner = _transposed(x)
    if x.operator == "unsqueeze" and _operands(x)[1].number in (-1, -2):
        inner = _operands(x)[0]
    rows = _squares_of(inner) if inner else None
    if not rows or rows.axes != (-1,) or rows.layout != ("dropped" if x.operator == "unsqueeze" else "kept"):
        return None
    is_column = x.operator == "unsqueeze" and _operands(x)[1].number == -1
    return rows._replace(layout="kept" if is_column else "across")


def _dot_of(x: Term) -> tuple[_Rows, _Rows] | None:
    """The rows whose dot products `x` holds."""
    if x.operator == "reduce_sum":
        return next(((_rows(a, x), _rows(b, x)) for a, b in _pairs(_operands(x)[0], "*")), None)
    if factors := _matrix_factors(x):
        return _Rows(factors[0].key, (-1,), "kept"), _Rows(factors[1].key, (-1,), "across")
    return None


def _matrix_factors(x: Term) -> tuple[Term, Term] | None:
    """a and b of a @ bᵀ."""
    if x.operator == "matmul" and (b := _transposed(_operands(x)[1])):
        return _operands(x)[0], b
    plain = {"alpha": 1, "transpose_a": False, "transpose_b": True}.items() <= x.attributes.items()
    return next(_pairs(x, "gemm"), None) if plain else None  # type: ignore[return-value]


def _unfloored(x: Term) -> Term:
    """Without floors and paddings, which only make it larger."""
    for operator in ("maximum", "+"):
        for inner, floor in _pairs(x, operator):
            if floor.number is not None and floor.number >= 0:
                return _unfloored(inner)
    is_floor = x.operator == "clip" and len(x.operands) == 2
    return _unfloored(_operands(x)[0]) if is_floor or x.operator == "expand" else x


def _norm_of(x: Term) -> _Rows | None:
    """The rows whose norms `x` is no less than."""
    if (root := _unfloored(x)).operator == "sqrt":
        return _squares_of(_unfloored(_operands(root)[0]))
    rows = _norm_of(inner) if (inner := _transposed(root)) else None
    return rows._replace(layout="across") if rows and rows[1:] == ((-1,), "kept") else None


def _quotients(x: Term) -> Iterator[tuple[Term, Term]]:
    return ((a, _operands(b)[0]) for a, b in _pairs(x, "*") if b.operator == "inv")


def _is_unit(x: Term, axes: tuple[int, ...]) -> bool:
    if x.operator == "l2_normalize":
        return (x.attributes["axis"],) == axes
    return any(_norm_of(divisor) == (row.key, axes, "kept") for row, divisor in _quotients(x))


def _is_cosine(x: Term) -> bool:
    """By Cauchy–Schwarz."""
    if x.operator == "reduce_sum":
        axes = tuple(x.attributes["axes"])
        return any(_is_unit(a, axes) and _is_unit(b, axes) for a, b in _pairs(_operands(x)[0], "*"))
    if factors := _matrix_factors(x):
        return all(_is_unit(factor, (-1,)) for factor in factors)
    for dividend, divisor in _quotients(x):
        norms = [(_norm_of(a), _norm_of(b)) for a, b in _pairs(_unfloored(divisor), "*")]
        if _dot_of(dividend) in norms:
            return True
    return False


def _summands(x: Term, factor: Fraction, depth: int) -> Iterator[tuple[Fraction, Term]]:
    scaled = next(((a.number, b) for a, b in _pairs(x, "*") if a.number is not None), None)
    if depth and x.operator in ("+", "neg"):
        for operand in _operands(x):
            yield from _summands(operand, factor if x.operator == "+" else -factor, depth - 1)
    elif depth and scaled:
        yield from _summands(scaled[1], factor * scaled[0], depth - 1)
    else:
        yield factor, x


def _is_squared_distance(x: Term) -> bool:
    """‖a‖² + ‖b‖² − 2 a·b, in any order."""
    summands = list(_summands(x, Fraction(1), _DEPTH))
    for (p, first), (q, second), (r, dot) in permutations(summands if len(summands) == 3 else (), 3):
        if p == q == abs(r) / 2 and (_squares_of(first), _squares_of(second)) == _dot_of(dot):
            return True
    return False
