"""`--domain-from`: sizes and ranges that hold a set of samples, with room to spare."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opplanner.claims.spec import Spec
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Input
from opplanner.ir import Array, DType
from opplanner.shapes import show_shape
from opplanner.support.errors import Error, did_you_mean


def domain_of_samples(graph: NodeGraph, samples: Mapping[str, Array], margin: float) -> Spec:
    """Each array is one value of the input of its name, or several along a first axis of its own."""
    names = [name for name in graph.inputs if name in samples]
    if not names:
        message = f"No array is named after an input: there are {', '.join(samples) or 'none'}."
        raise Error("unknown-input", message, did_you_mean(next(iter(samples), ""), graph.inputs))
    dims: dict[str, tuple[int, int]] = {}
    ranges = {}
    for name in names:
        source, stack = graph.inputs[name], _stacked(graph.inputs[name], samples[name])
        for size, seen in zip(source.shape, stack.shape[1:], strict=True):
            if isinstance(size, str):
                least, most = dims.get(size, (1, 1))
                dims[size] = min(least, seen), max(most, seen)
        if stack.size:
            ranges[name] = _range(source, stack, margin)
    return Spec.of({"dims": dims, "ranges": ranges})


def _stacked(source: Input, array: Array) -> Array:
    def fits(shape: tuple[int, ...]) -> bool:
        pairs = zip(source.shape, shape, strict=False)
        return len(shape) == len(source.shape) and all(isinstance(a, str) or a == b for a, b in pairs)

    # The last is a table of rows for a model that takes one row.
    for stack in (array[None], array, array[:, None] if array.ndim else array):
        if stack.ndim and fits(stack.shape[1:]):
            return stack
    message = f"The samples of {source.name} have shape {list(array.shape)}, not {show_shape(source.shape)}."
    raise Error("shape-mismatch", message, "Give one value of that shape, or stack several on a first axis.")


def _range(source: Input, stack: Array, margin: float) -> tuple[Any, Any]:
    values = stack.astype(np.float64)
    finite = np.isfinite(values)
    if not finite.any() or (source.finite and not finite.all()):
        message = f"The samples of {source.name} hold NaN or infinity, which no range does."
        raise Error("bad-spec", message, "Leave those samples out.")
    if not source.dtype.is_float and source.scale == 1:
        return stack.min().item(), stack.max().item()  # ids and masks have no room to spare
    is_table = len(source.shape) == 2 and isinstance(source.shape[1], int) and values[..., 0].size > 1
    axes = (0, 1) if is_table and finite.all() else None
    lo, hi = (
        np.min(values, axes, where=finite, initial=np.inf),
        np.max(values, axes, where=finite, initial=-np.inf),
    )
    with np.errstate(over="ignore"):
        room = margin * hi - margin * lo
        # What was never negative, as a probability or a count, is taken to stay so.
        wider = np.where(lo >= 0, np.maximum(lo - room, 0), lo - room), hi + room
    return _short(wider[0], source.dtype), _short(wider[1], source.dtype)


def _short(end: Any, dtype: DType) -> Any:
    """In the fewest digits that round to the same f32."""
    with np.errstate(over="ignore"):
        return np.asarray(end).astype(np.float32).astype(str).astype(float) if dtype is DType.F32 else end
