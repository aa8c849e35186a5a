"""Chooses few nodes which, left in f32, let a half-precision graph be proved."""

from collections.abc import Collection, Hashable, Iterator

from opplanner.claims.spec import Spec
from opplanner.ir import Prim, Program
from opplanner.ops.graph import Graph
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for

_GROWING_ROUNDS = 24
_SMALL_BUDGET, _WHOLE_ANALYSES = 60_000, 12  # for pruning, in primitives analysed


def nodes_to_keep(graph: Graph, spec: Spec, assessment: Assessment) -> list[str] | None:
    """With those that `spec` keeps already; None where not even f32 is proved."""
    program, given = assessment.program, set(spec.keep_f32)

    def assess(kept: Collection[str]) -> Assessment:
        return Assessment(program_for(graph, spec.model_copy(update={"keep_f32": tuple(kept)})), spec.waive)

    if not assess(graph.nodes).is_settled:
        return None
    layout = _Layout(program)
    kept, groups = set(given), []
    for _ in range(_GROWING_ROUNDS):
        suspects = [
            obligation.node for obligation in assessment.obligations if obligation.status == "unknown"
        ]
        if not suspects:
            break
        groups.append(layout.next_group(suspects, kept))
        kept |= groups[-1]
        assessment = assess(kept)
    if not assessment.is_settled:
        groups += layout.groups(program.nodes.keys() - kept)
        kept |= program.nodes.keys()

    # What was added early may not have been needed. Products go first, since they are the work.
    tries = max(_SMALL_BUDGET // len(program.vars), _WHOLE_ANALYSES)
    groups.sort(key=lambda group: (not group & layout.products, -len(group)))
    singles = ({name} for name in program.nodes if name not in given and {name} not in groups)
    for group in (*groups, *singles):
        if tries and group <= kept:
            tries -= 1
            kept -= group if assess(kept - group).is_settled else set()
    return [name for name in graph.nodes if name in kept]


class _Layout:
    """Tells which nodes play the same part, as in each layer of a model, so that they move together."""

    def __init__(self, program: Program) -> None:
        self._nodes = program.nodes
        makers = {value: node.name for node in program.nodes.values() for value in node.outputs if value}
        self._reads = {
            name: [makers[x] for x in node.inputs if x in makers] for name, node in self._nodes.items()
        }
        self._readers: dict[str, list[str]] = {name: [] for name in self._nodes}
        for name, sources in self._reads.items():
            for source in sources:
                self._readers[source].append(name)
        self.products = {var.node for var in program.vars if var.prim is Prim.MATMUL}

    def next_group(self, suspects: list[str], kept: set[str]) -> set[str]:
        """The first suspect, or else the nearest node before it that is not yet kept; likewise for its peers."""
        known = [name for name in suspects if name in self._nodes]
        choices = (
            next(self._unkept_from(name, kept), None)
            for name in known
            if self._part(name) == self._part(known[0])
        )
        return {name for name in choices if name} or set(self._nodes) - kept

    def groups(self, names: Collection[str]) -> list[set[str]]:
        by_operator: dict[Hashable, set[str]] = {}
        for name in filter(names.__contains__, self._nodes):
            by_operator.setdefault(self._nodes[name].operator, set()).add(name)
        return list(by_operator.values())

    def _part(self, name: str) -> Hashable:
        around = (self._reads[name], self._readers[name])
        return self._nodes[name].operator, *(
            frozenset(self._nodes[n].operator for n in names) for names in around
        )

    def _unkept_from(self, name: str, kept: set[str]) -> Iterator[str]:
        queue, seen = [name], {name}
        for current in queue:
            if current not in kept:
                yield current
            fresh = [source for source in self._reads[current] if source not in seen]
            queue += fresh
            seen.update(fresh)
