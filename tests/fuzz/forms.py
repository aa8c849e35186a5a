"""Writes a case in each way that a user can. Each form gives the graph, and the spec keys left to pass."""

import json
import tempfile
from pathlib import Path

import numpy as np
from fuzz.own_operators import OWN, operator_called
from fuzz.values import NAMES, NUMPY, as_list
from onnx import helper, numpy_helper

import opplanner as op

# Other operators have their own name in CamelCase.
_ONNX_NAMES = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negate": "Neg",
    "minimum": "Min",
    "maximum": "Max",
    "matmul": "MatMul",
    "power": "Pow",
    "cumsum": "CumSum",
    "is_nan": "IsNaN",
    "size_of": "Size",
    "arange": "Range",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    **{f"logical_{name}": name.title() for name in ("and", "or", "xor", "not")},
}
_NOT_IN_ONNX = {*OWN, "sum_all", "mean_all", "max_all", "reduce_variance", "remainder", "gelu"}
_NOT_IN_ONNX |= {"layer_norm", "rms_norm", "l2_normalize"}


def _built(case):
    graph, values = op.Graph(), {}
    for name, x in case.inputs.items():
        values[name] = graph.input(name, x.dtype, x.shape, range=x.range, scale=x.scale)
    for name, array in case.constants.items():
        given = as_list(array) if case.as_lists and array.size else array
        values[name] = graph.constant(name, given, NAMES[array.dtype])
    for name, node in case.nodes.items():
        values[name] = operator_called(node.op)(*map(values.get, node.inputs), **node.attributes, name=name)
    graph.output("y", values[case.result])
    return graph, case.spec


def yaml_text(case):
    def line(name, entry):
        return f"{name}: {json.dumps(entry).replace('NaN', '.nan').replace('Infinity', '.inf')}"

    sections = {
        "inputs": {
            name: {k: v for k, v in vars(x).items() if v not in (None, 1)} for name, x in case.inputs.items()
        },
        "constants": {
            name: {
                "dtype": NAMES[x.dtype],
                "shape": x.shape,
                "value": as_list(x) if case.as_lists else x.tolist(),
            }
            for name, x in case.constants.items()
        },
        "nodes": {
            name: {"op": node.op, "inputs": node.inputs, "attributes": node.attributes}
            for name, node in case.nodes.items()
        },
    }
    lines = ["format: 1"]
    for title, entries in sections.items():
        lines += [f"{title}:", *(f"  {line(*entry)}" for entry in entries.items())] if entries else []
    lines += [line(*entry) for entry in {"outputs": {"y": case.result}, **case.spec}.items()]
    return "\n".join(lines) + "\n"


def fits_onnx(case):
    scaled = any(x.scale != 1 for x in (*case.inputs.values(), *case.nodes.values()))
    attributes = [x for node in case.nodes.values() for x in node.attributes.values() if isinstance(x, float)]
    in_f32 = np.isfinite(np.float32(attributes)).all()
    return in_f32 and not scaled and not any(node.op in _NOT_IN_ONNX for node in case.nodes.values())


def _onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(NUMPY[dtype]))


def _onnx_bytes(case):
    nodes, constants = [], dict(case.constants)
    for name, node in case.nodes.items():
        inputs, attributes = list(node.inputs), dict(node.attributes)
        if "axes" in attributes:
            inputs.append(f"{name}_axes")
            constants[inputs[-1]] = np.array(attributes.pop("axes"), np.int64)
        if "to" in attributes:
            attributes["to"] = _onnx_type(attributes["to"])
        kind = _ONNX_NAMES.get(node.op, node.op.title().replace("_", ""))
        nodes.append(
            helper.make_node(kind, inputs, ["y" if name == case.result else name], name, **attributes)
        )
    graph = helper.make_graph(
        nodes,
        "graph",
        [
            helper.make_tensor_value_info(name, _onnx_type(x.dtype), x.shape)
            for name, x in case.inputs.items()
        ],
        [helper.make_tensor_value_info("y", _onnx_type(case.nodes[case.result].dtype), None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def _loaded(name, content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content)
        return op.load(path)


FORMS = {
    "builder": _built,
    "yaml": lambda case: (_loaded("graph.yaml", yaml_text(case).encode()), {}),
    "onnx": lambda case: (_loaded("graph.onnx", _onnx_bytes(case)), case.spec),
}
