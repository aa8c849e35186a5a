"""Matrix products beside this machine's measured fma peak, ONNX Runtime and NumPy: `python matmul.py`."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnxruntime
from timing import header, race, row

import opplanner as op
from opplanner.backends.native.codegen.function import Local
from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.codegen.vectors import Vector, VectorEmitter
from opplanner.backends.native.execution import jit, pool
from opplanner.backends.native.kernels import KERNEL_NAME, module_of
from opplanner.ir import DType

# m, k, n, and whether the right operand is a constant.
SHAPES = [
    (1024, 384, 1536, True),
    (1024, 1536, 384, True),
    (509, 777, 1001, True),
    (16, 768, 3072, True),
    (1, 768, 3072, True),
    (1024, 1024, 1024, False),
]
CHAINS, ROUNDS = 12, 1 << 20


@dataclass(frozen=True)
class Peak:
    """Independent chains of fma in registers."""

    def emit(self, function):
        emitter = VectorEmitter(function, function.target.vector_bits // 32)
        memory = function.scratch.to(DType.F32)
        homes = [memory + chain * emitter.lanes for chain in range(function.target.registers * CHAINS // 16)]
        factor = emitter.hidden(1, DType.F32)
        sums = [Local(function, emitter.hidden(chain, DType.F32).value) for chain in range(len(homes))]
        with function.loop(0, ROUNDS):
            for total in sums:
                total.set(emitter.fma(factor, factor, Vector(total.get(), DType.F32)).value)
        for total, home in zip(sums, homes, strict=True):
            emitter.store(Vector(total.get(), DType.F32), home)


def float_products(threads):
    target, rng = host_target(), np.random.default_rng(0)
    library = jit.load(module_of(Peak(), target), [KERNEL_NAME], target)
    peak = pool.Table([pool.Call(library[KERNEL_NAME], [], threads, 4096)], threads)
    peak_flops = 2 * threads * ROUNDS * (target.registers * CHAINS // 16) * target.vector_bits // 32
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for m, k, n, is_constant in SHAPES:
        inputs = {"a": rng.standard_normal((m, k), np.float32), "b": rng.standard_normal((k, n), np.float32)}
        weights = {"b": inputs.pop("b")} if is_constant else {}
        signature = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["": 17]> g({signature}) => (float[?,?] y) {{y = MatMul(a, b)}}'
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        plan = plan_of(inputs, weights, threads)
        sides = {
            "ours": partial(plan.run, inputs),
            "peer": partial(session.run, None, inputs),
            "peak": peak.run,
        }
        best = race(sides)
        rate = 2 * m * k * n / best["ours"]
        row(
            f"{m}×{k}×{n}{', constant weights' * is_constant}",
            threads,
            f"{rate / 1e9:.1f}",
            f"{rate / (peak_flops / best['peak']):.0%}",
            f"{best['peer'] / best['ours']:.2f}×",
        )


def integer_products():
    rng = np.random.default_rng(0)
    for dtype, limit in ((np.int64, 10**6), (np.int32, 128)):
        inputs = {name: rng.integers(-limit, limit, (384, 384), dtype) for name in "ab"}
        plan = plan_of(inputs, {}, threads=1)
        best = race({"ours": partial(plan.run, inputs), "numpy": partial(np.matmul, *inputs.values())})
        row(
            f"384×384×384, {dtype.__name__}",
            f"{best['ours'] * 1e3:.1f}",
            f"{best['numpy'] / best['ours']:.1f}×",
        )


def plan_of(inputs, weights, threads):
    graph = op.Graph("product")
    values = [graph.input(name, x.dtype.name, x.shape) for name, x in inputs.items()]
    a, b = *values, *(graph.constant(name, x) for name, x in weights.items())
    graph.output("y", a @ b)
    return op.plan(graph, threads=threads)


if __name__ == "__main__":
    header("f32 product, m×k×n", "Threads", "GFLOP/s", "Of the fma peak", "Beside ONNX Runtime")
    for count in (1, 2):
        float_products(count)
    header("Integer product, one thread", "ms", "Beside NumPy")
    integer_products()
