"""Why a finding is proved. The interpreter only notes citations; the rest is worked out on demand."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import networkx as nx

from opplanner.analysis.findings import Finding
from opplanner.analysis.ranges.facts.flags import TAINTS
from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.size_ends import size_names
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.interpreter import Interpreter
from opplanner.analysis.ranges.registry import DISCARDED, OF_CHECKS, RULES, SIZES
from opplanner.analysis.ranges.taint import UsesOf
from opplanner.ir import Check, Prim, Program, Property, Range, Role, Var
from opplanner.shapes import symbols_of


class Inference(NamedTuple):
    """How the value of one primitive was found."""

    var: Var
    operands: Sequence[ValueSet]  # as its rule was given them
    value: ValueSet
    justifications: tuple[Justification, ...]  # its rule, the lemmas that added to it, and its kinds of fact
    checks: tuple[Check, ...]  # that it leaned on directly


@dataclass(frozen=True)
class Derivation:
    """All that a proof used, back to the domain. A proof with less may exist."""

    inferences: tuple[Inference, ...]  # in program order
    justifications: tuple[Justification, ...]  # each of them once
    inputs: Mapping[str, Range]
    # A condition on sizes counts wherever one of its sizes occurs.
    assumptions: tuple[Check, ...]
    contracts: tuple[Check, ...]  # facts that operators provide
    requirements: tuple[Check, ...]  # proved or guarded


class Derivations:
    def __init__(self, program: Program, interpreter: Interpreter, findings: Sequence[Finding]) -> None:
        self._program, self._findings = program, findings
        self._state, self._operands = interpreter.state, interpreter.operands

    def of(self, finding: Finding) -> Derivation:
        program, goal = self._program, self.goal(finding)
        used = self._closure([goal])
        variables = sorted((x for x in used if isinstance(x, Var)), key=lambda var: var.index)
        inferences = tuple(map(self.inference, variables))
        sizes = {name for var in variables for size in var.shape for name in symbols_of(size)}
        sizes.update(name for var in variables for name in size_names(self._state.values[var]))
        justifications = [x for inference in inferences for x in inference.justifications]
        if isinstance(goal, Check) and not isinstance(goal.condition, Var):
            sizes, justifications = goal.condition.symbols(), [SIZES]
        checks = [x for x in program.checks if x is not goal and (x in used or _bounds_any(x, sizes))]
        justifications += [OF_CHECKS[check.role] for check in checks]
        justifications += sorted((x for x in used if isinstance(x, Justification)), key=lambda x: x.name)
        return Derivation(
            inferences,
            tuple(dict.fromkeys(justifications)),
            {var.name: program.ranges[var.name] for var in variables if var.prim is Prim.INPUT},
            assumptions=tuple(check for check in checks if check.role is Role.ASSUMPTION),
            contracts=tuple(check for check in checks if check.role is Role.FACT),
            requirements=tuple(check for check in checks if check.role is Role.REQUIREMENT),
        )

    def unused_assumptions(self) -> list[Check]:
        """Those on tensors that no proof leans on. A claim that other analyses judge may lean on its cone."""
        goals = [self.goal(finding) for finding in self._findings if finding.proved]
        used = self._closure([*goals, *(claim.var for claim in self._program.properties)])
        unused = (x for x in self._program.checks if x.role is Role.ASSUMPTION and x not in used)
        return [check for check in unused if isinstance(check.condition, Var)]

    def open_requirement(self, finding: Finding) -> Finding | None:
        """One that is only guarded, and that this finding leans on."""
        found = self._open_requirements.get(self.goal(finding))
        return None if found is finding else found

    @cached_property
    def _open_requirements(self) -> dict[Hashable, Finding]:
        found: dict[Hashable, Finding] = {}
        unproved = [x for x in self._findings if not x.proved and isinstance(x.about, Check)]
        cited = set().union(*self._state.citations.values()) if unproved else set()
        unproved = [x for x in unproved if x.about in cited]
        graph = self._closure(map(self.goal, self._findings) if unproved else ())
        for finding in unproved:
            if finding.about in graph:
                dependents = {finding.about, *nx.ancestors(graph, finding.about)}
                found |= dict.fromkeys(dependents, finding)
                graph.remove_nodes_from(dependents)  # so that the whole takes linear time
        return found

    def goal(self, finding: Finding) -> Hashable:
        about = finding.about
        if isinstance(about, Var) and finding.proved and finding.kind in self._state.hazards.get(about, ()):
            return UsesOf(about)
        return about.var if isinstance(about, Property) else about

    def _closure(self, goals: Iterable[Hashable]) -> "nx.DiGraph[Hashable]":
        """The goals and all that they rest on, with an edge to each premise."""
        graph: nx.DiGraph[Hashable] = nx.DiGraph()
        graph.add_nodes_from(goals)
        pending = list(graph)
        for subject in pending:
            for premise in self.premises(subject):
                pending += [premise] * (premise not in graph)
                graph.add_edge(subject, premise)
        return graph

    def premises(self, subject: Hashable) -> Iterator[Hashable]:
        yield from self._state.citations.get(subject, ())
        match subject:
            case Var():
                yield from subject.operands
            case Check(condition=Var() as condition):
                yield condition
            case UsesOf(var):
                yield from (var, DISCARDED)
                if self._state.values[var].flags & TAINTS:
                    yield from map(UsesOf, self._program.consumers[var])

    def only_passes_on(self, view: Var) -> bool:
        values = self._state.values
        return not self._state.citations.get(view) and values[view].hull == values[view.operands[0]].hull

    def inference(self, var: Var) -> Inference:
        values, cited = self._state.values, self._state.citations.get(var, ())
        lemmas = [x for x in cited if isinstance(x, Justification)]
        return Inference(
            var,
            self._operands.get(var) or [values[operand] for operand in var.operands],
            values[var],
            (RULES[var.prim], *lemmas, *(kind.justification for kind in values[var].facts)),
            tuple(x for x in cited if isinstance(x, Check)),
        )


def _bounds_any(check: Check, sizes: set[str]) -> bool:
    """Whether the bounds on one of these sizes may have come from `check`."""
    if isinstance(check.condition, Var) or sizes.isdisjoint(check.condition.symbols()):
        return False
    return bounds_sizes(check)


def bounds_sizes(check: Check) -> bool:
    """Of a condition on sizes: whether the bounds on them take it in."""
    return check.role is Role.ASSUMPTION or (check.essential and not check.settled)
