"""The report as GitHub Flavored Markdown, short enough for a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from opplanner.planner.verdicts import Obligation
from opplanner.report.digest import Digest
from opplanner.report.model import Report
from opplanner.report.wording import capped, counted, visible

_SHOWN = 20
# Backslashes would not do for the rest: a forge finds mentions, links and emoji in the rendered text.
_HARMLESS_WORD = re.compile(r"(?!.*www\.)(?:[^\W_]|[-+=/%,;.?'\"()±×≤≥−])*:?|[<>]=", re.IGNORECASE)


def render(report: Report) -> str:
    return "\n\n".join(_blocks(Digest(report)))


def _blocks(digest: Digest) -> Iterator[str]:
    report, statuses = digest.report, digest.statuses
    precision = f" in {digest.precision}" if digest.precision else ""
    yield f"## {report.verdict.capitalize()}: {code(report.graph)}{precision}"
    yield f"{digest.headline.capitalize()}."
    domain = capped(list(map(code, digest.domain)), _SHOWN, " ")
    yield f"**Domain:** {domain or 'any finite input, of any size'}"
    if digest.claims:
        yield f"**Claims:** {' '.join(map(code, digest.claims))}"
    if digest.against_baseline:
        yield f"**Baseline:** {digest.against_baseline}"
    if statuses:
        counts = ([_prose(row.kind), *row.cells(statuses), row.evidence] for row in digest.kinds)
        yield table(["kind", *statuses, "evidence"], counts, numeric=statuses)
    if digest.conditions:
        yield f"**Conditional:** {_prose(digest.conditions)}"
    yield from _section("Needs attention", [_finding(finding) for finding in digest.new_findings])
    yield from _section("Known", [f"- {o.status} {code(o.id)}" for o in digest.known_findings])
    yield from _section("Gone", [f"- {code(name)}" for name in report.gone or ()])

    outputs = digest.outputs
    rows = (
        [code(row.name), code(row.type), row.range, _prose(row.error), code(row.sources)]
        for row in outputs[:_SHOWN]
    )
    yield "### Outputs"
    yield table(["output", "type", "range", "error", "most of it from"], rows)
    yield from _rest(outputs)

    waived = [
        f"- {code(o.id)}: {_prose(o.waiver or '')} ({code(o.fingerprint)})"
        for o in digest.by_status["waived"]
    ]
    yield from _section("Waived", waived)
    yield from _section("Notes", [f"- Note: {_prose(note)}" for note in report.notes])
    for name in digest.suggestions:
        if name == "domain":
            yield "### Everything is proved in this domain"
            yield _fenced(digest.suggested_flags)
            continue
        yield f"### Everything is proved with {counted(len(digest.kept), 'node')} left in f32"
        yield _fenced(digest.keep_flags)
        yield digest.how_to_convert
    yield f"_{digest.scope}_"


def _finding(finding: Obligation) -> str:
    place = f" in {code(finding.place)}" if finding.place else ""
    lines = [f"- **{finding.status}** {code(finding.id)}{place}: {_prose(finding.message)}"]
    if finding.fix:
        lines.append(f"  - Fix: {_prose(finding.fix)}")
    if finding.witness:
        lines.append(f"  - Witness: {code(finding.witness)}")
    lines.append(f"  - Fingerprint: {code(finding.fingerprint)}")
    return "\n".join(lines)


def _section(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"### {title}"
        yield "\n".join(items[:_SHOWN])
        yield from _rest(items)


def _rest(items: Sequence[object]) -> Iterator[str]:
    if len(items) > _SHOWN:
        yield f"And {len(items) - _SHOWN:,} more: `--format json` lists all."


def table(titles: list[str], rows: Iterable[list[str]], numeric: Sequence[str] = ()) -> str:
    rule = ["--:" if title in numeric else "---" for title in titles]
    escaped = ((cell.replace("|", "\\|") for cell in row) for row in (titles, rule, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def _prose(text: str) -> str:
    """Words that could be read as markup become code."""
    runs = groupby(visible(text).split(), lambda word: bool(_HARMLESS_WORD.fullmatch(word)))
    return " ".join(" ".join(words) if harmless else code(" ".join(words)) for harmless, words in runs)


def code(text: str) -> str:
    text = visible(text)
    ticks, pad = _more_backticks_than(text), " " if "`" in text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}" if text else ""


def _fenced(text: str) -> str:
    fence = "``" + _more_backticks_than(text)
    return f"{fence}text\n{visible(text)}\n{fence}"


def _more_backticks_than(text: str) -> str:
    return "`" + max(re.findall("`+", text), default="")
