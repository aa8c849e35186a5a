"""A graph that is ready to run: what can be proved is, and the rest is guarded."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opplanner.claims.spec import Spec
from opplanner.errors import GuardError
from opplanner.ir import Array, Program, Role, Var
from opplanner.ops.graph import Graph
from opplanner.planner.execution import Execution, Options, Run
from opplanner.planner.inputs import bound_sizes, plain, sizes_outside, typed_inputs, values_outside
from opplanner.planner.interpreting import ieee_mode
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for, spec_for
from opplanner.planner.specialising import Specialiser
from opplanner.planner.verdicts import Obligation
from opplanner.reference.failures import failure_of_sizes
from opplanner.schedule.guards import Guards

_KEPT_SHAPES = 256


class Plan:
    """Made by `plan`. It may be run from several threads at once, and it pickles."""

    def __init__(self, graph: Graph, spec: Spec, options: Options) -> None:
        self.graph, self.spec, self.options = graph._copy(), spec, options
        self._specialiser = Specialiser(self.graph, spec, options)
        self._dtypes = {name: source.dtype.numpy for name, source in graph.inputs.items()}
        self._runs: dict[tuple[tuple[int, ...], ...], Run] = {}
        with ieee_mode():
            self._execution = Execution(Assessment(program_for(graph, spec), spec.waive), options)
            if options.backend == "native" and not self.program.deferred:
                _ = self._execution.executable

    @property
    def program(self) -> Program:
        return self._execution.program

    @property
    def guards(self) -> Guards:
        with ieee_mode():
            return self._execution.guards

    @property
    def obligations(self) -> tuple[Obligation, ...]:
        """Each is proved, waived or unknown: only `check` searches for witnesses."""
        with ieee_mode():
            return self._execution.assessment.obligations

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name. They belong to the caller."""
        if type(inputs) is dict and len(inputs) == len(self._dtypes):
            arrays = []
            for name, dtype in self._dtypes.items():
                x = inputs.get(name)
                if (
                    type(x) is not np.ndarray
                    or x.dtype != dtype
                    or not (x.flags.c_contiguous and x.flags.aligned)
                ):
                    break
                arrays.append(x)
            else:
                if run := self._runs.get(tuple([x.shape for x in arrays])):
                    return run(arrays)
        typed = typed_inputs(self.graph, inputs)
        shapes = tuple(x.shape for x in typed.values())
        run = self._runs.get(shapes) or self._bind(bound_sizes(self.graph, typed))
        if len(self._runs) >= _KEPT_SHAPES:
            self._runs = {}
        self._runs[shapes] = run
        with ieee_mode():
            arrays = list(plain(typed, self.graph).values())
        return run(arrays)

    def sizes_of(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        """The value that each named size has in `inputs`."""
        return bound_sizes(self.graph, typed_inputs(self.graph, inputs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, weights, domain, claims and waivers to one file, which `load` opens."""
        from opplanner.formats.plan_file import save_plan

        save_plan(self.graph, self.spec, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.graph, self.spec, self.options)

    def __repr__(self) -> str:
        return f"<Plan of {self.graph.name!r} on the {self.options.backend} backend>"

    def _bind(self, sizes: Mapping[str, int]) -> Run:
        outside = sizes_outside(self.program, sizes)
        for check in self.program.checks:
            if check.role is Role.ASSUMPTION and not isinstance(check.condition, Var):
                outside = outside or (
                    None if check.condition.holds(sizes) else failure_of_sizes(check, sizes).error()
                )
        if outside or self.program.deferred:
            return partial(_run_specialised, self._specialiser, self._execution, sizes, outside)
        return self._execution.bind(sizes)


def _run_specialised(
    specialiser: Specialiser,
    general: Execution,
    sizes: Mapping[str, int],
    outside: GuardError | None,
    arrays: Sequence[Array],
) -> dict[str, Array]:
    inputs = dict(zip(general.program.inputs, arrays, strict=True))
    checked = general.options.checked
    # A value outside its range must not get to decide a shape.
    if checked and general.program.deferred and (bad := values_outside(general.program, inputs)):
        raise bad
    execution = specialiser.execution(inputs, sizes)
    with ieee_mode():
        if checked and outside:
            raise execution.own_error(inputs, sizes) or outside.with_traceback(None)
        run = execution.bind(sizes)
    return run(arrays)


def plan(
    graph: Graph,
    *,
    dims: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Any] | None = None,
    assume: Sequence[str] | None = None,
    require: Sequence[str] | None = None,
    waive: Mapping[str, str] | None = None,
    precision: str | None = None,
    keep_f32: Sequence[str] | None = None,
    backend: str = "native",
    threads: int | None = None,
    cpu: str | None = None,
    checked: bool = True,
) -> Plan:
    """Prove what can be proved of `graph` in the domain, guard the rest, and compile it.

    The keys up to `keep_f32` are those of a spec file, and add to the graph's own. `threads` defaults to
    every core, and `cpu` to this machine's. With `checked=False`, results are plain IEEE and integers wrap.
    """
    spec = spec_for(
        graph,
        dims=dims,
        ranges=ranges,
        assume=assume,
        require=require,
        waive=waive,
        precision=precision,
        keep_f32=keep_f32,
    )
    options = {"backend": backend, "threads": threads, "cpu": cpu, "checked": checked}
    return Plan(graph, spec, Options.parse(options, "bad-usage"))
