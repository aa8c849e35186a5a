"""Runs into the caller's buffers. Each output is the leading corner of its buffer."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, Var
from opplanner.runtime.execution import Execution
from opplanner.runtime.inputs import plain
from opplanner.runtime.interpreting import ieee_mode
from opplanner.schedule.growth import capacity_name, growing_outputs
from opplanner.shapes import evaluate_shape, show_shape
from opplanner.support.errors import Error, did_you_mean

if TYPE_CHECKING:
    from opplanner.backends.native.executable import BoundProgram

_KEPT_BINDINGS = 16


class Buffers:
    """The buffers of one run, by the names of their outputs."""

    def __init__(self, graph: NodeGraph, given: Any) -> None:
        if not isinstance(given, Mapping):
            message = f"`out` is a {type(given).__name__}, not a mapping from names to arrays."
            raise Error("bad-usage", message, "Pass a dict whose keys are names of outputs.")
        for name, x in given.items():
            if name not in graph.outputs:
                fix = did_you_mean(str(name), list(graph.outputs))
                raise Error("unknown-name", f"The graph has no output {name!r}.", fix)
            if not (isinstance(x, np.ndarray) and x.flags.carray):
                message = f"The buffer for {name} is no writable, C-contiguous NumPy array."
                raise Error("bad-usage", message, "Make it with np.empty, and pass it whole.")
        self.arrays: dict[str, Array] = {name: np.asarray(x) for name, x in given.items()}
        self.starts = {name: _address(x) for name, x in self.arrays.items()}
        self._spans = sorted((at, at + given[x].nbytes, x) for x, at in self.starts.items() if given[x].size)
        for (_, end, first), (start, _, second) in itertools.pairwise(self._spans):
            if start < end:
                message = f"The buffers for {first} and {second} share memory."
                raise Error("bad-usage", message, "Give each output a buffer of its own.")

    def corner(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        buffer = self.arrays[name]
        index: Any = (*map(slice, shape), ...)  # which gives a view of a scalar too
        if buffer.dtype != dtype:
            message = f"The buffer for {name} is {buffer.dtype}, but the output is {dtype}."
            raise Error("type-mismatch", message, f"Make it with dtype={dtype.name!r}.")
        if buffer.ndim != len(shape) or (corner := buffer[index]).shape != shape:
            message = f"The buffer for {name} has shape {show_shape(buffer.shape)}, which cannot hold"
            fix = "Pass one with as many axes, and at least as long along each."
            raise Error("shape-mismatch", f"{message} {show_shape(shape)}.", fix)
        return np.asarray(corner)

    def overlaps(self, x: Array) -> bool:
        """`x` is contiguous."""
        start = _address(x)
        return any(first < start + x.nbytes and start < end for first, end, _ in self._spans)

    def filled(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """Copies those that have a buffer into it."""
        corners = {name: self.corner(name, outputs[name].shape, outputs[name].dtype) for name in self.arrays}
        for name, corner in corners.items():
            corner[...] = outputs[name]
        return {**outputs, **corners}


class BufferedRuns:
    """Has the kernels of a straight native program write to the buffers themselves, where they can."""

    def __init__(self, graph: NodeGraph, execution: Execution) -> None:
        self._graph, self._execution = graph, execution
        self._bound = lru_cache(_KEPT_BINDINGS)(self._bind)

    def run(
        self, typed: Mapping[str, Array], sizes: Mapping[str, int], buffers: Buffers
    ) -> dict[str, Array] | None:
        """`sizes` must lie in the program's bounds. None if a plain run and a copy are the better way."""
        program, all_sizes = self._execution.program, dict(sizes)
        self._execution.admit(sizes)
        corners = {
            name: buffers.corner(name, evaluate_shape(var.shape, sizes), var.dtype.numpy)
            for name, var in program.outputs.items()
            if name in buffers.arrays
        }
        grown: dict[str, Var] = {}
        for name, (output, capacity) in self._growing.items():
            if name in corners and _grows_in(buffers, name, typed[output.operands[0].name], output.axis):
                room = buffers.arrays[name].shape[output.axis]
                if all_sizes.setdefault(capacity, room) == room:
                    grown[name] = output
        if (bound := self._bound(frozenset(grown.values()), tuple(all_sizes.items()))) is None:
            return None
        in_place = {output.operands[0].name for output in grown.values()}
        with ieee_mode():
            others = plain({name: x for name, x in typed.items() if name not in in_place}, self._graph)
        # A kernel must not write what another has yet to read, so such an input is set aside.
        others = {name: x.copy() if buffers.overlaps(x) else x for name, x in others.items()}
        arrays = list({**typed, **others}.values())
        direct = {name: x for name, x in corners.items() if name in grown or x.flags.c_contiguous}
        results, flagged = bound(arrays, [direct.get(name) for name in program.outputs])
        if flagged:
            return buffers.filled(self._execution.replayed([np.array(x) for x in arrays], sizes))
        outputs = dict(zip(program.outputs, results, strict=True))
        for name in corners.keys() - direct.keys():
            corners[name][...] = outputs[name]
        return outputs | corners

    @cached_property
    def _growing(self) -> dict[str, tuple[Var, str]]:
        return {name: (x, capacity_name(x)) for name, x in growing_outputs(self._execution.program).items()}

    def _bind(self, grown: frozenset[Var], sizes: tuple[tuple[str, int], ...]) -> BoundProgram | None:
        with ieee_mode():
            return self._execution.bind_in_place(dict(sizes), grown)


def _address(x: Array) -> int:
    return int(x.__array_interface__["data"][0])


def _grows_in(buffers: Buffers, name: str, past: Array, axis: int) -> bool:
    """Whether `past` is the leading corner of the buffer, which is longer along that axis alone."""
    buffer = buffers.arrays[name]
    is_alike = (past.dtype, past.strides) == (buffer.dtype, buffer.strides)
    has_width = all(
        x == y for at, (x, y) in enumerate(zip(past.shape, buffer.shape, strict=True)) if at != axis
    )
    return is_alike and has_width and _address(past) == buffers.starts[name]
