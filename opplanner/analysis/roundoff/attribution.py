"""Where each value's error comes from. This explains a bound, and plays no part in proving it."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from opplanner.analysis.roundoff.pointwise import DISCONTINUOUS
from opplanner.analysis.roundoff.state import ErrorState
from opplanner.ir import Prim, Var

Parts: TypeAlias = Sequence[tuple[Var, float]]

_NEGLIGIBLE = 1e-290


class _Shares(NamedTuple):
    own: Parts = ()  # roundings, with weights that compare with those below
    inherited: Parts = ()  # the errors of earlier values
    first: Var | None = None
    lost: Var | None = None


_NO_ERROR = _Shares()


class Attribution:
    def __init__(self) -> None:
        self._shares: dict[Var, _Shares] = {}

    def first_inexact(self, var: Var) -> Var | None:
        """The earliest value whose error reaches `var`."""
        return self._shares.get(var, _NO_ERROR).first

    def first_unbounded(self, var: Var) -> Var | None:
        return self._shares.get(var, _NO_ERROR).lost

    def record(
        self, out: ErrorState, sources: Sequence[ErrorState], gains: Sequence[float] | None = None
    ) -> None:
        """Shares the error of `out` between its own rounding and those of `sources`."""
        if not out.error:
            self._shares.pop(out.var, None)
            return
        first = _earliest(self.first_inexact(x.var) for x in sources) or out.var
        if out.error == math.inf:
            lost = _earliest(self.first_unbounded(x.var) for x in sources) or out.var
            self._shares[out.var] = _Shares(first=first, lost=lost)
            return
        weights = [
            x.error and x.error * gain for x, gain in zip(sources, gains or _gains(out, sources), strict=True)
        ]
        total, own = sum(weights), min(out.rounding.absolute, out.error)
        if not 0 < total < math.inf:
            self._shares[out.var] = _Shares([(out.var, out.error)], first=first)
            return
        if out.var.prim in DISCONTINUOUS:  # what a step makes of a small error is its own doing
            own = max(out.error - total, own)
        shares = [
            (x.var, (out.error - own) * (w / total)) for x, w in zip(sources, weights, strict=True) if w
        ]
        self._shares[out.var] = _Shares([(out.var, own)], shares, first)

    def revise(self, var: Var, own: Parts, inherited: Parts) -> None:
        """After a better bound has been found."""
        if not all(weight < math.inf for _, weight in (*own, *inherited)):
            own, inherited = [(var, 1.0)], []
        self._shares[var] = _Shares(own, [part for part in inherited if part[1]], self.first_inexact(var))

    def by_node(self, root: ErrorState, node_of: Callable[[Var], str], steps: int) -> list[tuple[str, float]]:
        """Traces the bound back through up to `steps` values. The parts add up to it, largest first."""
        pending = {root.var: root.error}
        parts: defaultdict[str, float] = defaultdict(float)
        queue = [(-root.var.index, root.var)]
        while queue and steps:
            _, var = heapq.heappop(queue)
            amount, shares = pending.pop(var), self._shares.get(var, _NO_ERROR)
            total = sum(weight for _, weight in (*shares.own, *shares.inherited))
            for source, weight in shares.own if total else ():
                parts[node_of(source)] += amount * (weight / total)
            for source, weight in shares.inherited if total else ():
                if source not in pending:
                    heapq.heappush(queue, (-source.index, source))
                pending[source] = pending.get(source, 0.0) + amount * (weight / total)
            steps -= 1
        return sorted((item for item in parts.items() if item[1] > _NEGLIGIBLE), key=lambda item: -item[1])


def _gains(out: ErrorState, operands: Sequence[ErrorState]) -> list[float]:
    """Roughly how strongly each operand's error shows in the result, compared with the others'."""
    if out.var.prim in (Prim.MUL, Prim.MATMUL):
        return [operands[1].size, operands[0].size]
    if out.var.prim is Prim.DIV:
        return [1.0, out.size]
    if out.var.prim is Prim.SELECT:
        return [out.hi - out.lo, 1.0, 1.0]
    return [1.0] * len(operands)


def _earliest(candidates: Iterable[Var | None]) -> Var | None:
    return min(filter(None, candidates), key=lambda var: var.index, default=None)
