"""Runs one program on a backend, and turns a raised flag into the error that names its node."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import Field

from opplanner.backends import reference
from opplanner.backends.reference.replay import assumption_failures
from opplanner.backends.reference.values import Matmul
from opplanner.ir import Array, Check, Role, Var
from opplanner.ir.data_sizes import entry_assumptions
from opplanner.ir.program import ACROSS_RUNS, needed_for
from opplanner.planner.obligations import Assessment
from opplanner.planner.verdicts import Obligation
from opplanner.runtime.inputs import refuse_overflowing_shapes, sizes_outside, values_outside
from opplanner.runtime.interpreting import ieee_mode, quick_matmul, require_room
from opplanner.schedule.guards import Guards
from opplanner.schedule.parts import has_parts
from opplanner.support.errors import GuardError
from opplanner.support.validation import Model

if TYPE_CHECKING:
    from opplanner.backends.native import Executable
    from opplanner.backends.native.executable import BoundProgram
    from opplanner.backends.native.linking import Linked
    from opplanner.runtime.skipping import Skipper

Run: TypeAlias = Callable[[Sequence[Array]], dict[str, Array]]
"""Takes plain arrays of one set of shapes, in the order of the graph's inputs."""

MAX_THREADS = 1024
_KEPT_VARIANTS = 4


class Options(Model):
    backend: Literal["native", "reference"] = "native"
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    cpu: str | None = None
    checked: bool = True

    @property
    def matmul(self) -> Matmul | None:
        """What the interpreter multiplies with. The reference backend never loads the native one for it."""
        return quick_matmul if self.backend == "native" else None


