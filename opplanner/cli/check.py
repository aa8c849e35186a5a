"""`opplanner check`."""

from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import one_of
from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases

if TYPE_CHECKING:
    from opplanner.planner.verdicts import Report

_FORMATS = ("text", "json", "markdown", "html", "sarif")
_EXIT_CODES = {"proved": 0, "waived": 0, "refuted": 1, "unknown": 3}


def check(
    source: Source,
    format: Annotated[str, one_of("--format", _FORMATS, "The form of the report.")] = "text",
    witness_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each failing input here, as a numbered .npz.")
    ] = None,
    write_spec: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the spec, with what the report suggests, for --spec."),
    ] = None,
) -> None:
    """Prove that no input can go wrong, or find one that does.

    Exits with 0 if all is proved or waived, 1 if something is refuted, 3 if the rest is unknown, and 2 if
    the graph cannot be checked.
    """
    with phases() as announce:
        from opplanner.search import checking

        announce("Reading the graph")
        report = checking.check(source.load(), progress=announce)
    with ExitStack() as undo:
        if witness_dir:
            report = _with_witnesses(report, witness_dir, undo)
        text = _rendered(report, format, source.graph)
        if write_spec:
            _write_spec(report, write_spec)
            undo.callback(write_spec.unlink)
        emit(text)
        undo.pop_all()
    raise typer.Exit(_EXIT_CODES[report.verdict])


def _rendered(report: "Report", format: str, file: Path) -> str:
    if format == "sarif":
        from opplanner.report import sarif

        return sarif.render(report, file)
    text: str = import_module(f"opplanner.report.{'data' if format == 'json' else format}").render(report)
    return text


def _with_witnesses(report: "Report", folder: Path, undo: ExitStack) -> "Report":
    from opplanner.formats.tensors import write_tensors

    obligations, number = [], 0
    for obligation in report.obligations:
        if obligation.inputs is not None:
            number += 1
            path = folder / f"{number}.npz"
            folder.mkdir(parents=True, exist_ok=True)
            write_tensors(path, obligation.inputs)
            undo.callback(path.unlink)
            obligation = replace(obligation, witness=str(path))
        obligations.append(obligation)
    return replace(report, obligations=tuple(obligations))


def _write_spec(report: "Report", path: Path) -> None:
    from opplanner.claims.spec import Spec
    from opplanner.formats.spec_file import write_spec

    suggested = Spec.of(report.suggested_domain or {"keep_f32": report.keep_f32})
    write_spec(path, report.spec.overridden_by(suggested))
