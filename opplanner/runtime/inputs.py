"""Checks the arrays of one run against the graph's inputs and their domain."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Input
from opplanner.ir import Array, DType, Program
from opplanner.ir.conversion import as_array, converted, dtype_for
from opplanner.ir.data_sizes import oversized
from opplanner.shapes import MAX_ELEMENTS, evaluate, show_shape
from opplanner.support.errors import Error, GuardError, did_you_mean


def typed_inputs(graph: NodeGraph, given: Mapping[str, Any]) -> dict[str, Array]:
    """The graph's inputs in order, as arrays that convert to their dtypes without loss. Nothing is copied."""
    if not isinstance(given, Mapping):
        message = f"The inputs are a {type(given).__name__}, not a mapping from names to arrays."
        raise Error("missing-input", message, f"Pass a dict with the keys {', '.join(graph.inputs)}.")
    for name in given:
        if name in graph.constants:
            message = f"{name} is a constant of the graph, and all that is proved rests on its value."
            raise Error("unknown-input", message, "Leave it out, or change it in the graph.")
        if name not in graph.inputs:
            missing = [other for other in graph.inputs if other not in given]
            fix = did_you_mean(str(name), missing) if missing else "Leave it out."
            message = f"The graph has no input {name!r}; it takes {', '.join(graph.inputs) or 'none'}."
            raise Error("unknown-input", message, fix)
    for name, source in graph.inputs.items():
        if name not in given:
            raise Error("missing-input", f"The input {name} is missing.", f"Pass it as {_expected(source)}.")
    return {name: _typed(source, given[name]) for name, source in graph.inputs.items()}


def bound_sizes(graph: NodeGraph, arrays: Mapping[str, Array]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    first_seen: dict[str, str] = {}
    for name, source in graph.inputs.items():
        shape = arrays[name].shape
        pairs = list(zip(source.shape, shape, strict=False))
        if len(shape) != len(source.shape) or any(
            isinstance(want, int) and want != got for want, got in pairs
        ):
            raise Error(
                "shape-mismatch", f"{_unexpected(source, shape)}.", f"Pass it as {_expected(source)}."
            )
        for want, got in pairs:
            if isinstance(want, str):
                first_seen.setdefault(want, name)
                if sizes.setdefault(want, got) != got:
                    message = (
                        f"{_unexpected(source, shape)}, and {first_seen[want]} makes {want} {sizes[want]}."
                    )
                    raise Error("shape-mismatch", message, f"Give {want} one value in all inputs.")
    return sizes


def plain(arrays: Mapping[str, Array], graph: NodeGraph) -> dict[str, Array]:
    """The arrays in their declared dtypes, C-contiguous, aligned and in native byte order."""
    return {
        name: np.require(x, graph.inputs[name].dtype.numpy, ["C", "A", "E"]) for name, x in arrays.items()
    }


def sizes_outside(program: Program, sizes: Mapping[str, int]) -> GuardError | None:
    for name, size in sizes.items():
        lo, hi = program.bounds.range_of(name)
        if not lo <= size <= hi:
            domain = f"{lo}..{hi}" if hi < MAX_ELEMENTS else f"from {lo} up"
            fix = f"Pass another size, or declare --dim {name}={min(lo, size)}..{max(hi, size)}."
            return GuardError(
                "outside-domain", f"The size {name} is {size}, but its domain is {domain}.", fix
            )
    return None


def refuse_overflowing_shapes(program: Program, sizes: Mapping[str, int]) -> None:
    if (count := oversized(program, sizes)) is not None:
        message = f"A tensor would have {count} = {evaluate(count, sizes)} elements, which is 2**48 or more."
        raise GuardError("shape-overflow", message, "Pass smaller inputs.")


def values_outside(program: Program, arrays: Mapping[str, Array]) -> GuardError | None:
    for name, allowed in program.ranges.items():
        x = arrays[name]
        x = x.astype(np.float32) if DType.of(x).is_half else x
        inside = (x >= allowed.lo) & (x <= allowed.hi)
        if not allowed.finite:
            inside |= ~np.isfinite(x)
        if not inside.all():
            position = np.unravel_index(inside.argmin(), x.shape)
            found = f"The input {name} holds {x[position]!s} at position {[int(i) for i in position]}"
            if not np.isfinite(x[position]):
                fix = "Pass finite values, declare the input with finite=False, or run unchecked."
                return GuardError("outside-domain", f"{found}, but must be finite.", fix, name)
            lo, hi = (x.dtype.type(end) for end in (allowed.lo, allowed.hi))
            fix = "Pass values in the range, or declare a wider one and check again."
            return GuardError("outside-domain", f"{found}, outside its range {lo!s}..{hi!s}.", fix, name)
    return None


def _unexpected(source: Input, shape: tuple[int, ...]) -> str:
    return (
        f"The input {source.name} has shape {show_shape(shape)}, but {show_shape(source.shape)} is expected"
    )


def _expected(source: Input) -> str:
    return f"{source.dtype.numpy.name} of shape {show_shape(source.shape)}"


def _typed(source: Input, value: Any) -> Array:
    wanted = source.dtype
    is_python = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    try:
        array = as_array(value)
        dtype = dtype_for(value) if is_python and array.dtype == object else DType.of(array)
    except (Error, ValueError, TypeError):
        message = f"The input {source.name} is no rectangular array of real numbers."
        raise Error("type-mismatch", message, f"Pass it as {_expected(source)}.") from None
    if array.dtype != object and wanted.holds(dtype):
        return array
    if is_python:
        # Python's numbers have no dtype of their own: floats are rounded, and integers must fit.
        try:
            return converted(array, wanted)
        except ValueError:
            message = f"The input {source.name} holds a number that is no {wanted} value."
            fix = f"Pass numbers that it holds, from {wanted.lowest} to {wanted.highest}."
            raise Error("type-mismatch", message, fix) from None
    message = (
        f"The input {source.name} is {array.dtype.name}, but {wanted} is expected, which may lose digits."
    )
    raise Error("type-mismatch", message, f"Pass it as {wanted.numpy.name}: x.astype({wanted.numpy.name!r}).")
