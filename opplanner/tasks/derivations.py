"""Why each obligation has its status, in the user's names. Obligations share their steps."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from opplanner.analysis.findings import Finding
from opplanner.analysis.ranges.derivation import bounds_sizes
from opplanner.analysis.ranges.facts.flags import NAN, NEG_INF, POS_INF
from opplanner.analysis.ranges.facts.justification import Justification
from opplanner.analysis.ranges.facts.size_ends import size_names
from opplanner.analysis.ranges.facts.value_set import ValueSet
from opplanner.analysis.ranges.messages import shown
from opplanner.analysis.ranges.registry import DISCARDED, OF_CHECKS, SIZES
from opplanner.analysis.ranges.taint import UsesOf
from opplanner.ir import Check, DType, Prim, Property, Role, Var
from opplanner.ir.primitives import VIEWS
from opplanner.planner.obligations import Assessment
from opplanner.planner.verdicts import Obligation
from opplanner.report.model import Derivations, Report, Step, StepKind
from opplanner.shapes import symbols_of

_KINDS: dict[Role, StepKind] = {
    Role.ASSUMPTION: "assumption",
    Role.FACT: "contract",
    Role.REQUIREMENT: "requirement",
    Role.CLAIM: "claim",
}
_ROUND_OFF = "round-off analysis", "docs/error-bounds.md#how-bounds-are-proved"
_DEPENDENCE = "dependence analysis", "docs/error-bounds.md#batch-invariance"
_MASKING = "dependence on elements", "docs/masking.md#the-argument"
_METHODS = {
    "ignores": _MASKING,
    "causal": _MASKING,
    "exact": _ROUND_OFF,
    "error": _ROUND_OFF,
    "deterministic": ("one result for each primitive", "docs/error-bounds.md#claims"),
}
_SPECIALS = (NEG_INF, "-inf"), (POS_INF, "inf"), (NAN, "NaN")
_SIGNS = {Prim.ADD: "+", Prim.SUB: "-", Prim.MUL: "*", Prim.DIV: "/", Prim.MATMUL: "@"}


class _Size(NamedTuple):
    name: str


def with_reasons(report: Report, assessment: Assessment, derive: bool) -> Report:
    """Marks the conditional proofs and, with `derive`, adds the derivations."""
    if assessment.open_findings:
        ids = {x: name for name, group in assessment.findings.items() for x in group if not x.proved}
        report = replace(report, obligations=tuple(_marked(o, assessment, ids) for o in report.obligations))
    return replace(report, derivations=_Writer(assessment).write(report.obligations)) if derive else report


def _marked(obligation: Obligation, assessment: Assessment, ids: Mapping[Finding, str]) -> Obligation:
    for finding in assessment.findings.get(obligation.id, ()) if obligation.status == "proved" else ():
        if cause := assessment.ranges.conditional_on(finding):
            message = assessment.ranges.conditional_message(finding, cause)
            return replace(obligation, conditional_on=ids[cause], message=message)
    return obligation


class _Writer:
    def __init__(self, assessment: Assessment) -> None:
        self._program, self._findings = assessment.program, assessment.findings
        self._ranges, self._source = assessment.ranges, assessment.ranges.derivations
        self._names = {var: name for name, var in reversed(list(self._program.values.items()))}
        self._inner_names: dict[Var, str] = {}
        namesakes: Counter[str] = Counter()
        for var in self._program.vars:
            if var not in self._names and var.prim is not Prim.CONSTANT:
                namesakes[stem := f"{var.node}:{var.prim}"] += 1
                self._inner_names[var] = stem + f"#{namesakes[stem]}" * (namesakes[stem] > 1)
        self._numbers: dict[Hashable, int] = {}
        self._subjects: list[Hashable] = []
        self._links: dict[str, str] = {}
        self._extents: dict[Hashable, str] = {}
        self._size_checks: dict[str, list[Check]] = {}
        for check in filter(bounds_sizes, self._program.checks):
            for name in () if isinstance(check.condition, Var) else check.condition.symbols():
                self._size_checks.setdefault(name, []).append(check)

    def write(self, obligations: Iterable[Obligation]) -> Derivations:
        goals = {
            o.id: self._numbered(map(self._goal, findings))
            for o in obligations
            if (findings := self._explained(o))
        }
        steps = [self._step(subject) for subject in self._subjects]  # which grows meanwhile
        # Values go in the order of the program, between the domain and the conclusions.
        order = sorted(range(len(steps)), key=lambda number: _position(self._subjects[number]))
        place = {number: index for index, number in enumerate(order)}
        for numbers in (*goals.values(), *(step.premises for step in steps)):
            numbers[:] = [place[number] for number in numbers]
        return Derivations(self._links, [steps[number] for number in order], goals)

    def _explained(self, obligation: Obligation) -> list[Finding]:
        """Of an open obligation, only the ranges that leave it open."""
        group = self._findings.get(obligation.id, [])
        if obligation.status == "proved":
            return group
        return [x for x in group if not x.proved and not isinstance(x.about, Property)]

    def _goal(self, finding: Finding) -> Hashable:
        return finding if isinstance(finding.about, Property) else self._source.goal(finding)

    def _numbered(self, subjects: Iterable[Hashable]) -> list[int]:
        numbers: dict[int, None] = {}
        for subject in subjects:
            subject = self._unwrapped(subject) if isinstance(subject, Var) else subject
            if (number := self._numbers.setdefault(subject, len(self._subjects))) == len(self._subjects):
                self._subjects.append(subject)
            numbers[number] = None
        return list(numbers)

    def _unwrapped(self, var: Var) -> Var:
        """Without the views that have no name and add nothing to a proof."""
        while var.prim in VIEWS and var not in self._names and self._source.only_passes_on(var):
            var = var.operands[0]
        return var

    def _is_literal(self, var: Var) -> bool:
        var = self._unwrapped(var)
        return var.prim is Prim.CONSTANT and var not in self._names

    def _past_condition(self, check: Check, premises: list[Hashable]) -> list[Hashable]:
        """What is taken as true needs no step that says it again."""
        if not isinstance(check.condition, Var) or check.condition in self._names:
            return premises
        inner = (x for x in self._source.premises(check.condition) if not isinstance(x, Justification))
        return [x for x in (*premises, *inner) if x is not check and x is not check.condition]

    def _step(self, subject: Hashable) -> Step:
        if isinstance(subject, Finding):
            claim = subject.about
            assert isinstance(claim, Property)
            method, self._links[method] = _METHODS.get(claim.kind, _DEPENDENCE)
            return Step("claim", subject.node, subject.message, [method], self._numbered([claim.var]))
        if isinstance(subject, _Size):
            lo, hi = self._program.bounds.range_of(subject.name)
            checks = self._numbered(self._size_checks.get(subject.name, ()))
            return Step("size", None, f"{subject.name} in [{lo}, {hi}]", [], checks)
        cited = list(self._source.premises(subject))
        rules = [x for x in cited if isinstance(x, Justification)]
        premises = [x for x in cited if not isinstance(x, Justification)]
        if isinstance(subject, Check) and subject.role in (Role.ASSUMPTION, Role.FACT):
            premises = self._past_condition(subject, premises)
        # A constant without a name is shown where it is used.
        premises = [x for x in premises if not (isinstance(x, Var) and self._is_literal(x))]
        if isinstance(subject, Var):
            return self._value_step(subject, rules, premises)
        if isinstance(subject, Check):
            rules += [OF_CHECKS[subject.role]] if subject.role in OF_CHECKS else []
            if not isinstance(subject.condition, Var):
                rules.append(SIZES)
                premises += map(_Size, sorted(subject.condition.symbols()))
            text = subject.text if subject.role is Role.ASSUMPTION and subject.text else subject.message
            return Step(_KINDS[subject.role], subject.node, text, self._cite(rules), self._numbered(premises))
        assert isinstance(subject, UsesOf)
        text = f"What goes wrong in {self._name(subject.var)} reaches no output"
        return Step(
            "claim", subject.var.node, text, self._cite([DISCARDED, *rules]), self._numbered(premises)
        )

    def _value_step(self, var: Var, rules: Sequence[Justification], premises: list[Hashable]) -> Step:
        inference = self._source.inference(var)
        sizes = {name for size in var.shape if not isinstance(size, int) for name in symbols_of(size)}
        premises += map(_Size, sorted(sizes.union(size_names(inference.value))))
        extent = self._extent(inference.value, var.dtype)
        if scale := self._program.scales.get(self._names.get(var, "")):
            extent += f" at scale {scale}"
        kind: StepKind = "input" if var.prim is Prim.INPUT else "value"
        if var.operands:
            operands = [
                self._name(x, var.node) + ("" if x.blocks else f" {self._extent(value, x.dtype)}")
                for x, value in zip(var.operands, inference.operands, strict=False)
            ]
            if var.prim in _SIGNS:
                formula = f" {_SIGNS[var.prim]} ".join(f"({operand})" for operand in operands)
            else:
                formula = f"{f'to_{var.dtype}' if var.prim is Prim.CAST else var.prim}({', '.join(operands)})"
            text = f"{self._name(var)} {'is a branch or loop' if var.blocks else extent}, from {formula}"
        else:
            text = f"{self._name(var)} {extent}"
        cited = self._cite([*inference.justifications, *rules])
        return Step(kind, var.node or None, text, cited, self._numbered(premises))

    def _name(self, var: Var, reader: str = "") -> str:
        var = self._unwrapped(var)
        if name := self._names.get(var) or (var.prim is Prim.INPUT and var.name):
            return name
        if var.prim is not Prim.CONSTANT:
            return self._inner_names.get(var, str(var.prim))
        # Small constants are folded and shared, which loses their names.
        node = self._program.nodes.get(reader)
        for name in node.inputs if node and var.array.size == 1 else ():
            data = self._program.values[name].data if name else None
            if data is not None and data.size == 1 and data.item() == var.array.item():
                return name
        return "constant"

    def _extent(self, value: ValueSet, dtype: DType) -> str:
        key = value.lo, value.hi, value.zero, value.flags, dtype
        if key not in self._extents:
            parts = [f"= {text}" for flag, text in _SPECIALS if value.flags & flag]
            if value.has_finite:
                lo, hi = (
                    str(bool(end)).lower() if dtype is DType.BOOL else shown(end + 0, dtype)
                    for end in value.hull
                )
                hole = " but not 0" if value.lo < 0 < value.hi and not value.zero else ""
                parts.insert(0, f"= {lo}" if lo == hi else f"in [{lo}, {hi}]{hole}")
            self._extents[key] = " or ".join(parts) or "with no valid element"
        return self._extents[key]

    def _cite(self, rules: Sequence[Justification]) -> list[str]:
        for rule in rules:
            if rule.name not in self._links:
                self._links[rule.name] = f"docs/proofs.md#{rule.heading.lower().replace(' ', '-')}"
        return list(dict.fromkeys(rule.name for rule in rules))


def _position(subject: Hashable) -> tuple[int, int]:
    match subject:
        case _Size():
            return 0, 0
        case Var():
            return 1, 2 * subject.index
        case Check(condition=Var() as condition, role=role) if role is not Role.CLAIM:
            return 1, 2 * condition.index + 1
    return 2, 0
