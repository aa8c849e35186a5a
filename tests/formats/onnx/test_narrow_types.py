"""Types of 8 bits or fewer, against the conversions of ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from testkit.onnx_models import graph_from, model_of, outputs, refusal

import opplanner as op
from opplanner import onnx_backend
from opplanner.formats.onnx.narrow import TYPES

FLOATS = {code: kind.numpy for code, kind in TYPES.items() if kind.is_float and not kind.is_power_of_two}


def converting(code, node, x="float[n] x"):
    return model_of(
        f"({x}) => (float[n] y) {{ q = {node.replace('TYPE', str(code))}  y = Cast<to=1>(q) }}", 24
    )


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(("code", "dtype"), FLOATS.items(), ids=map(str, FLOATS.values()))
def test_every_tie_and_its_neighbours_round_to_even(code, dtype, saturate):
    limits = ml_dtypes.finfo(dtype)
    values = np.arange(2**limits.bits, dtype=np.uint8).view(dtype).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    values = np.append(values, 2 * values[-1] - values[-2])
    ties = np.float32([*(values[1:] + values[:-1]) / 2, *values, 3e38, -0.0, 1e-45])
    x = np.concatenate(
        [ties, -ties, np.nextafter(ties, np.float32(9e9)), np.nextafter(ties, np.float32(-9e9))]
    )
    (y,) = onnx_backend.run_model(
        converting(code, f"Cast<to=TYPE, saturate={saturate}>(x)"), [x], backend="reference"
    )
    wanted = (
        (np.clip(x, float(limits.min), float(limits.max)) if saturate else x).astype(dtype).astype(np.float32)
    )
    assert np.array_equal(y, wanted, equal_nan=True)
    assert np.array_equal(np.signbit(y[y == 0]), np.signbit(wanted[y == 0]))


@pytest.mark.parametrize(
    ("code", "node", "safe", "unsafe", "kind"),
    [
        (TensorProto.FLOAT8E4M3FN, "Cast<to=TYPE, saturate=0>(x)", 464, 464.0001, "float-overflow"),
        (TensorProto.FLOAT8E5M2, "Cast<to=TYPE, saturate=0>(x)", 61439, 61440, "float-overflow"),
        (TensorProto.INT4, "Cast<to=TYPE>(x)", 7.9, 8, "cast-out-of-range"),
        (TensorProto.UINT4, "Cast<to=TYPE>(x)", 15.9, 16, "cast-out-of-range"),
    ],
)
def test_an_overflow_is_found_and_its_absence_proved(code, node, safe, unsafe, kind):
    graph = graph_from(converting(code, node))
    assert op.check(graph, ranges={"x": (0, safe)}).verdict == "proved"
    report = op.check(graph, ranges={"x": (0, unsafe)})
    assert [(o.kind, o.node) for o in report.obligations if o.status == "refuted"] == [(kind, "q")]


def test_a_saturating_cast_is_safe_for_any_input():
    report = op.check(graph_from(converting(TensorProto.FLOAT8E4M3FN, "Cast<to=TYPE>(x)")))
    assert report.verdict == "proved"
    assert report.outputs["y"].range == [-448, 448]


def test_an_input_has_the_range_of_its_type():
    assert op.check(graph_from(converting(0, "Identity(x)", "int4[n] x"))).outputs["y"].range == [-8, 7]


def test_arithmetic_on_a_narrow_type_is_refused():
    assert refusal(converting(0, "Add(x, x)", "int4[n] x"), x=np.int8([7])).code == "unsupported-dtype"


@pytest.mark.parametrize("rows", [1, 2049])
@pytest.mark.parametrize("code", TYPES, ids=[kind.numpy.name for kind in TYPES.values()])
def test_weights_are_read_and_large_ones_stay_packed(code, rows, tmp_path):
    kind, rng = TYPES[code], np.random.default_rng(code)
    weights = rng.uniform(max(kind.range[0], -6), min(kind.range[1], 6), (rows, 63)).astype(kind.numpy)
    steps = rng.uniform(1, 2, (rows, 4)).astype(np.float32)
    model = model_of(
        f"(float[{rows}, 4] x) => (float[] y) {{ y = DequantizeLinear<block_size=16>(w, x) }}", 24
    )
    model.graph.initializer.append(stored := numpy_helper.from_array(weights, "w"))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert np.array_equal(
        outputs(path, x=steps)["y"], weights.astype(np.float32) * steps.repeat(16, 1)[:, :63]
    )
    if rows > 1 and kind.limits.bits != 6:
        held = op.load(path)._contents.constants.values()
        assert max(constant.array.nbytes for constant in held) == len(stored.raw_data)


def test_weights_that_are_cut_short_are_refused():
    model = model_of("(float x) => (float[] y) { y = DequantizeLinear(w, x) }", 21)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [4], [1, 2, 3, 4]))
    model.graph.initializer[0].dims[0] = 400
    assert refusal(model, x=np.float32(1)).code == "bad-onnx"
