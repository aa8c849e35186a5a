"""A program without its views: each var that computes reads strided views of others."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opplanner.ir import DType, Prim, Range, Var, faults_of
from opplanner.ir.primitives import ORDERING, POINTWISE, REDUCTIONS, SOURCES, VIEWS
from opplanner.ir.program import consumers_in, needed_for
from opplanner.schedule.growth import in_buffer
from opplanner.schedule.guard_placement import GuardTest, place_guards
from opplanner.schedule.guards import Guards
from opplanner.schedule.instructions import is_number
from opplanner.schedule.matmul_layout import operand_of, storage_order
from opplanner.schedule.views import View, around_axis, count_of, dense_strides, stored_in_order
from opplanner.shapes import Bounds, Shape, Size

_SMALL_CONSTANT = 1 << 16
_LARGEST_FOLDED_PRODUCT = 1 << 24
_MOST_TAPS = 1024

COUNTING = Var(0, Prim.IOTA, (), DType.I64, (), "", True)
"""A view of this has its own offsets as its elements, and needs no memory."""


def identity_of(prim: Prim, dtype: DType) -> float:
    """What a reduction or a scan makes of nothing."""
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
    sums = dict.fromkeys([Prim.REDUCE_SUM, Prim.REDUCE_M2, Prim.CUMSUM], 0)
    return {**sums, Prim.REDUCE_PROD: 1, Prim.REDUCE_MAX: lowest, Prim.REDUCE_MIN: highest}[prim]


def widens(var: Var) -> bool:
    return var.prim is Prim.CAST and var.dtype.bits > var.operands[0].dtype.bits


class Dataflow:
    """A RESHAPE among `vars` is a copy of what it reads, element for element in row-major order.

    With `fold`, constant vars are left out, and `folded` lists those that must be computed beforehand.
    """

    def __init__(
        self,
        outputs: Iterable[Var],
        guards: Guards,
        ranges: Mapping[Var, Range],
        bounds: Bounds,
        fold: bool,
        special_products: bool = False,
        grown: Collection[Var] = (),
    ) -> None:
        self.bounds, self.special_products = bounds, special_products
        self.vars: list[Var] = []
        self.consumers: dict[Var, list[Var]] = defaultdict(list)  # through any view, unlike a program's
        self.tests: dict[Var, list[GuardTest]] = {}
        self.outputs: list[Var] = []  # whose memory each output is
        self.live_out: set[Var] = set()
        self.canonical: set[Var] = set()  # the live-out vars that may hold a NaN
        self.input_tests: list[Var] = []  # copies that are not in `vars`, to be done where the input is read
        self.destinations: dict[Var, View] = {}  # of the parts of a CONCAT
        self.indexed_axes: dict[Var, list[tuple[Size, Size]]] = {}  # of a GATHER: size and stride
        self.depthwise: set[Var] = set()  # products that are stored with their batch innermost
        self.folded: dict[Var, None] = {}
        self.known: set[Var] = set()  # before the first run
        self._views: dict[Var, View] = {}
        self._reads: dict[Var, tuple[View, ...]] = {}
        self._products: set[Var] = set()  # and what is made of them
        self._finite_inputs = {var for var, limits in ranges.items() if limits.finite}
        self._fold = fold
        self._in_buffers = {
            var: in_buffer(var, output) for output in grown for var in (output, output.operands[0])
        }

        outputs = list(outputs)
        conditions = [check.condition for check in guards.checks if isinstance(check.condition, Var)]
        order = needed_for([*outputs, *conditions, *guards.hazards, *ranges])
        tests = self._planned = place_guards(order, outputs, guards, ranges, bounds)
        self._plain = {*outputs, *tests}  # another order would cost them a copy
        self._inner_concats = _inner_concats(order, self._plain)
        places: dict[Var, list[int]] = defaultdict(list)
        for place, var in enumerate(outputs):
            places[var].append(place)
        self.outputs = list(outputs)
        for var in order:
            self._add(var)
            if var in tests and count_of(var.shape) != 0:
                self._test(var, tests[var])
            for place in places.get(var, ()):
                self.outputs[place] = self._make_live_out(var)
                if var.dtype.is_float and var not in guards.never_nan:
                    self.canonical.add(self.outputs[place])

    def view(self, var: Var) -> View:
        return self._views[var]

    def reads(self, var: Var) -> tuple[View, ...]:
        """One view for each operand. A GATHER's have its result's shape, and its table comes first."""
        return self._reads[var]

    def computes(self, var: Var) -> bool:
        """Whether `var` is computed in a run, and so has `reads`."""
        return var in self._reads

    def reroute(self, reads: Mapping[Var, tuple[View, ...]]) -> None:
        """Give these vars other reads, and drop the pointwise work and copies that are then not needed.

        A var that is new goes before the next one that is not.
        """
        bypassed: list[Var] = []
        waiting: list[Var] = []
        runs: dict[Var, list[Var]] = {}
        for var, views in reads.items():
            waiting.append(var)
            if self.computes(var):
                bypassed += self._unlist(var)
                runs[var], waiting = waiting, []
            self._list(var, views, listed=False)
        while bypassed:
            var = bypassed.pop()
            is_needed = self.consumers[var] or var in self.tests or var in self.live_out or faults_of(var)
            if self.computes(var) and (var.prim in POINTWISE or var.prim is Prim.RESHAPE) and not is_needed:
                bypassed += self._unlist(var)
        self.vars = [x for var in self.vars if self.computes(var) for x in runs.get(var, [var])]

    def is_known(self, view: View) -> bool:
        """Whether the base's elements are known before the first run."""
        return view.base.prim is Prim.CONSTANT or (
            view.base in self.known and view.base.prim is not Prim.IOTA
        )

    def is_used_only_by(self, var: Var, fused: Collection[Var]) -> bool:
        """Whether nothing but the vars `fused` needs `var`."""
        return var not in self.live_out and all(consumer in fused for consumer in self.consumers[var])

    def is_exp_of_nonpositive(self, var: Var) -> bool:
        """Whether `var` is the f32 exp(x − max(x))."""
        if (var.prim, var.dtype) != (Prim.EXP, DType.F32) or var.operands[0].prim is not Prim.SUB:
            return False
        x, spread = var.operands[0].operands
        top = spread.operands[0] if spread.prim is Prim.BROADCAST else spread
        return top.prim is Prim.REDUCE_MAX and top.operands[0] is x

    def _add(self, var: Var) -> None:
        self._views[var] = self._in_buffers.get(var) or View.of(var)
        operands = tuple(self._views[operand] for operand in var.operands)
        if var.prim is Prim.GATHER:
            self._test_unused_indices(var, operands)
        if count_of(var.shape) == 0 or (
            (var.prim in REDUCTIONS or var.prim is Prim.MATMUL) and count_of(operands[0].shape) == 0
        ):
            self._views[var] = _filled(var)
        elif var.prim in SOURCES:
            if var.is_constant:
                self.known.add(var)
        elif var.prim is Prim.IS_NAN and operands[0].base in self._finite_inputs:
            self._views[var] = _filled(var)  # a NaN there raises the flag, and then no result is used
        elif var.prim is Prim.SELECT and is_number(operands[0].base):
            self._views[var] = operands[1 if operands[0].base.array.all() else 2]
        elif var.prim in VIEWS and (view := operands[0].through(var)):
            self._views[var] = view
        elif self._fold and self._is_worth_folding(var, operands):
            self.known.add(var)
            if faults_of(var):
                self.folded[var] = None
        elif var.prim is Prim.RESHAPE and count_of(var.shape) != count_of(operands[0].shape):
            # Equal at run time, but a kernel's loops need one spelling of the count.
            self._views[var] = replace(self._views[var], base=self._copy(var.operands[0]))
        elif var.prim is Prim.CONCAT:
            if var not in self._inner_concats:
                self._concatenate(var)
        elif self.special_products and self._is_depthwise(var, operands):
            self._list(var, operands)
            self._views[var] = View(var, var.shape, (1, var.shape[0], 0))
            self.depthwise.add(var)
        elif var.prim is Prim.GATHER:
            self._list_in_order(var, self._gather(var, operands), self._gather_order(var, operands))
        elif var.prim in ORDERING:
            self._list(var, tuple(self._around_axis(operand, var.axis) for operand in var.operands))
        else:
            self._list_in_order(var, operands, self._product_order(var, operands))
        if var.prim is Prim.MATMUL or any(x.base in self._products for x in operands):
            self._products.add(var)

    def _list_in_order(self, var: Var, reads: tuple[View, ...], order: tuple[int, ...]) -> None:
        """`var` is computed and stored with its axes in that order, if one is given."""
        self._list(var, tuple(view.transpose(order) for view in reads) if order else reads)
        self._views[var] = stored_in_order(var, order)

    def _channels_last(self, views: Sequence[View]) -> tuple[int, ...]:
        """An order with the axis last that is innermost in all of these, where that is not the plain order.

        It spares a transposing copy between two convolutions, so one of them must come from a product.
        """
        full = [view for view in views if not view.is_broadcast]
        if not any(view.base in self._products for view in full):
            return ()
        channels, *others = {view.innermost_axis for view in full}
        if others or channels is None or all(count_of(view.shape[channels + 1 :]) == 1 for view in full):
            return ()
        return (*(axis for axis in range(len(full[0].shape)) if axis != channels), channels)

    def _gather_order(self, var: Var, operands: tuple[View, ...]) -> tuple[int, ...]:
        table, *indices = operands
        picked = View(table.base, table.shape[len(indices) :], table.strides[len(indices) :])
        rank, order = len(indices[0].shape), self._channels_last([picked])
        if not order or var in self._plain or var.dtype is DType.BOOL:  # conditions: see `_product_order`
            return ()
        return (*range(rank), *(rank + axis for axis in order))

    def _concatenate(self, var: Var) -> None:
        if var in self._in_buffers:  # tested here, the input is in cache for those that read the result
            self.vars += [test for test in self.input_tests if test.operands[0] is var.operands[0]]
            self.input_tests = [test for test in self.input_tests if test.operands[0] is not var.operands[0]]
        leaves = [self._views[x] for x in self._leaves(var)]
        order = () if var in self._plain else self._channels_last(leaves)
        whole = self._in_buffers.get(var) or stored_in_order(var, order)
        self._list(var, tuple(map(View.of, self._parts(var, whole, order))))
        self._views[var] = whole

    def _leaves(self, concat: Var) -> Iterator[Var]:
        for operand in concat.operands:
            yield from self._leaves(operand) if operand in self._inner_concats else [operand]

    def _around_axis(self, var: Var, axis: int) -> View:
        shape = around_axis(var.shape, axis)
        return self.view(var).reshape(shape) or View(self._copy(var), shape, dense_strides(shape))

    def _product_order(self, var: Var, operands: tuple[View, ...]) -> tuple[int, ...]:
        """The axes in the order of memory, for pointwise work on a transposed product, such as a convolution.

        In that order it joins the product's kernel. Conditions and what they select keep the plain order,
        in which tests pair their elements, and so does a widening, which belongs with its consumer.
        """
        if var.prim not in POINTWISE or var.dtype is DType.BOOL or widens(var):
            return ()
        if any(test.only_where for test in self._planned.get(var, ())):
            return ()
        full = [x for x in operands if count_of(x.base.shape) == count_of(var.shape)]
        if any(x.base in self._products for x in full):
            order, *others = map(storage_order, full)
            if order is not None and order != sorted(order) and all(other == order for other in others):
                return (*(axis for axis in range(len(var.shape)) if axis not in order), *order)
        return () if var in self._plain else self._channels_last(operands)

    def _is_worth_folding(self, var: Var, operands: tuple[View, ...]) -> bool:
        """What is much larger than its sources, such as a broadcast, is best computed where it is used."""
        bases = {view.base for view in operands}
        if not var.is_constant or not all(base in self.known or base.prim is Prim.CONSTANT for base in bases):
            return False
        stored = sum(count_of(base.shape) for base in bases if base.prim is not Prim.IOTA)
        limit = _LARGEST_FOLDED_PRODUCT if var.prim is Prim.MATMUL else _SMALL_CONSTANT
        return bool(self.bounds.le(count_of(var.shape), self.bounds.maximum(stored, limit)))

    def _list(self, var: Var, reads: tuple[View, ...], listed: bool = True) -> None:
        self._reads[var], self._views[var] = reads, View.of(var)
        if listed:
            self.vars.append(var)
        for view in reads:
            self.consumers[view.base].append(var)
            if view.base in self.known and view.base.prim not in SOURCES:
                self.folded[view.base] = None

    def _unlist(self, var: Var) -> list[Var]:
        """Gives what it read."""
        bases = [view.base for view in self._reads.pop(var)]
        for base in bases:
            self.consumers[base].remove(var)
        return bases

    def _copy(self, var: Var, listed: bool = True, order: tuple[int, ...] = ()) -> Var:
        copy = Var(var.index, Prim.RESHAPE, (var,), var.dtype, var.shape, var.node, False)
        self._list(copy, (self.view(var).transpose(order) if order else self.view(var),), listed)
        return copy

    def _test(self, var: Var, tests: list[GuardTest]) -> None:
        if var in self._reads and var.prim is not Prim.CONCAT and not _scatters_floats(var):
            self.tests[var] = tests
        elif var.prim is Prim.INPUT:
            self.input_tests.append(self._copy(var, listed=False))
            self.tests[self.input_tests[-1]] = tests
        elif var not in self.known or var.dtype is DType.BOOL or var.holds_nan:
            # Any other known var is folded, and its hazards are tested with it.
            self.tests[self._copy(var)] = tests

    def _make_live_out(self, var: Var) -> Var:
        view = self.view(var)
        base = view.base
        # A reduction may need more memory than its result, and a copy may be fused into a step.
        direct = base in self._reads and base.prim not in REDUCTIONS and base.prim is not Prim.RESHAPE
        is_in_place = var is base if base in self._in_buffers else view.is_whole
        if count_of(var.shape) == 0:
            base = replace(var)
        elif not (direct and is_in_place) or _scatters_floats(base) or base in self.live_out:
            base = self._copy(var)
        self.live_out.add(base)
        return base

    def _parts(self, concat: Var, whole: View, order: tuple[int, ...]) -> list[Var]:
        """The copies that fill `whole`."""
        parts, offset = [], whole.offset
        for number, operand in enumerate(concat.operands):
            is_there = number == 0 and concat in self._in_buffers
            place = replace(whole, shape=operand.shape, offset=offset)
            if operand in self._inner_concats:
                parts += self._parts(operand, place, order)
            elif count_of(operand.shape) != 0 and not is_there:
                parts.append(self._copy(operand, order=order))
                self.destinations[parts[-1]] = place.transpose(order) if order else place
            offset += whole.strides[concat.axis] * operand.shape[concat.axis]
        return parts

    def _is_depthwise(self, var: Var, operands: tuple[View, ...]) -> bool:
        """Whether it is a stack of short products of a matrix and a vector, with the stack innermost."""
        if (var.prim, var.dtype, var.shape[2:]) != (Prim.MATMUL, DType.F32, (1,)) or len(
            operands[1].shape
        ) != 3:
            return False
        windows, (channels, _, taps) = operands[0], operands[0].shape
        is_copy = windows.base.prim is Prim.RESHAPE and windows.base in self._reads
        sources = None, self.reads(windows.base)[0] if is_copy else None
        is_innermost = all(operand_of(windows, source).batch == ((channels, 1),) for source in sources)
        return is_innermost and isinstance(taps, int) and taps <= _MOST_TAPS

    def _gather(self, var: Var, operands: tuple[View, ...]) -> tuple[View, ...]:
        table, *indices = operands
        indexed, rank = len(indices), len(indices[0].shape)
        self.indexed_axes[var] = list(zip(table.shape[:indexed], table.strides, strict=False))
        rest: Shape = (0,) * (len(var.shape) - rank)
        return (
            View(table.base, var.shape, (0,) * rank + table.strides[indexed:], table.offset),
            *(View(index.base, var.shape, index.strides + rest, index.offset) for index in indices),
        )

    def _test_unused_indices(self, var: Var, operands: tuple[View, ...]) -> None:
        """An index must be in range even where the slice that it picks is empty."""
        table, *indices = operands
        shape, count = indices[0].shape, len(indices)
        if count_of(shape) != 0 and not all(self.bounds.le(1, size) for size in table.shape[count:]):
            probe = Var(var.index, Prim.GATHER, var.operands, DType.I64, shape, var.node, False)
            nowhere = View(COUNTING, table.shape[:count], (0,) * count)
            self._list(probe, self._gather(probe, (nowhere, *indices)))


def _inner_concats(order: Sequence[Var], kept: Collection[Var]) -> set[Var]:
    """Those that are only a part of another, as in padding along two axes, and so need no memory."""
    concats = [var for var in order if var.prim is Prim.CONCAT and not var.is_constant and var not in kept]
    users = consumers_in(order) if concats else {}
    return {var for var in concats if [user.prim for user in users[var]] == [Prim.CONCAT]}


def _scatters_floats(var: Var) -> bool:
    """Such a step neither tests its results nor makes their NaN canonical. A copy does both."""
    return var.prim in ORDERING and var.dtype.is_float


def _filled(var: Var) -> View:
    """With a reduction's identity, or else zero."""
    data = np.array(identity_of(var.prim, var.dtype) if var.prim in REDUCTIONS else 0, var.dtype.numpy)
    constant = Var(var.index, Prim.CONSTANT, (), var.dtype, (), var.node, True, data=data)
    return View(constant, var.shape, (0,) * len(var.shape))
