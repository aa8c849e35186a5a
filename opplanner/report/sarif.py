"""The report as a SARIF 2.1.0 log, with one result for each obligation that is refuted or unknown."""

import os
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from opplanner.planner.verdicts import Obligation
from opplanner.report.codes import explanations
from opplanner.report.data import strict_json
from opplanner.report.digest import Digest
from opplanner.report.model import Report
from opplanner.report.wording import visible

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# SARIF's own word for unknown, `kind: open`, allows no level, and viewers would hide the result.
_LEVELS = {"refuted": "error", "unknown": "warning"}


def render(reports: Mapping[Path, Report]) -> str:
    """By the file of each graph, which stands in as the place of a node that has no line.

    They share one run: GitHub refuses several runs of one tool in a log.
    """
    shown = [(file, x, finding) for file, x in reports.items() for finding in Digest(x).findings]
    kinds = list(dict.fromkeys(finding.kind for *_, finding in shown))
    driver = {"name": "opplanner", "version": version("opplanner"), "rules": list(map(_rule, kinds))}
    notes = [{"level": "note", "message": _message(note)} for x in reports.values() for note in x.notes]
    properties = {file.as_posix(): _properties(report) for file, report in reports.items()}
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": [
            _result(finding, kinds.index(finding.kind), file)
            | ({} if report.gone is None else {"baselineState": "unchanged" if finding.known else "new"})
            for file, report, finding in shown
        ],
        "properties": {"graphs": properties} if len(reports) > 1 else next(iter(properties.values())),
    }
    return strict_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _properties(report: Report) -> dict[str, Any]:
    digest = Digest(report)
    return {
        "verdict": report.verdict,
        "scope": digest.scope,
        "domain": digest.domain,
        "obligations": {status: len(group) for status, group in digest.by_status.items()},
        "conditionalProofs": {o.id: o.conditional_on for o in digest.conditional},
        # As results, GitHub would show these as open alerts: it does not read `suppressions`.
        "waived": [
            {"id": o.id, "fingerprint": o.fingerprint, "justification": visible(o.waiver)}
            for o in digest.by_status["waived"]
        ],
        "suggestedDomain": report.suggested_domain,
        "keepF32": report.keep_f32,
    }


def _rule(kind: str) -> dict[str, Any]:
    if not (explanation := explanations().get(kind)):  # a user's contract may bring its own code
        return {"id": kind}
    return {
        "id": kind,
        "shortDescription": _message(explanation.summary),
        "fullDescription": _message(explanation.meaning),
        "help": _message(explanation.fix),
    }


def _result(obligation: Obligation, rule: int, file: Path) -> dict[str, Any]:
    fix = f" Fix: {obligation.fix}" if obligation.fix else ""
    place = re.fullmatch(r"(.+):(\d+)", obligation.place or "", re.DOTALL)
    # GitHub needs a line, even in a file that has none.
    path, line = (Path(place[1]), max(int(place[2]), 1)) if place else (file, 1)
    location = {
        "physicalLocation": {"artifactLocation": _artifact(path), "region": {"startLine": line}},
        "logicalLocations": [{"name": visible(obligation.node)}],
    }
    result: dict[str, Any] = {
        "ruleId": obligation.kind,
        "ruleIndex": rule,
        "level": _LEVELS[obligation.status],
        "message": _message(f"{obligation.id} is {obligation.status}: {obligation.message}{fix}"),
        "locations": [location],
        "partialFingerprints": {
            "obligationId/v1": obligation.id,
            "primaryLocationLineHash": obligation.fingerprint,  # the one key that GitHub tracks an alert by
        },
    }
    if obligation.witness:
        witness = {
            "description": _message("A failing input."),
            "artifactLocation": _artifact(Path(obligation.witness)),
        }
        result["attachments"] = [witness]
    return result | {"suppressions": []}


def _artifact(path: Path) -> dict[str, str]:
    """Relative to the current folder if the file is in it: that is how a forge finds it."""
    path = Path(os.path.abspath(path))
    if path.is_relative_to(Path.cwd()):
        return {"uri": quote(os.fsencode(path.relative_to(Path.cwd()).as_posix()))}
    return {"uri": path.as_uri()}


def _message(text: str) -> dict[str, str]:
    """Braces would be placeholders, and `[a](b)` a link (sections 3.11.5 and 3.11.6 of the standard)."""
    text = visible(text).replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text) if "](" in text else text}
