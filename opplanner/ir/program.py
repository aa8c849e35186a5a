"""A graph expanded to primitives, together with its domain and all that must be checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, Literal

from opplanner.ir.freedoms import OWN, Arithmetic
from opplanner.ir.hazards import faults_of
from opplanner.ir.primitives import Var
from opplanner.shapes import Bounds, SizeCondition


@dataclass(frozen=True)
class Range:
    """An input's finite values lie in [lo, hi], both of its dtype. NaN and ±inf need `finite=False`."""

    lo: int | float
    hi: int | float
    finite: bool = True


class Role(StrEnum):
    ASSUMPTION = auto()  # part of the domain: analyses may use it, and a checked run tests it on entry
    REQUIREMENT = auto()  # an operator needs it: proved or guarded
    CLAIM = auto()  # the user requires it: proved or guarded
    FACT = auto()  # a contract provides it where the requirements hold and the inputs are finite; never run


@dataclass(frozen=True, eq=False)
class Check:
    """A condition on sizes, or a bool tensor that must be true everywhere."""

    role: Role
    code: str
    node: str
    condition: Var | SizeCondition
    message: str  # what must hold, as a sentence without its full stop
    fix: str
    subject: Var | None = None  # has the condition's shape; its failing element is shown
    essential: bool = False  # sizes without which the program means nothing: tested in unchecked runs too
    settled: bool = False  # sizes: follows from the domain and from the essential checks before it
    evidence: str = "derived"  # of a FACT
    text: str = ""  # of a CLAIM, as it was written
    provisos: tuple[Var, ...] = ()  # parts of the condition: where one is false, its truth is not known


PropertyKind = Literal["deterministic", "exact", "error", "batch_invariant", "ignores", "causal"]
ACROSS_RUNS = ("batch_invariant", "ignores", "causal")  # these compare one run with another


@dataclass(frozen=True, eq=False)
class Property:
    """A required claim that no guard can test."""

    kind: PropertyKind
    text: str  # as it was written
    node: str  # the node that makes the value or, for a contract's requirement, the one that needs it
    value: str
    var: Var
    scale: int = 1
    bound: float = 0.0  # of `error`, in real units (stored / scale)
    dim: str = ""  # of `batch_invariant`
    source: Var | None = None  # the input of `ignores` and `causal`
    condition: Var | None = None  # of `ignores`: a bool tensor that broadcasts to `source`
    axis: int = 0  # of `causal`, in `source` and in `var`; it may count from the end

    @property
    def roots(self) -> list[Var]:
        return [self.var, *filter(None, [self.condition])]


@dataclass(frozen=True, eq=False)
class Call:
    """One use of an operator's definition, by a node or inlined in one: what it saw and what it gave."""

    operator: Any  # an `ops` Operator, which this layer cannot name
    attributes: Mapping[str, Any]
    approximate: Any  # the contract's `Approximate` terms; None where it says Exact
    inputs: tuple[Var | None, ...]
    input_scales: tuple[int, ...]
    results: tuple[Var, ...]
    scales: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class DeferredClaim:
    """A required claim about a value whose shape only a run can tell."""

    kind: str  # that of a `Property`, or "value"
    text: str
    node: str
    place: str | None


CLAIM_CODES = {
    "value": "value-claim",
    "deterministic": "not-deterministic",
    "exact": "not-exact",
    "error": "error-bound",
    "batch_invariant": "batch-dependence",
    "ignores": "not-ignored",
    "causal": "not-causal",
}


@dataclass(frozen=True, eq=False)
class NodeTrace:
    """A user's node, for what reasons by contract or reports by node. Absent optional inputs are ''."""

    name: str
    operator: Any  # an `ops` Operator, which this layer cannot name
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    provision: Any  # the contract's `Provision` for this node's dtype
    place: str | None = None
    calls: tuple[Call, ...] = ()  # those that a user's definition inlines, then the node's own


@dataclass(frozen=True, eq=False)
class Program:
    vars: tuple[Var, ...]  # operands first; only what outputs, checks and properties need
    inputs: Mapping[str, Var]  # all of them, used or not
    outputs: Mapping[str, Var]
    ranges: Mapping[str, Range]  # of every input
    bounds: Bounds
    checks: tuple[Check, ...] = ()
    properties: tuple[Property, ...] = ()
    nodes: Mapping[str, NodeTrace] = field(default_factory=dict)  # in program order
    values: Mapping[str, Var] = field(default_factory=dict)  # by the user's names; some are not in `vars`
    scales: Mapping[str, int] = field(default_factory=dict)  # of those values whose scale is not 1
    # Nodes whose shapes only a run can tell, with the reason. They and their consumers are left out, and
    # `escapes` holds what they would read.
    deferred: Mapping[str, str] = field(default_factory=dict)
    escapes: tuple[Var, ...] = ()
    deferred_claims: tuple[DeferredClaim, ...] = ()
    shape_operands: tuple[tuple[str, Var], ...] = ()  # computed values that decided a node's shape
    # The named sizes that no input has, each with the i64 scalar that gives it, in order. They are escapes.
    data_sizes: Mapping[str, Var] = field(default_factory=dict)
    stated: tuple[str, ...] = ()  # the user's claims: each is a check, a property or deferred
    arithmetic: Arithmetic = OWN  # that of the runtime which the analyses answer for

    @cached_property
    def consumers(self) -> Mapping[Var, Sequence[Var]]:
        """The use-def index. `Var.operands` leads the other way."""
        return consumers_in(self.vars)

    def sinks(self) -> list[Var]:
        """Where taint counts: outputs, indices, integer divisors, required conditions, regions' borders."""
        conditions = [
            check.condition
            for check in self.checks
            if check.role in (Role.REQUIREMENT, Role.CLAIM) and isinstance(check.condition, Var)
        ]
        operands = [operand for var in self.vars if faults_of(var) for operand in var.operands[1:]]
        borders = [x for var in self.vars for block in var.blocks for x in (*block.entry, *block.exit)]
        return [*self.outputs.values(), *self.escapes, *conditions, *operands, *borders]


def consumers_in(variables: Iterable[Var]) -> dict[Var, list[Var]]:
    """For each of `variables` and their operands, those of them that use it: in order, once for each use."""
    consumers: dict[Var, list[Var]] = {}
    for var in variables:
        consumers.setdefault(var, [])
        for operand in var.operands:
            consumers.setdefault(operand, []).append(var)
    return consumers


def needed_for(roots: Iterable[Var]) -> tuple[Var, ...]:
    """`roots` and all that they are computed from, in program order. A var in a region needs all of that."""
    stack = list(roots)
    seen = set(stack)
    while stack:
        operands = (var := stack.pop()).operands
        if var.within and var.within.region:
            operands = (*operands, var.within.region)
        for operand in operands:
            if operand not in seen:
                seen.add(operand)
                stack.append(operand)
    return tuple(sorted(seen, key=lambda var: var.index))
