"""`opplanner check`."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import one_of
from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases
from opplanner.cli.undo import undone_on_failure
from opplanner.support.file_uses import will_write

if TYPE_CHECKING:
    from opplanner.report.model import Report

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
    will_write(write_spec)
    with phases() as announce:
        from opplanner.tasks.check import check_graph

        announce("Reading the graph")
        report = check_graph(source.load(), announce)
    with undone_on_failure() as remember:
        if witness_dir:
            report = _with_witnesses(report, witness_dir, remember)
        if write_spec:
            remember(write_spec)
            _write_spec(report, write_spec)
        emit(_rendered(report, format, source.graph))
    raise typer.Exit(_EXIT_CODES[report.verdict])


def _rendered(report: "Report", format: str, file: Path) -> str:
    if format == "sarif":
        from opplanner.report import sarif

        return sarif.render(report, file)
    text: str = import_module(f"opplanner.report.{'data' if format == 'json' else format}").render(report)
    return text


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
