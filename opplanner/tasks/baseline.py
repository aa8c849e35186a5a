"""Tells the findings that an earlier report holds from those that are new."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from opplanner.formats.baseline_file import EarlierObligation, EarlierReport
from opplanner.planner.fingerprints import unnumbered
from opplanner.planner.verdicts import OPEN
from opplanner.report.model import Report


def against_baseline(report: Report, earlier: EarlierReport | None) -> Report:
    """Each earlier finding makes one that is like it known, so one more of the same is new."""
    unmatched: defaultdict[str, list[EarlierObligation]] = defaultdict(list)
    for old in earlier.obligations if earlier else ():
        if old.status in OPEN:
            unmatched[unnumbered(old.fingerprint) or old.id].append(old)
    same_names = {(key, old.id) for key, group in unmatched.items() for old in group}
    findings = [o for o in report.obligations if o.status in (*OPEN, "waived")]
    known = set()
    for finding in sorted(findings, key=lambda o: (unnumbered(o.fingerprint), o.id) not in same_names):
        if alike := unmatched[unnumbered(finding.fingerprint)] or unmatched[finding.id]:
            alike.remove(next((old for old in alike if old.id == finding.id), alike[0]))
            known.add(finding.id)
    obligations = tuple(replace(o, known=o.id in known) for o in report.obligations)
    return replace(report, obligations=obligations, gone=[x.id for xs in unmatched.values() for x in xs])


def stale_waivers(reports: Iterable[Report]) -> list[str]:
    """Those that accept nothing in any of the reports."""
    given: dict[str, str] = {}
    used: set[str] = set()
    for report in reports:
        given |= report.spec.waive
        used.update(key for o in report.obligations if o.status == "waived" for key in (o.id, o.fingerprint))
    return [key for key in given if key not in used]
