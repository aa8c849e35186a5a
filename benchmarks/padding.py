"""Padded batches and causal attention: `python padding.py [THREADS]`.

Needs huggingface_hub and onnxruntime. "In full" is the same plan with nothing skipped.
"""

import math
import sys
import tempfile
from functools import partial
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from timing import header, race, row

import opplanner as op
from opplanner.runtime import skipping

MINILM_DOMAIN = {
    "dims": {"sequence_length": (1, 512)},
    "ranges": {"input_ids": (0, 30521), "attention_mask": (0, 1), "token_type_ids": (0, 1)},
    "assume": ["sum(attention_mask, axis=1) >= 1"],
}
POOLING = """pooling () => (float[?, 384] pooled) <int64[1] rows = {1}, int64[1] columns = {2}> {
    column = Unsqueeze(attention_mask, columns)  weights = Cast<to=1>(column)
    kept = Mul(last_hidden_state, weights)  total = ReduceSum<keepdims=0>(kept, rows)
    count = ReduceSum<keepdims=0>(weights, rows)  pooled = Div(total, count)
}"""
CAUSAL = """<ir_version: 10, opset_import: ["": 18]>
attention (float[1, 12, n, 64] q, float[1, 12, 64, n] k, float[1, 12, n, 64] v) => (float[1, 12, n, 64] y)
<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] columns = {1}, float least = {-1e30}> {
    shape = Shape(q)  length = Gather(shape, two)  key = Range(zero, length, one)
    query = Unsqueeze(key, columns)  seen = LessOrEqual(key, query)  scores = MatMul(q, k)
    masked = Where(seen, scores, least)  weights = Softmax(masked)  y = MatMul(weights, v)
}"""


def pooled_minilm():
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    model, head = onnx.version_converter.convert_version(model, 18), onnx.parser.parse_graph(POOLING)
    model.ir_version = 10
    model.graph.node.extend(head.node)
    model.graph.initializer.extend(head.initializer)
    model.graph.output[0].CopyFrom(head.output[0])
    return model


def batches():
    rng = np.random.default_rng(0)
    right = np.arange(128) < np.c_[[128, 20, 45, 33, 70, 12, 51, 60]]
    masks = {
        "on the right": [
            right,
            np.arange(24) < rng.integers(4, 25, (32, 1)),
            np.arange(512) < np.c_[[512, 90]],
        ],
        "on the left": [right[:, ::-1]],
        "scattered": [rng.permuted(right, axis=1)],
        "none": [np.ones_like(right)],
    }
    for padding, found in masks.items():
        for mask in found:
            ids = rng.integers(1000, 30000, mask.shape)
            inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}
            yield (f"{len(mask)}×{mask.shape[1]}", padding, f"{mask.mean():.0%}"), inputs


def heads():
    rng = np.random.default_rng(0)
    for length in (512, 2048):
        q, k, v = rng.uniform(-1, 1, (3, 1, 12, length, 64)).astype(np.float32)
        yield (length,), {"q": q, "k": k.reshape(1, 12, 64, length), "v": v}


def compare(model, domain, cases, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        session, graph = onnxruntime.InferenceSession(file.name, options), op.load(file.name)
    plan, full = (op.plan(graph, threads=threads, **domain) for _ in range(2))
    for cells, inputs in cases:
        with mock.patch.object(skipping, "LEAST_WORK", math.inf):  # a plan decides once for each shape
            (want,) = full.run(inputs).values()
        assert [y.tobytes() for y in plan.run(inputs).values()] == [want.tobytes()]
        sides = {"ours": plan.run, "full": full.run, "peer": partial(session.run, None)}
        best = race({name: partial(run, inputs) for name, run in sides.items()}, rounds=4)
        row(
            *cells, f"{best['ours'] * 1e3:.1f}", *(f"{best[x] / best['ours']:.2f}×" for x in ("full", "peer"))
        )


def main():
    threads, figures = int(*sys.argv[1:] or [1]), ("ms", "Beside a run in full", "Beside ONNX Runtime")
    header("Pooled MiniLM", "Padding", "Tokens", *figures)
    compare(pooled_minilm(), MINILM_DOMAIN, batches(), threads)
    header("Causal attention, 12 heads of 64, length", *figures)
    compare(
        onnx.parser.parse_model(CAUSAL),
        {"dims": {"n": (1, 4096)}, "ranges": dict.fromkeys("qkv", (-1, 1))},
        heads(),
        threads,
    )


if __name__ == "__main__":
    main()
