"""`opplanner compare`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import Input, Inputs, one_of, read_inputs
from opplanner.cli.source import Source
from opplanner.cli.streams import emit, phases

if TYPE_CHECKING:
    from opplanner.tasks.compare import Comparison, Distance, Measurement

_ERRORS = ("absolute", "ULP", "relative")


def compare(
    source: Source,
    inputs: Inputs = None,
    input: Input = None,
    against: Annotated[
        str | None, one_of("--against", ("onnxruntime",), "Also compare the outputs with this runtime's.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="E",
            help="The relative error at which a node is wrong. By default, half its digits.",
        ),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many nodes the text shows.")] = 20,
    format: Annotated[str, one_of("--format", ("text", "json"), "JSON holds every node.")] = "text",
) -> None:
    """Measure each node's error against f64 on one input.

    Shows the worst nodes, and the first one to go wrong. The figures are measured: check gives proved ones.
    With --against, exits with 1 if an output differs from that runtime's by more than the tolerance.
    """
    with phases() as announce:
        from opplanner.tasks import compare as engine

        announce("Reading the graph")
        graph = source.load()
        arrays = read_inputs(graph, inputs, input)
        announce("Running beside f64")
        found = engine.compare(
            graph, arrays, tolerance=tolerance, onnx_file=source.graph if against else None
        )
    if format == "json":
        from opplanner.report.data import strict_json

        emit(strict_json({"measured": True, "precision": graph.spec.precision, **asdict(found)}))
    else:
        emit(_text(found, top))
    if found.disagreements:
        raise typer.Exit(1)


def _text(found: "Comparison", top: int) -> str:
    from opplanner.report.terminal import Screen

    screen = Screen()
    screen.line(("Measured on this input against f64. These are not bounds.", "dim"))
    if wrong := found.first_wrong:
        screen.line(("First to go wrong: ", "bold red"), f"{wrong.node} ({wrong.kind}). {wrong.message}")
    elif not found.disagreements:
        screen.line(("No node goes wrong.", "bold green"))
    for name, output in found.disagreements.items():
        worse = "ONNX Runtime" if output.theirs.absolute > output.ours.absolute else "opplanner"
        screen.line(
            ("ONNX Runtime disagrees: ", "bold red"),
            f"{name} differs by {output.between.relative:.3g} of its largest value, and the tolerance is "
            f"{output.tolerance:.3g}. {worse} is further from f64.",
        )
    screen.heading("Outputs")
    rows = ([name, *_cells(x)] for name, x in found.outputs.items())
    screen.table(["output", "dtype", "range", *_ERRORS], rows, _ERRORS)
    shown = f" ({top} of {len(found.nodes):,})" if len(found.nodes) > top else ""
    screen.heading(f"Nodes, worst first{shown}")
    rows = ([x.node, x.operator, *_cells(x)] for x in found.nodes[:top])
    screen.table(["node", "operator", "dtype", "range", *_ERRORS], rows, _ERRORS)
    if found.peer is not None:
        screen.heading("Beside ONNX Runtime, which runs the file as it is")
        sides = {
            "ours": "opplanner - f64",
            "theirs": "onnxruntime - f64",
            "between": "opplanner - onnxruntime",
        }
        rows = (
            [name, title, *_errors(getattr(output, side))]
            for name, output in found.peer.items()
            for side, title in sides.items()
        )
        screen.table(["output", "difference", *_ERRORS], rows, _ERRORS)
    return str(screen)


def _cells(x: "Measurement") -> list[str]:
    parts = [f"{x.range[0]:.5g}..{x.range[1]:.5g}"] if x.range else []
    parts += [f"{x.not_finite:,} not finite"] if x.not_finite else []
    return [x.dtype, ", ".join(parts) or "empty", *_errors(x.error)]


def _errors(error: "Distance") -> list[str]:
    return [f"{number:.3g}" for number in (error.absolute, error.ulp, error.relative)]
