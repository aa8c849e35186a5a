"""Finds values whose shapes a rounding may have decided. Real arithmetic may give them other elements."""

from dataclasses import replace

from opplanner.analysis.ranges import analyze
from opplanner.analysis.roundoff.forward import ErrorAnalysis
from opplanner.ir import Program, Var
from opplanner.ir.program import needed_for


def rounded_shapes(program: Program) -> dict[Var, str]:
    """Each such value, with the node whose shape is in doubt."""
    if not (sources := _nodes_with_inexact_shapes(program)):
        return {}
    # Followed by name, since no operand leads from a tensor to what is made of its shape alone.
    by_value: dict[str, str] = {}
    by_node: dict[str, str] = {}
    for name, node in program.nodes.items():
        inherited = next((by_value[x] for x in node.inputs if x in by_value), None)
        if source := inherited or (name in sources and name):
            by_node[name] = source
            by_value |= {x: source for x in node.outputs if x}
    found = {program.values[name]: source for name, source in by_value.items() if name in program.values}
    return found | {claim.var: by_node[claim.node] for claim in program.properties if claim.node in by_node}


def _nodes_with_inexact_shapes(program: Program) -> set[str]:
    """What decides a shape is used up in lowering, so it is analysed as a program of its own."""
    if not (roots := {var for _, var in program.shape_operands}):
        return set()
    steps = needed_for([*roots, *program.inputs.values()])
    part = replace(program, vars=steps, outputs={}, checks=(), properties=(), escapes=())
    values = ErrorAnalysis(part, analyze(part), roots).values
    inexact = {var for var in roots if values[var].error or values[var].tainted or values[var].overflowed}
    return {node for node, var in program.shape_operands if var in inexact}
