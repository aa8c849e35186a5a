"""Finds the sizes that cannot stay as they are when a row is taken out of its batch."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from opplanner.ir import Prim, Program, Role, Var
from opplanner.shapes import AllOf, Bounds, Compare, Size, SizeCondition, symbol, symbols_of
from opplanner.shapes.size import Atom, atoms_of, substitute


def row_counts(program: Program, dim: str) -> set[str]:
    """`dim`, and the named sizes that equal it in every run. They all count the same rows."""
    names = {name for var in program.inputs.values() for size in var.shape for name in symbols_of(size)}
    simplify = program.bounds.simplify
    return {dim} | {name for name in names if simplify(symbol(name) - symbol(dim)) == 0}


def with_one_row_count(program: Program, dim: str) -> dict[Var, Var]:
    """Each of the program's vars, with `dim` in place of the sizes that equal it."""
    values = _setting(row_counts(program, dim) - {dim}, symbol(dim))
    if not values:
        return {var: var for var in program.vars}
    rename = np.frompyfunc(lambda size: substitute(size, values), 1, 1)
    renamed: dict[Var, Var] = {}
    for var in program.vars:
        renamed[var] = replace(
            var,
            operands=tuple(renamed[x] for x in var.operands),
            shape=tuple(map(rename, var.shape)),
            start=rename(var.start),
            data=np.asarray(rename(var.array), object) if var.prim is Prim.SIZES else var.data,
        )
    return renamed


def tied_sizes(program: Program, dim: str, known: Collection[str] = ()) -> set[str]:
    """Those that an assumption or a requirement may force to change with `dim`, or with one of `known`."""
    counts = row_counts(program, dim)
    together = _setting(counts, symbol(dim))
    alone = _setting([dim], max(program.bounds.range_of(dim)[0], 1))
    # What the program has learnt from these very conditions must not be used to prove them.
    declared = Bounds(program.bounds.ranges)
    pending = [
        _substituted(check.condition, together)
        for check in program.checks
        if check.role in (Role.ASSUMPTION, Role.REQUIREMENT) and not isinstance(check.condition, Var)
    ]
    tied, groups = set(known), []
    while pending:
        if isinstance(condition := pending.pop(), AllOf):
            pending += condition.parts
        elif not condition.decide(declared):
            groups.append(condition.symbols() - counts)
            if dim in condition.symbols() and not _survives(condition, alone, declared):
                tied |= groups[-1]
    while joined := [group for group in groups if group & tied and not group <= tied]:
        tied = tied.union(*joined)
    return tied - counts


def _survives(condition: SizeCondition, values: Mapping[Atom, Size], bounds: Bounds) -> bool:
    """Whether it holds after the change wherever it held before, as `batch * seq <= 4096` does."""
    if _substituted(condition, values).decide(bounds):
        return True
    if not isinstance(condition, Compare):
        return all(_survives(part, values, bounds) for part in condition.parts)
    room = condition.right - condition.left
    after = substitute(room, values)
    return after == room or (condition.sign == "<=" and bool(bounds.le(room, after)))


def _substituted(condition: SizeCondition, values: Mapping[Atom, Size]) -> SizeCondition:
    if isinstance(condition, Compare):
        return Compare(
            substitute(condition.left, values), condition.sign, substitute(condition.right, values)
        )
    return type(condition)(tuple(_substituted(part, values) for part in condition.parts))


def _setting(names: Collection[str], value: Size) -> dict[Atom, Size]:
    return {atom: value for name in names for atom in atoms_of(symbol(name))}
