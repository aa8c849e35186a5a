"""Matches every MATMUL, with the pointwise work that follows it, and pairs of them that form an attention."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence

from opplanner.ir import DType, Prim, Var
from opplanner.ir.primitives import POINTWISE, REDUCTIONS
from opplanner.schedule.block_weights import BlockWeights, block_weights_of
from opplanner.schedule.byte_operands import read_bytes
from opplanner.schedule.dataflow import Dataflow
from opplanner.schedule.instructions import WEIGHTS, Instruction, Op
from opplanner.schedule.kernel_builder import epilogue_of
from opplanner.schedule.matmul_layout import Matrices, operand_of, storage_order
from opplanner.schedule.scaled_operands import scale_before_views
from opplanner.schedule.steps import (
    FEW_ROWS,
    AttentionStep,
    ByteStep,
    DepthwiseStep,
    Epilogue,
    Extent,
    Kind,
    MatmulStep,
    Step,
)
from opplanner.schedule.views import View, count_of, dense_strides

_MAX_WEIGHT = 256  # of what one kernel takes on beside its products
_ROW_REDUCTIONS = REDUCTIONS - {Prim.REDUCE_M2}


def match(flow: Dataflow) -> list[Step]:
    of_bytes: set[Var] = set()
    if flow.special_products:
        scale_before_views(flow)
        of_bytes = read_bytes(flow)
    matcher = _Matcher(flow)
    steps: list[Step] = []
    for var in flow.vars:
        if var.prim is Prim.MATMUL and var not in matcher.fused:
            special = matcher.of_bytes(var) if var in of_bytes else matcher.depthwise(var)
            steps.append(special or matcher.attention(var) or matcher.matmul(var))
            matcher.fused.update(steps[-1].vars)
    return steps


class _Matcher:
    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.fused: set[Var] = set()
        self._places = {var: place for place, var in enumerate(flow.vars)}

    def matmul(self, product: Var) -> MatmulStep:
        members = [product]
        left, right = (self._operand(product, side, members) for side in (0, 1))
        extent = Extent.of(product)
        if extent.n == 1 and (extent.m != 1 or right.is_shared):
            extent, left, right = _transposed(extent, left, right)
        epilogue, result = self._epilogue(product, extent, members)
        guarded = any(test.op is Op.TEST_HAZARD for test in self.flow.tests.get(product, ()))
        tests = self._take_input_tests(right, extent) if self.flow.special_products else ()
        weights = self._block_weights(product, right, members) if self.flow.special_products else None
        common = self._common(members, (left, *[right] * (weights is None), *epilogue.reads), result)
        return MatmulStep(
            Kind.MATMUL, *common, extent, left, right, epilogue, result, guarded, weights, tests
        )

    def of_bytes(self, product: Var) -> ByteStep:
        members, extent, reads = [product], Extent.of(product), self.flow.reads(product)
        left, right = map(operand_of, reads[:2])
        epilogue, result = self._epilogue(product, extent, members)
        ordered, streams, writes = self._common(members, (left, *epilogue.reads), result)
        common, zero = (ordered, (*streams, *reads[2:]), writes), next(iter(reads[2:]), None)
        return ByteStep(Kind.MATMUL, *common, extent, left, right, epilogue, result, False, zero=zero)

    def depthwise(self, product: Var) -> DepthwiseStep | None:
        if product not in self.flow.depthwise:
            return None
        members, (channels, places, taps, _) = [product], Extent.of(product)
        windows, filters = self._operand(product, 0, members), operand_of(self.flow.reads(product)[1])
        extent = Extent(1, places, taps, channels)
        epilogue, result = self._epilogue(product, extent, members)
        common = self._common(members, (windows, filters, *epilogue.reads), result)
        return DepthwiseStep(Kind.MATMUL, *common, extent, windows, filters, epilogue, result, False)

    def attention(self, scores: Var) -> AttentionStep | None:
        flow, extent = self.flow, Extent.of(scores)
        if scores.dtype is not DType.F32 or flow.reads(scores)[1].base.is_constant:
            return None
        members = [scores]
        members += self._fusable_uses(scores, lambda var, inside: self._stays_in_rows(var, inside, extent))
        weights = members[-1]
        mixed = next(iter(flow.consumers[weights]), None)
        if (
            mixed is None
            or mixed.prim is not Prim.MATMUL
            or mixed in self.fused
            or Extent.of(mixed)[:3] != (extent.batch, extent.m, extent.n)
            or flow.reads(mixed)[0].base is not weights
            or not flow.reads(mixed)[0].is_whole
            or flow.reads(mixed)[1].base in members
            or block_weights_of(operand_of(flow.reads(mixed)[1]))
            or not any(var.prim in REDUCTIONS for var in members)
            or not all(flow.is_used_only_by(var, {*members, mixed}) for var in members)
        ):
            return None
        rows = epilogue_of(flow, members, extent)
        members.append(mixed)
        queries, keys = (self._operand(scores, side, members) for side in (0, 1))
        values = self._operand(mixed, 1, members)
        epilogue, result = self._epilogue(mixed, Extent.of(mixed), members)
        common = self._common(members, (queries, keys, values, *rows.reads, *epilogue.reads), result)
        sizes = extent, flow.bounds.interval(extent.n)[1], mixed.shape[-1]
        return AttentionStep(Kind.ATTENTION, *common, *sizes, queries, keys, rows, values, epilogue, result)

    def _common(
        self, members: list[Var], operands: Sequence[Matrices], result: Matrices
    ) -> tuple[tuple[Var, ...], tuple[View, ...], tuple[View, ...]]:
        """A step's vars, reads and writes."""
        ordered = sorted(members, key=self._places.__getitem__)
        return tuple(ordered), tuple(operand.view for operand in operands), (result.view,)

    def _is_elidable_copy(self, var: Var) -> bool:
        is_needed = var in self.fused or var in self.flow.destinations or var in self.flow.tests
        return var.prim is Prim.RESHAPE and var in self._places and not is_needed

    def _operand(self, product: Var, side: int, members: list[Var]) -> Matrices:
        """A copy that only this product reads, such as that of a convolution's windows, is never made."""
        flow = self.flow
        view = flow.reads(product)[side]
        copy = view.base
        if flow.consumers[copy] != [product] or copy in flow.live_out:
            return operand_of(view)
        if self._is_elidable_copy(copy):
            operand = operand_of(view, flow.reads(copy)[0])
            members += [copy] * (operand.view.base is not copy)
            return operand
        if side == 1 and copy.prim is Prim.RESHAPE and copy in flow.folded:  # packing will reorder it anyway
            source = flow.view(copy.operands[0])
            if source.base.prim is Prim.CONSTANT and (operand := operand_of(view, source)).view is source:
                del flow.folded[copy]
                return operand
        return operand_of(view)

    def _take_input_tests(self, right: Matrices, extent: Extent) -> tuple[Instruction, ...]:
        """A few rows spend their time reading the matrix, which a pass for its tests would double."""
        flow, base, (batch, m, k, n) = self.flow, right.view.base, extent
        rows, matrices = (batch * m, 1) if right.is_shared else (m, batch)
        strides = right.row_stride, right.column_stride
        is_in_place = isinstance(rows, int) and 1 <= rows <= FEW_ROWS and None not in strides and 1 in strides
        is_all_read = storage_order(right.view) is not None and count_of(base.shape) == matrices * k * n
        copy = next((copy for copy in flow.input_tests if copy.operands[0] is base), None)
        if copy is None or base.dtype is not DType.F32 or not (is_in_place and is_all_read):
            return ()
        flow.input_tests.remove(copy)
        tests = (Instruction(test.op, base.dtype, (0,), range=test.range) for test in flow.tests[copy])
        return Instruction(Op.LOAD, base.dtype, slot=0), *tests

    def _block_weights(self, product: Var, right: Matrices, members: list[Var]) -> BlockWeights | None:
        """The product takes over the work of forming them, which must have no test and no other use."""
        flow, base = self.flow, right.view.base
        if (
            base not in self._places
            or flow.consumers[base] != [product]
            or not (found := block_weights_of(right))
        ):
            return None
        forming, worklist = {base}, [base]
        while worklist:
            sources = {view.base for view in flow.reads(worklist.pop()) if view.base in self._places}
            worklist += sources - forming
            forming |= sources
        if any(var in flow.tests or not flow.is_used_only_by(var, {product, *forming}) for var in forming):
            return None
        if any(view.base in forming for view in flow.reads(product)[:1]) or not forming.isdisjoint(
            self.fused
        ):
            return None
        members += forming
        return found

    def _epilogue(self, product: Var, extent: Extent, members: list[Var]) -> tuple[Epilogue, Matrices]:
        flow, chain = self.flow, [product]
        chain += self._fusable_uses(product, lambda var, inside: self._is_elementwise(var, inside, extent))
        while chain[-1].dtype.bits > product.dtype.bits or not all(
            flow.is_used_only_by(var, chain) for var in chain[:-1]
        ):
            chain.pop()
        members += chain[1:]
        last = chain[-1]
        copy = next(iter(flow.consumers[last]), last)
        if flow.is_used_only_by(last, [copy]) and (result := self._straight_into(copy, extent)):
            members.append(copy)
            return epilogue_of(flow, [*chain, copy], extent), result
        result = extent.cut(View.of(last))
        assert result is not None
        return epilogue_of(flow, chain, extent), result

    def _straight_into(self, copy: Var, extent: Extent) -> Matrices | None:
        """Where a product's results go, if their one use is a copy, or a part of a concatenation."""
        flow = self.flow
        if self._is_elidable_copy(copy):
            source = flow.reads(copy)[0]
            place = _place_in(View(copy, source.shape, dense_strides(source.shape)), source)
            return extent.cut(place) if place else None
        part = flow.destinations.get(copy)
        if part is None or part.base in flow.canonical or copy in self.fused:
            return None
        place = _place_in(part, flow.reads(copy)[0])
        result = extent.cut(place) if place else None
        return result if result and result.column_stride == 1 else None

    def _fusable_uses(self, root: Var, accepts: Callable[[Var, set[Var]], bool]) -> Iterator[Var]:
        """The vars that can be computed from `root` and from each other, in program order."""
        inside, weight = {root}, 0
        worklist = sorted({self._places[var] for var in self.flow.consumers[root] if var in self._places})
        while worklist:
            var = self.flow.vars[heapq.heappop(worklist)]
            if var in inside or var in self.fused or not accepts(var, inside):
                continue
            if (weight := weight + WEIGHTS[var.prim]) > _MAX_WEIGHT:
                return
            inside.add(var)
            yield var
            for consumer in filter(self._places.__contains__, self.flow.consumers[var]):
                heapq.heappush(worklist, self._places[consumer])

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
        return var.prim in POINTWISE and all(
            view.stays_in_rows(rows, extent.n) if view.base in inside else extent.cut(view) is not None
            for view in reads
        )


def _transposed(extent: Extent, matrix: Matrices, vector: Matrices) -> tuple[Extent, Matrices, Matrices]:
    """A·v as vᵀ·Aᵀ, which has the same elements in the same order, in rows that vectors can run along."""
    batch, m, k, _ = extent
    if vector.is_shared:
        left = Matrices(vector.view, (), (), vector.rows)
        right = Matrices(matrix.view, (), matrix.columns, matrix.batch + matrix.rows)
        return Extent(1, 1, k, batch * m), left, right
    left = Matrices(vector.view, vector.batch, (), vector.rows)
    return Extent(batch, 1, k, m), left, Matrices(matrix.view, matrix.batch, matrix.columns, matrix.rows)


def _place_in(copy: View, source: View) -> View | None:
    """Where in `copy` each element of its source's base goes, if `source` only reorders them."""
    order = storage_order(source)
    if order is None or count_of(source.shape) != count_of(source.base.shape):
        return None
    return copy.transpose(tuple(order))
