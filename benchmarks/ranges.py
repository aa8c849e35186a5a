"""CPU time of the range analysis alone: on MiniLM, which is downloaded, and on long chains."""

import time

from huggingface_hub import hf_hub_download
from timing import header, row

import opplanner as op
from opplanner import ops
from opplanner.analysis.ranges import analyze
from opplanner.planner import program_of

MINILM = {
    "dims": {"sequence_length": (1, 512)},
    "ranges": {"input_ids": (0, 30521), "attention_mask": (0, 1), "token_type_ids": (0, 1)},
}


def measure(title, program):
    seconds = []
    for _ in range(2):
        start = time.process_time()
        unproved = sum(not finding.proved for finding in analyze(program).findings)
        seconds.append(time.process_time() - start)
    row(title, f"{len(program.vars):,}", unproved, *(f"{x:.2f} s" for x in seconds))


def chain(length):
    graph = op.Graph("chain")
    y = x = graph.input("x", "f32", ["batch", 4], range=(-1, 1))
    for _ in range(length // 4):
        y = ops.relu(y * 0.5 + x) - 0.25
    graph.output("y", y)
    return program_of(graph)


if __name__ == "__main__":
    header("Graph", "Primitives", "Unproved", "First analysis", "Again")
    minilm = op.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    measure("MiniLM", program_of(minilm, **MINILM))
    for length in (2_000, 20_000, 200_000):
        measure(f"Chain of {length:,} nodes", chain(length))
