"""`opplanner plan`."""

from pathlib import Path
from typing import Annotated

import typer

from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases
from opplanner.cli.undo import undone_on_failure
from opplanner.support.errors import Error
from opplanner.support.file_uses import will_write


def plan(
    source: Source,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Save the graph, weights and spec as one .opplan file."
        ),
    ] = None,
) -> None:
    """Show a run's steps, contracts, guards, flops and memory.

    Exits with 1, and writes nothing, if a required claim can be neither proved nor guarded.
    """
    if output and output.suffix.lower() != ".opplan":
        raise Error("bad-usage", f"{output} is not named like a plan.", "Use a name that ends in .opplan.")
    will_write(output)
    with phases() as announce:
        from opplanner.report.steps import render
        from opplanner.runtime.runner import runner_for

        announce("Reading the graph")
        graph = source.load()
        announce("Planning")
        planned = runner_for(graph, backend="reference")  # the same steps, and nothing to compile
        text = render(planned)
    with undone_on_failure() as remember:
        if output:
            from opplanner.formats.plan_file import save_plan

            remember(output)
            save_plan(graph, graph.spec, output)
        emit(text)
