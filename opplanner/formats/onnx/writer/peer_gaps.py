"""Valid ONNX nodes that ONNX Runtime 1.32 refuses or gets wrong. They are written from primitives instead."""

from opplanner.formats.onnx.writer.draft import Draft
from opplanner.graph.nodes import Node
from opplanner.ir import DType, Tensor

NO_WHERE = (DType.BOOL, DType.I16, DType.U16, DType.U64)
_THROUGH_FLOATS = ("power", "reduce_sum", "reduce_mean", "reduce_l1", "reduce_l2", "reduce_sum_square")


def fails_on_onnx_runtime(draft: Draft, node: Node, inputs: list[Tensor]) -> bool:
    x, given = inputs[0], node.attributes
    match node.operator.name:
        case name if name in _THROUGH_FLOATS or name == "relu":
            return x.dtype is DType.I64
        case "where":
            return inputs[-1].dtype in NO_WHERE and len(inputs) == 3
        case "remainder":
            return x.dtype.is_float and not given["truncate"]
        case "pad" if given["mode"] == "reflect" and node.inputs[1] in draft.constants:
            return _reflects_twice(draft, node, x)
        case "quantized_matmul" if any(node.inputs[2:3]) and inputs[2:]:
            return any(size != 1 for size in inputs[2].shape)
        case "deform_conv" | "grid_sample":
            return x.rank != 4
        case "local_response_norm":
            return x.rank != 4 or given["width"] % 2 == 0
        case "resize":
            return x.rank == 1 and given["mode"] != "nearest"
        case "fold":
            return inputs[-1].shape == (1,)
        case "rnn" | "gru" | "lstm":
            return bool(given["batch_first"]) or x.dtype is DType.F64
        case "dft":
            return bool(given["inverse"] and given["onesided"])
    return False


def _reflects_twice(draft: Draft, node: Node, x: Tensor) -> bool:
    widths = draft.constants[node.inputs[1]].reshape(2, -1).max(0, initial=0)
    axes = draft.constants.get(node.inputs[3] if node.inputs[3:] else "", range(x.rank))
    sizes = (x.shape[axis] for axis in axes)
    return any(
        isinstance(size, int) and 0 < size <= width for size, width in zip(sizes, widths, strict=False)
    )
