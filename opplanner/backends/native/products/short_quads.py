"""Four steps of bytes without VNNI. AVX2 adds pairs of products in 16 bits, where a sum may saturate.

Whether it can follows from the weights alone, since a left byte lies in 0..255. So each turn of the loop, two
words of a panel, has a grade that says how many products may be added before they are widened.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import partial, reduce

import numpy as np

from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.products.tiles import multiply_add_pairs
from opplanner.ir import Array, DType, Prim

SATURATING_PAIRS = {256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}
WORDS_IN_TURN = 2
_MOST_WEIGHT = 128  # of one sign in a sum: 255 times this fits 16 bits
_MOST_SINGLES = 1 / 3  # of the turns. With more, operands of 16 bits are quicker


class Grade(IntEnum):
    FOURS = 0  # a pair of each word
    PAIRS = 1
    SINGLES = 2


def grades_of(panels: Array) -> Array:
    """From [panels, depth, width] words, to [panels, turns]."""
    count, depth, width = panels.shape
    weights = panels.view(np.int8).reshape(count, depth // WORDS_IN_TURN, WORDS_IN_TURN, 4 * width)
    grades = np.zeros(weights.shape[:2], np.uint8)
    for sign in (1, -1):
        sizes = np.maximum(weights.astype(np.int16) * sign, 0)
        pairs = sizes[..., ::2] + sizes[..., 1::2]
        grades[(pairs.sum(2, np.int16).max(2) > _MOST_WEIGHT) & (grades == Grade.FOURS)] = Grade.PAIRS
        grades[pairs.max((2, 3)) > _MOST_WEIGHT] = Grade.SINGLES
    return grades


def are_quick(grades: Array) -> bool:
    return bool((grades == Grade.SINGLES).mean() <= _MOST_SINGLES)


def add_turn(
    grade: Grade, e: VectorEmitter, a: Sequence[Vector], b: Sequence[Vector], total: Vector
) -> Vector:
    """Adds the products of the bytes in the words of one turn."""
    halves, operands = VectorEmitter(e.function, 2 * e.lanes), list(zip(a, b, strict=True))
    if grade is Grade.SINGLES:
        masks = [e.constant(mask, DType.U32) for mask in (0x00FF00FF, 0xFF00FF00)]
        operands = [
            (e.apply(Prim.AND, e.bitcast(x, DType.U32), mask), y) for x, y in operands for mask in masks
        ]
    sums = [_pair_sums(halves, x, y) for x, y in operands]
    if grade is Grade.FOURS:
        sums = [reduce(partial(halves.apply, Prim.ADD), sums)]
    for x in sums:
        total = multiply_add_pairs(e, e.bitcast(x, DType.I32), e.constant(0x10001, DType.I32), total)
    return total


def _pair_sums(halves: VectorEmitter, a: Vector, b: Vector) -> Vector:
    name = f"llvm.x86.{SATURATING_PAIRS[16 * halves.lanes]}"
    operands = (VectorEmitter(halves.function, 2 * halves.lanes).bitcast(x, DType.I8).value for x in (a, b))
    return Vector(halves.function.call(name, halves.type_of(DType.I16), *operands), DType.I16)
