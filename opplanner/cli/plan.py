"""`opplanner plan`."""

from pathlib import Path
from typing import Annotated

import typer

from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases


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
    with phases() as announce:
        from opplanner.planner.plan import plan
        from opplanner.report.steps import render

        announce("Reading the graph")
        graph = source.load()
        announce("Planning")
        planned = plan(graph, backend="reference")  # the same steps, and nothing to compile
        text = render(planned)
    if output:
        planned.save(output)
    emit(text)
