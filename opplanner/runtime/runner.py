"""A graph that is ready to run: what can be proved is, and the rest is guarded."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from opplanner.backends.reference.failures import failure_of_sizes
from opplanner.claims.spec import Spec
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, Program, Role, Var
from opplanner.ir.data_sizes import testable
from opplanner.planner.composition import composition
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for
from opplanner.planner.verdicts import Obligation
from opplanner.runtime.buffers import BufferedRuns, Buffers
from opplanner.runtime.execution import Execution, Options, Run
from opplanner.runtime.inputs import bound_sizes, plain, sizes_outside, typed_inputs
from opplanner.runtime.interpreting import ieee_mode
from opplanner.runtime.specialising import Specialiser
from opplanner.schedule.guards import Guards
from opplanner.support.errors import GuardError
from opplanner.support.garbage import seldom_collected

_KEPT_SHAPES = 256


class Runner:
    """What a `Plan` holds. It keeps `graph`, may be run from several threads at once, and pickles."""

    def __init__(self, graph: NodeGraph, options: Options) -> None:
        graph.require_whole()
        spec = graph.spec.model_copy(update={"runtime": None})  # a plan runs in our own arithmetic
        self.graph, self.options = graph, options
        self._dtypes = {name: source.dtype.numpy for name, source in graph.inputs.items()}
        self._runs: dict[tuple[tuple[int, ...], ...], Run] = {}
        with ieee_mode(), seldom_collected():
            program = program_for(graph, spec, is_checked=options.checked)
            self._execution = Execution(Assessment(program, spec.waive), options)
            self._buffered = BufferedRuns(graph, self._execution)
            self._specialiser = Specialiser(graph, _left_to_runs(spec, self.assessment), options)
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
    def assessment(self) -> Assessment:
        return self._execution.assessment

    @property
    def obligations(self) -> tuple[Obligation, ...]:
        with ieee_mode():
            return self.assessment.obligations

    def composition(self) -> "nx.DiGraph[str]":
        with ieee_mode():
            return composition(self.graph, self.assessment)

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

    def run_into(self, inputs: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Array]:
        """As `run`, but each output that `out` names is the leading corner of that buffer."""
        buffers, typed = Buffers(self.graph, out), typed_inputs(self.graph, inputs)
        sizes = bound_sizes(self.graph, typed)
        is_direct = self._execution.writes_in_place and not self._outside(sizes)
        outputs = self._buffered.run(typed, sizes, buffers) if is_direct else None
        return buffers.filled(self.run(inputs)) if outputs is None else outputs

    def sizes_of(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        """The value that each named size has in `inputs`."""
        return bound_sizes(self.graph, typed_inputs(self.graph, inputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.graph, self.options)

    def _outside(self, sizes: Mapping[str, int]) -> GuardError | None:
        outside = sizes_outside(self.program, sizes)
        for check in testable(self.program, sizes):
            is_assumed = check.role is Role.ASSUMPTION
            if (
                not outside
                and is_assumed
                and not (isinstance(check.condition, Var) or check.condition.holds(sizes))
            ):
                outside = failure_of_sizes(check, sizes).error()
        return outside

    def _bind(self, sizes: Mapping[str, int]) -> Run:
        if (outside := self._outside(sizes)) or self.program.deferred:
            return partial(_run_specialised, self._specialiser, self._execution, sizes, outside)
        return self._execution.bind(sizes)


def _left_to_runs(spec: Spec, assessment: Assessment) -> Spec:
    """Without the waived claims that no guard can test, which a run would meet under another id."""
    waived = {
        claim.text
        for claim, obligation in assessment.deferred_claims()
        if claim.kind != "value" and obligation.status == "waived"
    }
    return spec.model_copy(update={"require": tuple(text for text in spec.require if text not in waived)})


def _run_specialised(
    specialiser: Specialiser,
    general: Execution,
    sizes: Mapping[str, int],
    outside: GuardError | None,
    arrays: Sequence[Array],
) -> dict[str, Array]:
    inputs = dict(zip(general.program.inputs, arrays, strict=True))
    checked = general.options.checked
    with ieee_mode():
        # A value outside the domain must not get to decide a shape.
        if checked and general.program.deferred and (bad := general.outside_error(inputs, sizes)):
            raise bad
        execution = specialiser.execution(inputs, sizes)
        if checked and outside:
            raise execution.own_error(inputs, sizes) or outside.with_traceback(None)
        run = execution.bind(sizes)
    return run(arrays)


def runner_for(graph: NodeGraph, **options: Any) -> Runner:
    return Runner(graph, Options.parse(options, "bad-usage"))
