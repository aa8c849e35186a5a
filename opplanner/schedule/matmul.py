"""Claims every MATMUL, with the pointwise work that follows it, and pairs of them that form an attention."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import POINTWISE, REDUCTIONS
from opplanner.schedule.expressions import Chain, Op, chain_of, weight_of
from opplanner.schedule.flow import Flow
from opplanner.schedule.matmul_layout import Matrices, matrices_of, operand_of, storage_order
from opplanner.schedule.step import Step
from opplanner.schedule.views import View, count_of, dense_strides
from opplanner.shapes import Size

_MAX_WEIGHT = 256  # of what one kernel takes on beside its products
_ROW_REDUCTIONS = REDUCTIONS - {Prim.REDUCE_M2}


class Extent(NamedTuple):
    """[batch, m, k] by [batch, k, n]."""

    batch: Size
    m: Size
    k: Size
    n: Size

    @classmethod
    def of(cls, product: Var) -> Extent:
        *batch, m, n = product.shape
        return cls(count_of(tuple(batch)), m, product.operands[0].shape[-1], n)

    def cut(self, view: View) -> Matrices | None:
        """A view with an element for each product, or for each row, if vectors can walk its rows."""
        if count_of(view.shape) != self.batch * self.m * self.n:
            view = View(view.base, (*view.shape, self.n), (*view.strides, 0), view.offset)
        found = matrices_of(view, 1, self.batch * self.m, self.n)
        return None if found is None or found.column_stride is None else found


@dataclass(frozen=True)
class Sequel:
    """What becomes of a block of products. The chain's first slot is the product; the rest are `reads`."""

    chain: Chain
    reads: tuple[Matrices, ...]


@dataclass(frozen=True, eq=False)
class MatmulStep(Step):
    extent: Extent
    left: Matrices
    right: Matrices
    epilogue: Sequel
    result: Matrices
    guards_overflow: bool  # of integers: a wrapped sum does not show it, so the chain cannot test it


@dataclass(frozen=True, eq=False)
class AttentionStep(Step):
    """rows(queries · keys) · values, where `rows` reduces along each row of scores."""

    extent: Extent  # of the scores
    longest: int  # the most scores that a row can have
    width: Size  # of the values
    queries: Matrices
    keys: Matrices
    rows: Sequel
    values: Matrices
    epilogue: Sequel
    result: Matrices


def match(flow: Flow) -> list[Step]:
    matcher = _Matcher(flow)
    steps: list[Step] = []
    for var in flow.vars:
        if var.prim is Prim.MATMUL and var not in matcher.claimed:
            steps.append(matcher.attention(var) or matcher.matmul(var))
            matcher.claimed.update(steps[-1].vars)
    return steps


