"""`opplanner check`."""

import importlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import one_of
from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases

if TYPE_CHECKING:
    from opplanner.planner.verdicts import Report

_RENDERERS = {"text": "text", "json": "data", "markdown": "markdown", "html": "html", "sarif": "sarif"}
_EXIT_CODES = {"proved": 0, "waived": 0, "refuted": 1, "unknown": 3}


def check(
    source: Source,
    format: Annotated[str, one_of("--format", tuple(_RENDERERS), "The form of the report.")] = "text",
    witness_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each failing input here, as a numbered .npz.")
    ] = None,
    write_spec: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the spec, with what the report suggests, for --spec."),
    ] = None,
) -> None:
    """Prove or refute, for every input in a domain, that nothing goes wrong.

    Exits with 0 if all is proved or waived, 1 if something is refuted, 3 if the rest is unknown, and 2 if
    the graph cannot be checked.
    """
    with phases() as announce:
        from opplanner.search import checking

        announce("reading the graph")
        report = checking.check(source.load(), progress=announce)
    with ExitStack() as undo:
        if witness_dir:
            report = _with_witnesses(report, witness_dir, undo)
        text = importlib.import_module(f"opplanner.report.{_RENDERERS[format]}").render(report)
        if write_spec:
            _write_spec(report, write_spec)
            undo.callback(write_spec.unlink)
        emit(text)
        undo.pop_all()
    raise typer.Exit(_EXIT_CODES[report.verdict])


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