class Execution:
    def __init__(self, assessment: Assessment, options: Options) -> None:
        self.assessment, self.program, self.options = assessment, assessment.program, options
        self._growing: dict[frozenset[Var], Executable] = {}
        if self.program.properties:
            _refuse(assessment.unguardable())
        # A run plans for its own sizes alone, so it never sees another batch or input.
        _refuse(
            obligation
            for claim, obligation in assessment.deferred_claims()
            if claim.kind in ACROSS_RUNS and obligation.status == "unknown"
        )

    @cached_property
    def guards(self) -> Guards:
        return self.assessment.guards() if self.options.checked else Guards()

    @cached_property
    def executable(self) -> "Executable | Linked":
        from opplanner.backends.native.compiler import compile_parts, compile_program

        compiled = compile_parts if has_parts(self.program) else compile_program
        return compiled(self.program, self.guards, self.options.threads or _cores(), self.options.cpu)

    @cached_property
    def _native(self) -> "Executable | Linked | Skipper":
        from opplanner.backends.native import Executable
        from opplanner.runtime.skipping import Skipper

        if self.options.checked and isinstance(self.executable, Executable):
            return Skipper(self.assessment, self.guards, self.executable, self.options.cpu)
        return self.executable

    @cached_property
    def writes_in_place(self) -> bool:
        """Whether `bind_in_place` can be used."""
        return self.options.backend == "native" and not self.program.deferred and not has_parts(self.program)

    def bind_in_place(self, sizes: Mapping[str, int], grown: frozenset[Var]) -> "BoundProgram | None":
        """Each output in `grown` shares a buffer with the input that it extends.

        None where a run may skip padding, which gains more than a copy of its outputs costs.
        """
        from opplanner.backends.native.compiler import compile_program
        from opplanner.backends.native.executable import BoundProgram

        if not grown:
            return bound if isinstance(bound := self._native.bind(sizes), BoundProgram) else None
        if (executable := self._growing.get(grown)) is None:
            threads = self.options.threads or _cores()
            executable = compile_program(self.program, self.guards, threads, self.options.cpu, grown)
            self._growing = dict([*self._growing.items(), (grown, executable)][-_KEPT_VARIANTS:])
        return executable.bind(sizes)

    def bind(self, sizes: Mapping[str, int]) -> Run:
        """`sizes` must lie in the program's bounds."""
        program = self.program
        self.admit(sizes)
        if self.options.backend == "reference":
            if not program.data_sizes:
                require_room(program, sizes)
            return lambda arrays: self.replayed(arrays, sizes)
        launch, names = self._native.bind(sizes), list(program.outputs)

        def run(arrays: Sequence[Array]) -> dict[str, Array]:
            outputs, flagged = launch(arrays)
            return self.replayed(arrays, sizes) if flagged else dict(zip(names, outputs, strict=True))

        return run

    def own_error(self, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> GuardError | None:
        """An operator's own reason to refuse inputs that lie outside the domain: it says more."""
        failures = reference.size_failures(self.program, sizes)
        if not failures and not self.program.data_sizes:
            checks = [
                c for c in self.program.checks if c.role is Role.REQUIREMENT and isinstance(c.condition, Var)
            ]
            failures = reference.value_failures(checks, inputs, sizes, self.options.matmul)
        own = (f for f in failures if isinstance(f.about, Check) and f.about.role is Role.REQUIREMENT)
        return next(map(self._error, own), None)

    def outside_error(self, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> GuardError | None:
        """For values that leave their ranges or break an assumption."""
        if (outside := values_outside(self.program, inputs)) or reference.size_failures(self.program, sizes):
            return outside
        failures = assumption_failures(entry_assumptions(self.program), inputs, sizes, self.options.matmul)
        return (self.own_error(inputs, sizes) or self._error(failures[0])) if failures else None

    def admit(self, sizes: Mapping[str, int]) -> None:
        for failure in reference.size_failures(self.program, sizes):
            if self.options.checked or (isinstance(failure.about, Check) and failure.about.essential):
                raise self._error(failure)
        refuse_overflowing_shapes(self.program, sizes)

    def _blamed(self, failure: reference.Failure) -> reference.Failure:
        """What was proved impossible shows that an assumption is broken, where it kept one from its test."""
        var = failure.about
        if isinstance(var, Var) and not any(f.about is var for f in self.assessment.open_findings):
            for check in self.program.checks:
                condition = check.condition
                if (
                    check.role is Role.ASSUMPTION
                    and isinstance(condition, Var)
                    and var in needed_for([condition])
                ):
                    message = f"{check.message}, but cannot be met. At {failure.node}: {failure.message}"
                    return reference.Failure(check.code, check.node, check, message, check.fix)
        return failure

    def _error(self, failure: reference.Failure) -> GuardError:
        error = failure.error()
        error.place = self.assessment.place_of(failure.node)
        return error

    def _has_room(self, sizes: Mapping[str, int]) -> bool:
        """For the sizes from data so far. Raises the reason where it has none."""
        program = self.program
        refuse_overflowing_shapes(program, sizes)
        if outside := sizes_outside(program, sizes):
            raise outside
        require_room(
            program, {**{name: program.bounds.range_of(name)[0] for name in program.data_sizes}, **sizes}
        )
        return True

    def replayed(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> dict[str, Array]:
        inputs = dict(zip(self.program.inputs, arrays, strict=True))
        with ieee_mode():
            if self.options.checked and (outside := values_outside(self.program, inputs)):
                raise self.own_error(inputs, sizes) or outside
            tests: dict[str, Any] = {} if self.options.checked else {"watch": (), "checks": ()}
            if tests and not self.program.data_sizes:
                outputs = self.program.outputs
                values = reference.evaluate(list(outputs.values()), inputs, sizes, self.options.matmul)
                return dict(zip(outputs, map(reference.canonical, values), strict=True))
            replay = reference.replay(
                self.program, inputs, sizes, matmul=self.options.matmul, admit=self._has_room, **tests
            )
        if tests:  # only what ended the run counts
            if replay.outputs is None:
                raise self._error(replay.failures[-1])
            return replay.outputs
        for failure in replay.failures:
            raise self._error(self._blamed(failure) if replay.outputs is None else failure)
        assert replay.outputs is not None
        return replay.outputs


def _refuse(claims: Iterable[Obligation]) -> None:
    for lost in claims:
        message = f"{lost.message} No guard can test this claim."
        raise GuardError(lost.kind, message, lost.fix or "", lost.node, lost.place)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
