"""Minima and maxima of sizes. Clamps merge, so that a chain of crops has a formula as short as one."""

from typing import Literal

from opplanner.shapes.size import Atom, Size, Sym, apply, atoms_of, lone_atom, substitute

Kind = Literal["min", "max"]


def extreme(kind: Kind, a: Size, b: Size) -> Size:
    """`kind(a, b)`, by identities that hold for all integers."""
    limit, size = (a, b) if isinstance(a, int) else (b, a)
    if not isinstance(limit, int):
        return apply(kind, a, b)
    pick = min if kind == "min" else max
    if not isinstance(size, Sym):
        return pick(size, limit)
    if (lone := lone_atom(size)) and (clamp := _clamp(lone[0], kind)):
        # max(max(t − 1, 0) − 1, 0) = max(t − 2, 0)
        (inner, inner_limit), offset = clamp, lone[1]
        return extreme(kind, inner + offset, pick(inner_limit + offset, limit))
    if kind == "max" and (other := without_minima(size)) != size and lone_atom(other):
        return extreme(kind, other, limit)
    return apply(kind, size, limit)


def is_clamped(size: Size) -> bool:
    return any(atom.kind in ("min", "max") for atom in atoms_of(size))


def without_minima(size: Size) -> Size:
    """The same value with each min(t, k) as t − max(t − k, 0), so that the parts of a cut axis cancel."""
    clamps = {atom: clamp for atom in atoms_of(size) if (clamp := _clamp(atom, "min"))}
    return substitute(size, {atom: t - extreme("max", t - k, 0) for atom, (t, k) in clamps.items()})


def _clamp(atom: Atom, kind: Kind) -> tuple[Size, int] | None:
    """The size and the constant of `kind(size, constant)`."""
    if atom.kind == kind:
        for size, limit in (atom.args, atom.args[::-1]):
            if isinstance(limit, int):
                return size, limit
    return None
