"""`opplanner check`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import one_of
from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases
from opplanner.cli.undo import undone_on_failure
from opplanner.report.wording import visible
from opplanner.support.errors import Error
from opplanner.support.file_uses import will_write

if TYPE_CHECKING:
    from opplanner.report.model import Report

_FORMATS = ("text", "json", "markdown", "html", "sarif", "vnncomp")
_EXIT_CODES = {"proved": 0, "waived": 0, "refuted": 1, "unknown": 3}


def check(
    sources: list[Source],
    format: Annotated[str, one_of("--format", _FORMATS, "The form of the report.")] = "text",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the report here, and print it as text."),
    ] = None,
    witness_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each failing input here, as a numbered .npz.")
    ] = None,
    write_spec: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the spec, with what the report suggests, for --spec."),
    ] = None,
    why: Annotated[
        str | None, typer.Option(metavar="ID", help="Print this obligation's derivation, not the report.")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="REPORT.json", help="Findings that this report holds do not fail the check."),
    ] = None,
    vnnlib: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take the domain and a claim from this VNN-LIB property."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Spend up to this long on what stays open.")
    ] = None,
    fail_on_stale_waivers: Annotated[
        bool, typer.Option("--fail-on-stale-waivers", help="Exit with 1 if a waiver accepts nothing.")
    ] = False,
) -> None:
    """Prove that no input can go wrong, or find one that does.

    Exits with 0 if all is proved, waived or in the baseline, 1 if something is refuted, 3 if the rest is
    unknown, and 2 if a graph cannot be checked.
    """
    from opplanner.formats.project_file import read_project
    from opplanner.planner.verdicts import worst
    from opplanner.report.formats import render
    from opplanner.support.atomic import atomic_file
    from opplanner.tasks.baseline import stale_waivers

    if len(sources) > 1 and (write_spec or why or format == "html"):
        flag = "--write-spec" if write_spec else "--why" if why else "--format html"
        message = f"{flag} is for one graph, not {len(sources)}."
        raise Error("bad-usage", message, "Check each graph by itself.")
    if format == "vnncomp" and not vnnlib:
        raise Error("bad-usage", "--format vnncomp answers a VNN-LIB property.", "Add --vnnlib FILE.")
    if why and format != "text" and not output:
        raise Error("bad-usage", "--why prints text.", f"Add --output FILE for the {format} report.")
    will_write(write_spec)
    will_write(output)
    project = read_project()
    # The command that writes the project's baseline does not read it.
    usual = (
        project.baseline if not (output and project.baseline and _is_same(output, project.baseline)) else None
    )
    reports = _reports(sources, baseline or usual, timeout, vnnlib, bool(why) or format in ("json", "html"))
    derivation = None
    if why:
        from opplanner.report.why import render as render_why

        derivation = render_why(reports[sources[0].graph], why)
    # `run` takes neither a VNN-LIB property nor an operator that cannot be read.
    arguments = [] if vnnlib or sources[0].allow_unsupported else sources[0].arguments()
    with undone_on_failure() as remember:
        for number, (file, report) in enumerate(reports.items(), 1):
            if witness_dir:
                folder = witness_dir / str(number) if len(reports) > 1 else witness_dir
                reports[file] = _with_witnesses(report, folder, remember)
            if write_spec:
                remember(write_spec)
                _write_spec(report, write_spec)
        if output:
            from opplanner.report.terminal import without_colour

            remember(output)
            text = render(reports, format, arguments)
            with atomic_file(output) as stream:
                stream.write(f"{without_colour(text) if format == 'text' else text}\n".encode())
        emit(derivation or render(reports, "text" if output else format, arguments))
    if (fail_on_stale_waivers or project.fail_on_stale_waivers) and (
        stale := stale_waivers(reports.values())
    ):
        typer.echo(f"These waivers accept nothing: {visible(', '.join(stale))}. Remove them.", err=True)
        raise typer.Exit(1)
    raise typer.Exit(_EXIT_CODES[worst(o for x in reports.values() for o in x.obligations if not o.known)])


def _reports(
    sources: list[Source], baseline: Path | None, timeout: float | None, vnnlib: Path | None, derive: bool
) -> "dict[Path, Report]":
    with phases() as announce:
        from opplanner.formats.baseline_file import read_baseline, report_for
        from opplanner.formats.vnnlib import read_vnnlib
        from opplanner.support.file_errors import located
        from opplanner.tasks.baseline import against_baseline
        from opplanner.tasks.check import check_graph

        earlier = read_baseline(baseline) if baseline else None
        violation = read_vnnlib(vnnlib) if vnnlib else None
        reports, skipped = {}, [set[str]() for _ in sources]
        for source, foreign in zip(sources, skipped, strict=True):
            announce(f"Reading {source.graph.name}")
            if len(sources) == 1:
                report = check_graph(source.load(), announce, timeout, violation, derive)
            else:
                with located(str(source.graph)):
                    report = check_graph(source.load(foreign), announce, timeout, violation, derive)
            if earlier is not None:
                report = against_baseline(report, report_for(earlier, report.graph, source.graph))
            reports[source.graph] = report
    for part in sorted(set.intersection(*skipped)):
        raise Error(
            "unknown-name", f"None of the graphs has what {part!r} names.", "Correct it, or leave it out."
        )
    return reports


def _is_same(a: Path, b: Path) -> bool:
    return a.resolve() == b.resolve()


def _with_witnesses(report: "Report", folder: Path, remember: Callable[[Path], None]) -> "Report":
    from opplanner.formats.tensors.files import write_tensors
    from opplanner.support.file_errors import file_errors

    witnesses = {o.id: o.inputs for o in report.obligations if o.inputs is not None}
    if not witnesses:
        return report
    for level in (*reversed(folder.parents), folder):
        remember(level)
    with file_errors(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for number, (name, inputs) in enumerate(witnesses.items(), 1):
        remember(path := folder / f"{number}.npz")
        write_tensors(path, inputs)
        files[name] = str(path)
    return replace(report, obligations=tuple(replace(o, witness=files.get(o.id)) for o in report.obligations))


def _write_spec(report: "Report", path: Path) -> None:
    from opplanner.claims.spec import Spec
    from opplanner.formats.spec_file import write_spec

    suggested = Spec.of(report.suggested_domain or {"keep_f32": report.keep_f32})
    write_spec(path, report.spec.overridden_by(suggested))
