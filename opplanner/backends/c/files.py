"""From a program and its guards to the text of a header and a source file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from opplanner.backends import reference
from opplanner.backends.c.constants import Constants, WeightFile
from opplanner.backends.c.diagnosis import Errors, first_error, is_limited, range_text
from opplanner.backends.c.routine import ALIGNMENT, SUPPORTED, Routine, Unit, declared, unsupported
from opplanner.backends.c.sizes import Sizes
from opplanner.backends.c.syntax import commented, identifier, identifiers, names_in, wrapped
from opplanner.backends.c.templates import Library, template
from opplanner.backends.reference.values import Matmul
from opplanner.ir import DType, Program, Range, Role, Var
from opplanner.numerics import ARITHMETIC_VERSION
from opplanner.schedule import Guards, Schedule, schedule_of
from opplanner.shapes import MAX_ELEMENTS, Bounds, Size, Sym, show_shape
from opplanner.shapes.size import Monomial, from_terms, symbols_of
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
    size_tests = _size_tests(unit, program, errors)

    domain, compute = _schedules(program, guards)
    error = first_error(program, guards, open_faults, errors)
    diagnosis = schedule_of(replace(program, outputs={"error": error}), Guards())
    routines = [
        Routine(unit, "leaves_domain", domain, given),
        Routine(unit, "compute", compute, given | dict(zip(compute.outputs, outputs.values(), strict=True))),
        Routine(unit, "diagnose", diagnosis, given | {diagnosis.outputs[0]: "error"}, is_cold=True),
    ]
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
    tensors = [declared(var, text) for var, text in given.items()]
    tensors += [declared(var, text) for var, text in zip(compute.outputs, outputs.values(), strict=True)]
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
        functions=[*definitions.values(), workspace, *size_tests.definitions],
        calls=calls | size_tests.calls,
        counts=counts,
        sizes=unit.sizes.parameters.values(),
        unused=[text for text in (*inputs.values(), *outputs.values(), "workspace") if text not in used],
        is_always_flagged=_constants_go_wrong(guards, matmul),
        errors=errors,
    )
    header = template("header").render(fields, graph=graph_name, lines=described)
    return Export(name, header, source, weights if weights.offsets else None, sizes)


def _schedules(program: Program, guards: Guards) -> tuple[Schedule, Schedule]:
    """The tests of the domain, which come before anything is written, and then the rest."""
    assumed = tuple(check for check in guards.checks if check.role is Role.ASSUMPTION)
    domain = schedule_of(
        replace(program, outputs={}, checks=()), Guards(checks=assumed, ranges=guards.ranges)
    )
    # The rest still profits from knowing which inputs are finite.
    widest = {
        name: Range(program.inputs[name].dtype.lowest, program.inputs[name].dtype.highest, limits.finite)
        for name, limits in guards.ranges.items()
    }
    others = tuple(check for check in guards.checks if check.role is not Role.ASSUMPTION)
    return domain, schedule_of(program, replace(guards, checks=others, ranges=widest))


def _constants_go_wrong(guards: Guards, matmul: Matmul | None) -> bool:
    """Then no kernel sees the hazard, and each run must find out whether it counts."""
    constant = [var for var in guards.hazards if var.is_constant]
    return bool(reference.trace(constant, {}, {}, watch=guards.hazards, matmul=matmul).taints)


@dataclass(frozen=True)
class _SizeTests:
    definitions: list[str]
    calls: dict[str, str]


def _size_tests(unit: Unit, program: Program, errors: Errors) -> _SizeTests:
    sizes, anything = unit.sizes, Bounds(dict.fromkeys(unit.sizes.parameters, (0, MAX_ELEMENTS)))
    outside, tests = {}, dict[str, int]()
    for name, text in sizes.parameters.items():
        lo, hi = program.bounds.range_of(name)
        number = errors.add("outside-domain", "", f"The size {name} must be {_size_range(lo, hi)}")
        outside[f"{text} < {lo} || {text} > {hi}"] = number
        tests[f"{text} < 0 || {text} > {MAX_ELEMENTS}"] = number
    possible = [f"if ({test}) return {number};" for test, number in tests.items()]
    tests = {}
    for role in (Role.REQUIREMENT, Role.ASSUMPTION, Role.CLAIM):  # an operator's own reason says more
        tests |= outside if role is Role.ASSUMPTION else {}
        for check in program.checks:
            if (
                check.role is role
                and not isinstance(check.condition, Var)
                and not check.condition.decide(anything)
            ) and (test := f"!({sizes.condition(check.condition)})") not in tests:
                tests[test] = errors.of_check(check)
    unfit = [f"if ({test}) return {number};" for test, number in tests.items()]
    too_large = [
        f"if ({sizes.capped(count)} > {MAX_ELEMENTS}) return 1;" for count in _largest_counts(program)
    ]
    made = {
        name: unit.function(f"static int {name}", {}, [*lines, "return 0;"])
        for name, lines in {"impossible_size": possible, "unfit_size": unfit, "too_large": too_large}.items()
    }
    calls = {name: f"{name}({', '.join(taken)})" for name, (_, taken) in made.items()}
    # An empty tensor still has strides, so a size of 0 counts as 1.
    calls["too_large"] = f"too_large({', '.join(f'{text} + !{text}' for text in made['too_large'][1])})"
    return _SizeTests([text for text, _ in made.values()], calls)


def _largest_counts(program: Program) -> list[Size]:
    """The element counts that could pass the limit, and of those that differ by a factor, the largest."""
    declared_only = Bounds(program.bounds.ranges)
    factors: dict[Monomial, int] = {}
    sums: list[Sym] = []
    for count in program.bounds.element_counts:
        if declared_only.interval(count)[1] <= MAX_ELEMENTS:
            continue
        if len(count.terms) == 1 and count.terms[0][1] > 0:
            ((monomial, factor),) = count.terms
            factors[monomial] = max(factor, factors.get(monomial, 0))
        else:
            sums.append(count)
    return sorted([*sums, *(from_terms([term]) for term in factors.items())], key=str)


def _size_range(lo: int, hi: int) -> str:
    return f"from {lo} to {hi}" if hi < MAX_ELEMENTS else f"at least {lo}"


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
        yield commented(f"  {text}: {name} is {_size_range(*program.bounds.range_of(name))}")
    for name, var in program.inputs.items():
        limits = program.ranges[name]
        yield tensor(
            inputs[name], name, var, *[range_text(limits, var.dtype)] * is_limited(limits, var.dtype)
        )
    yield from (commented(f"  {check.message}") for check in program.checks if check.role is Role.ASSUMPTION)
    yield from ("", "Outputs")
    yield from (tensor(outputs[name], name, var) for name, var in program.outputs.items())
