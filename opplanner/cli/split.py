"""What `opplanner run` does with `--split`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import read_inputs
from opplanner.cli.streams import progress_bar
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.runtime.runner import Runner

Dim = Annotated[
    str | None,
    typer.Option("--split", metavar="DIM", help="Work through the inputs in chunks along this named size."),
]
Rows = Annotated[
    int | None, typer.Option("--chunk", min=1, metavar="ROWS", help="With --split, the rows in a chunk.")
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="With --split, run the chunks on this Dask cluster."),
]


def run_split(
    plan: "Runner",
    inputs: Path | None,
    input: list[str] | None,
    output: Path | None,
    dim: str | None,
    rows: int | None,
    scheduler: str | None,
) -> None:
    from opplanner.formats.tensors.stored import Store, write_stored
    from opplanner.runtime.chunks import Split
    from opplanner.support.file_errors import file_errors

    if dim is None:
        raise Error("bad-usage", "--chunk and --scheduler go with --split.", "Add --split DIM.")
    folder = output.resolve().parent if output and (output.is_file() or not output.exists()) else None
    with Store(folder) as store, progress_bar("Running") as advance:
        split = Split(plan, dim, read_inputs(plan.graph, inputs, input, store), rows)
        if output is None:
            raise Error("bad-usage", "--split writes its results to a file.", "Add --output FILE.npz.")
        results = {name: store.scratch(shape, dtype) for name, (shape, dtype) in split.outputs.items()}
        with file_errors(output, "write"):
            split.run(results, scheduler, advance)
        write_stored(output, results)
