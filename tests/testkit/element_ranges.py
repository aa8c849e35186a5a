"""What linear relations give for each element of a program's values, so that runs can be held against it."""

from collections.abc import Iterable

import numpy as np

from opplanner.analysis.element_bounds import input_bounds
from opplanner.analysis.linear.budget import SECOND, Budget
from opplanner.analysis.linear.extraction import Extraction, labellings
from opplanner.analysis.linear.layer_ranges import layer_ranges
from opplanner.analysis.linear.layers import SOURCE
from opplanner.analysis.linear.network import Network
from opplanner.analysis.linear.roundings import ACCOUNTED_FOR
from opplanner.analysis.ranges import Ranges
from opplanner.ir import Program, Var
from opplanner.numerics.intervals import Interval


@np.errstate(all="ignore")
def element_ranges(
    program: Program, ranges: Ranges, variables: Iterable[Var], steps: int = 2 * SECOND
) -> dict[Var, Interval]:
    """f64 arrays that broadcast to each of `variables`, and hold its computed elements.

    A value is left out if it may be infinite, NaN or tainted, or if the steps do not reach it.
    """
    if not program.arithmetic.freedoms <= ACCOUNTED_FOR:
        return {}
    budget = Budget(steps)
    extraction = Extraction(program, ranges, input_bounds(program), budget)
    labels = {var: labellings(var, program)[-1] for var in sorted(variables, key=lambda var: var.index)}
    refs = {var: ref for var, at in labels.items() if (ref := extraction.ref(var, at)) is not None}
    found = {var: extraction.limits(var, labels[var]) for var in refs}
    wanted = {ref.layer for ref in refs.values() if ref.layer > SOURCE}
    if wanted and (network := Network(extraction.out.layers(), wanted)).is_modest:
        boxes = layer_ranges(network, budget, wanted)
        for var, ref in refs.items():
            if ref.layer in wanted:
                lo, hi = (end[0, ref.array] for end in boxes[ref.layer])
                found[var] = Interval(np.fmax(lo, found[var].lo), np.fmin(hi, found[var].hi))
    return found
