"""Bounds the sizes that depend on data by the ranges of the values that give them."""

from dataclasses import replace

from opplanner.analysis.ranges import analyze
from opplanner.ir import Program, Role, Var
from opplanner.ir.program import needed_for


def data_size_ranges(program: Program) -> dict[str, tuple[int, int]]:
    """Those that are narrower than `program` has them. They hold in every checked run."""
    assumptions = tuple(check for check in program.checks if check.role is Role.ASSUMPTION)
    conditions = [check.condition for check in assumptions if isinstance(check.condition, Var)]
    steps = needed_for([*program.data_sizes.values(), *conditions, *program.inputs.values()])
    ranges = analyze(replace(program, vars=steps, outputs={}, checks=assumptions, properties=(), escapes=()))
    narrower = {}
    for name, var in program.data_sizes.items():
        known = program.bounds.range_of(name)
        lo, hi = ranges.interval(var) or known
        if (ends := (max(int(lo), known[0]), min(int(hi), known[1]))) != known and ends[0] <= ends[1]:
            narrower[name] = ends
    return narrower
