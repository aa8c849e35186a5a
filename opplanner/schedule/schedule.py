"""The steps of a program, in order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from opplanner.ir import Prim, Program, Range, Role, Var, faults_of
from opplanner.ir.program import needed_for
from opplanner.schedule import matmul_fusion
from opplanner.schedule.dataflow import Dataflow
from opplanner.schedule.fusion import Fusion, FusionGroup
from opplanner.schedule.guards import Guards
from opplanner.schedule.loops import loop_of, needs_memory
from opplanner.schedule.memory import Buffer, Layout, buffers_of, bytes_of, lay_out
from opplanner.schedule.ordering import ordering_steps
from opplanner.schedule.steps import Step
from opplanner.shapes import Bounds


@dataclass(frozen=True, eq=False)
class Schedule:
    steps: tuple[Step, ...]
    results: tuple[Var, ...]  # as they were asked for
    outputs: tuple[Var, ...]  # whose memory each result is
    buffers: tuple[Buffer, ...]
    setup: Schedule | None  # runs once, and its results are constants of this one

    def layout(self, sizes: Mapping[str, int]) -> Layout:
        return lay_out(self.buffers, sizes)

    def peak_bytes(self, sizes: Mapping[str, int]) -> int:
        """The memory of one run: its working buffers and its outputs, without inputs and constants."""
        return self.layout(sizes).total + sum(bytes_of(var, sizes) for var in self.outputs)


def schedule_of(
    program: Program, guards: Guards, *, special_products: bool = False, grown: Collection[Var] = ()
) -> Schedule:
    """`special_products` is for a backend that has depthwise, byte and block-weight kernels.

    The outputs `grown` are among the `growing_outputs`, and each shares a buffer with its input.
    """
    ranges = {program.inputs[name]: limits for name, limits in guards.ranges.items()}
    if guards.ranges:  # a checked run
        guards = replace(guards, hazards=guards.hazards | faults_beside_outputs(program))
    return _schedule(
        program.outputs.values(),
        guards,
        ranges,
        program.bounds,
        fold=True,
        special_products=special_products,
        grown=grown,
    )


def faults_beside_outputs(program: Program) -> set[Var]:
    """A fault stops a checked run even where it feeds only a check that is proved, and so is not run."""
    checks = [check for check in program.checks if check.role is not Role.FACT]
    checked = [var for check in checks for var in (check.condition, check.subject) if isinstance(var, Var)]
    faulting = set(filter(faults_of, needed_for([*checked, *program.sinks()])))
    return faulting.difference(needed_for(program.outputs.values()))


def _schedule(
    results: Iterable[Var],
    guards: Guards,
    ranges: Mapping[Var, Range],
    bounds: Bounds,
    fold: bool,
    special_products: bool = False,
    grown: Collection[Var] = (),
) -> Schedule:
    results = tuple(results)
    flow = Dataflow(results, guards, ranges, bounds, fold, special_products, grown)
    fusion = Fusion(flow, [*matmul_fusion.match(flow), *ordering_steps(flow)])
    stored = {*flow.live_out, *flow.destinations}
    for entry in fusion.order:
        if isinstance(entry, FusionGroup):
            reads = [view for var in entry.members for view in needs_memory(fusion, entry, var)]
            stored.update(view.base for view in reads if view.base.prim is not Prim.IOTA)
        else:
            stored.update(view.base for view in entry.reads)
    ordered = tuple(
        loop_of(fusion, entry, stored) if isinstance(entry, FusionGroup) else entry for entry in fusion.order
    )
    constant_guards = Guards(guards.hazards & flow.known)
    has_setup = fold and (flow.folded or constant_guards.hazards)
    setup = _schedule(flow.folded, constant_guards, {}, bounds, fold=False) if has_setup else None
    return Schedule(ordered, results, tuple(flow.outputs), buffers_of(ordered, set(flow.outputs)), setup)
