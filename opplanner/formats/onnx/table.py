"""Which of our operators each ONNX operator is, in every opset up to `NEWEST_OPSET`."""

import pkgutil
from importlib import import_module

import numpy as np

from opplanner.formats.onnx import families, rules
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.rules import Rule

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # a later version of an operator may mean something else

_PLAIN = {
    "Abs": "abs",
    "Add": "add",
    "And": "logical_and",
    "ArgMax": "arg_max",
    "ArgMin": "arg_min",
    "Ceil": "ceil",
    "Cos": "cos",
    "CumSum": "cumsum",
    "Div": "divide",
    "DynamicQuantizeLinear": "quantize_by_range",
    "Equal": "equal",
    "Erf": "erf",
    "Exp": "exp",
    "Expand": "expand",
    "Flatten": "flatten",
    "Floor": "floor",
    "Gather": "gather",
    "GatherElements": "gather_elements",
    "GatherND": "gather_nd",
    "GlobalAveragePool": "global_average_pool",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Identity": "identity",
    "IsNaN": "is_nan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "MatMul": "matmul",
    "MatMulInteger": "quantized_matmul",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Neg": "negate",
    "Not": "logical_not",
    "Or": "logical_or",
    "Pow": "power",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Round": "round",
    "Shape": "shape_of",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Size": "size_of",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tanh": "tanh",
    "Tile": "tile",
    "Transpose": "transpose",
    "Trilu": "triangle",
    "Where": "where",
    "Xor": "logical_xor",
}
_REDUCTIONS = {
    "L1": "l1",
    "L2": "l2",
    "LogSum": "log_sum",
    "LogSumExp": "log_sum_exp",
    "Max": "max",
    "Mean": "mean",
    "Min": "min",
    "Prod": "prod",
    "Sum": "sum",
    "SumSquare": "sum_square",
}
_FLOAT8_ONLY = ("saturate", "round_mode")
_EPSILON = {"epsilon": float(np.float32(1e-5))}
_POOL = {"kernel_shape": "kernel", "count_include_pad": "count_pads"}

_CORE: dict[str, Rule] = {
    **{theirs: Rule(ours) for theirs, ours in _PLAIN.items()},
    **{
        f"Reduce{theirs}": Rule(f"reduce_{ours}", build=rules.reduction)
        for theirs, ours in _REDUCTIONS.items()
    },
    "AveragePool": Rule("average_pool", _POOL),
    "BatchNormalization": Rule("batch_norm", defaults=_EPSILON, build=rules.batch_norm),
    "Cast": Rule("cast", ignored=_FLOAT8_ONLY),
    "CastLike": Rule("cast_like", ignored=_FLOAT8_ONLY),
    "Clip": Rule("clip", as_inputs={"min": 1, "max": 2}),
    "Concat": Rule("concat", defaults={"axis": None}),  # ONNX has no default
    "Constant": Rule("", build=rules.constant),
    "ConstantOfShape": Rule("fill", as_inputs={"value": 1}, build=rules.fill),
    "Conv": Rule("conv", {"group": "groups"}, build=rules.conv),
    "DequantizeLinear": Rule("dequantize", {"output_dtype": "to"}),
    "Dropout": Rule("dropout", ignored=("ratio", "seed"), build=rules.dropout),
    "Gelu": Rule("gelu", defaults={"approximate": "none"}),
    "Gemm": Rule("gemm", {"transA": "transpose_a", "transB": "transpose_b"}),
    "GroupNormalization": Rule(
        "group_norm", {"num_groups": "groups"}, _EPSILON, ignored=("stash_type",), since=21
    ),
    "InstanceNormalization": Rule("group_norm", defaults=_EPSILON),
    "IsInf": Rule("is_inf", {"detect_positive": "positive", "detect_negative": "negative"}),
    "LayerNormalization": Rule("layer_norm", defaults=_EPSILON, build=rules.layer_norm),
    "LogSoftmax": Rule("log_softmax", build=rules.softmax),
    "MaxPool": Rule("max_pool", _POOL, build=rules.max_pool),
    "Mean": Rule("divide", build=rules.total),
    "Mod": Rule("remainder", {"fmod": "truncate"}),
    "Pad": Rule("pad", as_inputs={"pads": 1, "value": 2}),
    "QuantizeLinear": Rule("quantize", {"output_dtype": "to"}, ignored=_FLOAT8_ONLY, build=rules.quantize),
    "RMSNormalization": Rule("rms_norm", defaults=_EPSILON, ignored=("stash_type",), build=rules.rms_norm),
    "Range": Rule("arange", ignored=("stash_type",)),
    "Reshape": Rule("reshape", {"allowzero": "allow_zero"}),
    "Slice": Rule("slice", as_inputs={"starts": 1, "ends": 2, "axes": 3}),
    "Softmax": Rule("softmax", build=rules.softmax),
    "Split": Rule("split", as_inputs={"split": 1}, build=rules.split),
    "Squeeze": Rule("squeeze", as_inputs={"axes": 1}, build=rules.squeeze),
    "Sum": Rule("add", build=rules.total),
    "Unsqueeze": Rule("unsqueeze", as_inputs={"axes": 1}),
}


def _rules_by_domain() -> dict[str, dict[str, Rule]]:
    """The rows above, and those of `families`, which take their place where both have an operator."""
    found = {"": dict(_CORE)}
    for module in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        for domain, rows in import_module(module.name).RULES.items():
            found.setdefault(domain, {}).update(rows)
    return found


RULES = _rules_by_domain()  # ONNX's own domain is ""


def rule_for(call: Call) -> Rule | None:
    rule = RULES.get(call.domain, {}).get(call.op_type)
    return rule if rule and call.opset >= rule.since else None
