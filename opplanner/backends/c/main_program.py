"""A C program around an export, which reads and writes `.npy` files and tests itself on a stored case."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opplanner.backends.c.files import Export
from opplanner.backends.c.sizes import Sizes
from opplanner.backends.c.syntax import words_of, wrapped
from opplanner.backends.c.templates import Library, template
from opplanner.ir import Array, DType, Program, Var
from opplanner.shapes import show_shape


def main_source(
    export: Export,
    program: Program,
    sizes: Mapping[str, int],
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
) -> str:
    """The stored case is `inputs` at `sizes`, which must give `outputs`."""
    library = Library()
    spelling = Sizes(export.sizes, library)

    def described(name: str, var: Var, array: Array) -> dict[str, Any]:
        words = np.ascontiguousarray(array).reshape(-1).view(words_of(var.dtype).numpy)
        return {
            "name": name,
            "dtype": var.dtype,
            "shown": f"{var.dtype}{show_shape(var.shape)}",
            "shape": [spelling.text(size) for size in var.shape],
            "descr": "<V2" if var.dtype is DType.BF16 else var.dtype.numpy.newbyteorder("<").str,
            "words": words_of(var.dtype),
            "stored": wrapped("{", [f"{word:#x}" for word in words.tolist()] or ["0"], "}"),
        }

    given = [described(name, var, inputs[name]) for name, var in program.inputs.items()]
    made = [described(name, var, outputs[name]) for name, var in program.outputs.items()]
    texts = [text for tensor in given + made for text in tensor["shape"]]
    # Each named size is read from the first axis that has it.
    axes = [(text, place, axis) for place, x in enumerate(given) for axis, text in enumerate(x["shape"])]
    first = {text: (place, axis) for text, place, axis in reversed(axes)}
    return template("main").render(
        name=export.name,
        weights=export.weights,
        inputs=given,
        outputs=made,
        sizes=[(text, *first[text], sizes[name]) for name, text in spelling.parameters.items()],
        declarations=spelling.declarations(" ".join(texts)),
        helpers=library.definitions.values(),
    )
