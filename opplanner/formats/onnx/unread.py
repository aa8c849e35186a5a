"""With `allow_unsupported`, stands in for the nodes that cannot be read."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import onnx
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from opplanner.claims.spec import Spec
from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.graph.lowering import size_names
from opplanner.graph.nodes import Input
from opplanner.graph.unread import Unread
from opplanner.shapes import MAX_ELEMENTS
from opplanner.support.errors import Error

UNSUPPORTED = ("unsupported-operator", "unsupported-dtype", "run-time-shape")
"""The codes of errors that say what we lack, rather than what is wrong with the file."""


class StandIns:
    def __init__(
        self, model: onnx.ModelProto, out: Assembly, input_of: Callable[[onnx.ValueInfoProto], Input]
    ) -> None:
        self._model, self._out, self._input_of = model, out, input_of
        self._skipped: list[tuple[Call, str]] = []
        self._own_sizes: set[str] = set()

    @cached_property
    def _declared(self) -> dict[str, onnx.ValueInfoProto]:
        graph = self._model.graph
        with suppress(InferenceError, ValidationError, ValueError):
            graph = onnx.shape_inference.infer_shapes(self._model).graph
        return {value.name: value for value in (*graph.value_info, *graph.output)}

    def takes(self, call: Call, label: str | None) -> bool:
        """Stands in for an unsupported call, which has a `label`, or one that reads a value of no type."""
        lost = [name for name in call.reads if name and name not in self._out.graph.values]
        if label:
            self.add(call, f"The operator {label} is not supported.")
        elif lost:
            self.add(
                call, f"This node is not checked: it reads {lost[0]}, whose type is unknown or not supported."
            )
        return bool(label or lost)

    def add(self, call: Call, reason: str) -> None:
        self._skipped.append((call, reason))
        known = set(size_names(self._out.graph))
        for name in call.outputs:
            if name in self._declared and name not in self._out.graph.values:
                with suppress(Error):
                    self._out.add(replace(self._input_of(self._declared[name]), finite=False, range=None))
        self._own_sizes |= set(size_names(self._out.graph)) - known

    def finish(self, outputs: Collection[str]) -> None:
        graph = self._out.graph
        for call, reason in self._skipped:
            sinks = [
                name
                for name in call.reads
                if name in graph.values and name not in (*outputs, *graph.constants)
            ]
            graph.outputs.update({name: name for name in sinks})
            graph.unread += (Unread(call.name, reason, tuple(filter(None, call.outputs)), tuple(sinks)),)
        empty_too = dict.fromkeys(sorted(self._own_sizes), (0, MAX_ELEMENTS))
        graph.spec = graph.spec.overridden_by(Spec.of({"dims": empty_too}))
