"""Looks for rewrites that clear open hazards. Each is tried, and kept only if the result proves more."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import networkx as nx

from opplanner import ops
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Node
from opplanner.ir import DType, Hazard
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import constant_value, program_for
from opplanner.planner.verdicts import Obligation
from opplanner.search.ordinary_results import keeps_ordinary_results
from opplanner.support.errors import Error
from opplanner.transforms.fixes.equal import EQUAL
from opplanner.transforms.fixes.formulas import Edit, formula
from opplanner.transforms.fixes.repairs import DIVISORS, MENDABLE, ZERO_LOG_ZERO, Ladder, repairs
from opplanner.transforms.fixes.widening import WIDER, can_widen, widening
from opplanner.transforms.match import Facts, Match
from opplanner.transforms.rewriting import Change, Rewrite, rewrite

_OVERFLOWS = frozenset({Hazard.FLOAT_OVERFLOW, Hazard.INTEGER_OVERFLOW, Hazard.CAST_OUT_OF_RANGE})
_DOWNSTREAM, _UPSTREAM = 6, 4  # how many nodes from a hazard a pattern may end
_FOLLOW_UPS = 2  # how often the nodes that a rewrite adds may be mended in turn
_GROWTHS = 12
_MANY = 4  # so many hazards that look alike, as in the layers of a model, are tried together first
_TRIAL_COST = 30  # in primitives, on top of those of the program


@dataclass(frozen=True, eq=False)
class Version:
    """A graph, and what is proved of it."""

    graph: NodeGraph
    assessment: Assessment

    @classmethod
    def of(cls, graph: NodeGraph) -> "Version":
        return cls(graph, Assessment(program_for(graph, graph.spec), graph.spec.waive))

    @cached_property
    def open(self) -> list[Obligation]:
        return [o for o in self.assessment.obligations if o.status == "unknown"]

    @cached_property
    def hazards(self) -> dict[str, list[Obligation]]:
        """The open ones by node, in order. A step of a gradient counts for the node that it is about."""
        found = defaultdict(list)
        for obligation in self.open:
            name = obligation.node
            name = name if name in self.graph.nodes else name.partition("/")[2]
            if obligation.kind in MENDABLE and name in self.graph.nodes:
                found[name].append(obligation)
        return {name: found[name] for name in self.graph.dataflow.order if name in found}

    @property
    def facts(self) -> Facts:
        return Facts(self.assessment.program, self.assessment.ranges, self.hazards)

    def kinds(self, node: str) -> set[str]:
        return {obligation.kind for obligation in self.hazards.get(node, ())}

    def dtype(self, value: str) -> DType | None:
        var = self.assessment.program.values.get(value)
        return var.dtype if var else None


@dataclass(frozen=True)
class Step:
    """One rewrite, at one or more nodes."""

    before: Version
    after: Version
    targets: Sequence[str]  # the nodes whose hazards it is for
    changes: Sequence[Change]
    differs: str | None = None  # see `Repair`; None where it is equal in real arithmetic

    def edit(self, change: Change) -> Edit:
        node = change.node
        before, after = formula(change.before, self.before.graph), formula(change.after, self.after.graph)
        differs = self.differs and self.differs.format(*node.inputs)
        return Edit(change.rewrite, node.name, node.place, before, after, differs)

    @property
    def left_open(self) -> list[str]:
        """Of the targets and of the nodes that it has added."""
        added = {node.name for change in self.changes for node in change.after}
        return [name for name in self.after.hazards if name in added or name in self.targets]


class Mender:
    def __init__(self, budget: int, unsafe: bool) -> None:
        self.budget, self.unsafe = budget, unsafe  # in primitives analysed

    def mend(self, version: Version) -> list[Step]:
        """Hazard after hazard, with those that come to light."""
        steps: list[Step] = []
        given_up: set[str] = set()
        while self.budget > 0 and (pending := [name for name in version.hazards if name not in given_up]):
            alike = [name for name in pending if _look(version, name) == _look(version, pending[0])]
            found = self.clear(version, alike) if len(alike) >= _MANY else []
            if found := found or self.clear(version, pending[:1]):
                steps += found
                version = found[-1].after
            else:
                given_up.add(pending[0])
        return steps

    def clear(self, version: Version, targets: Sequence[str]) -> list[Step]:
        """Steps after which no hazard is open at `targets`, nor at what takes their place; or none."""
        return self._clear(version, targets, self.unsafe, _FOLLOW_UPS)

    def _clear(self, version: Version, targets: Sequence[str], unsafe: bool, depth: int) -> list[Step]:
        partial_steps: list[Step] = []
        clean: list[Step] = []
        for step in self._equal_steps(version, targets, may_widen=depth == _FOLLOW_UPS):
            (partial_steps if step.left_open else clean).append(step)
            if not step.left_open and not _brings_to_light(step):
                break
        if clean:
            return [min(clean, key=lambda step: len(step.after.open))]
        for step in partial_steps if depth else ():
            if found := self._followed_up(step, False, depth):
                return found
        if not unsafe:
            return []
        if repair := self._repair(version, targets):
            return [repair]
        for step in reversed(partial_steps) if depth == _FOLLOW_UPS else ():
            if found := self._followed_up(step, True, depth):
                return found
        return []

    def _followed_up(self, first: Step, unsafe: bool, depth: int) -> list[Step]:
        if not {x.name for change in first.changes for x in change.after}.issuperset(first.left_open):
            return []
        steps = [first]
        while left := replace(first, after=steps[-1].after).left_open:
            if not (found := self._clear(steps[-1].after, left[:1], unsafe, depth - 1)):
                return []
            steps += found
        return steps

    def _equal_steps(self, version: Version, targets: Sequence[str], may_widen: bool) -> Iterator[Step]:
        distances = _distances(version.graph, targets)
        sites = self._sites(version, EQUAL, distances)
        for rule, nodes in sites:
            yield from self._tried(version, targets, [rule], nodes)
        if len(after := {name for _, nodes in sites for name in nodes if distances[name] > 0}) > 1:
            # One exponential may feed several patterns, and goes only with the last of them.
            yield from self._tried(version, targets, EQUAL, after)
        if may_widen and not version.graph.spec.precision:
            yield from self._widenings(version, targets)

    def _sites(
        self, version: Version, rules: Sequence[Rewrite], distances: Mapping[str, int]
    ) -> list[tuple[Rewrite, list[str]]]:
        """Where each rule fits, nearest first."""
        found: dict[tuple[int, int], list[str]] = defaultdict(list)

        def note(place: int, m: Match) -> bool:
            if m.node.name in distances and rules[place].when(m):
                found[distances[m.node.name], place].append(m.node.name)
            return False

        if self.budget > 0:
            self.budget -= len(version.assessment.program.vars) // 2
            noting = [_with_condition(rule, partial(note, place)) for place, rule in enumerate(rules)]
            with suppress(Error):
                rewrite(version.graph, noting, resolver=constant_value)
        order = sorted(found, key=lambda key: (key[0] < 0, abs(key[0]), key[1]))
        return [(rules[place], found[distance, place]) for distance, place in order]

    def _widenings(self, version: Version, targets: Sequence[str]) -> Iterator[Step]:
        graph = version.graph
        narrow = version.dtype(graph.nodes[targets[0]].outputs[0])
        if narrow is None or narrow not in WIDER:
            return
        if version.kinds(targets[0]) <= _OVERFLOWS:
            yield from self._grown(version, targets, narrow, set(targets))
        elif narrow.is_half:  # what has underflowed lies upstream
            before = [name for name, distance in _distances(graph, targets).items() if distance <= 0]
            region = {name for name in before if version.dtype(graph.nodes[name].outputs[0]) is narrow}
            yield from self._grown(version, targets, narrow, region)

    def _grown(
        self, version: Version, targets: Sequence[str], narrow: DType, region: set[str]
    ) -> Iterator[Step]:
        """The region takes in the readers of each result that does not fit, and other overflows into it."""
        graph, last = version.graph, []
        for _ in range(_GROWTHS):
            region = {name for name in region if can_widen(graph.nodes[name], narrow)}
            if not (steps := self._tried(version, targets, [widening(narrow)], region)):
                break
            last, after = steps, steps[0].after.graph
            casts = (after.nodes[name] for name in steps[0].left_open)
            makers = (graph.dataflow.producer(x.outputs[0]) for x in casts if x.operator is ops.cast)
            more = {x.name for maker in makers if maker for x in graph.dataflow.consumers(maker.name)}
            more |= {
                name
                for name, distance in _distances(graph, region).items()
                if distance < 0 and version.kinds(name) & _OVERFLOWS
                if version.dtype(graph.nodes[name].outputs[0]) is narrow
            }
            if not (more := {name for name in more - region if can_widen(graph.nodes[name], narrow)}):
                break
            region |= more
        yield from last

    def _repair(self, version: Version, targets: Sequence[str]) -> Step | None:
        graph = version.graph
        node, readers = graph.nodes[targets[0]], _distances(graph, targets)
        if node.operator is ops.log:
            products = [name for name, distance in readers.items() if distance == 1]
            if step := self._weakest(version, targets, [ZERO_LOG_ZERO], products):
                return step
        is_rounded = graph.spec.precision and node.name not in graph.spec.keep_f32
        dtypes = [
            DType(str(graph.spec.precision)) if is_rounded and dtype and dtype.is_float else dtype
            for dtype in map(version.dtype, (*node.inputs, node.outputs[0]))
        ]
        if (result := dtypes.pop()) is None or not dtypes:
            return None
        ladders = repairs(node, version.kinds(node.name), dtypes, result, _zero_means_empty(version, node))
        return next(filter(None, (self._weakest(version, targets, x, targets) for x in ladders)), None)

    def _weakest(
        self, version: Version, targets: Sequence[str], ladder: Ladder, nodes: Collection[str]
    ) -> Step | None:
        """The weakest rung that leaves no more open than the strongest: a floor may overflow further on."""

        def climbed(rung: int) -> Step | None:
            steps = self._tried(version, targets, [ladder[rung].rewrite], nodes)
            return next((replace(x, differs=ladder[rung].differs) for x in steps if not x.left_open), None)

        def least(best: Step, rung: int, allowed: float) -> Step:
            below = 0
            while rung - below > 1 and self.budget > 0:
                step = climbed(middle := (below + rung) // 2)
                if step and len(step.after.open) <= allowed:
                    best, rung = step, middle
                else:
                    below = middle
            return best

        def is_gentle(step: Step) -> bool:
            return keeps_ordinary_results(version.assessment.program, step.after.assessment.program)

        weakest, top = climbed(0) if ladder else None, len(ladder) - 1
        strongest = climbed(top) if top > 0 and (not weakest or weakest.after.open) else None
        if strongest and (not weakest or len(strongest.after.open) < len(weakest.after.open)):
            if is_gentle(step := least(strongest, top, len(strongest.after.open))):
                return step
            weakest = weakest or least(strongest, top, float("inf"))
        return weakest if weakest and is_gentle(weakest) else None

    def _tried(
        self, version: Version, targets: Sequence[str], rules: Sequence[Rewrite], nodes: Collection[str]
    ) -> list[Step]:
        """One step, or none where the rules do not apply or the budget is spent."""
        if self.budget <= 0 or not nodes:
            return []
        self.budget -= len(version.assessment.program.vars) + _TRIAL_COST

        def applies(rule: Rewrite, m: Match) -> bool:
            return m.node.name in nodes and rule.when(m)

        placed = [_with_condition(rule, partial(applies, rule)) for rule in rules]
        try:
            graph, changes = rewrite(version.graph, placed, version.facts, constant_value)
            if not changes:
                return []
            after = Version.of(graph)
            if after.assessment.ranges.contradicted:
                return []
        except Error:  # such as a dtype that the new operators do not take
            return []
        self.budget -= after.assessment.ranges.subdivision_cost
        return [Step(version, after, targets, changes)]


def _with_condition(rule: Rewrite, when: Callable[[Match], bool]) -> Rewrite:
    other = copy.copy(rule)
    other.when = when
    return other


def _brings_to_light(step: Step) -> bool:
    return not {o.id for o in step.after.open} <= {o.id for o in step.before.open}


def _zero_means_empty(version: Version, node: Node) -> bool:
    """Whether the node divides by a count, or by a reduction of its own dividend such as a norm."""
    if node.operator.name not in DIVISORS:
        return False
    divisor, flow = node.inputs[DIVISORS[node.operator.name]], version.graph.dataflow
    var = version.assessment.program.values[divisor]
    if var in version.assessment.analysed and version.assessment.ranges.value(var).whole:
        return True
    near = _distances(version.graph, [flow.producers[divisor]] if divisor in flow.producers else [])
    before = [flow.nodes[name] for name, distance in near.items() if distance <= 0]
    is_reduced = any(x.operator.name.startswith("reduce_") for x in before)
    return is_reduced and any(node.inputs[0] in x.inputs for x in before)


def _look(version: Version, name: str) -> object:
    flow, node = version.graph.dataflow, version.graph.nodes[name]
    around = [x.operator for x in (node, *flow.operands(name), *flow.consumers(name))]
    return version.kinds(name), around, list(map(version.dtype, node.inputs))


def _distances(graph: NodeGraph, targets: Iterable[str]) -> dict[str, int]:
    """Of the nodes near `targets`, in steps along the dataflow: negative upstream."""
    flow, starts = graph.dataflow.digraph, list(targets)
    return {
        name: sign * distance
        for sign, way, reach in ((-1, flow.reverse(copy=False), _UPSTREAM), (1, flow, _DOWNSTREAM))
        for distance, layer in enumerate(islice(nx.bfs_layers(way, starts), reach + 1))
        for name in layer
    }
