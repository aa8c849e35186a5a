"""`opplanner convert`."""

from dataclasses import replace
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
    error: Annotated[
        float | None,
        typer.Option(
            metavar="E", help="With --precision i64, prove each output within E of the float graph."
        ),
    ] = None,
) -> None:
    """Write the graph as ONNX or another format, and prove that very file.

    With --precision f16 or bf16, as much of it is in 16 bits as the proof allows. With i64, it is in fixed
    point and has no float left. Exits with 1, and writes nothing, if the file is not proved.
    """
    will_write(output)
    with phases() as announce:
        from opplanner.formats.saving import suffix_to_write
        from opplanner.tasks.convert import convert_graph

        suffix_to_write(output)
        announce("Reading the graph")
        integers = source.precision == "i64"
        graph = (replace(source, precision=None) if integers else source).load()
        conversion = convert_graph(graph, output, announce, integers=integers, error=error)
    emit(str(conversion))
