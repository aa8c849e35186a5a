"""`opplanner fix`."""

from pathlib import Path
from typing import Annotated

import typer

from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases
from opplanner.report.wording import visible
from opplanner.support.errors import Error
from opplanner.support.file_uses import will_write


def fix(
    source: Source,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The mended graph: .onnx, .yaml, .json or .opplan."
        ),
    ] = None,
    unsafe: Annotated[
        bool, typer.Option("--unsafe", help="Also add floors and clamps, which change some results.")
    ] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print the changes, and write nothing.")] = False,
) -> None:
    """Rewrite what can go wrong, and prove the result.

    Exits with 0 if the result is proved. Otherwise it exits with 1, and still writes what it has mended.
    """
    if output is None and not diff:
        raise Error("bad-usage", "fix has nowhere to write.", "Add -o FILE, or --diff to see the changes.")
    if not diff:
        will_write(output)
    elif output is None and source.graph.suffix.lower() == ".onnx":
        output = source.graph  # only for its format, which decides the runtime
    with phases() as announce:
        from opplanner.report.edits import render
        from opplanner.tasks.fix import fix_graph

        announce("Reading the graph")
        _, edits, report = fix_graph(source.load(), output, unsafe=unsafe, is_dry_run=diff, announce=announce)
    is_proved = report.verdict in ("proved", "waived")
    lines = [render(edits, report), ""]
    if not is_proved and not unsafe:
        lines.append("No equal rewrite was found for what is open. --unsafe also tries floors and clamps.")
    lines.append("Nothing was written." if diff else f"Wrote {visible(output)}.")
    emit("\n".join(lines))
    raise typer.Exit(0 if is_proved else 1)
