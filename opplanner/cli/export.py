"""`opplanner export`."""

from pathlib import Path
from typing import Annotated

import typer

from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases


def export(
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the files.")],
    main: Annotated[
        bool, typer.Option("--main", help="Add a program that reads and writes .npy, and tests itself.")
    ] = False,
) -> None:
    """Write C99 that gives the plan's bits and keeps its guards.

    Exits with 1, and writes nothing, if a required claim can be neither proved nor guarded.
    """
    with phases() as announce:
        from opplanner.report.wording import counted, visible
        from opplanner.tasks.export import export_graph

        announce("Reading the graph")
        graph = source.load()
        announce("Writing C")
        exported = export_graph(graph, output, main)
    proved = sum(obligation.status == "proved" for obligation in exported.obligations)
    total = counted(len(exported.obligations), "obligation")
    rest = "" if proved == len(exported.obligations) else " The header lists the rest."
    emit(f"Wrote {', '.join(map(visible, exported.paths))}.\n{proved} of {total} proved.{rest}")
