"""Flags that several commands take, and how their values are read."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opplanner.support.errors import Error, did_you_mean
from opplanner.support.file_uses import note_read

if TYPE_CHECKING:
    from opplanner.graph.node_graph import NodeGraph
    from opplanner.ir import Array


def one_of(flag: str, choices: tuple[str, ...], help: str) -> Any:
    """An option that takes one of `choices`, in any letter case."""

    def parse(value: str) -> str:
        if value.lower() not in choices:
            raise Error("bad-usage", f"{flag} cannot be {value!r}.", did_you_mean(value, choices))
        return value.lower()

    return typer.Option(
        flag, parser=parse, metavar="|".join(choices), autocompletion=lambda: choices, help=help
    )


def split_pair(
    flag: str, form: str, text: str, is_known: Callable[[str], bool], between: str = "="
) -> tuple[str, str]:
    """NAME=VALUE where either side may hold `=`: the longest known name wins, or else the shortest."""
    cuts = [place for place, sign in enumerate(text) if sign == between and place]
    if not cuts:
        raise Error("bad-usage", f"{flag} cannot be {text!r}.", f"Write it as {flag} {form}.")
    cut = next((cut for cut in reversed(cuts) if is_known(text[:cut])), cuts[0])
    return text[:cut], text[cut + 1 :]


Inputs = Annotated[
    Path | None,
    typer.Option("--inputs", metavar="FILE", help="All the inputs by name, as .npz or .safetensors."),
]
Input = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=FILE", help="One input, as .npy. Repeat for others."),
]
Operators = Annotated[
    list[Path] | None,
    typer.Option(
        "--operators", metavar="FILE.py", help="Execute this Python file, which declares operators."
    ),
]
Backend = Annotated[str, one_of("--backend", ("native", "reference"), "Both give the same bits.")]
Threads = Annotated[
    int | None, typer.Option("--threads", min=1, metavar="N", help="Threads to use. By default, one a core.")
]
Cpu = Annotated[
    str | None,
    typer.Option(
        "--cpu", metavar="NAME", parser=str.lower, help="Compile for this LLVM CPU, such as x86-64-v3."
    ),
]


def load_operators(paths: list[Path] | None) -> None:
    for path in paths or ():
        from opplanner.formats.operator_file import import_operators

        loaded = set(sys.modules)
        import_operators(path)
        for name in sys.modules.keys() - loaded:  # Python itself reads what the file imports
            if file := getattr(sys.modules[name], "__file__", None):
                note_read(file)


def read_inputs(
    graph: "NodeGraph", inputs: Path | None, input: list[str] | None, reader: Any = None
) -> "dict[str, Array]":
    """What `--inputs` and `--input` name; the second wins. `reader` stands in for `formats.tensors.files`."""
    from opplanner.formats.tensors import files as tensors

    if graph.inputs and not inputs and not input:
        message = f"No inputs were given, and the graph takes {', '.join(graph.inputs)}."
        raise Error("missing-input", message, "Add --inputs FILE.npz, or --input NAME=FILE.npy for each.")
    reader = reader or tensors
    pairs = (split_pair("--input", "NAME=FILE.npy", text, graph.inputs.__contains__) for text in input or ())
    named = {name: reader.read_tensor(Path(file).expanduser(), name) for name, file in pairs}
    return {**(reader.read_tensors(inputs) if inputs else {}), **named}
