"""For each operator, the proved bound holds against the operator's own oracle, which knows no primitives."""

import numpy as np
import pytest

from opplanner import ops
from opplanner.analysis.ranges import analyze
from opplanner.analysis.roundoff import error_bounds
from opplanner.api import as_graph
from opplanner.planner import program_of
from opplanner.runtime.runner import runner_for
from opplanner.tasks.conform.cases import Case


def cases(operator):
    rng = np.random.default_rng(0)
    for number, sample in enumerate(operator.samples(rng)):
        case = Case.of(operator, sample, number)
        if not sample.error and all(x.size and np.isfinite(x).all() for x in case.present.values()):
            yield case


def program_for(case):
    """Integers that decide a shape become constants."""
    for fixed in ((), [place for place, x in case.present.items() if x.dtype.kind == "i"], case.present):
        case = Case(case.operator, case.arrays, case.attributes, case.scales, case.label, fixed)
        ranges = {
            name: (x.min().item(), x.max().item()) for name, x in case.inputs.items() if x.dtype != bool
        }
        if not (program := program_of(as_graph(case.graph()), ranges=ranges)).deferred:
            break
    return case, program


@pytest.mark.parametrize("name", dir(ops))
def test_bound_holds_against_the_oracle(name):
    for case, program in map(program_for, cases(getattr(ops, name))):
        bounds = error_bounds(program, analyze(program))
        results = runner_for(case.graph(), backend="reference", checked=False).run(case.inputs).values()
        for output, result, truth in zip(program.outputs, results, case.truth(), strict=False):
            if bounds[output].bound is not None:
                truth = truth.astype(float)
                computed = result.astype(float) / program.scales.get(output, 1)
                with np.errstate(invalid="ignore"):
                    error = np.where(computed == truth, 0, abs(computed - truth) - 1e-14 * (1 + abs(truth)))
                assert error.max(initial=0) <= bounds[output].bound, f"{case}: {output}"
