"""From a program and its guards to the text of a header and a source file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from opplanner.backends.c.constants import Constants, WeightFile
from opplanner.backends.c.control import Script, before_control, computing, diagnosing
from opplanner.backends.c.diagnosis import Errors, first_error, is_limited, range_text
from opplanner.backends.c.routine import ALIGNMENT, SUPPORTED, Routine, Unit, declared, unsupported
from opplanner.backends.c.size_tests import size_range, size_tests
from opplanner.backends.c.sizes import Sizes
from opplanner.backends.c.syntax import commented, identifier, identifiers, names_in, wrapped
from opplanner.backends.c.templates import Library, template
from opplanner.backends.reference.values import Matmul
from opplanner.ir import DType, Program, Range, Role, Var
from opplanner.numerics import ARITHMETIC_VERSION
from opplanner.schedule import Guards, schedule_of
from opplanner.schedule.parts import has_parts
from opplanner.shapes import show_shape
from opplanner.shapes.size import symbols_of
from opplanner.support.errors import Error


@dataclass(frozen=True)
class Export:
    name: str  # of the files, and the prefix of the functions
    header: str
    source: str
    weights: WeightFile | None
    sizes: Sequence[str]


def export_program(
    graph_name: str,
    program: Program,
    sizes: Sequence[str],
    guards: Guards,
    open_faults: Collection[Var],
    notes: Sequence[str] = (),
    matmul: Matmul | None = None,
) -> Export:
    """`sizes` are the named ones, in the order of the parameters. `notes` are lines for the header."""
    for var in program.vars:
        if var.prim not in SUPPORTED:
            raise unsupported(var)
        if unknown := set().union(*map(symbols_of, var.shape)).difference(sizes):
            message = (
                f"The size {min(unknown)} depends on values, and a caller of C code must know it beforehand."
            )
            raise Error("run-time-shape", message, "Make the size a constant, or use a mask.", var.node)
    name = identifier(graph_name)
    name = name if name[:1].isalpha() else f"graph_{name}".rstrip("_")
    library, errors = Library(), Errors()
    unit = Unit(library, Sizes(sizes, library), Constants(matmul), program.bounds)
    inputs, outputs = identifiers("in", program.inputs), identifiers("out", program.outputs)
    given = {program.inputs[key]: text for key, text in inputs.items()}
    on_sizes = size_tests(unit, program, errors)

    routines = _routines(unit, program, guards, open_faults, errors, given, list(outputs.values()))
    constants = dict.fromkeys(constant for routine in routines for constant in routine.constants)
    weights = WeightFile(constants)
    definitions, calls = {}, {}
    for routine in routines:
        definitions[routine.name], passed = routine.definition(weights)
        calls[routine.name] = wrapped(f"{routine.name}(", passed, ")", " " * 8, 100)
    largest = [f"int64_t most = {unit.sizes.text(routines[0].workspace())};"]
    for routine in routines[1:]:
        largest.append(
            f"most = {library.use('max', DType.I64)}(most, {unit.sizes.text(routine.workspace())});"
        )
    workspace, taken = unit.function(
        "static int64_t workspace_bytes", {}, [*largest, f"return most + {ALIGNMENT};"]
    )
    calls["workspace"] = f"workspace_bytes({', '.join(taken)})"

    counts = [f"int64_t {text}" for text in unit.sizes.parameters.values()]
    tensors = [f"const {declared(var, text)}" for var, text in given.items()]
    tensors += [declared(var, outputs[key]) for key, var in program.outputs.items()]
    memory = ["void *workspace", *["const void *weights"] * bool(weights.offsets)]
    fields = {
        "name": name,
        "arithmetic": ARITHMETIC_VERSION,
        "weights": weights if weights.offsets else None,
        "workspace_head": wrapped(f"size_t {name}_workspace(", counts or ["void"], ")"),
        "run_head": wrapped(f"int {name}_run(", [*counts, *tensors, *memory], ")"),
    }
    described = [*_described(program, unit.sizes, inputs, outputs), *map(commented, notes)]
    used = set(names_in(" ".join(calls.values())))
    source = template("source").render(
        fields,
        has_floats=library.has_floats,
        helpers=library.definitions.values(),
        constants=[constant.definition() for constant in constants if constant not in weights.offsets],
        kernels=unit.definitions,
        functions=[*definitions.values(), workspace, *on_sizes.definitions],
        calls=calls | on_sizes.calls,
        counts=counts,
        sizes=unit.sizes.parameters.values(),
        unused=[text for text in (*inputs.values(), *outputs.values(), "workspace") if text not in used],
        errors=errors,
    )
    header = template("header").render(fields, graph=graph_name, lines=described)
    return Export(name, header, source, weights if weights.offsets else None, sizes)


def _routines(
    unit: Unit,
    program: Program,
    guards: Guards,
    open_faults: Collection[Var],
    errors: Errors,
    given: dict[Var, str],
    outputs: list[str],
) -> list[Routine | Script]:
    """The tests of the domain, which come before anything is written; the work; and what names an error."""

    def diagnosis(name: str, program: Program, guards: Guards) -> Routine:
        error, _ = first_error(program, guards, open_faults, errors)
        schedule = schedule_of(replace(program, outputs={"error": error}), Guards())
        return Routine(unit, name, schedule, given, ["error"], is_cold=True)

    entry = Guards(checks=tuple(x for x in guards.checks if x.role is Role.ASSUMPTION), ranges=guards.ranges)
    domain = Routine(
        unit,
        "leaves_domain",
        schedule_of(replace(program, vars=(), outputs={}, checks=(), escapes=()), entry),
        given,
        [],
    )
    # The work still profits from knowing which inputs are finite.
    widest = {
        name: Range(program.inputs[name].dtype.lowest, program.inputs[name].dtype.highest, limits.finite)
        for name, limits in guards.ranges.items()
    }
    rest = replace(guards, checks=tuple(x for x in guards.checks if x not in entry.checks), ranges=widest)
    if has_parts(program):
        return [
            domain,
            computing(unit, program, rest, given, outputs),
            diagnosis("diagnose_domain", before_control(program), entry),
            diagnosing(unit, program, rest, open_faults, errors, given, outputs),
        ]
    compute = Routine(unit, "compute", schedule_of(program, rest), given, outputs, watched=guards.hazards)
    return [domain, compute, diagnosis("diagnose", program, guards)]


def _described(
    program: Program, sizes: Sizes, inputs: dict[str, str], outputs: dict[str, str]
) -> Iterator[str]:
    def tensor(parameter: str, name: str, var: Var, *more: str) -> str:
        scale = [f"scale {program.scales[name]}"] if name in program.scales else []
        return commented(
            f"  {parameter}: " + ", ".join([f"{name} is {var.dtype}{show_shape(var.shape)}", *scale, *more])
        )

    yield "Domain"
    for name, text in sizes.parameters.items():
        yield commented(f"  {text}: {name} is {size_range(*program.bounds.range_of(name))}")
    for name, var in program.inputs.items():
        limits = program.ranges[name]
        yield tensor(
            inputs[name], name, var, *[range_text(limits, var.dtype)] * is_limited(limits, var.dtype)
        )
    yield from (commented(f"  {check.message}") for check in program.checks if check.role is Role.ASSUMPTION)
    yield from ("", "Outputs")
    yield from (tensor(outputs[name], name, var) for name, var in program.outputs.items())
