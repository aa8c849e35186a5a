"""A first guess at the domain of a step that extends a cache, as a language model's does.

Such a model has too many inputs to narrow one by one. The guess comes from the program's shape, and is
proved like any other domain before it is offered.
"""

from collections.abc import Iterator
from typing import Any

from opplanner.claims.spec import Spec
from opplanner.claims.syntax import quoted
from opplanner.ir import DType, Prim, Program, Var
from opplanner.ir.primitives import VIEWS
from opplanner.shapes import Size, symbol, symbols_of

_CACHED_VALUES = (-1e4, 1e4)
_MAX_STEPS = 6  # from a mask to where it is read as true or false


def cache_domain(spec: Spec, program: Program) -> Spec | None:
    """`spec`, with what it leaves undeclared filled in. None unless an input grows along a named size."""
    caches = {
        var.operands[0]: var
        for var in program.vars
        if var.prim is Prim.CONCAT and _is_cache(var.operands[0], var.axis)
    }
    if not caches:
        return None
    pasts = {name for cache, grown in caches.items() for name in symbols_of(cache.shape[grown.axis])}
    ranges: dict[str, Any] = {}
    for name, var in program.inputs.items():
        if var in caches or (var.dtype.is_float and len(var.shape) > 2):  # also what an encoder has made
            ranges[name] = _CACHED_VALUES
        elif var.dtype.is_integer and (ends := _as_index_or_mask(program, var)):
            ranges[name] = ends
    lengths = {grown.shape[grown.axis] for grown in caches.values()}
    guess = {
        "dims": {name: (0, program.bounds.range_of(name)[1]) for name in sorted(pasts)},
        "ranges": ranges,
        "assume": list(_ties(program, lengths.pop())) if len(lengths) == 1 else [],
    }
    return Spec.of(guess).overridden_by(spec)


def _is_cache(var: Var, axis: int) -> bool:
    return var.prim is Prim.INPUT and var.dtype.is_float and not isinstance(var.shape[axis], int)


def _ties(program: Program, length: Size) -> Iterator[str]:
    """That a mask's last axis, which has a size of its own, is as long as the extended cache."""
    parts = sorted(symbols_of(length))
    if length != sum(map(symbol, parts)):
        return
    masks = (var for var in program.inputs.values() if var.shape and not var.dtype.is_float)
    for name in sorted({name for var in masks for name in symbols_of(var.shape[-1])} - set(parts)):
        yield f"{quoted(name)} == {' + '.join(map(quoted, parts))}"


def _as_index_or_mask(program: Program, source: Var) -> tuple[int, int] | None:
    rows, is_mask, copies = [], False, [source]
    for _ in range(_MAX_STEPS):
        uses = [(var, user) for var in copies for user in program.consumers[var]]
        for var, user in uses:
            if user.prim is Prim.GATHER and var is not user.operands[0]:
                rows.append(user.operands[0].shape[user.operands.index(var) - 1])
            is_mask |= user.dtype is DType.BOOL or (user.prim is Prim.SUB and user.dtype.is_float)
        copies = [user for _, user in uses if user.prim in VIEWS or user.prim is Prim.CAST]
    if fixed := [size for size in rows if isinstance(size, int) and size]:
        return 0, min(fixed) - 1
    return (0, 1) if is_mask else None
