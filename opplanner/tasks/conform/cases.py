"""One use of an operator as a graph, with its oracle's answer and harder variations of it."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opplanner.claims.contracts import Provision
from opplanner.graph.node_graph import NodeGraph
from opplanner.graph.nodes import Constant, Input, Node
from opplanner.graph.operator import Operator, Sample
from opplanner.ir import Array, DType
from opplanner.shapes import show_shape

NODE = "node"


@dataclass(frozen=True, eq=False)
class Case:
    operator: Operator
    arrays: tuple[Array | None, ...]
    attributes: dict[str, Any]  # as the sample gives them
    scales: tuple[int, ...]
    label: str
    fixed: Collection[int] = ()  # the places of the inputs that are constants of the graph
    varied: bool = False  # whether the values are other than the sample's

    @classmethod
    def of(cls, operator: Operator, sample: Sample, number: int) -> Case:
        arrays = tuple(None if x is None else np.asarray(x) for x in sample.inputs)
        scales = (*sample.scales, *[1] * (len(arrays) - len(sample.scales)))
        return cls(operator, arrays, dict(sample.attributes), scales, f"sample {number}")

    def __str__(self) -> str:
        types = ["None" if x is None else f"{x.dtype.name}{show_shape(x.shape)}" for x in self.arrays]
        given = [f"{key}={value!r}" for key, value in self.attributes.items()]
        return f"{self.label} ({', '.join([*types, *given])})"

    @cached_property
    def all_attributes(self) -> dict[str, Any]:
        return self.operator.check_attributes(self.attributes)

    @cached_property
    def present(self) -> dict[int, Array]:
        return {place: x for place, x in enumerate(self.arrays) if x is not None}

    @cached_property
    def dtype(self) -> DType:
        """The one that picks the provision."""
        named = self.operator.by_name(self.arrays)
        typed = named[self.operator.contract.typed_by or self.operator.inputs[0].name]
        return DType.of(typed[0] if isinstance(typed, list) else typed)

    @property
    def provision(self) -> Provision | None:
        return self.operator.contract.provision(self.dtype)

    @property
    def inputs(self) -> dict[str, Array]:
        return {f"x{place}": x for place, x in self.present.items() if place not in self.fixed}

    def graph(self, *, named_sizes: bool = False) -> NodeGraph:
        """With `named_sizes`, each size above 1 of an input is called after its value, as in n37."""
        graph = NodeGraph(self.operator.name)
        for place, x in self.present.items():
            if place in self.fixed:
                graph.add(Constant(f"x{place}", x, self.scales[place]))
                continue
            shape = tuple(f"n{size}" if named_sizes and size > 1 else size for size in x.shape)
            finite = bool(np.isfinite(x).all())
            graph.add(Input(f"x{place}", DType.of(x), shape, None, self.scales[place], finite))
        inputs = tuple(f"x{place}" if place in self.present else "" for place in range(len(self.arrays)))
        outputs = tuple(f"y{place}" for place in range(self.operator.results(self.all_attributes)))
        graph.add(Node(NODE, self.operator, inputs, outputs, self.all_attributes))
        graph.outputs = dict(zip(outputs, outputs, strict=True))
        return graph

    def truth(self, arrays: Sequence[Array | None] | None = None) -> list[Array]:
        """What the oracle gives, in real units."""
        reals = [
            x
            if x is None or (scale == 1 and not DType.of(x).is_float)
            else np.asarray(x.astype(float) / scale)
            for x, scale in zip(arrays or self.arrays, self.scales, strict=True)
        ]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            narrow = self.dtype.is_float and self.dtype is not DType.F64
            stored = {
                key: float(np.float32(value)) if narrow and isinstance(value, float) else value
                for key, value in self.operator.attributes_for(self.dtype, self.all_attributes).items()
            }
            results = self.operator.invoke(self.operator.oracle, reals, stored)
        return [np.asarray(y) for y in (results if isinstance(results, list | tuple) else [results])]

    def changed(self, arrays: dict[int, Array], how: str) -> Case:
        merged = tuple(arrays.get(place, x) for place, x in enumerate(self.arrays))
        return replace(self, arrays=merged, label=f"{self.label}, {how}", varied=True)

    def in_dtype(self, dtype: DType) -> Case:
        with np.errstate(all="ignore"):
            converted = {
                place: (x if dtype.is_signed or x.dtype == bool else np.asarray(abs(x))).astype(dtype.numpy)
                for place, x in self._data().items()
            }
        scales = tuple(1 if place in converted else scale for place, scale in enumerate(self.scales))
        return replace(self.changed(converted, f"as {dtype}"), scales=scales)

    def harder(self, rng: np.random.Generator) -> Iterator[Case]:
        """The same shapes, with finite values that need not meet the requirements."""
        if self.dtype is DType.BOOL:
            return
        far = (-125, -60, -12, 4, 12, 60) if self.dtype.is_float else (3, 10, 20)
        changes: dict[str, Any] = {
            "shuffled": lambda x: rng.permutation(x.ravel()).reshape(x.shape),
            "all zero": np.zeros_like,
            "all equal": lambda x: np.full_like(x, x.flat[0]),
            "negated": np.negative,
            "rounded to halves": lambda x: np.round(x * 2) / 2,
            "of mixed magnitudes": lambda x: x * 2.0 ** rng.integers(-20, 20, x.shape),
            "around 1000": lambda x: x + 1000,
            **{f"times 2**{power}": lambda x, power=power: x * 2.0**power for power in far},
        }
        top = self.dtype.highest if self.dtype.is_float else min(self.dtype.highest, 2**50)
        for how, change in changes.items():
            with np.errstate(all="ignore"):
                arrays = {
                    place: np.asarray(change(x.astype(float))).clip(max(self.dtype.lowest, -top), top)
                    for place, x in self._data().items()
                    if x.size
                }
            if not any(np.isnan(x).any() for x in arrays.values()):
                yield self.changed({p: np.asarray(x, self.dtype.numpy) for p, x in arrays.items()}, how)

    def extreme(self, rng: np.random.Generator) -> Case:
        """With the values at which backends are most likely to differ."""
        dtype = self.dtype
        values = [0, 1, dtype.lowest, dtype.highest]
        if dtype.is_float:
            values += [-0.0, -1, np.inf, -np.inf, np.nan, dtype.smallest_subnormal]
        pool = np.array(values, dtype.numpy)
        arrays = {
            place: np.where(rng.random(x.shape) < 0.3, rng.choice(pool, x.shape), x)
            for place, x in self._data().items()
        }
        return self.changed(arrays, "with extreme values")

    def _data(self) -> dict[int, Array]:
        return {p: x for p, x in self.present.items() if DType.of(x) is self.dtype and p not in self.fixed}
