"""`opplanner run`."""

from pathlib import Path
from typing import Annotated

import typer

from opplanner.cli.flags import Backend, Cpu, Input, Inputs, Threads, read_inputs
from opplanner.cli.source import Source
from opplanner.cli.split import Dim, Rows, Scheduler, run_split
from opplanner.cli.streams import emit, phases
from opplanner.support.file_uses import will_write


def run(
    source: Source,
    inputs: Inputs = None,
    input: Input = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write the outputs as .npz or .safetensors, not a summary."
        ),
    ] = None,
    backend: Backend = "native",
    threads: Threads = None,
    cpu: Cpu = None,
    unchecked: Annotated[
        bool, typer.Option("--unchecked", help="No guards: NaN and infinity pass, and integers wrap.")
    ] = False,
    split: Dim = None,
    chunk: Rows = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a graph, with a guard on whatever is not proved.

    Exits with 1, and writes nothing, if an input is outside the domain or a guard fires.
    """
    will_write(output)
    with phases() as announce:
        from opplanner.formats.tensors.files import check_writable, write_tensors
        from opplanner.runtime.runner import runner_for

        announce("Reading the graph")
        graph = source.load()
        if output:
            check_writable(output, graph.outputs)
        announce("Planning")
        planned = runner_for(graph, backend=backend, threads=threads, cpu=cpu, checked=not unchecked)
    if (split, chunk, scheduler) != (None, None, None):
        run_split(planned, inputs, input, output, split, chunk, scheduler)
        return
    with phases() as announce:
        announce("Running")
        results = planned.run(read_inputs(graph, inputs, input))
    if output:
        write_tensors(output, results)
    else:
        from opplanner.report.tensors import summary

        emit(summary(results, planned.program.scales))