class _Matcher:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.claimed: set[Var] = set()
        self._places = {var: place for place, var in enumerate(flow.vars)}

    def matmul(self, product: Var) -> MatmulStep:
        members = [product]
        left, right = (self._operand(product, side, members) for side in (0, 1))
        extent = Extent.of(product)
        if extent.n == 1 and (extent.m != 1 or right.is_shared):
            extent, left, right = _turned(extent, left, right)
        epilogue, result = self._epilogue(product, extent, members)
        reads = tuple(matrices.view for matrices in (left, right, *epilogue.reads))
        guarded = any(test.op is Op.TEST_HAZARD for test in self.flow.tests.get(product, ()))
        return MatmulStep(
            "matmul",
            self._ordered(members),
            reads,
            (result.view,),
            extent,
            left,
            right,
            epilogue,
            result,
            guarded,
        )

    def attention(self, scores: Var) -> AttentionStep | None:
        flow, extent = self.flow, Extent.of(scores)
        if scores.dtype is not DType.F32 or flow.is_fixed(flow.reads(scores)[1]):
            return None
        members = [scores]
        members += self._followers(scores, lambda var, inside: self._stays_in_rows(var, inside, extent))
        weights = members[-1]
        mixed = next(iter(flow.readers[weights]), None)
        if (
            mixed is None
            or mixed.prim is not Prim.MATMUL
            or mixed in self.claimed
            or Extent.of(mixed)[:3] != (extent.batch, extent.m, extent.n)
            or flow.reads(mixed)[0].base is not weights
            or not flow.reads(mixed)[0].is_whole
            or flow.reads(mixed)[1].base in members
            or not any(var.prim in REDUCTIONS for var in members)
            or not all(flow.is_free(var, {*members, mixed}) for var in members)
        ):
            return None
        rows = self._sequel(members, extent)
        members.append(mixed)
        queries, keys = (self._operand(scores, side, members) for side in (0, 1))
        values = self._operand(mixed, 1, members)
        epilogue, result = self._epilogue(mixed, Extent.of(mixed), members)
        reads = tuple(matrices.view for matrices in (queries, keys, values, *rows.reads, *epilogue.reads))
        return AttentionStep(
            "attention",
            self._ordered(members),
            reads,
            (result.view,),
            extent,
            flow.bounds.interval(extent.n)[1],
            mixed.shape[-1],
            queries,
            keys,
            rows,
            values,
            epilogue,
            result,
        )

    def _ordered(self, members: list[Var]) -> tuple[Var, ...]:
        return tuple(sorted(members, key=self._places.__getitem__))

    def _is_open_copy(self, var: Var) -> bool:
        return (
            var.prim is Prim.RESHAPE
            and var in self._places
            and var not in self.claimed
            and var not in self.flow.destinations
            and var not in self.flow.tests
        )

    def _operand(self, product: Var, side: int, members: list[Var]) -> Matrices:
        """A copy that only this product reads, such as that of a convolution's windows, is never made."""
        flow = self.flow
        view = flow.reads(product)[side]
        copy = view.base
        if flow.readers[copy] != [product] or copy in flow.published:
            return operand_of(view)
        if self._is_open_copy(copy):
            operand = operand_of(view, flow.reads(copy)[0])
            members += [copy] * (operand.view.base is not copy)
            return operand
        if side == 1 and copy.prim is Prim.RESHAPE and copy in flow.folded:  # packing will reorder it anyway
            source = flow.view(copy.operands[0])
            if source.base.prim is Prim.CONSTANT and (operand := operand_of(view, source)).view is source:
                del flow.folded[copy]
                return operand
        return operand_of(view)

    def _epilogue(self, product: Var, extent: Extent, members: list[Var]) -> tuple[Sequel, Matrices]:
        flow, chain = self.flow, [product]
        chain += self._followers(product, lambda var, inside: self._is_elementwise(var, inside, extent))
        while chain[-1].dtype.bits > product.dtype.bits or not all(
            flow.is_free(var, chain) for var in chain[:-1]
        ):
            chain.pop()
        members += chain[1:]
        last = chain[-1]
        copy = next(iter(flow.readers[last]), last)
        if (
            self._is_open_copy(copy)
            and flow.is_free(last, [copy])
            and (place := _place_in(copy, flow.reads(copy)[0]))
            and (result := extent.cut(place))
        ):
            members.append(copy)
            return self._sequel([*chain, copy], extent), result
        result = extent.cut(View.of(last))
        assert result is not None
        return self._sequel(chain, extent), result

    def _sequel(self, members: Sequence[Var], extent: Extent) -> Sequel:
        chain = chain_of(self.flow, members[:1], members[1:])
        return Sequel(chain, tuple(filter(None, map(extent.cut, chain.reads))))

    def _followers(self, root: Var, accepts: Callable[[Var, set[Var]], bool]) -> Iterator[Var]:
        """The vars that can be computed from `root` and from each other, in program order."""
        inside, weight = {root}, 0
        waiting = sorted({self._places[var] for var in self.flow.readers[root] if var in self._places})
        while waiting:
            var = self.flow.vars[heapq.heappop(waiting)]
            if var in inside or var in self.claimed or not accepts(var, inside):
                continue
            if (weight := weight + weight_of(var.prim)) > _MAX_WEIGHT:
                return
            inside.add(var)
            yield var
            for reader in filter(self._places.__contains__, self.flow.readers[var]):
                heapq.heappush(waiting, self._places[reader])

    def _is_elementwise(self, var: Var, inside: set[Var], extent: Extent) -> bool:
        return var.prim in POINTWISE and all(
            view.is_whole if view.base in inside else extent.cut(view) is not None
            for view in self.flow.reads(var)
        )

    def _stays_in_rows(self, var: Var, inside: set[Var], extent: Extent) -> bool:
        """Whether each row of `var`, or its one value there, needs only that row of the vars `inside`."""
        rows, reads = extent.batch * extent.m, self.flow.reads(var)
        if extent.n == 1:
            return False
        if var.prim in _ROW_REDUCTIONS:
            (view,) = reads
            is_last = view.shape[var.axis] == extent.n and count_of(view.shape[var.axis + 1 :]) == 1
            return is_last and view.is_whole and count_of(var.shape) == rows

        def is_at_hand(view: View) -> bool:
            spread = View(view.base, (rows, extent.n), (1, 0))
            is_spread = count_of(view.base.shape) == rows and (view.offset, view.runs()) == (0, spread.runs())
            return view.is_whole or is_spread

        return var.prim in POINTWISE and all(
            is_at_hand(view) if view.base in inside else extent.cut(view) is not None for view in reads
        )


def _turned(extent: Extent, matrix: Matrices, vector: Matrices) -> tuple[Extent, Matrices, Matrices]:
    """A·v as vᵀ·Aᵀ, which has the same elements in the same order, in rows that vectors can run along."""
    batch, m, k, _ = extent
    if vector.is_shared:
        left = Matrices(vector.view, (), (), vector.rows)
        return (
            Extent(1, 1, k, batch * m),
            left,
            Matrices(matrix.view, (), matrix.columns, matrix.batch + matrix.rows),
        )
    left = Matrices(vector.view, vector.batch, (), vector.rows)
    return Extent(batch, 1, k, m), left, Matrices(matrix.view, matrix.batch, matrix.columns, matrix.rows)


def _place_in(copy: Var, source: View) -> View | None:
    """Where in `copy` each element of its source's base goes, if `source` only reorders them."""
    order = storage_order(source)
    if order is None or count_of(source.shape) != count_of(source.base.shape):
        return None
    return View(copy, source.shape, dense_strides(source.shape)).transpose(tuple(order))
