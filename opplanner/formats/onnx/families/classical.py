"""`ai.onnx.ml`, as skl2onnx writes it: preprocessing and linear models. Their results are f32."""

from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from opplanner.formats.onnx.composing import Steps, Value, composed
from opplanner.formats.onnx.rules import Rule
from opplanner.ir import Array, DType
from opplanner.support.errors import Error


def as_float(x: Value) -> Value:
    return x if x.dtype.is_float else x.cast(DType.F32)


def as_rows(x: Value) -> Value:
    """A vector is one row."""
    return as_float(x.unsqueeze(0) if x.of_rank(1, 2).rank == 1 else x)


def transformed(s: Steps, scores: Value, transform: str) -> Value:
    if transform not in ("NONE", "SOFTMAX", "LOGISTIC"):
        raise s.unsupported(f"the post_transform {transform}")
    return scores if transform == "NONE" else s("softmax" if transform == "SOFTMAX" else "sigmoid", scores)


def label_of(s: Steps, place: Value, labels: list[int] | None) -> Value | None:
    """None where nothing reads it."""
    if not s.wants(0):
        return None
    if not labels:
        fix = "Train with whole numbers as labels, or keep the scores alone with --only OUTPUT."
        raise Error("unsupported-dtype", f"{s.call.op_type} gives strings as labels.", fix)
    return s("gather", labels, place.cast(DType.I64))


def best(s: Steps, scores: Value) -> Value:
    return s("arg_max", scores, axis=-1, keepdims=False)


def scaler(s: Steps, x: Value, *, offset: list[float], scale: list[float]) -> Value:
    x = as_float(x)
    return ((x - s.constant(offset, x.dtype)) * s.constant(scale, x.dtype)).cast(DType.F32)


