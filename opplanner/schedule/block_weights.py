"""Recognises weights of four bits or fewer, which a product can form as it reads them."""

from __future__ import annotations

from typing import NamedTuple

from opplanner.ir import DType, Prim, Var, faults_of
from opplanner.ir.primitives import POINTWISE
from opplanner.ir.program import needed_for
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.views import STRIDED

CODE_BITS = 4
CODES_IN_WORD = 32 // CODE_BITS
_PLAIN = POINTWISE | STRIDED | {Prim.CONSTANT}


class BlockWeights(NamedTuple):
    """(f32(codes) − zeros) · scales as [n, blocks, block], with k along the last two axes.

    All three come of constants alone. A block has one zero, one scale, and whole words of codes.
    """

    codes: Var
    zeros: Var
    scales: Var


def block_weights_of(right: Matrices) -> BlockWeights | None:
    weights = right.view.base
    match weights:
        case Var(
            prim=Prim.MUL,
            dtype=DType.F32,
            is_constant=True,
            shape=(int(n), int(blocks), int(block)),
            operands=(
                Var(prim=Prim.SUB, operands=(Var(prim=Prim.CAST, operands=(codes,)), zeros)),
                scales,
            ),
        ) if block % CODES_IN_WORD == 0 and _fits_a_code(codes) and all(map(_is_per_block, (zeros, scales))):
            k = right.rows[0][0] if right.rows else 1
            layout = right.is_shared, right.view.offset, right.rows, right.columns
            is_whole = isinstance(k, int) and k % CODES_IN_WORD == 0 and k <= blocks * block
            if is_whole and layout == (True, 0, ((k, 1),), ((n, blocks * block),)):
                is_plain = is_plain_constant(weights)
                return BlockWeights(codes, zeros.operands[0], scales.operands[0]) if is_plain else None
    return None


def is_plain_constant(var: Var) -> bool:
    """Whether it comes of constants, by pointwise work and views that cannot fail."""
    return var.is_constant and all(map(_is_plain, needed_for([var])))


def _is_plain(var: Var) -> bool:
    return var.prim in _PLAIN and not faults_of(var) and all(isinstance(size, int) for size in var.shape)


def _is_per_block(var: Var) -> bool:
    return var.prim is Prim.BROADCAST and var.operands[0].shape[-1:] in ((), (1,))


def _fits_a_code(var: Var) -> bool:
    while var.prim in STRIDED:
        var = var.operands[0]
    if var.prim is Prim.CONSTANT:
        return (
            var.dtype.is_integer and 0 <= var.array.min(initial=0) <= var.array.max(initial=0) < 2**CODE_BITS
        )
    return var.prim is Prim.AND and _fits_a_code(var.operands[1])
