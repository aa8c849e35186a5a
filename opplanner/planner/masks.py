"""The inputs that might mark padding. Nothing rests on these guesses but which proofs are tried."""

from dataclasses import dataclass, field

from opplanner.analysis.ranges.facts.value_set import ValueSet, point, span
from opplanner.ir import Array, Prim, Program, Var


@dataclass(frozen=True)
class Mask:
    """A position is padded where the input `var` is `padded`."""

    var: Var
    padded: int | float
    others: ValueSet = field(compare=False)

    def fits(self, x: Array) -> bool:
        """Whether its other elements are in `others`. For integers, the test of their range sees to that."""
        return not self.var.dtype.is_float or bool(((x == 0) | (x == 1)).all())


def possible_masks(program: Program) -> list[Mask]:
    """Flags, either way round, and then numbers such as token ids, which are padded at their least."""
    flags, numbers = [], []
    for name, var in program.inputs.items():
        lo, hi = program.ranges[name].lo, program.ranges[name].hi
        if not 1 <= sum(size != 1 for size in var.shape) <= 2:
            continue
        if (lo, hi) == (0, 1):
            zero, one = (0.0, 1.0) if var.dtype.is_float else (0, 1)
            flags += [Mask(var, zero, point(one)), Mask(var, one, point(zero))]
        elif var.dtype.is_integer and lo < hi:
            numbers.append(Mask(var, lo, span(lo + 1, hi, whole=True)))
    return flags + numbers


def shows_padding(output: Var, mask: Mask) -> bool:
    """Whether, by its shape, it holds a vector for each position. A proof would then be tried in vain."""
    own, positions = ([size for size in var.shape if size != 1] for var in (output, mask.var))
    return output.prim is not Prim.SELECT and own[:-1][: len(positions)] == positions
