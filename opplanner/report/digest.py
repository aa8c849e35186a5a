"""What every format says about a report, as plain text that the format still has to escape."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from opplanner.claims.contracts import Evidence
from opplanner.claims.input_ranges import hull
from opplanner.claims.runtimes import arithmetic_of
from opplanner.numerics import ARITHMETIC_VERSION
from opplanner.planner.verdicts import STATUSES, Obligation, Status
from opplanner.report.model import Output, Report
from opplanner.report.wording import (
    capped,
    counted,
    domain_flags,
    interval,
    repeated,
    rounded,
    tensor_type,
    with_patterns,
)

SCOPE = (
    f"Verdicts are about opplanner's arithmetic (version {ARITHMETIC_VERSION}). "
    "For ONNX Runtime or OpenVINO, add --runtime portable."
)
NARROW = "That is only a small part of the domain that was checked."
_SOURCES_SHOWN = 3


@dataclass(frozen=True)
class KindRow:
    kind: str
    counts: Counter[Status]
    evidence: str  # the weakest behind its proofs

    def cells(self, statuses: Sequence[Status]) -> list[str]:
        return [f"{self.counts[status]:,}" if self.counts[status] else "-" for status in statuses]


@dataclass(frozen=True)
class OutputRow:
    name: str
    type: str
    range: str
    error: str
    sources: str  # of the error


@dataclass(frozen=True)
class Digest:
    report: Report

    @cached_property
    def by_status(self) -> dict[Status, list[Obligation]]:
        return {status: [o for o in self.report.obligations if o.status == status] for status in STATUSES}

    @property
    def statuses(self) -> list[Status]:
        """Those that occur, worst first."""
        return [status for status in STATUSES if self.by_status[status]]

    @property
    def findings(self) -> list[Obligation]:
        return self.by_status["refuted"] + self.by_status["unknown"]

    @property
    def new_findings(self) -> list[Obligation]:
        """All of them, without a baseline."""
        return [finding for finding in self.findings if not finding.known]

    @property
    def known_findings(self) -> list[Obligation]:
        return [finding for finding in self.findings if finding.known]

    @property
    def conditional(self) -> list[Obligation]:
        return [o for o in self.by_status["proved"] if o.conditional_on]

    @property
    def conditions(self) -> str:
        """Counts the conditional proofs apart, by the finding that they wait for."""
        causes = Counter(o.conditional_on for o in self.conditional)
        if not causes:
            return ""
        named = capped([f"{cause} ({count:,})" for cause, count in causes.most_common()], _SOURCES_SHOWN)
        proofs = counted(len(self.by_status["proved"]), "proof")
        return f"{causes.total():,} of {proofs}, valid only if an earlier finding does not occur: {named}"

    @property
    def against_baseline(self) -> str:
        if self.report.gone is None:
            return ""
        counts = len(self.new_findings), len(self.known_findings), len(self.report.gone)
        return "{:,} new, {:,} known, {:,} gone".format(*counts)

    @property
    def scope(self) -> str:
        if (arithmetic := arithmetic_of(self.report.spec.runtime)).freedoms:
            return f"Verdicts are about any runtime that keeps to the contract {arithmetic.name}."
        return SCOPE

    @property
    def headline(self) -> str:
        total, statuses = len(self.report.obligations), self.statuses
        if not total:
            return "nothing in this graph can go wrong"
        if statuses == ["proved"]:
            return f"{counted(total, 'obligation')}, for every input in the domain"
        counts = ", ".join(f"{len(self.by_status[status]):,} {status}" for status in statuses)
        return f"{counts} of {counted(total, 'obligation')}"

    @property
    def kinds(self) -> list[KindRow]:
        groups = defaultdict(list)
        for obligation in self.report.obligations:
            groups[obligation.kind].append(obligation)
        rows = []
        for kind, group in sorted(groups.items()):
            evidence = {o.evidence for o in group if o.status == "proved" and o.evidence}
            weakest = Evidence.weakest(*evidence).value if evidence else ""
            rows.append(KindRow(kind, Counter(o.status for o in group), weakest))
        return sorted(rows, key=lambda row: min(map(STATUSES.index, row.counts)))

    @property
    def outputs(self) -> list[OutputRow]:
        return [
            OutputRow(
                name,
                tensor_type(output.dtype, output.shape, output.scale),
                interval(output.range),
                _error(output),
                ", ".join(
                    f"{node} ({amount:.2g})"
                    for node, amount in output.error_sources[:_SOURCES_SHOWN]
                    if amount
                ),
            )
            for name, output in self.report.outputs.items()
        ]

    @property
    def domain(self) -> list[str]:
        return domain_flags(with_patterns(dict(self.report.spec), self.report._input_names))

    @property
    def claims(self) -> list[str]:
        return repeated("--require", self.report.spec.require)

    @property
    def precision(self) -> str:
        spec = self.report.spec
        kept = f", with {counted(len(spec.keep_f32), 'node')} kept in f32" if spec.keep_f32 else ""
        return f"{spec.precision}{kept}" if spec.precision else ""

    @property
    def suggested_flags(self) -> str:
        return " ".join(
            domain_flags(with_patterns(self.report.suggested_domain or {}, self.report._input_names))
        )

    @property
    def suggestion_is_narrow(self) -> bool:
        """Whether the suggested domain makes a point of a range, or keeps under half of a declared one."""
        spec, suggested = self.report.spec, self.report.suggested_domain or {}
        for key, declared in (("dims", spec.dims), ("ranges", spec.ranges)):
            for name, ends in suggested.get(key, {}).items():
                (lo, hi), was = hull(ends), hull(declared[name]) if name in declared else None
                width = math.inf if was is None else was[1] - was[0]
                if (lo == hi and width) or (hi - lo) * 2 < width < math.inf:
                    return True
        return False

    @property
    def suggestions(self) -> list[str]:
        """Which of "domain" and "kept" there are to show. A narrow domain is no advice, and comes last."""
        present = [name for name, x in (("domain", self.suggested_flags), ("kept", self.kept)) if x]
        return present[::-1] if self.suggestion_is_narrow else present

    @property
    def kept(self) -> list[str]:
        """The nodes to leave in f32, where that is news."""
        return (self.report.keep_f32 or []) if self.findings else []

    @property
    def keep_flags(self) -> str:
        return " ".join(repeated("--keep-f32", self.kept))

    @property
    def how_to_convert(self) -> str:
        """Other converters cast between the nodes that they keep, and so undo what the list is for."""
        return f"opplanner convert --precision {self.report.spec.precision} writes such a model as ONNX."


def _error(output: Output) -> str:
    """A bound is of no use when it is as large as the output can be."""
    bound = output.error_bound
    if bound == 0:
        return "exact"
    if bound is None or (output.range and bound * output.scale >= max(map(abs, output.range)) > 0):
        return "no useful bound"
    return f"<= {rounded(bound, up=True, digits=3)}"
