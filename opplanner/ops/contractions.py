"""Sums of products by a formula of subscripts, running products and determinants."""

import re
from collections import Counter
from functools import reduce
from itertools import chain, combinations
from operator import add
from typing import NamedTuple

import numpy as np

from opplanner.graph.operator import operator
from opplanner.graph.sampling import bad, cases, good, integers, reals
from opplanner.ir import (
    Array,
    NeedsValue,
    Tensor,
    accumulator,
    as_ints,
    bounds_of,
    builder_of,
    concat,
    flipped,
    gathered,
    sliced,
    where,
)
from opplanner.ir.broadcasting import common_shape
from opplanner.ir.emission import require_one_dtype
from opplanner.ir.layout import resized
from opplanner.ops.elementwise import product_scale
from opplanner.shapes import Shape, Size, element_count, show_shape
from opplanner.support.errors import Error

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_LARGEST_DETERMINANT = 8  # its minors take 1,016 products


class _Factor(NamedTuple):
    """The axes of an ellipsis are labelled by their distance from its end, as '1', '2', ..."""

    tensor: Tensor
    labels: list[str]

    def size(self, label: str) -> Size:
        return self.tensor.shape[self.labels.index(label)]

    def ordered(self, labels: list[str]) -> Tensor:
        return self.tensor.transpose(map(self.labels.index, labels))


@operator(
    oracle=lambda a, b, *more, equation: np.einsum(equation, *(x for x in (a, b, *more) if x is not None)),
    samples=cases(
        good(reals(2, 3, 4, 5), reals(2, 3, 6, 5), equation="bhqd,bhkd->bhqk"),
        good(reals(2, 1, 3, 4), reals(5, 4, 2), equation="...Ij, ...jk"),
        good(reals(3, 4, 3), equation="iji->j"),
        good(reals(3), reals(4), reals(4, 3), equation="i,j,jk->ki"),
        good(integers(3, 4), integers(4), scales=[10, 8], equation="ij,j"),
        bad("shape-mismatch", reals(3), reals(4), equation="i,i"),
        bad("bad-attribute", reals(3), equation="i->j"),
    ),
    scaled="own",
)
def einsum(a: Tensor, b: Tensor | None = None, *more: Tensor, equation: str) -> Tensor:
    """From the left, one matrix product for each operand after the first."""
    tensors = [x for x in (a, b, *more) if x is not None]
    require_one_dtype(tensors)
    labelled, result = _parsed(equation, [x.shape for x in tensors])
    scale = reduce(lambda y, x: y.with_scale(product_scale(y, x)), tensors).scale
    product, *rest = map(_on_diagonal, map(_Factor, tensors, labelled))
    for place, factor in enumerate(rest, 1):
        needed = {*result, *(label for later in rest[place:] for label in later.labels)}
        left, right = _summed(product, needed | {*factor.labels}), _summed(factor, needed | {*product.labels})
        product = _contracted(left, right, needed)
    return _summed(product, {*result}).ordered(result).with_scale(scale)


def summed_sizes(equation: str, shapes: list[Shape]) -> list[list[Size]]:
    """For each label that is summed over, the sizes of its axes."""
    labelled, result = _parsed(equation, shapes)
    sizes: dict[str, list[Size]] = {}
    for label, size in zip(chain(*labelled), chain(*shapes), strict=True):
        sizes.setdefault(label, []).append(size)
    return [found for label, found in sizes.items() if label not in result]


