"""The C functions that refuse sizes, before any arithmetic on them can overflow."""

from dataclasses import dataclass

from opplanner.backends.c.diagnosis import Errors
from opplanner.backends.c.routine import Unit
from opplanner.ir import Program, Role, Var
from opplanner.shapes import MAX_ELEMENTS, Bounds, Size, Sym
from opplanner.shapes.size import Monomial, from_terms


@dataclass(frozen=True)
class SizeTests:
    definitions: list[str]
    calls: dict[str, str]


def size_tests(unit: Unit, program: Program, errors: Errors) -> SizeTests:
    sizes, anything = unit.sizes, Bounds(dict.fromkeys(unit.sizes.parameters, (0, MAX_ELEMENTS)))
    outside, tests = {}, dict[str, int]()
    for name, text in sizes.parameters.items():
        lo, hi = program.bounds.range_of(name)
        number = errors.add("outside-domain", "", f"The size {name} must be {size_range(lo, hi)}")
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
    return SizeTests([text for text, _ in made.values()], calls)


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


def size_range(lo: int, hi: int) -> str:
    return f"from {lo} to {hi}" if hi < MAX_ELEMENTS else f"at least {lo}"
