"""Helpers for the tests of files, gradients, conformance and large jobs."""

from pathlib import Path

import numpy as np

from opplanner.runtime.chunks import Split

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def bits(arrays):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def pooling_inputs(rows):
    rng = np.random.default_rng(rows)
    mask = rng.integers(0, 2, (rows, 7))
    mask[:, 0] = 1
    return {"hidden": rng.standard_normal((rows, 7, 384), np.float32), "mask": mask}


def in_chunks(plan, inputs, rows, **options):
    split = Split(plan._runner, "batch", inputs, rows)
    outputs = {name: np.full(shape, 77, dtype) for name, (shape, dtype) in split.outputs.items()}
    split.run(outputs, **options)
    return outputs
