"""Programs around MATMUL, each with the steps that it should become, and the CPUs to try them on."""

import platform

import numpy as np
from testkit.fusion import Sketch, random_array

from opplanner.backends.native.codegen.target import host_target
from opplanner.ir import DType, Prim, concat, pointwise, sliced, where, windowed
from opplanner.shapes import evaluate_shape

CPUS = [None]
if platform.machine() == "x86_64":
    CPUS += ["x86-64-v2", *["x86-64-v3"] * (host_target().vector_bits == 512)]


def weights(x, *shape):
    return x.constant(random_array(np.random.default_rng(shape), x.dtype, shape))


def softmax(x):
    powers = (x - x.max(-1)).exp()
    return powers / powers.sum(-1)


def heads(x, count):
    return x.reshape((*x.shape[:2], count, x.shape[2] // count)).transpose((0, 2, 1, 3))


def plain(s):
    return s.input("f32", ["a", "b", "n"]) @ s.input("f32", ["a", "n", 37])


def transposed(s):
    return s.input("f32", ["n", "b"]).transpose((1, 0)) @ s.input("f32", ["b", "n"]).transpose((1, 0))


def reversed_and_stepped(s):
    x, y = s.input("f32", ["b", 40]), s.input("f32", [20, 66])
    return sliced(x, 1, 39, 20, -2) @ sliced(y, 1, 1, 22, 3)


def dense_layer(s):
    x = s.input("f32", ["a", "b", 900])
    y = x @ weights(x, 900, 83) + weights(x, 83)
    return y * (pointwise(Prim.ERF, y) + 1) + s.input("f32", ["a", "b", 83])


def stacked_weights(s):
    x = s.input("f32", ["a", 3, "b", 10])
    return x @ weights(x, 3, 21, 10).transpose((0, 2, 1))


def weights_on_the_left(s):
    x = s.input("f32", ["a", 50, "b"])
    return weights(x, 300, 50) @ x + weights(x, 300, 1)


def strided_epilogue(s):
    y = s.input("f32", ["b", 9]) @ s.input("f32", [9, 19])
    y = where(s.input("bool", ["b", 19]), y, s.input("f32", [19, "b"]).transpose((1, 0)))
    return y.cast(DType.F16).transpose((1, 0))


def convolution(s):
    x = s.input("f32", ["a", 5, 13, 21])
    x = concat([x, x.constant(np.zeros((1, 1, 1, 1))).broadcast((*x.shape[:3], 1))], 3)
    windows = windowed(windowed(x, 2, 6, 3, 2), 3, 20, 3).transpose((0, 1, 4, 5, 2, 3))
    y = weights(x, 7, 45) @ windows.reshape((x.shape[0], 45, 120))
    return (y.reshape((x.shape[0], 7, 6, 20)) + weights(x, 7, 1, 1)).maximum(0)


def convolution_with_channels_last(s):
    x = s.input("f32", ["a", 9, 11, 6])
    windows = windowed(windowed(x, 1, 7, 3), 2, 5, 3, 2).move_axis(3, -1).reshape((x.shape[0], 7, 5, 54))
    filters = weights(x, 20, 6, 3, 3).move_axis(1, -1).reshape((20, 54)).transpose((1, 0))
    y = (windows @ filters).move_axis(-1, 1).maximum(0)
    return y.move_axis(1, -1) @ weights(x, 20, 4)


def depthwise_convolution(s):
    x = s.input("f32", ["a", 17, 13, 101])
    windows = windowed(windowed(x, 1, 15, 3), 2, 12, 2).move_axis(3, 0).reshape((101, x.shape[0] * 180, 6))
    return (windows @ weights(x, 101, 6, 1) + weights(x, 101, 1, 1)).maximum(0)


def swish(x):
    return x * pointwise(Prim.SIGMOID, x)


def wide_depthwise_convolution_with_a_long_epilogue(s):
    x = s.input("f32", ["a", 7, 37, 19])
    windows = (
        windowed(windowed(x, 1, 2, 5, 2), 2, 17, 5, 2).move_axis(3, 0).reshape((19, x.shape[0] * 34, 25))
    )
    return swish(windows @ weights(x, 19, 25, 1))


def dilated_depthwise_convolution(s):
    x = s.input("f32", ["a", 29, 9])
    windows = windowed(x, 1, 23, 3, 1, 3).move_axis(2, 0).reshape((9, x.shape[0] * 23, 3))
    return windows @ weights(x, 9, 3, 1)


def short_rows_with_a_residual(s):
    x = s.input("f32", ["a", "b", 7])
    return (x @ weights(x, 7, 83) + weights(x, 83) + s.input("f32", ["a", "b", 83])).maximum(0)


def convolution_in_several_tasks_with_a_long_epilogue(s):
    x = s.input("f32", ["a", 9, 9, 44])
    windows = windowed(windowed(x, 1, 7, 3), 2, 7, 3).move_axis(3, -1).reshape((x.shape[0], 7, 7, 396))
    return swish(windows @ weights(x, 396, 150) + weights(x, 150))


def convolution_whose_windows_are_long_runs(s):
    x = s.input("f32", ["a", 5, 7, 320])
    windows = windowed(windowed(x, 1, 4, 2), 2, 3, 3, 2).move_axis(3, -1).reshape((x.shape[0], 4, 3, 1920))
    return windows @ weights(x, 1920, 70)


def product_of_an_image_with_colours_first(s):
    x = s.input("f32", ["a", 3, 3, 64]).move_axis(1, -1)
    edge = x.constant(np.zeros((1, 1, 1, 1))).broadcast((x.shape[0], 3, 1, 3))
    window = sliced(concat([edge, x], 2), 2, 0, 64).reshape((x.shape[0], 576))
    return window @ weights(x, 576, 70)


def matrix_by_vector(s):
    matrices = s.input("f32", ["a", "n", "b"]).transpose((0, 2, 1))
    y = matrices @ s.input("f32", ["n", 1]) + s.input("f32", ["a", "b", 1])
    return y.transpose((0, 2, 1)) @ s.input("f32", ["a", "b", 1])


def weights_by_vectors(s):
    x = s.input("f32", ["a", 70, 1])
    return weights(x, 45, 70) @ x + weights(x, 45, 1)


def attention(s):
    q, k, v = (heads(s.input("f32", ["a", length, 30]), 3) for length in "bnn")
    scores = q @ k.transpose((0, 1, 3, 2)) * 0.25 + s.input("f32", ["a", 1, 1, "n"])
    mixed = (softmax(scores) @ v).transpose((0, 2, 1, 3)).reshape((q.shape[0], q.shape[2], 30))
    return mixed @ weights(mixed, 30, 8)


def attention_by_another_rule(s):
    q, k, v = s.input("f32", [7, "b"]), s.input("f32", [7, "n"]), s.input("f32", ["n", 18])
    scores = pointwise(Prim.ABS, q.transpose((1, 0)) @ k)
    return (scores / (scores.sum(-1) + pointwise(Prim.ABS, s.input("f32", ["b", 1])) + 1)) @ v + 2


def integers(s):
    x = s.input("i64", ["a", "b", "n"])
    return x @ s.input("i64", ["n", 11]) + 5


def narrow_integers(s):
    x = s.input("i32", ["b", 500])
    return (x @ weights(x, 500, 41)).cast(DType.F32)


CASES = {
    plain: ["matmul"],
    transposed: ["matmul"],
    reversed_and_stepped: ["matmul"],
    dense_layer: ["matmul"],
    stacked_weights: ["matmul"],
    weights_on_the_left: ["matmul"],
    strided_epilogue: ["matmul"],
    convolution: ["pointwise", "pointwise", "matmul"],
    convolution_with_channels_last: ["matmul", "matmul"],
    depthwise_convolution: ["matmul"],
    wide_depthwise_convolution_with_a_long_epilogue: ["matmul"],
    dilated_depthwise_convolution: ["matmul"],
    short_rows_with_a_residual: ["matmul"],
    convolution_in_several_tasks_with_a_long_epilogue: ["matmul"],
    convolution_whose_windows_are_long_runs: ["matmul"],
    product_of_an_image_with_colours_first: ["pointwise", "pointwise", "matmul"],
    matrix_by_vector: ["matmul", "matmul"],
    weights_by_vectors: ["matmul"],
    attention: ["attention", "matmul"],
    attention_by_another_rule: ["pointwise", "attention"],
    integers: ["matmul"],
    narrow_integers: ["matmul"],
}
SIZES = [
    dict(zip("abn", sizes, strict=True))
    for sizes in [(1, 1, 1), (2, 7, 17), (3, 16, 64), (1, 131, 401), (2, 5, 0), (0, 3, 3), (2, 0, 4)]
]


def program_of(case):
    sketch = Sketch()
    return sketch.program(case(sketch))


def arrays_for(program, sizes):
    rng = np.random.default_rng(0)
    return [random_array(rng, var.dtype, evaluate_shape(var.shape, sizes)) for var in program.inputs.values()]
