"""Forms the weights of one product at a time, so that those of a whole model are never wide at once."""

from collections.abc import Sequence

import numpy as np

from opplanner.backends.reference.values import RULES
from opplanner.ir import Array, Prim, Var
from opplanner.ir.mapped import release_pages
from opplanner.ir.program import needed_for


def values_of(results: Sequence[Var]) -> list[Array]:
    """Of vars that pass `is_plain_constant`."""
    values: dict[Var, Array] = {}
    with np.errstate(all="ignore"):
        for var in needed_for(results):
            values[var] = np.asarray(RULES[var.prim](var, [values[x] for x in var.operands], {}))
    arrays = [np.array(values[var], order="C") for var in results]
    for var in values:
        if var.prim is Prim.CONSTANT:
            release_pages(var.array)
    return arrays
