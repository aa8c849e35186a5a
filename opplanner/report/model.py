"""The report that `check` gives, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from opplanner.claims.spec import Spec
from opplanner.numerics import ARITHMETIC_VERSION
from opplanner.planner.verdicts import STATUSES, Obligation, Status, worst

SCHEMA = 1


@dataclass(frozen=True)
class Output:
    dtype: str | None  # None, like `shape`, where only a run can tell
    shape: list[int | str] | None
    scale: int = 1
    range: list[float] | None = None  # in stored units
    error_bound: float | None = None  # in real units
    error_sources: list[tuple[str, float]] = field(default_factory=list)  # the nodes that add most to it
    node: str | None = None  # that makes it


@dataclass(frozen=True)
class NodeSummary:
    name: str
    operator: str
    reads: list[str]  # nodes and graph inputs
    dtype: str  # of its first result, like the fields below
    shape: list[int | str]
    range: list[float] | None
    local_error: float | None  # what this node alone can add
    untainted_range: list[float] | None = None  # of the finite elements that no hazard has touched
    scale: int = 1
    overflow_range: list[float] | None = None  # before it is rounded to a dtype that may not hold it


StepKind: TypeAlias = Literal["size", "input", "assumption", "contract", "requirement", "value", "claim"]


@dataclass(frozen=True)
class Step:
    kind: StepKind
    node: str | None
    statement: str
    rules: list[str]
    premises: list[int]  # places in `Derivations.steps`


@dataclass(frozen=True)
class Derivations:
    """Of all obligations at once, so that each step is given once."""

    rules: dict[str, str]  # each with the place in the manual that argues it
    steps: list[Step]
    goals: dict[str, list[int]]  # by obligation id, the steps that end its derivation

    def behind(self, obligation: str) -> list[Step]:
        """Its goals and all that they rest on, back to the domain."""
        pending = list(self.goals[obligation])
        seen = set(pending)
        for number in pending:
            pending += (premises := [x for x in self.steps[number].premises if x not in seen])
            seen.update(premises)
        return [self.steps[number] for number in sorted(seen)]


@dataclass(frozen=True, repr=False)
class Report:
    """What is known about a graph for every input in a domain, in opplanner's arithmetic."""

    graph: str
    spec: Spec  # with the ranges that the graph's inputs declare
    obligations: tuple[Obligation, ...]
    outputs: Mapping[str, Output]
    nodes: tuple[NodeSummary, ...] = ()
    suggested_domain: Mapping[str, Any] | None = None  # dims, ranges and assume
    keep_f32: list[str] | None = None
    notes: tuple[str, ...] = ()  # waivers that match nothing, constants that a precision loses
    gone: list[str] | None = None  # with a baseline, the ids of its findings that are no longer found
    vnnlib_result: str | None = None  # with a VNN-LIB property: sat and its values, unsat, timeout or unknown
    input_scales: Mapping[str, int] = field(default_factory=dict)  # those that are not 1
    derivations: Derivations | None = None
    _input_names: tuple[str, ...] = ()

    @property
    def verdict(self) -> Status:
        return worst(self.obligations)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "arithmetic": ARITHMETIC_VERSION,
            "graph": self.graph,
            "verdict": self.verdict,
            "spec": self.spec.model_dump(mode="json"),
            "obligations": [{k: v for k, v in vars(o).items() if k != "inputs"} for o in self.obligations],
            "outputs": {
                name: vars(output) | {"error_sources": [list(source) for source in output.error_sources]}
                for name, output in self.outputs.items()
            },
            "nodes": [dict(vars(node)) for node in self.nodes],
            "suggested_domain": self.suggested_domain,
            "keep_f32": self.keep_f32,
            "notes": list(self.notes),
            "gone": self.gone,
            "vnnlib_result": self.vnnlib_result,
            "input_scales": dict(self.input_scales),
            "derivations": self.derivations
            and vars(self.derivations) | {"steps": [dict(vars(step)) for step in self.derivations.steps]},
        }

    def __repr__(self) -> str:
        counts = {status: sum(o.status == status for o in self.obligations) for status in STATUSES}
        return (
            f"<Report on {self.graph!r}: {', '.join(f'{n} {s}' for s, n in counts.items() if n) or 'proved'}>"
        )
