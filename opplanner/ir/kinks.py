"""Marks the steps at which frameworks differ on the derivative. No value changes with the mark."""

from enum import StrEnum

from opplanner.ir.emission import emit
from opplanner.ir.primitives import Prim
from opplanner.ir.tensor import Operand, Tensor, aligned


class Kink(StrEnum):
    """Stands in a var's `name`."""

    CLAMP = "(clamp)"  # a MIN or MAX whose second operand is a limit
    TIE = "(tie)"  # one whose operands are alike
    NORM = "(norm)"  # the SQRT of a sum of squares


def at_kink(kink: Kink, prim: Prim, x: Tensor, *others: Operand) -> Tensor:
    first, *rest = aligned(x, *others)
    return emit(first, prim, first.shape, *rest, name=kink)
