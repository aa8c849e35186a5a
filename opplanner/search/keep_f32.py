"""Chooses few nodes which, left in f32, let a half-precision graph be proved."""

from collections import deque
from collections.abc import Callable, Collection, Hashable

from opplanner.claims.spec import Spec
from opplanner.graph.dataflow import Dataflow
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import NodeTrace, Prim
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for

_BUDGET = 200_000  # primitives analysed
_FEWEST_TRIES, _MOST_TRIES = 30, 400


def nodes_to_keep(graph: NodeGraph, spec: Spec, assessment: Assessment) -> list[str] | None:
    """With those that `spec` keeps already; None where not even f32 is proved.

    It starts with all nodes kept and releases them in ever smaller groups, so the set is enough whenever
    the budget ends. Matrix products go first, since they are the work.
    """

    program, spent = assessment.program, 0

    def proves(kept: Collection[str]) -> bool:
        nonlocal spent
        keeping = spec.model_copy(update={"keep_f32": tuple(kept)})
        trial = Assessment(program_for(graph, keeping), spec.waive)
        is_settled = trial.is_settled
        spent += len(program.vars) + trial.ranges.subdivision_cost
        return is_settled

    kept = {*program.nodes, *spec.keep_f32}
    if not proves(kept):
        return None
    products = {var.node for var in program.vars if var.prim is Prim.MATMUL}
    free = [name for name in program.nodes if name not in spec.keep_f32]
    splitters = _splitters(assessment.dataflow)
    queue = deque(_grouped(sorted(free, key=lambda name: name not in products), splitters[0]))
    for tries in range(_MOST_TRIES):
        if not queue or (spent > _BUDGET and tries >= _FEWEST_TRIES):
            break
        group = queue.popleft()
        if proves(kept.difference(group)):
            kept.difference_update(group)
        elif len(group) > 1:
            splits = (_grouped(group, key) for key in splitters)
            halves = [group[: len(group) // 2], group[len(group) // 2 :]]
            parts = next((parts for parts in splits if len(parts) > 1), halves)
            (queue.extendleft if group[0] in products else queue.extend)(parts)
    return [name for name in graph.nodes if name in kept]


def _splitters(flow: Dataflow[NodeTrace]) -> list[Callable[[str], Hashable]]:
    """By operator, then by the operators around a node, so that the layers of a model move together."""
    nodes = flow.nodes

    def moves_data(name: str) -> bool:
        return bool(nodes[name].operator.floats == "stored")

    return [
        lambda name: moves_data(name) or nodes[name].operator,
        lambda name: nodes[name].operator,
        lambda name: frozenset(consumer.operator for consumer in flow.consumers(name)),
        lambda name: tuple(producer.operator for producer in flow.operands(name)),
    ]


def _grouped(names: list[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return list(groups.values())
