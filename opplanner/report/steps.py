"""A plan for a terminal: its steps, the contracts that they rest on, its guards and its cost."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rich import filesize

from opplanner.ir import NodeTrace, Prim, Program, Var
from opplanner.ir.hazards import faults_of, hazards_of
from opplanner.ir.primitives import POINTWISE, REDUCTIONS
from opplanner.report.operators import guarantees
from opplanner.report.terminal import Screen
from opplanner.report.wording import capped, counted, tensor_type
from opplanner.runtime.runner import Runner
from opplanner.schedule import schedule_of
from opplanner.schedule.parts import has_parts, parts_of, pieces_in
from opplanner.shapes import element_count, evaluate, symbols_of

_ROWS_SHOWN, _UNPROVED_SHOWN = 300, 10


def render(plan: Runner) -> str:
    program, screen = plan.program, Screen()
    sizes = _example_sizes(plan)
    if has_parts(program):
        parts = parts_of(program, plan.guards, special_products=True)
        schedules = [piece.schedule for piece in pieces_in(parts)]
    else:
        schedules = [schedule_of(program, plan.guards, special_products=True)]
    steps = [step for schedule in schedules for step in schedule.steps]
    guards, sources = _guards_by_var(plan), {*plan.graph.inputs, *plan.graph.constants}
    flops = [sum(_flops(var, sizes) for var in step.vars) for step in steps]
    title = f"{plan.graph.name}: {counted(len(program.nodes), 'node')} in {counted(len(steps), 'step')}"
    screen.line((title, "bold"))

    rows = [
        [
            str(number),
            step.kind,
            capped([tensor_type(view.base.dtype, view.base.shape) for view in step.writes], 2) or "-",
            f"{count:,}",
            ", ".join(sorted({code for var in step.vars for code in guards[var.index]})) or "-",
            capped(list(dict.fromkeys(var.node for var in step.vars if var.node not in sources)), 2)
            or ("-" if step.writes else "(tests the inputs)"),
        ]
        for number, (step, count) in enumerate(zip(steps, flops, strict=True), 1)
    ]
    _section(screen, "Steps", ["#", "kernel", "writes", "flops", "guards", "nodes"], rows)
    _section(screen, "Contracts", ["operator", "count", "provides"], _contracts(program))
    _section(screen, "Tested on entry", ["what", "condition"], _entry_tests(plan))
    unproved = [[o.id, o.message] for o in plan.obligations if o.status != "proved"]
    _section(screen, "Not proved, so guarded", ["obligation", "why"], unproved, _UNPROVED_SHOWN)

    proved = len(plan.obligations) - len(unproved)
    at = (
        f" at {', '.join(f'{name}={size}' for name, size in sizes.items())} (set with --dim)" if sizes else ""
    )
    memory = filesize.decimal(sum(schedule.peak_bytes(sizes) for schedule in schedules))
    screen.line()
    screen.line(f"{proved:,} of {counted(len(plan.obligations), 'obligation')} proved.")
    screen.line(f"{counted(sum(flops), 'flop')} and {memory} of peak memory{at}.")
    if any(var.blocks for var in program.vars):
        screen.line("That counts both sides of each branch, and one iteration of each loop.")
    if program.deferred:
        screen.line(
            f"Not counted: {capped(list(program.deferred), 3)} and all after, which only a run can plan."
        )
    return str(screen)


def _section(
    screen: Screen, title: str, titles: list[str], rows: list[list[str]], shown: int = _ROWS_SHOWN
) -> None:
    if rows:
        screen.heading(title)
        screen.table(titles, rows[:shown], numeric=("#", "flops", "count"))
    if rows[shown:]:
        screen.line(f"  ... and {len(rows) - shown:,} more")


def _example_sizes(plan: Runner) -> dict[str, int]:
    """The largest that each named size is declared to be, or else 1."""
    shapes = (var.shape for var in plan.program.inputs.values())
    names = sorted(
        {name for shape in shapes for size in shape for name in symbols_of(size)} | {*plan.program.data_sizes}
    )
    return {name: plan.graph.spec.dims.get(name, (1, 1))[1] for name in names}


def _flops(var: Var, sizes: Mapping[str, int]) -> int:
    """A multiply-add counts as two, and any other primitive as one for each element."""
    if var.prim is Prim.MATMUL:
        return 2 * evaluate(element_count((*var.shape, var.operands[0].shape[-1])), sizes)
    if var.prim in REDUCTIONS or var.prim is Prim.CUMSUM:
        return evaluate(element_count(var.operands[0].shape), sizes)
    return evaluate(element_count(var.shape), sizes) if var.prim in POINTWISE - {Prim.CAST} else 0


def _guards_by_var(plan: Runner) -> dict[int, set[str]]:
    """By index, which a var's copy in a piece shares. Faults are tested even where they are proved."""
    guards = plan.guards
    codes = {
        var.index: set(map(str, faults_of(var) + (hazards_of(var) if var in guards.hazards else ())))
        for var in plan.program.vars
    }
    for check in guards.checks:
        if isinstance(check.condition, Var):
            codes[check.condition.index].add(check.code)
    return defaultdict[int, set[str]](set, codes)


def _contracts(program: Program) -> list[list[str]]:
    uses = Counter((node.operator.name, _provides(node)) for node in program.nodes.values())
    return [[operator, f"{count:,}", provides] for (operator, provides), count in sorted(uses.items())]


def _provides(node: NodeTrace) -> str:
    return ", ".join(f"{claim} ({evidence})" for claim, evidence in guarantees(node.provision))


def _entry_tests(plan: Runner) -> list[list[str]]:
    sizes = [[name, f"{lo}..{hi}"] for name, (lo, hi) in plan.graph.spec.dims.items()]
    ranges = []
    for name, limits in plan.guards.ranges.items():
        dtype = plan.program.inputs[name].dtype
        if (limits.lo, limits.hi) != (dtype.lowest, dtype.highest):
            ranges.append([name, "{!s}..{!s}".format(*map(dtype.numpy.type, (limits.lo, limits.hi)))])
        elif dtype.is_float and limits.finite:
            ranges.append([name, "finite"])
    return sizes + ranges + [["assumption", text] for text in plan.graph.spec.assume]
