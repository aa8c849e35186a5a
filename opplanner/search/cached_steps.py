"""Guesses at the domain of a step that extends a cache, as a language model's does.

Such a model has too many inputs to narrow one by one. A guess comes from the program's shape, and is
proved like any other domain before it is offered.
"""

from collections.abc import Iterable
from typing import Any

from opplanner.analysis.findings import Finding
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import quoted
from opplanner.ir import DType, Prim, Program, Var
from opplanner.ir.primitives import VIEWS
from opplanner.shapes import Size, symbol, symbols_of

_CACHED_VALUES = (-1e4, 1e4)
_MASK = (0, 1)
_MAX_STEPS = 6  # from a mask to where it is read as true or false


class CachedStep:
    """Each guess is `spec`, with what that leaves undeclared filled in."""

    def __init__(self, spec: Spec, program: Program) -> None:
        self._spec, self._program = spec, program
        self.caches = {
            var.operands[0]: var
            for var in program.vars
            if var.prim is Prim.CONCAT and _is_cache(var.operands[0], var.axis)
        }
        self._pasts = {cache.shape[grown.axis] for cache, grown in self.caches.items()}
        self._ranges: dict[str, Any] = {}
        for name, var in program.inputs.items() if self.caches else ():
            if var in self.caches or (var.dtype.is_float and len(var.shape) > 2):  # an encoder's states too
                self._ranges[name] = _CACHED_VALUES
            elif var.dtype.is_integer and (ends := _as_index_or_mask(program, var)):
                self._ranges[name] = ends

    def guess(self, longest: int | None = None, is_padded: bool = True) -> Spec:
        """`longest` limits the extended cache."""
        pasts = sorted({name for size in self._pasts for name in symbols_of(size)})
        dims = {name: (0, self._program.bounds.range_of(name)[1]) for name in pasts}
        ranges = {name: (1, 1) if x == _MASK and not is_padded else x for name, x in self._ranges.items()}
        assume = []
        if terms := self._terms_of_length():
            length = " + ".join(quoted(x) if isinstance(x, str) else str(x) for x in terms)
            # A mask's last axis, which has a size of its own, is as long as the extended cache.
            masks = (var for var in self._program.inputs.values() if var.shape and not var.dtype.is_float)
            totals = sorted({name for var in masks for name in symbols_of(var.shape[-1])} - set(terms))
            assume = [f"{quoted(name)} == {length}" for name in totals]
            if longest:
                assume.append(f"{quoted(totals[0]) if totals else length} <= {longest}")
        return Spec.of({"dims": dims, "ranges": ranges, "assume": assume}).overridden_by(self._spec)

    def _terms_of_length(self) -> list[str | int]:
        """Of the extended cache. Where a fused operator hides it, there is one new place for each id."""
        ids = (self._program.inputs[name] for name, ends in self._ranges.items() if ends[1] > 1)
        counts = {var.shape[-1] for var in ids if var.dtype.is_integer and var.shape}
        joined = {grown.shape[grown.axis] for grown in self.caches.values() if len(grown.operands) == 2}
        for lengths in (joined, {past + count for past in self._pasts for count in counts}):
            if len(lengths) == 1 and (terms := _terms_of(lengths.pop())):
                return terms
        return []


def table_length(findings: Iterable[Finding]) -> int | None:
    """Of the shortest table that an index may leave, as a position does once the cache is too long."""
    gathers = (x.about for x in findings if isinstance(x.about, Var) and x.about.prim is Prim.GATHER)
    rows = (var.operands[0].shape[0] for var in gathers if var.operands[0].is_constant)
    return min((size for size in rows if isinstance(size, int)), default=None)


def _is_cache(var: Var, axis: int) -> bool:
    return var.prim is Prim.INPUT and var.dtype.is_float and not isinstance(var.shape[axis], int)


def _terms_of(size: Size) -> list[str | int]:
    """Empty unless it is a plain sum."""
    names = sorted(symbols_of(size))
    rest = size - sum(map(symbol, names))
    return [*names, *filter(None, [rest])] if isinstance(rest, int) else []


def _as_index_or_mask(program: Program, source: Var) -> tuple[int, int] | None:
    rows, is_mask, copies = [], False, [source]
    for _ in range(_MAX_STEPS):
        uses = [(var, user) for var in copies for user in program.consumers[var]]
        for var, user in uses:
            if user.prim is Prim.GATHER and var is not user.operands[0]:
                rows.append(user.operands[0].shape[user.operands.index(var) - 1])
            is_mask |= user.dtype is DType.BOOL or (user.prim is Prim.SUB and user.dtype.is_float)
            is_mask |= user.prim in (Prim.REDUCE_SUM, Prim.CUMSUM)
        copies = [user for _, user in uses if user.prim in VIEWS or user.prim is Prim.CAST]
    if fixed := [size for size in rows if isinstance(size, int) and size]:
        return 0, min(fixed) - 1
    return _MASK if is_mask else None