def _parsed(equation: str, shapes: list[Shape]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and those of the result."""
    shown = " and ".join(map(show_shape, shapes))
    fix = "Give one letter for each axis of each input, as in 'bij,bjk->bik'."
    refusal = Error("bad-attribute", f"The equation {equation!r} does not fit {shown}.", fix)

    def labels_of(term: str, rank: int) -> list[str]:
        before, dots, after = term.partition("...")
        hidden = rank - len(before + after)
        if not _TERM.fullmatch(term) or hidden < 0 or (hidden and not dots):
            raise refusal
        return [*before, *map(str, range(hidden, 0, -1)), *after]

    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(shapes):
        raise refusal
    labelled = [labels_of(term, len(shape)) for shape, term in zip(shapes, terms, strict=True)]
    uses = Counter(chain(*labelled))
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in uses if x.isalpha() and uses[x] == 1))
    hidden = sum(map(str.isdigit, uses)) if "..." in wanted else 0
    result = labels_of(wanted, len(wanted.replace("...", "")) + hidden)
    if len(set(result)) < len(result) or not uses.keys() >= set(result):
        raise refusal
    return labelled, result


def _on_diagonal(factor: _Factor) -> _Factor:
    """With each label once."""
    x, labels = factor
    if len(distinct := list(dict.fromkeys(labels))) == len(labels):
        return factor
    message = f"The axes of {show_shape(x.shape)} that share a letter must have one size"
    for label, size in zip(labels, x.shape, strict=True):
        builder_of(x).require_equal(size, factor.size(label), message, "Give them different letters.")
    shape = [factor.size(label) for label in distinct]
    return _Factor(gathered(x, *(x.iota(shape, distinct.index(label)) for label in labels)), distinct)


def _summed(factor: _Factor, needed: set[str]) -> _Factor:
    x, labels = factor
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return (
        _Factor(x.sum(axes).squeeze(axes), [label for label in labels if label in needed]) if axes else factor
    )


def _contracted(left: _Factor, right: _Factor, needed: set[str]) -> _Factor:
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([label for label in side.labels if label not in shared] for side in (left, right))
    builder = builder_of(left.tensor)
    stack, depth = (
        common_shape(builder, [tuple(map(side.size, group)) for side in (left, right)])
        for group in (batch, inner)
    )
    height, width = tuple(map(left.size, rows)), tuple(map(right.size, columns))
    a = left.ordered(batch + rows + inner).broadcast(stack + height + depth)
    b = right.ordered(batch + inner + columns).broadcast(stack + depth + width)
    if inner:
        m, k, n = map(element_count, (height, depth, width))
        product = (a.reshape([*stack, m, k]) @ b.reshape([*stack, k, n])).reshape(stack + height + width)
    else:
        product = a.reshape(a.shape + (1,) * len(width)) * b.reshape(stack + (1,) * len(height) + width)
    return _Factor(product, batch + rows + columns)


def _running_products(x: Array, axis: Array, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(x if x.dtype.kind == "f" else x.astype(object), axis.item(), 0)[
        :: -1 if reverse else 1
    ]
    products = np.cumprod(np.concatenate([np.ones_like(rows[:1]), rows]), 0)
    return np.moveaxis(
        (products[:-1] if exclusive else products[1:])[:: -1 if reverse else 1], 0, axis.item()
    )


@operator(
    oracle=_running_products,
    samples=cases(
        good(reals(3, 7, lo=-2, hi=2), 1),
        good(reals(5, 2), 0, exclusive=True, reverse=True),
        good(np.array([3, -2, 0, 2**30, 2**30], np.int32), -1),
        bad("integer-overflow", [2**32, 2**32], 0),
        bad("scale-mismatch", [1, 2], 0, scales=[10]),
    ),
    scaled=("x",),
)
def cumprod(x: Tensor, axis: Tensor, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Each element takes in the product 1, 2, 4, ... places back. Further steps multiply by 1."""
    if x.scale != 1:
        raise Error("scale-mismatch", f"cumprod takes x at scale 1, not {x.scale}.", "Cast it to a float.")
    along, bounds = x.axis(as_ints(axis.reshape(()), "the axis")[0]), bounds_of(x)
    size = x.shape[along]

    def delayed(y: Tensor, steps: int) -> Tensor:
        gap = bounds.minimum(steps, size)
        return concat(
            [y.constant(1).broadcast(resized(y, along, gap)), sliced(y, along, 0, size - gap)], along
        )

    y = accumulator(flipped(x, along) if reverse else x)
    y = delayed(y, 1) if exclusive else y
    if not x.dtype.is_float:  # after a zero, no stretch of factors may overflow by itself
        y = where((y == 0).cast("i64").cumsum(along) > 0, 0, y)
    for level in range(max(bounds.interval(size)[1] - 1, 0).bit_length()):
        y = y * delayed(y, 1 << level)
    return (flipped(y, along) if reverse else y).cast(x.dtype)


@operator(
    oracle=np.linalg.det,
    samples=cases(good(reals(5, 3, 3)), good(reals(4, 4)), bad("shape-mismatch", reals(2, 3))),
)
def determinant(x: Tensor) -> Tensor:
    """By minors, which takes no division and so has no singular case."""
    order = x.shape[x.axis(-2)]
    message = f"The last two axes of {show_shape(x.shape)} must have one size"
    builder_of(x).require_equal(order, x.shape[-1], message, "Give square matrices.")
    if not isinstance(order, int):
        raise NeedsValue("the order of the matrices")
    if order > _LARGEST_DETERMINANT:
        message = f"A determinant has at most {_LARGEST_DETERMINANT} rows, and this has {order}."
        raise Error("limit-exceeded", message, "Compute it outside the graph.")
    wide = accumulator(x)
    minors: dict[tuple[int, ...], Tensor] = {(): wide.constant(1).broadcast(x.shape[:-2])}
    for row in range(order):
        for columns in combinations(range(order), row + 1):
            terms = (wide[..., row, at] * minors[tuple(c for c in columns if c != at)] for at in columns)
            minors[columns] = reduce(add, (-x if (row + place) % 2 else x for place, x in enumerate(terms)))
    return minors[tuple(range(order))].cast(x.dtype)
