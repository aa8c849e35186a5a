"""`opplanner convert`."""

from pathlib import Path
from typing import Annotated

import typer

from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases
from opplanner.support.file_uses import will_write


def convert(
    source: Source,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The new file: .onnx, .yaml, .json or .opplan."),
    ],
) -> None:
    """Write the graph as ONNX or another format, and prove that very file.

    With --precision, as much of it is in 16 bits as the proof allows. Exits with 1, and writes nothing, if
    the file is not proved.
    """
    will_write(output)
    with phases() as announce:
        from opplanner.formats.saving import suffix_to_write
        from opplanner.tasks.convert import convert_graph

        suffix_to_write(output)
        announce("Reading the graph")
        conversion = convert_graph(source.load(), output, announce)
    emit(str(conversion))
