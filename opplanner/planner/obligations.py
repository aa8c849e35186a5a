"""Turns the analyses' findings into obligations, and what they leave open into guards."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse

from opplanner.analysis.findings import Finding
from opplanner.analysis.linear.budget import PER_PRIMITIVE, Effort, Sharpened
from opplanner.analysis.ranges import Ranges, analyze
from opplanner.claims.contracts import Evidence
from opplanner.graph.dataflow import Dataflow
from opplanner.graph.node_graph import run_time_shape_fix
from opplanner.ir import Check, NodeTrace, Program, Property, Role, Var, hazards_of
from opplanner.ir.program import DeferredClaim
from opplanner.planner.fingerprints import Subject, fingerprints
from opplanner.planner.stated_claims import deferred_obligations, require_every_claim
from opplanner.planner.verdicts import Obligation
from opplanner.schedule.guards import Guards

RUN_TIME_SHAPE = "run-time-shape"
_ROOM_FOR_VARIANTS = 100  # a question gets only a part of a budget, and its network a part of that


@dataclass(frozen=True, eq=False)
class Assessment:
    """All that is known of a program without running it."""

    program: Program
    waivers: Mapping[str, str]
    effort: Effort = field(default_factory=Effort)  # for what intervals leave open

    @cached_property
    def _by_intervals(self) -> Ranges:
        return analyze(self.program)

    @cached_property
    def _claims_by_intervals(self) -> list[Finding]:
        return self._judged(self._by_intervals)

    def _judged(self, ranges: Ranges) -> list[Finding]:
        if not self.program.properties:
            return []
        from opplanner.analysis.properties import judge

        return judge(self.program, ranges)

    @cached_property
    def sharpened(self) -> Sharpened:
        ranges = self._by_intervals
        bounds_errors = any(claim.kind == "error" for claim in self.program.properties)
        if not self.effort.steps:
            return Sharpened(ranges)
        claims = self._claims_by_intervals if bounds_errors else []
        if all(finding.proved for finding in (*ranges.findings, *claims)):
            return Sharpened(ranges)
        from opplanner.analysis.linear.sharpening import sharpen

        return sharpen(self.program, ranges, self.effort, claims)

    @cached_property
    def ranges(self) -> Ranges:
        return self.sharpened.ranges

    @property
    def effort_for_variants(self) -> Effort:
        """For a search that assesses many variants: about what was of use here, and mostly nothing."""
        return Effort(min(_ROOM_FOR_VARIANTS * self.sharpened.useful, Effort().steps))

    @property
    def extra_cost(self) -> int:
        """Of subdivision and linear relations, in primitives analysed."""
        return self.ranges.subdivision_cost + self.sharpened.spent // PER_PRIMITIVE

    @cached_property
    def dataflow(self) -> Dataflow[NodeTrace]:
        """Of the nodes that were lowered."""
        return Dataflow(self.program.nodes.values(), self.program.values)

    @cached_property
    def analysed(self) -> frozenset[Var]:
        return frozenset(self.program.vars)

    @cached_property
    def findings(self) -> dict[str, list[Finding]]:
        """By obligation id. A node answers for all of its primitives' hazards of one kind at once."""
        found = list(self.ranges.findings)
        found += self._claims_by_intervals if self.ranges is self._by_intervals else self._judged(self.ranges)
        groups: dict[Hashable, list[Finding]] = {}
        for finding in found:
            key = (finding.kind, finding.node) if isinstance(finding.about, Var) else finding
            groups.setdefault(key, []).append(finding)
        position = {name: index for index, name in enumerate(self.program.nodes)}
        seen: Counter[str] = Counter()
        by_id = {}
        for group in sorted(groups.values(), key=lambda group: position.get(group[0].node, len(position))):
            stem = f"{group[0].kind}@{group[0].node}"
            seen[stem] += 1
            while (name := stem if seen[stem] == 1 else f"{stem}#{seen[stem]}") in by_id:
                seen[stem] += 1
            by_id[name] = group
        return by_id

    @cached_property
    def obligations(self) -> tuple[Obligation, ...]:
        deferred = [
            self._open(
                f"{RUN_TIME_SHAPE}@{node}",
                RUN_TIME_SHAPE,
                node,
                f"Only a run can tell {purpose}. This node and its readers are checked when it does.",
                run_time_shape_fix(purpose),
            )
            for node, purpose in self.program.deferred.items()
        ]
        found = [*(self._obligation(name, group) for name, group in self.findings.items()), *deferred]
        found += deferred_obligations(self.program, self.findings)
        require_every_claim(self.program, (group[0] for group in self.findings.values()))
        subjects = [Subject(o.kind, o.node, self._statement(o)) for o in found]
        marks = fingerprints(self.program, self.dataflow, subjects)
        return tuple(self._waived(replace(o, fingerprint=mark)) for o, mark in zip(found, marks, strict=True))

    def deferred_claims(self) -> list[tuple[DeferredClaim, Obligation]]:
        claims = self.program.deferred_claims
        return list(zip(claims, self.obligations[-len(claims) :], strict=True)) if claims else []

    @cached_property
    def open_findings(self) -> list[Finding]:
        """Those not proved, waived or not."""
        return [finding for group in self.findings.values() for finding in group if not finding.proved]

    @property
    def is_settled(self) -> bool:
        return all(obligation.status in ("proved", "waived") for obligation in self.obligations)

    def guards(self) -> Guards:
        subjects = dict.fromkeys(finding.about for finding in self.open_findings)
        checks = (
            check
            for check in self.program.checks
            if isinstance(check.condition, Var) and (check.role is Role.ASSUMPTION or check in subjects)
        )
        hazards = frozenset(var for var in subjects if isinstance(var, Var) and hazards_of(var))
        never_nan = frozenset(filterfalse(self.ranges.may_be_nan, self.program.outputs.values()))
        return Guards(hazards, tuple(checks), self.program.ranges, never_nan)

    def unguardable(self) -> list[Obligation]:
        """Required claims that are not proved, and that no guard can test."""
        lost = {name for name, group in self.findings.items() if isinstance(group[0].about, Property)}
        return [o for o in self.obligations if o.id in lost and o.status == "unknown"]

    def _obligation(self, name: str, group: list[Finding]) -> Obligation:
        finding = next((finding for finding in group if not finding.proved), group[0])
        kind = str(finding.kind)
        if not finding.proved:
            fix = finding.fix or (finding.about.fix if isinstance(finding.about, Check) else "")
            return self._open(name, kind, finding.node, finding.message, fix)
        evidence = Evidence.weakest(*(finding.evidence for finding in group)).value
        return Obligation(
            name, kind, finding.node, "proved", evidence, finding.message, place=self.place_of(finding.node)
        )

    def _open(self, name: str, kind: str, node: str, message: str, fix: str) -> Obligation:
        return Obligation(name, kind, node, "unknown", None, message, fix, place=self.place_of(node))

    def _statement(self, obligation: Obligation) -> str:
        """What tells the obligation from others of its kind at its node. Spacing means nothing in it."""
        if obligation.id not in self.findings:
            return "".join(obligation.message.split())
        match self.findings[obligation.id][0].about:
            case Property(text=text) | Check(role=Role.CLAIM, message=text):
                return "".join(text.split())
        return ""

    def _waived(self, obligation: Obligation) -> Obligation:
        reason = self.waivers.get(obligation.fingerprint) or self.waivers.get(obligation.id)
        if reason and obligation.status == "unknown":
            return replace(obligation, status="waived", waiver=reason)
        return obligation

    def place_of(self, node: str) -> str | None:
        return self.program.nodes[node].place if node in self.program.nodes else None
