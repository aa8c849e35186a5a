"""The report for a terminal: it fits on a screen, and dwells only on what needs attention."""

from collections.abc import Sequence

from opplanner.planner.verdicts import Obligation
from opplanner.report.digest import NARROW, Digest
from opplanner.report.model import Report
from opplanner.report.terminal import Screen
from opplanner.report.wording import capped, counted

_STYLES = {"refuted": "bold red", "unknown": "bold yellow", "waived": "bold cyan", "proved": "bold green"}
_SHOWN = 5
_FLAGS_SHOWN = 12
_FLAG_LENGTH = 160  # a range may hold an end for each pixel


def render(report: Report) -> str:
    digest, screen = Digest(report), Screen()
    title = f"{report.graph} in {digest.precision}" if digest.precision else report.graph
    screen.line((report.verdict.upper(), _STYLES[report.verdict]), f"  {title}: {digest.headline}")
    flags = [flag if len(flag) < _FLAG_LENGTH else f"{flag[:_FLAG_LENGTH]}..." for flag in digest.domain]
    screen.line(("domain: ", "dim"), capped(flags, _FLAGS_SHOWN, " ") or "any finite input, of any size")
    if digest.against_baseline:
        screen.line(("baseline: ", "dim"), digest.against_baseline)
    _counts(screen, digest)
    _findings(screen, digest.new_findings)
    _list(screen, "Known", [f"{o.status} {o.id}  {o.place or ''}" for o in digest.known_findings])
    _list(screen, "Gone", report.gone or [])
    _outputs(screen, digest)
    _list(screen, "Waived", [f"{o.id}: {o.waiver} ({o.fingerprint})" for o in digest.by_status["waived"]])
    _list(screen, "Notes", report.notes)
    for name in digest.suggestions:
        (_domain if name == "domain" else _kept)(screen, digest)
    screen.line()
    screen.line((digest.scope, "dim"))
    return str(screen)


def _counts(screen: Screen, digest: Digest) -> None:
    if statuses := digest.statuses:
        rows = ([row.kind, *row.cells(statuses), row.evidence] for row in digest.kinds)
        screen.line()
        screen.table(["kind", *statuses, "evidence"], rows, numeric=statuses)
    if digest.conditions:
        screen.paragraph(f"conditional: {digest.conditions}")


def _findings(screen: Screen, findings: list[Obligation]) -> None:
    for finding in findings[:_SHOWN]:
        screen.line()
        place = f"  {finding.place}" if finding.place else ""
        screen.line((finding.status, _STYLES[finding.status]), " ", (finding.id, "bold"), (place, "dim"))
        if finding.source or finding.module:
            module = f"  (in {finding.module})" if finding.module else ""
            screen.line(f"  > {finding.source or ''}", (module, "dim"))
        screen.paragraph(finding.message)
        for label, text in (
            ("fix", finding.fix),
            ("witness", finding.witness),
            ("fingerprint", finding.fingerprint),
        ):
            if text:
                screen.paragraph(f"{label}: {text}")
    if findings[_SHOWN:]:
        screen.line()
        _rest(screen, findings)
    if any(finding.inputs is not None and not finding.witness for finding in findings):
        screen.line()
        screen.line(("Add --witness-dir DIR to save the failing inputs.", "dim"))


def _outputs(screen: Screen, digest: Digest) -> None:
    outputs = digest.outputs
    sources = ["most of it from"] if any(row.sources for row in outputs[:_SHOWN]) else []
    titles = ["output", "type", "range", "error", *sources]
    screen.line()
    screen.table(titles, (list(vars(row).values())[: len(titles)] for row in outputs[:_SHOWN]))
    _rest(screen, outputs)


def _list(screen: Screen, title: str, lines: Sequence[str]) -> None:
    if lines:
        screen.heading(title)
        for line in lines[:_SHOWN]:
            screen.paragraph(line)
        _rest(screen, lines)


def _rest(screen: Screen, items: Sequence[object]) -> None:
    if len(items) > _SHOWN:
        screen.line((f"  ... and {len(items) - _SHOWN:,} more: --format json lists all.", "dim"))


def _domain(screen: Screen, digest: Digest) -> None:
    screen.heading("Everything is proved in this domain (--write-spec FILE saves it):")
    screen.line(f"  {digest.suggested_flags}")
    if digest.suggestion_is_narrow:
        screen.line((NARROW, "dim"))


def _kept(screen: Screen, digest: Digest) -> None:
    kept, saved = digest.kept, "" if digest.suggested_flags else " (--write-spec FILE saves them)"
    screen.heading(f"Everything is proved with {counted(len(kept), 'node')} left in f32{saved}:")
    if len(kept) > _FLAGS_SHOWN:
        screen.paragraph(f"{capped(kept, _SHOWN)}: --format markdown gives all, ready to paste.")
        return
    screen.line(f"  {digest.keep_flags}")
    screen.line((digest.how_to_convert, "dim"))
