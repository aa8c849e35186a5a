"""Decides which vars share a kernel.

A pointwise var waits until something needs it: a reduction, an output, a step, or a view that reorders it.
Then it joins, with all that waited before it, the kernel that made its operands, or else starts a new one.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from opplanner.arithmetic.order import TILE
from opplanner.ir import Prim, Var
from opplanner.ir.primitives import REDUCTIONS
from opplanner.schedule.flow import Flow, widens
from opplanner.schedule.spaces import NO_CUTS, Cuts, Kind, Space, cuts_of, nested
from opplanner.schedule.step import Step
from opplanner.schedule.terms import weight_of
from opplanner.schedule.views import View, count_of

MAX_WEIGHT = 512  # of a kernel, so that compile time stays linear
_NEIGHBOURS = 4  # how many kernels back to look for one that reads the same data
_FEW_ROWS = 8
_LONG_ROW = 1 << 17  # leaves the second-level cache
_SHORT_ROW = 8


@dataclass(eq=False)
class Group:
    position: int
    space: Space
    cuts: Cuts = NO_CUTS
    members: dict[Var, int] = field(default_factory=dict)  # with their places; operands first
    whole_reads: set[Var] = field(default_factory=set)
    weight: int = 0
    has_moments: bool | None = None  # whether its reductions are REDUCE_M2

    def has_at_hand(self, view: View) -> bool:
        """Whether `view` of a member needs no memory within this kernel."""
        space = self.space
        if view.base not in self.members:
            return False
        if space.kind is not Kind.ROWS:
            return view.is_whole and view.base.prim not in REDUCTIONS
        if view.is_whole:
            return True
        spread = View(view.base, (space.outer, space.along), (1, 0))
        return count_of(view.base.shape) == space.outer and (view.offset, view.runs()) == (0, spread.runs())


class Grouping:
    def __init__(self, flow: Flow, claims: Iterable[Step]) -> None:
        self.flow = flow
        self.order: list[Group | Step] = []
        self.homes: dict[Var, int] = {}  # the position that makes each var, and stores it if it must
        self._cuts: dict[Var, Cuts] = {}  # of a waiting var and all that waits before it
        self._weights: dict[Var, int] = {}  # likewise; shared operands count twice
        steps = {step.vars[-1]: step for step in claims}
        claimed = {var for step in steps.values() for var in step.vars}
        for var in flow.vars:
            if var in steps:
                self._add_step(steps[var])
            elif var in claimed:
                continue
            elif var.prim is Prim.CONCAT:
                self.homes[var] = max(self.homes[part.base] for part in flow.reads(var))
            elif var.prim in REDUCTIONS or var.prim is Prim.CUMSUM:
                self._reduce(var)
            else:
                self._wait(var)
        self._add_input_tests()

    def table_of(self, var: Var) -> View | None:
        """The read that is not element for element."""
        return self.flow.reads(var)[0] if var.prim is Prim.GATHER else None

    def _add_step(self, step: Step) -> None:
        for view in step.reads:
            if view.base.prim is Prim.IOTA and view.base not in self.homes:
                self._join(
                    self._start(Space(Kind.POINTWISE, count_of(view.base.shape))), [view.base], NO_CUTS
                )
            self._place(view.base)
        self.homes.update((view.base, len(self.order)) for view in step.writes)
        self.order.append(step)

    def _add_input_tests(self) -> None:
        groups = [group for group in reversed(self.order) if isinstance(group, Group)]
        first_readers = {base: group for group in groups for base in group.whole_reads}
        for test in self.flow.input_tests:
            group = first_readers.get(test.operands[0]) or self._start(
                Space(Kind.POINTWISE, count_of(test.shape))
            )
            self._join(group, [test], NO_CUTS)

    def _is_waiting(self, var: Var) -> bool:
        # It is cheaper to widen a value again than to store the wider one.
        return var in self._cuts and (var not in self.homes or widens(var))

    def _waiting_operands(self, var: Var) -> list[Var]:
        table = self.table_of(var)
        reads = self.flow.reads(var)
        return [
            view.base for view in reads if view is not table and view.is_whole and self._is_waiting(view.base)
        ]

    def _survey(self, var: Var) -> Cuts:
        """Place the operands that cannot share a loop with `var`, and give the cuts of what is left."""
        table = self.table_of(var)
        own = NO_CUTS if var not in self.flow.destinations else cuts_of(self.flow.destinations[var])
        for view in self.flow.reads(var):
            own |= cuts_of(view)
            if view is table or not view.is_whole:
                self._place(view.base)
        cuts = own.union(*(self._cuts[operand] for operand in self._waiting_operands(var)))
        if len(cuts) < 2 or nested(cuts):
            return cuts
        self._detach(var)
        return own

    def _detach(self, var: Var) -> None:
        """Have `var` read its operands from memory, in their narrowest form."""
        for operand in self._waiting_operands(var):
            while widens(operand) and (earlier := self._waiting_operands(operand)):
                self._cuts[operand], operand = NO_CUTS, earlier[0]
            self._place(operand)
            self._cuts.pop(operand, None)

    def _wait(self, var: Var) -> None:
        self._cuts[var] = self._survey(var)
        weight = weight_of(var.prim) + sum(
            self._weights[operand] for operand in set(self._waiting_operands(var))
        )
        if too_heavy := weight > MAX_WEIGHT // 2:
            weight = sum(weight_of(member.prim) for member in self._cone(var))
            too_heavy = weight > MAX_WEIGHT // 3
        self._weights[var] = 1 if too_heavy else weight
        if too_heavy or not self.flow.readers[var] or var in self.flow.destinations:
            self._place(var)

    def _cone(self, root: Var) -> list[Var]:
        """`root` and all that waits before it, operands first."""
        cone: dict[Var, None] = {}
        stack = [(root, False)]
        while stack:
            var, is_ready = stack.pop()
            if is_ready:
                cone[var] = None
            elif var not in cone:
                stack.append((var, True))
                stack += [(operand, False) for operand in reversed(self._waiting_operands(var))]
        return list(cone)

    def _place(self, var: Var) -> None:
        if var in self._cuts and var not in self.homes:
            self._assign(var, Space(Kind.POINTWISE, count_of(var.shape)), self._cuts[var])

    def _reduce(self, var: Var) -> None:
        cuts = self._survey(var)
        if not (space := self._space_for(var, cuts)).allows(cuts):
            self._detach(var)
            cuts = cuts_of(self.flow.reads(var)[0])
            space = self._space_for(var, cuts)
            if not space.allows(cuts):  # a view that has the operand's own axes always fits columns
                space = space._replace(kind=Kind.COLUMNS)
        self._assign(var, space, cuts)

    def _space_for(self, var: Var, cuts: Cuts) -> Space:
        bounds, shape = self.flow.bounds, var.operands[0].shape
        outer, along, inner = count_of(shape[: var.axis]), shape[var.axis], count_of(shape[var.axis + 1 :])
        space = Space(Kind.ROWS, outer, along, inner)
        if var.prim is Prim.CUMSUM:
            return space if inner == 1 and space.allows(cuts) else space._replace(kind=Kind.SCAN)
        if inner != 1 or (outer != 1 and self._runs_across(var, space, cuts)):
            return space._replace(kind=Kind.COLUMNS)
        is_shared = bounds.le(outer, _FEW_ROWS) and not bounds.le(along, 4 * TILE)
        return space._replace(kind=Kind.TILES) if is_shared or bounds.le(_LONG_ROW, along) else space

    def _runs_across(self, var: Var, space: Space, cuts: Cuts) -> bool:
        """Whether the data lies better for vectors across the rows: pooling windows, or a transposed input."""
        if not space.allows(cuts):
            return bool(self.flow.bounds.le(space.along, TILE))
        runs = [view.runs() for member in self._cone(var) for view in self.flow.reads(member)]
        steps = [run[-1][1] for run in runs if len(run) > 1 and run[-1][1] != 0]
        is_short = self.flow.bounds.le(space.along, _SHORT_ROW)
        return bool(steps) and (bool(is_short) or 1 not in steps)

    def _assign(self, root: Var, space: Space, cuts: Cuts) -> None:
        cone = self._cone(root)
        inside = set(cone)
        reads = [
            (view, view is self.table_of(var))
            for var in cone
            for view in self.flow.reads(var)
            if view is self.table_of(var) or not (view.base in inside and view.is_whole)
        ]
        latest = max((self.homes.get(view.base, -1) for view, _ in reads), default=-1)
        weight = sum(weight_of(var.prim) for var in cone)
        whole = {view.base for view, is_table in reads if view.is_whole and not is_table}
        for position in dict.fromkeys(
            [latest, *range(len(self.order) - 1, max(latest, len(self.order) - 1 - _NEIGHBOURS), -1)]
        ):
            group = self.order[position] if position >= 0 else None
            if not isinstance(group, Group) or group.weight + weight > MAX_WEIGHT:
                continue
            if position != latest and whole.isdisjoint(group.whole_reads):
                continue
            made_there = [read for read in reads if self.homes.get(read[0].base) == position]
            if all(group.has_at_hand(view) and not is_table for view, is_table in made_there) and (
                fit := _fit(group, root, space, cuts)
            ):
                group.space, cuts = fit
                break
        else:
            group = self._start(space)
        group.weight += weight
        group.whole_reads |= whole
        if root.prim in REDUCTIONS:
            group.has_moments = root.prim is Prim.REDUCE_M2
        self._join(group, cone, cuts)

    def _start(self, space: Space) -> Group:
        group = Group(len(self.order), space)
        self.order.append(group)
        return group

    def _join(self, group: Group, cone: list[Var], cuts: Cuts) -> None:
        group.cuts |= cuts
        for var in cone:
            group.members.setdefault(var, len(group.members))
            self.homes.setdefault(var, group.position)


def _fit(group: Group, root: Var, space: Space, cuts: Cuts) -> tuple[Space, Cuts] | None:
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
