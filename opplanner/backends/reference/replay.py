"""Runs a whole program with its checks, and lists what fails."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opplanner.backends.reference.failures import Failure, failure_of, failure_of_sizes, failure_of_values
from opplanner.backends.reference.interpreter import Adjust, Trace, trace, unadjusted
from opplanner.backends.reference.values import Matmul, canonical
from opplanner.ir import Array, Check, Prim, Program, Role, Var
from opplanner.ir.data_sizes import oversized, testable
from opplanner.support.errors import GuardError


@dataclass(frozen=True)
class Replay:
    outputs: dict[str, Array] | None  # None where the run ended early, or the sizes do not fit
    failures: list[Failure]  # operators' requirements, assumptions, hazards, a fault, then claims
    values: Mapping[Var, Array] = field(default_factory=dict)  # of those in `also` that were reached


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
) -> Replay:
    """By default all hazards taint and all checks are tested. The inputs' ranges are the caller's to test."""
    if program.data_sizes.keys() - sizes.keys():
        checks = list(program.checks if checks is None else checks)
        found = measured(
            program, inputs, sizes, watch=watch, checks=checks, matmul=matmul, memo=memo, adjust=adjust
        )
        if isinstance(found, Replay):
            return found
        sizes = found
    failures = size_failures(program, sizes)
    if any(isinstance(failure.about, Check) and failure.about.essential for failure in failures):
        return Replay(None, failures)
    tested = [
        check for check in (program.checks if checks is None else checks) if check.role is not Role.FACT
    ]
    sinks = program.sinks() if watch is None or watch else []
    roots = [*program.outputs.values(), *sinks, *_vars_of(tested), *also]
    outcome = trace(roots, inputs, sizes, watch=watch, matmul=matmul, memo=memo, adjust=adjust)
    broken = _broken(tested, outcome)
    if outcome.fault or outcome.stops:
        broken[Role.ASSUMPTION] = assumption_failures(tested, inputs, sizes, matmul)
    failures += [*broken[Role.REQUIREMENT], *broken[Role.ASSUMPTION]]
    failures += map(failure_of, outcome.hazards_reaching(sinks))
    if outcome.fault:
        bad = zip(outcome.fault.var.operands, outcome.fault.operands, strict=True)
        var = next(var for var, value in reversed(list(bad)) if value is outcome.fault.result)
        was_tainted = outcome.tainted(var).flat[outcome.fault.element]
        return Replay(
            None, failures if was_tainted else [*failures, failure_of(outcome.fault)], outcome.values
        )
    if outcome.stops:
        return Replay(None, failures, outcome.values)
    outputs = {name: canonical(outcome.values[var]) for name, var in program.outputs.items()}
    return Replay(outputs, failures + broken[Role.CLAIM], outcome.values)


def measured(
    program: Program,
    inputs: Mapping[str, Array],
    sizes: Mapping[str, int],
    *,
    checks: Sequence[Check] | None = None,
    admit: Callable[[Mapping[str, int]], bool] = lambda _: True,
    **options: Any,
) -> dict[str, int] | Replay:
    """`sizes` with those from data, or else the replay that failed on the way to one or was not admitted."""
    sizes = dict(sizes)
    for name, var in program.data_sizes.items():
        before = tuple(x for x in program.vars if x.index <= var.index)
        part = replace(program, vars=before, outputs={name: var}, escapes=(), data_sizes={})
        reached = [
            x for x in program.checks if isinstance(x.condition, Var) and x.condition.index <= var.index
        ]
        tested = reached if checks is None else [check for check in reached if check in checks]
        part = replace(part, checks=(*testable(program, sizes), *reached))
        outcome = replay(part, inputs, sizes, checks=tested, **options)
        on_sizes = len(size_failures(part, sizes))
        if outcome.outputs is None or outcome.failures[on_sizes:]:
            return Replay(None, outcome.failures)
        sizes[name] = int(outcome.outputs[name])
        if (count := oversized(program, sizes)) is not None:
            message = (
                f"A tensor would have {count} elements with {name} = {sizes[name]}, which is 2**48 or more."
            )
            raise GuardError("shape-overflow", message, "Pass smaller inputs.", var.node)
        if not admit(sizes):
            return Replay(None, [])
    return sizes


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
