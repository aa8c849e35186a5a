"""Reads a torch module, by way of torch's own exporter."""

import warnings
from typing import Any

from opplanner.formats.onnx.origin import Origin
from opplanner.formats.onnx.reader import read_onnx
from opplanner.graph.node_graph import NodeGraph
from opplanner.support.errors import Error
from opplanner.support.places import from_stack_trace


def read_module(module: Any, args: Any, dynamic_shapes: Any) -> NodeGraph:
    try:
        import onnxscript  # noqa: F401  the exporter needs it, and would say so less clearly
        import torch
    except ImportError as missing:
        fix = "Install opplanner with its extra torch."
        raise Error("missing-dependency", f"from_torch needs {missing.name}.", fix) from None
    if not isinstance(module, torch.nn.Module | torch.export.ExportedProgram):
        message = f"A torch.nn.Module is expected, not a {type(module).__name__}."
        raise Error("bad-usage", message, "Call the function from the forward method of a module.")
    examples = tuple(args) if isinstance(args, list | tuple) else (args,)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # on training mode, and on torch's own deprecations
            # Its optimiser takes a constant such as 1e-8 for zero, and deletes the addition.
            exported = torch.onnx.export(
                module, examples, dynamic_shapes=dynamic_shapes, dynamo=True, optimize=False, verbose=False
            )
    except Exception as failure:  # the module is the user's code, and may raise anything
        cause = str(failure.__cause__ or failure).strip()
        message = f"torch cannot export {type(module).__name__}: {cause.splitlines()[0] if cause else ''}"
        fix = "Make it pass torch.export.export with these arguments, whose error is this one's cause."
        raise Error("bad-graph", message, fix, place=from_stack_trace(cause)) from failure
    graph = read_onnx(model := exported.model_proto)
    graph.name, graph.gradient_rules = type(module).__name__, "torch"
    graph.origin = Origin(model, graph.copy(), {})  # so that ONNX is saved with its source lines
    return graph
