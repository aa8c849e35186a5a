"""Forms the weights of one product at a time, so that those of a whole model are never wide at once."""

from collections.abc import Sequence

import numpy as np

from opplanner.backends.reference.values import RULES
from opplanner.ir import Array, Prim, Var
from opplanner.ir.mapped import release_pages
from opplanner.ir.program import consumers_in, needed_for


def values_of(results: Sequence[Var]) -> list[Array]:
    """Of vars that pass `is_plain_constant`."""
    values: dict[Var, Array] = {}
    users = consumers_in(order := needed_for(results))
    with np.errstate(all="ignore"):
        for var in order:
            values[var] = np.asarray(RULES[var.prim](var, [values[x] for x in var.operands], {}))
            values = {x: array for x, array in values.items() if x in results or users[x][-1] is not var}
    # A copy of what is read-only, as mapped weights are, whose pages can then go.
    arrays = [np.require(values[var], requirements=["C", "W"]) for var in results]
    for var in order:
        if var.prim is Prim.CONSTANT:
            release_pages(var.array)
    return arrays