def normalizer(s: Steps, x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    """A row whose norm is 0 stays as it is."""
    x = x.of_rank(1, 2).cast(DType.F32)
    size = s(f"reduce_{norm.lower()}", x, axes=[-1])
    is_zero = s("equal", size, 0.0)
    if norm == "L1":  # such a row is all zeros, and a quotient that cannot fail gets a range
        return s("where", is_zero, 0.0, x / s("maximum", size, DType.F32.smallest_subnormal))
    return s("where", is_zero, x, x / size)


def imputer(
    s: Steps,
    x: Value,
    *,
    imputed_value_floats: list[float] | None = None,
    imputed_value_int64s: list[int] | None = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    imputed = imputed_value_floats if x.dtype.is_float else imputed_value_int64s
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    if not imputed:
        raise s.invalid(f"the imputed values for {x.dtype} are missing")
    is_missing = s("is_nan", x) if np.isnan(replaced) else s("equal", x, s.constant(replaced, x.dtype))
    return s("where", is_missing, s.constant(imputed, x.dtype), x)


def binarizer(s: Steps, x: Value, *, threshold: float = 0.0) -> Value:
    real = x if x.dtype.is_float else x.cast(DType.F64)
    return (real > s.constant(threshold, real.dtype)).cast(x.dtype)


def _linear(
    s: Steps, x: Value, coefficients: list[float], intercepts: list[float] | None, count: int
) -> Value:
    if not count or len(coefficients) % count or len(intercepts or ()) not in (0, count):
        raise s.invalid(f"the coefficients and intercepts do not make {count} rows")
    weights = np.array(coefficients, np.float32).reshape(count, -1)
    return s("gemm", as_rows(x).cast(DType.F32), weights, intercepts or None, transpose_b=True)


def linear_regressor(
    s: Steps,
    x: Value,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    targets: PositiveInt = 1,
    post_transform: str = "NONE",
) -> Value:
    return transformed(s, _linear(s, x, coefficients, intercepts, targets), post_transform)


def linear_classifier(
    s: Steps,
    x: Value,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    post_transform: str = "NONE",
) -> list[Value | None]:
    count = len(intercepts) if intercepts else len(coefficients) // max(x.width(), 1)
    scores = _linear(s, x, coefficients, intercepts, count)
    if count == 1 and len(classlabels_ints or classlabels_strings or ()) == 2:
        scores = s("concat", s("negate", scores), scores, axis=1)
    return [label_of(s, best(s, scores), classlabels_ints), transformed(s, scores, post_transform)]


def feature_extractor(s: Steps, x: Value, columns: Value) -> Value:
    return s("lookup", x.unsqueeze(0) if x.rank == 1 else x, columns.reshape(-1), axis=-1)


def feature_vectorizer(s: Steps, *parts: Value, inputdimensions: list[PositiveInt]) -> Value:
    """Each part is cut, or padded with zeros, to its width."""
    if len(parts) != len(inputdimensions):
        raise s.invalid("inputdimensions must have one number for each input")
    fitted = []
    for part, width in zip(parts, inputdimensions, strict=True):
        rows = as_rows(part).cast(DType.F32)
        fitted.append(s("pad", rows, [0, 0, 0, width - rows.width()]))
    return s("concat", *fitted, axis=1)


def _numbers(s: Steps, role: str, given: dict[str, Any]) -> Array:
    """The attribute whose name starts with `role`, and ends in its type."""
    for ending, dtype in (("int64s", np.int64), ("floats", np.float32), ("tensor", None)):
        if (found := given.get(f"{role}_{ending}")) is not None:
            return np.asarray(found, dtype).ravel()
    raise s.unsupported(f"{role} that are no numbers", "Encode the strings before the model.")


def label_encoder(
    s: Steps, x: Value, *, default_int64: int = -1, default_float: float = -0.0, **given: Any
) -> Value:
    """Of keys that are equal, the last counts. A NaN key matches NaN."""
    keys, values = _numbers(s, "keys", given), _numbers(s, "values", given)
    if keys.size != values.size:
        raise s.invalid("there must be as many keys as values")
    default = given.get("default_tensor", default_float if values.dtype.kind == "f" else default_int64)
    is_number = keys == keys
    matches = s("equal", x.unsqueeze(-1), s.constant(keys[is_number], x.dtype))
    # The default goes first, and matches all.
    always = s("expand", np.ones(1, bool), s("concat", s("shape_of", x), [1]))
    columns = [always, matches, *(s("is_nan", as_float(x)).unsqueeze(-1) for _ in keys[~is_number])]
    found = s("concat", *columns, axis=-1).cast(DType.U8)
    table = np.concatenate(
        [np.asarray(default).astype(values.dtype).ravel()[:1], values[is_number], values[~is_number]]
    )
    return s("gather", table, s("arg_max", found, axis=-1, keepdims=False, select_last_index=True))


def one_hot_encoder(s: Steps, x: Value, *, zeros: int = 1, **given: Any) -> Value:
    categories = _numbers(s, "cats", given)
    hot = s("equal", x.cast(DType.I64).unsqueeze(-1), categories).cast(DType.F32)
    if zeros:
        return hot
    # An unknown category must stop the run, and here it is an index out of range.
    is_unknown = s("reduce_max", hot, axes=[-1]) < 1.0
    return hot * s("gather", [1.0], is_unknown.cast(DType.I64))


RULES = {
    "ai.onnx.ml": {
        "ArrayFeatureExtractor": composed("lookup", feature_extractor),
        "Binarizer": composed("greater", binarizer),
        "FeatureVectorizer": composed("concat", feature_vectorizer),
        "Imputer": composed("where", imputer),
        "LabelEncoder": composed("gather", label_encoder),
        "LinearClassifier": composed("gemm", linear_classifier, ignored=("multi_class",)),
        "LinearRegressor": composed("gemm", linear_regressor),
        "Normalizer": composed("divide", normalizer),
        "OneHotEncoder": composed("gather", one_hot_encoder),
        "Scaler": composed("multiply", scaler),
        # A list of maps from label to score is read as the tensor of scores.
        "ZipMap": Rule("identity", ignored=("classlabels_int64s", "classlabels_strings")),
    }
}
