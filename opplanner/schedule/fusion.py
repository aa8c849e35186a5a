"""Decides which vars share a kernel.

A pointwise var is deferred until it is needed: by a reduction, an output, a step, or a view that reorders it.
Then it joins, with its deferred operands, the kernel that made its operands, or else starts a new one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from opplanner.ir import Prim, Var
from opplanner.ir.primitives import ORDERING, POINTWISE, REDUCTIONS
from opplanner.numerics.order import TILE
from opplanner.schedule.dataflow import Dataflow, widens
from opplanner.schedule.instructions import WEIGHTS, is_number
from opplanner.schedule.iteration_space import NO_CUTS, Cuts, Space, cuts_of, nested
from opplanner.schedule.steps import Kind, Step
from opplanner.schedule.views import STRIDED, View, around_axis, count_of

_MAX_WEIGHT = 384  # of a kernel, so that compile time stays linear
_ACCESS_WEIGHT = 4  # of a view, whose address and strides take registers
_PASS_WEIGHT = 24  # of a reduction, which brings loops of its own
_NEIGHBOURS = 4  # how many kernels back to look for one that reads the same data
_FEW_ROWS = 8
_LONG_ROW = 1 << 17  # leaves the second-level cache
_SHORT_ROW = 8

_ELEMENT_BY_ELEMENT = POINTWISE | {Prim.RESHAPE, Prim.GATHER}
_WITHOUT_INSTRUCTIONS = {Prim.INPUT, Prim.CONSTANT, Prim.SIZES, Prim.IOTA, Prim.CONCAT, Prim.MATMUL, *STRIDED}
SCHEDULED = (_ELEMENT_BY_ELEMENT | REDUCTIONS | {Prim.CUMSUM}).intersection(WEIGHTS) | _WITHOUT_INSTRUCTIONS
SCHEDULED |= ORDERING


@dataclass(eq=False)
class FusionGroup:
    space: Space
    cuts: Cuts = NO_CUTS
    members: dict[Var, int] = field(default_factory=dict)  # with their places; operands first
    whole_reads: set[Var] = field(default_factory=set)
    weight: int = 0
    has_moments: bool | None = None  # whether its reductions are REDUCE_M2

    def has_in_registers(self, view: View) -> bool:
        """Whether `view` of a member needs no memory within this kernel."""
        space = self.space
        if view.base not in self.members:
            return False
        if space.kind is not Kind.ROWS:
            return view.is_whole and view.base.prim not in REDUCTIONS
        return view.stays_in_rows(space.outer, space.along)


class Fusion:
    def __init__(self, flow: Dataflow, matched: Iterable[Step]) -> None:
        self.flow = flow
        self.order: list[FusionGroup | Step] = []
        self.producers: dict[Var, FusionGroup | Step] = {}  # what makes each var, and stores it if it must
        self._positions: dict[FusionGroup | Step | None, int] = {None: -1}
        self._cuts: dict[Var, Cuts] = {}  # of a deferred var and its deferred operands
        self._weights: dict[Var, int] = {}  # likewise; shared operands count twice
        steps = {step.vars[-1]: step for step in matched}
        fused = {var for step in steps.values() for var in step.vars}
        for var in flow.vars:
            if var in steps:
                self._add_step(steps[var])
            elif var in fused:
                continue
            elif var.prim is Prim.CONCAT:
                parts = (self.producers[part.base] for part in flow.reads(var))
                self.producers[var] = max(parts, key=self._positions.__getitem__)
            elif var.prim in REDUCTIONS or var.prim is Prim.CUMSUM:
                self._reduce(var)
            elif var.prim in _ELEMENT_BY_ELEMENT:
                self._defer(var)
            else:
                raise NotImplementedError(f"No schedule for {var.prim}.")
        self._add_input_tests()

    def table_of(self, var: Var) -> View | None:
        """The read that is not element for element."""
        return self.flow.reads(var)[0] if var.prim is Prim.GATHER else None

    def _add_step(self, step: Step) -> None:
        for view in step.reads:
            if view.base.prim is Prim.IOTA and view.base not in self.producers:
                self._join(self._start(_elementwise(view.base)), [view.base], NO_CUTS)
            self._place(view.base)
        self.producers.update((view.base, step) for view in step.writes)
        self.producers.update((var, step) for var in step.vars if var in self.flow.destinations)
        self._append(step)

    def _add_input_tests(self) -> None:
        groups = [group for group in reversed(self.order) if isinstance(group, FusionGroup)]
        first_consumers = {base: group for group in groups for base in group.whole_reads}
        for test in self.flow.input_tests:
            group = first_consumers.get(test.operands[0]) or self._start(_elementwise(test))
            self._join(group, [test], NO_CUTS)

    def _is_deferred(self, var: Var) -> bool:
        # It is cheaper to widen a value again than to store the wider one.
        return var in self._cuts and (var not in self.producers or widens(var))

    def _deferred_operands(self, var: Var) -> list[Var]:
        table = self.table_of(var)
        whole = (view.base for view in self.flow.reads(var) if view is not table and view.is_whole)
        return list(filter(self._is_deferred, whole))

    def _survey(self, var: Var) -> Cuts:
        """Place the operands that cannot share a loop with `var`, and give the cuts of what is left."""
        table = self.table_of(var)
        own = NO_CUTS if var not in self.flow.destinations else cuts_of(self.flow.destinations[var])
        for view in self.flow.reads(var):
            own |= cuts_of(view)
            if view is table or not view.is_whole:
                self._place(view.base)
        cuts = own.union(*(self._cuts[operand] for operand in self._deferred_operands(var)))
        if len(cuts) < 2 or nested(cuts):
            return cuts
        self._materialize_operands(var)
        return own

    def _materialize_operands(self, var: Var) -> None:
        """Have `var` read its operands from memory, in their narrowest form."""
        for operand in self._deferred_operands(var):
            while widens(operand) and (earlier := self._deferred_operands(operand)):
                self._cuts[operand], operand = NO_CUTS, earlier[0]
            self._place(operand)
            self._cuts.pop(operand, None)

    def _defer(self, var: Var) -> None:
        self._cuts[var] = self._survey(var)
        weight = self._own_weight(var) + sum(self._weights[x] for x in set(self._deferred_operands(var)))
        if too_heavy := weight > _MAX_WEIGHT // 2:
            weight = sum(map(self._own_weight, self._cone(var)))
            too_heavy = weight > _MAX_WEIGHT // 4  # or shared operands would have it counted at every step
        self._weights[var] = 1 if too_heavy else weight
        if too_heavy or not self.flow.consumers[var] or var in self.flow.destinations:
            self._place(var)

    def _cone(self, root: Var) -> list[Var]:
        """`root` and its deferred ancestors, operands first."""
        cone: dict[Var, None] = {}
        stack = [(root, False)]
        while stack:
            var, is_ready = stack.pop()
            if is_ready:
                cone[var] = None
            elif var not in cone:
                stack.append((var, True))
                stack += [(operand, False) for operand in reversed(self._deferred_operands(var))]
        return list(cone)

    def _place(self, var: Var) -> None:
        if var in self._cuts and var not in self.producers:
            self._assign(var, _elementwise(var), self._cuts[var])

    def _reduce(self, var: Var) -> None:
        cuts = self._survey(var)
        if not (space := self._space_for(var, cuts)).allows(cuts):
            self._materialize_operands(var)
            cuts = cuts_of(self.flow.reads(var)[0])
            space = self._space_for(var, cuts)
            if not space.allows(cuts):  # a view that has the operand's own axes always fits columns
                space = replace(space, kind=Kind.COLUMNS)
        self._assign(var, space, cuts)

    def _space_for(self, var: Var, cuts: Cuts) -> Space:
        bounds, shape = self.flow.bounds, var.operands[0].shape
        outer, along, inner = around_axis(shape, var.axis)
        space = Space(Kind.ROWS, outer, along, inner)
        if var.prim is Prim.CUMSUM:
            return space if inner == 1 and space.allows(cuts) else replace(space, kind=Kind.SCAN)
        if inner != 1 or (outer != 1 and self._runs_across(var, space, cuts)):
            return replace(space, kind=Kind.COLUMNS)
        is_shared = bounds.le(outer, _FEW_ROWS) and not bounds.le(along, 4 * TILE)
        return replace(space, kind=Kind.TILES) if is_shared or bounds.le(_LONG_ROW, along) else space

    def _runs_across(self, var: Var, space: Space, cuts: Cuts) -> bool:
        """Whether vectors lie better across the rows: in pooling windows, or a transposed input."""
        if not space.allows(cuts):
            return bool(self.flow.bounds.le(space.along, TILE))
        runs = [view.runs() for member in self._cone(var) for view in self.flow.reads(member)]
        steps = [run[-1][1] for run in runs if len(run) > 1 and run[-1][1] != 0]
        is_short = self.flow.bounds.le(space.along, _SHORT_ROW)
        return bool(steps) and (bool(is_short) or 1 not in steps)

    def _assign(self, root: Var, space: Space, cuts: Cuts) -> None:
        cone = self._cone(root)
        inside = set(cone)
        tables = [table for var in cone if (table := self.table_of(var))]
        reads = [
            view
            for var in cone
            for view in self.flow.reads(var)
            if view is not self.table_of(var) and not (view.base in inside and view.is_whole)
        ]
        whole = {view.base for view in reads if view.is_whole}
        weight = sum(map(self._own_weight, cone)) + _ACCESS_WEIGHT
        latest = max((self._positions[self.producers.get(x.base)] for x in (*reads, *tables)), default=-1)
        for group in self._candidates(latest, reads, tables, whole):
            if group.weight + weight <= _MAX_WEIGHT and (fit := _fit(group, root, space, cuts)):
                group.space, cuts = fit
                break
        else:
            group = self._start(space)
            if space.kind is Kind.POINTWISE and latest < len(self.order) - 2:
                self._overtake_rows()
        group.weight += weight
        group.whole_reads |= whole
        if root.prim in REDUCTIONS:
            group.has_moments = root.prim is Prim.REDUCE_M2
        self._join(group, cone, cuts)

    def _candidates(
        self, latest: int, reads: list[View], tables: list[View], whole: set[Var]
    ) -> Iterator[FusionGroup]:
        """The producer of the last operand, if it has that in registers; then others that share data."""
        if latest >= 0 and isinstance(maker := self.order[latest], FusionGroup):
            made = [view for view in reads if self.producers.get(view.base) is maker]
            table_makers = [self.producers.get(table.base) for table in tables]
            if all(map(maker.has_in_registers, made)) and maker not in table_makers:
                yield maker
        for group in reversed(self.order[max(latest + 1, len(self.order) - _NEIGHBOURS) :]):
            if isinstance(group, FusionGroup) and not whole.isdisjoint(group.whole_reads):
                yield group

    def _own_weight(self, var: Var) -> int:
        loads = sum(view.base not in self._cuts and not is_number(view.base) for view in self.flow.reads(var))
        return (_PASS_WEIGHT if var.prim in REDUCTIONS else WEIGHTS[var.prim]) + loads * _ACCESS_WEIGHT

    def _start(self, space: Space) -> FusionGroup:
        group = FusionGroup(space)
        self._append(group)
        return group

    def _append(self, entry: FusionGroup | Step) -> None:
        self._positions[entry] = len(self.order)
        self.order.append(entry)

    def _overtake_rows(self) -> None:
        """A side operand, such as a row's length, goes before the row kernel, which can then still use it."""
        rows, side = self.order[-2:]
        if isinstance(rows, FusionGroup) and rows.space.kind is Kind.ROWS:
            del self.order[-2:]
            self._append(side)
            self._append(rows)

    def _join(self, group: FusionGroup, cone: list[Var], cuts: Cuts) -> None:
        group.cuts |= cuts
        for var in cone:
            group.members.setdefault(var, len(group.members))
            self.producers.setdefault(var, group)


def _elementwise(var: Var) -> Space:
    return Space(Kind.POINTWISE, count_of(var.shape))


def _fit(group: FusionGroup, root: Var, space: Space, cuts: Cuts) -> tuple[Space, Cuts] | None:
    """The group's space once `root` has joined, and the cuts that it brings, if it can join."""
    own = group.space
    if space.kind is Kind.POINTWISE:
        if own.kind is Kind.ROWS and space.count == own.outer != own.count:
            cuts = frozenset(cut * own.along for cut in cuts)
        elif space.count != own.count or (own.inner == 1 and own.kind in (Kind.COLUMNS, Kind.SCAN)):
            return None
    elif own.kind is Kind.POINTWISE:
        if space.count != own.count or (space.inner == 1 and space.kind in (Kind.COLUMNS, Kind.SCAN)):
            return None
        own = space
    elif (
        space != own
        or own.kind is Kind.SCAN
        or (own.kind is Kind.COLUMNS and group.has_moments != (root.prim is Prim.REDUCE_M2))
    ):
        return None
    return (own, cuts) if own.allows(cuts | group.cuts) else None
