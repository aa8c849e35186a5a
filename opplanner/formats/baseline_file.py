"""The findings of an earlier JSON report, for `--baseline`."""

import os
from pathlib import Path

from pydantic import ConfigDict

from opplanner.support.documents import parse_json, read_content
from opplanner.support.validation import Model


class _Part(Model):
    model_config = ConfigDict(extra="ignore")


class EarlierObligation(_Part):
    id: str
    status: str
    fingerprint: str = ""  # the first reports had none


class EarlierReport(_Part):
    graph: str
    obligations: list[EarlierObligation]
    file: str | None = None


class _Several(_Part):
    reports: list[EarlierReport]


def read_baseline(path: str | os.PathLike[str]) -> list[EarlierReport]:
    """What `check --format json` wrote, for one graph or several."""
    document = parse_json(read_content(path), str(path), "bad-baseline")
    if "reports" in document.data:
        return _Several.parse(document.data, document.code, document.locate).reports
    return [EarlierReport.parse(document.data, document.code, document.locate)]


def report_for(earlier: list[EarlierReport], graph: str, file: Path | None) -> EarlierReport | None:
    """A report of several graphs is matched by file, or else by the graph's name."""
    if file is None or not any(report.file for report in earlier):
        return next((report for report in earlier if report.graph == graph or not report.file), None)
    here = Path(os.path.abspath(file)).parts

    def matched(report: EarlierReport) -> int:
        """Its path may start at another folder than the current one."""
        parts = tuple(part for part in Path(report.file or "").parts if part != "..")
        return len(parts) if here[-len(parts) :] == parts else 0

    return best if matched(best := max(earlier, key=matched)) else None
