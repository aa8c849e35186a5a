"""One seeded input, on which an integer graph is measured against the float one. It proves nothing."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from opplanner.backends import reference
from opplanner.graph.lowering import size_names
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, Program, Var
from opplanner.runtime.interpreting import quick_matmul
from opplanner.search.witnesses.sizes import SizeSpace

_SIZE = 8
_PRODUCTS = ("matmul", "gemm", "einsum", "conv", "conv_transpose")
_SPARE_BITS = 10  # between the largest value seen and its limit
_FAR = 2.0**-10  # of an output's largest element


class Sample:
    def __init__(self, graph: NodeGraph, program: Program) -> None:
        self._graph, self._program = graph, program
        rng = np.random.default_rng(0)
        ends = {name: program.bounds.range_of(name) for name in size_names(graph)}
        self._sizes = {
            name: min(max(lo, _SIZE if len(ends) < 3 else 2), hi) for name, (lo, hi) in ends.items()
        }
        if reference.size_failures(program, self._sizes) and (allowed := SizeSpace(program, ()).small()):
            self._sizes = dict(max(allowed, key=lambda sizes: sum(sizes.values())))
        self._inputs: dict[str, Array] = {}
        for name, source in graph.inputs.items():
            held = program.ranges[name]
            shape = [self._sizes[x] if isinstance(x, str) else x for x in source.shape]
            if source.dtype.is_float:
                lo, hi = graph.spec.ranges.get(name, source.range) or (held.lo, held.hi)
                drawn = np.asarray(rng.uniform(np.array(lo, float), np.array(hi, float), shape))
            else:
                drawn = rng.integers(
                    int(held.lo), int(held.hi), shape, source.dtype.numpy.type, endpoint=True
                )
            self._inputs[name] = drawn.astype(source.dtype.numpy)

    def distances(self, integers: Program) -> dict[str, float]:
        """The largest of each output. There are none if either graph refuses the input."""
        stored = {
            name: np.asarray(np.rint(x.astype(float) * integers.scales.get(name, 1)), np.int64)
            if self._graph.inputs[name].dtype.is_float
            else x
            for name, x in self._inputs.items()
        }
        found = self._values(integers, integers.outputs.items(), stored) if self._outputs else {}
        return {name: _largest(y - self._outputs[name]) for name, y in found.items()}

    def is_far(self, distances: Mapping[str, float], output: str) -> bool:
        if output not in distances or not self._program.outputs[output].dtype.is_float:
            return False
        return distances[output] > _FAR * max(_largest(self._outputs[output]), _FAR)

    def limits(self) -> dict[str, float]:
        """For each inner sum of products, a power of two far above what the float graph gave it."""
        values = self._program.values
        names = (node.outputs[0] for node in self._graph.nodes.values() if node.operator.name in _PRODUCTS)
        inner = (name for name in names if name in values and name not in self._graph.outputs)
        wanted = [(name, values[name]) for name in inner if values[name].dtype.is_float]
        return {
            name: math.ldexp(1, max(math.frexp(_largest(y))[1], 0) + _SPARE_BITS)
            for name, y in self._values(self._program, wanted, self._inputs).items()
        }

    @cached_property
    def _outputs(self) -> dict[str, Array]:
        return self._values(self._program, self._program.outputs.items(), self._inputs)

    def _values(
        self, program: Program, wanted: Iterable[tuple[str, Var]], inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """In real units."""
        roots = dict(wanted)
        outcome = reference.trace(roots.values(), inputs, self._sizes, matmul=quick_matmul)
        if outcome.fault or outcome.hazards_reaching([*roots.values()]):
            return {}
        return {x: outcome.values[var].astype(float) / program.scales.get(x, 1) for x, var in roots.items()}


def _largest(x: Array) -> float:
    return float(abs(x).max(initial=0))
