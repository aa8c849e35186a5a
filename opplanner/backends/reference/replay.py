"""Runs a whole program with its checks, and lists what fails."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from opplanner.backends.reference.failures import Failure, failure_of, failure_of_sizes, failure_of_values
from opplanner.backends.reference.interpreter import Adjust, Trace, trace, unadjusted
from opplanner.backends.reference.values import Matmul, canonical
from opplanner.ir import Array, Check, Prim, Program, Role, Var
from opplanner.ir.data_sizes import entry_assumptions, oversized, testable


@dataclass(frozen=True)
class Replay:
    outputs: dict[str, Array] | None  # None where the run ended early, or the sizes do not fit
    failures: list[Failure]  # operators' requirements, assumptions, hazards, a fault, then claims
    values: Mapping[Var, Array] = field(default_factory=dict)  # of those in `also` that were reached
    sizes: Mapping[str, int] = field(default_factory=dict)  # likewise with those from data


def replay(
    program: Program,
    inputs: Mapping[str, Array],
    sizes: Mapping[str, int],
    *,
    watch: Collection[Var] | None = None,
    checks: Iterable[Check] | None = None,
    also: Iterable[Var] = (),
    matmul: Matmul | None = None,
    memo: dict[Var, Array] | None = None,
    adjust: Adjust = unadjusted,
    admit: Callable[[Mapping[str, int]], bool] = lambda _: True,
) -> Replay:
    """By default all hazards taint and all checks are tested. The inputs' ranges are the caller's to test.

    `admit` is asked whether to go on each time that a size from data becomes known.
    """
    sizes = dict(sizes)

    def fits() -> bool:
        return not any(
            isinstance(x.about, Check) and x.about.essential for x in size_failures(program, sizes)
        )

    def measure(name: str, value: Array) -> bool:
        sizes[name] = int(value)
        return fits() and admit(sizes) and oversized(program, sizes) is None

    if not fits():
        return Replay(None, size_failures(program, sizes))
    gates = {var: partial(measure, name) for name, var in program.data_sizes.items()}
    tested = [
        check for check in (program.checks if checks is None else checks) if check.role is not Role.FACT
    ]
    sinks = program.sinks() if watch is None or watch else []
    roots = [*program.outputs.values(), *sinks, *_vars_of(tested), *also, *gates]
    outcome = trace(roots, inputs, sizes, watch=watch, matmul=matmul, memo=memo, adjust=adjust, gates=gates)
    failures = size_failures(program, sizes)
    broken = _broken(tested, outcome)
    if outcome.fault or outcome.stops:
        on_entry = [check for check in entry_assumptions(program) if check in tested]
        broken[Role.ASSUMPTION] = (
            assumption_failures(on_entry, inputs, sizes, matmul) or broken[Role.ASSUMPTION]
        )
    failures += [*broken[Role.REQUIREMENT], *broken[Role.ASSUMPTION]]
    failures += map(failure_of, outcome.hazards_reaching(sinks))
    if outcome.fault:
        bad = zip(outcome.fault.var.operands, outcome.fault.operands, strict=True)
        var = next(var for var, value in reversed(list(bad)) if value is outcome.fault.result)
        was_tainted = outcome.tainted(var).flat[outcome.fault.element]
        return Replay(
            None, failures if was_tainted else [*failures, failure_of(outcome.fault)], outcome.values, sizes
        )
    if outcome.stops:
        return Replay(None, failures, outcome.values, sizes)
    outputs = {name: canonical(outcome.values[var]) for name, var in program.outputs.items()}
    return Replay(outputs, failures + broken[Role.CLAIM], outcome.values, sizes)


def measured(program: Program, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> dict[str, int]:
    """`sizes`, and those from data that an unchecked run reaches."""
    return dict(replay(program, inputs, sizes, watch=(), checks=()).sizes if program.data_sizes else sizes)


def size_failures(program: Program, sizes: Mapping[str, int]) -> list[Failure]:
    """The checks on sizes that fail, up to the first without which the rest mean nothing."""
    failures = []
    for check in testable(program, sizes):
        if not (isinstance(check.condition, Var) or check.condition.holds(sizes)):
            failures.append(failure_of_sizes(check, sizes))
            if check.essential:
                break
    return failures


def value_failures(
    checks: Sequence[Check],
    inputs: Mapping[str, Array],
    sizes: Mapping[str, int],
    matmul: Matmul | None = None,
) -> list[Failure]:
    """Tests `checks` on tensors, computing no more than they need."""
    broken = _broken(checks, trace(_vars_of(checks), inputs, sizes, watch=(), matmul=matmul))
    return [failure for failures in broken.values() for failure in failures]


def assumption_failures(
    checks: Iterable[Check],
    inputs: Mapping[str, Array],
    sizes: Mapping[str, int],
    matmul: Matmul | None = None,
) -> list[Failure]:
    """The assumptions on tensors that fail. Where a fault stops one, the sides of its `and` are tried."""
    failures = []
    for check in checks:
        pending = [check] if check.role is Role.ASSUMPTION else []
        while pending and isinstance(condition := (part := pending.pop()).condition, Var):
            outcome = trace(_vars_of([part]), inputs, sizes, watch=(), matmul=matmul)
            if broken := _broken([part], outcome)[Role.ASSUMPTION]:
                failures.append(replace(broken[0], about=check))
                break
            if outcome.fault and condition.prim in (Prim.AND, Prim.BROADCAST):
                pending += [replace(check, condition=x, subject=None) for x in condition.operands]
    return failures


def evaluate(
    roots: Sequence[Var],
    inputs: Mapping[str, Array],
    sizes: Mapping[str, int],
    matmul: Matmul | None = None,
    *,
    checked: bool = False,
) -> list[Array]:
    """The values of `roots`. A fault raises its `GuardError`, and so does taint on them where `checked`."""
    outcome = trace(roots, inputs, sizes, watch=None if checked else (), matmul=matmul)
    for event in [outcome.fault] if outcome.fault else outcome.hazards_reaching([*outcome.stops, *roots]):
        raise failure_of(event).error()
    return [outcome.values[var] for var in roots]


def _vars_of(checks: Iterable[Check]) -> list[Var]:
    return [var for check in checks for var in (check.condition, check.subject) if isinstance(var, Var)]


def _broken(checks: Iterable[Check], outcome: Trace) -> dict[Role, list[Failure]]:
    """A tainted condition is reported as its hazard, unless it is an assumption, which is no sink."""
    broken: dict[Role, list[Failure]] = {role: [] for role in Role}
    for check in checks:
        if isinstance(check.condition, Var) and check.condition in outcome.values:
            holds = outcome.values[check.condition]
            if check.role is not Role.ASSUMPTION:
                holds = holds | outcome.tainted(check.condition)
            if not holds.all():
                subject = outcome.values.get(check.subject) if check.subject else None
                broken[check.role].append(failure_of_values(check, holds, subject))
    return broken
