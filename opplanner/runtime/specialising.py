"""Plans a graph again for one run, where shapes depend on values or the sizes leave the declared domain."""

import hashlib
from collections import deque
from collections.abc import Iterable, Mapping

from opplanner.backends import reference
from opplanner.claims.properties import property_claim
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import parse
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, Prim, Var
from opplanner.ir.program import needed_for
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for
from opplanner.runtime.execution import Execution, Options
from opplanner.runtime.interpreting import ieee_mode
from opplanner.support.errors import Error, GuardError

_KEPT = 16


class Specialiser:
    def __init__(self, graph: NodeGraph, spec: Spec, options: Options) -> None:
        self._graph, self._options = graph, options
        unguardable = tuple(text for text in spec.require if property_claim(parse(text)))
        self._spec = (
            spec if options.checked else spec.model_copy(update={"assume": (), "require": unguardable})
        )
        self._kept: deque[tuple[Mapping[str, int], dict[str, bytes], Execution]] = deque(maxlen=_KEPT)

    def execution(self, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> Execution:
        for kept_sizes, digests, execution in self._kept.copy():
            if kept_sizes == sizes and digests == _digests(inputs, digests):
                return execution
        assessment, consulted = self.assess(inputs, sizes)
        execution = Execution(assessment, self._options)
        self._kept.append((sizes, _digests(inputs, consulted), execution))
        return execution

    def assess(self, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> tuple[Assessment, set[str]]:
        """The program for these inputs, and the names of those whose values shaped it."""
        consulted: set[str] = set()
        options = self._options

        def value_of(var: Var) -> Array:
            consulted.update(source.name for source in needed_for([var]) if source.prim is Prim.INPUT)
            return reference.evaluate([var], inputs, sizes, options.matmul, checked=options.checked)[0]

        try:
            with ieee_mode():
                program = program_for(self._graph, self._spec, value_of, sizes)
        except Error as error:
            raise GuardError(error.code, error.message, error.fix, error.node, error.place) from None
        for node, purpose in program.deferred.items():
            raise Error("run-time-shape", f"Not even a run can tell {purpose}.", "Make it a constant.", node)
        return Assessment(program, self._spec.waive), consulted


def _digests(inputs: Mapping[str, Array], names: Iterable[str]) -> dict[str, bytes]:
    return {name: hashlib.sha256(inputs[name].tobytes()).digest() for name in names}
