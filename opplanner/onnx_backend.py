"""ONNX's standard backend interface. It runs unchecked: NaN and infinity pass, and integers wrap."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from opplanner.formats.onnx import narrow
from opplanner.formats.onnx.reader import read_onnx
from opplanner.runtime.runner import Runner, runner_for
from opplanner.support.errors import Error

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, planned: Runner, graph: onnx.GraphProto) -> None:
        self._plan, self._outputs = planned, [value.name for value in graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)
        self._narrow_inputs, self._narrow_outputs = (
            {x.name: held for x in side if (held := narrow.TYPES.get(x.type.tensor_type.elem_type))}
            for side in (graph.input, graph.output)
        )

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` by name, or in the model's order without its weights. Results go by position or name."""
        if not isinstance(inputs, Mapping):
            names = list(self._plan.graph.inputs)
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) > len(names):
                message = f"The model takes {len(names)} inputs, not {len(arrays)}."
                raise Error(
                    "unknown-input", message, f"Pass {', '.join(names)}. Weights cannot be overridden."
                )
            inputs = dict(zip(names, arrays, strict=False))
        widened = {
            name: np.asarray(inputs[name]).astype(held.holder.numpy)
            for name, held in self._narrow_inputs.items()
            if getattr(inputs.get(name), "dtype", None) == held.numpy
        }
        results = self._plan.run({**inputs, **widened})
        results |= {name: results[name].astype(held.numpy) for name, held in self._narrow_outputs.items()}
        return self._results(*(results[name] for name in self._outputs))


def supports_device(device: str) -> bool:
    return device.upper() in ("CPU", "CPU:0")


def prepare(
    model: onnx.ModelProto,
    device: str = "CPU",
    *,
    backend: str = "native",
    threads: int | None = None,
    cpu: str | None = None,
    **_: Any,  # ONNX's test runner passes its tolerances along
) -> base.BackendRep:
    if not supports_device(device):
        raise Error("bad-usage", f"The device {device!r} is not supported.", "Use 'CPU'.")
    planned = runner_for(read_onnx(model), backend=backend, threads=threads, cpu=cpu, checked=False)
    return _Prepared(planned, model.graph)


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
    try:
        prepare(model, device, backend="reference")
    except Error:
        return False
    return True


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """One node, on an array for each input that it names."""
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=False))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
    return run_model(model, arrays, device, **options)
