"""Whole models beside ONNX Runtime: `python models.py FOLDER [NAME ...]`.

FOLDER keeps the exports. Making those that it lacks needs torch, transformers and onnxscript.
Each set-up time and memory figure comes from a process of its own.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from timing import header, race, row

import opplanner as op


@dataclass(frozen=True)
class Model:
    repository: str
    auto_class: str | None  # of transformers; None where the repository has the ONNX file
    vocabulary: int | None  # None for images
    length: int | None
    sizes: tuple[tuple[int, ...], ...]

    def domain(self):
        if not self.vocabulary:
            return {"ranges": {"pixel_values": (-3, 3)}}
        ranges = dict.fromkeys(self.inputs((1, 1)), (0, 1)) | {"input_ids": (0, self.vocabulary - 1)}
        return {"dims": {"seq" if self.auto_class else "sequence_length": (1, self.length)}, "ranges": ranges}

    def inputs(self, size):
        rng = np.random.default_rng(0)
        if not self.vocabulary:
            return {"pixel_values": rng.uniform(-3, 3, size).astype(np.float32)}
        ids = rng.integers(1000, 30000, size)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        return inputs if self.auto_class else inputs | {"token_type_ids": np.zeros_like(ids)}


TEXT = ((1, 16), (1, 128))
MODELS = {
    "MiniLM": Model("Xenova/all-MiniLM-L6-v2", None, 30522, 512, (*TEXT, (3, 37), (2, 512), (8, 128))),
    "DistilBERT": Model(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        30522,
        512,
        TEXT,
    ),
    "distilgpt2": Model("distilbert/distilgpt2", "AutoModelForCausalLM", 50257, 1024, TEXT),
    "T5-encoder": Model("google/flan-t5-small", "T5EncoderModel", 32128, 512, TEXT),
    "ResNet-50": Model(
        "microsoft/resnet-50", "AutoModelForImageClassification", None, None, ((1, 3, 224, 224),)
    ),
}


def files_of(model, folder):
    """By the label that tells the exporters apart."""
    if not model.auto_class:
        from huggingface_hub import hf_hub_download

        return {"": hf_hub_download(model.repository, "onnx/model.onnx")}
    files = {}
    for exporter in ("dynamo", "legacy"):
        path = files[f", {exporter}"] = folder / f"{model.repository.split('/')[1]}-{exporter}.onnx"
        if not path.exists():
            apart(export, model, path, exporter == "dynamo")
    return files


def export(model, path, dynamo):
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            eager = {"attn_implementation": "eager"} if model.auto_class.startswith("T5") else {}
            self.model = getattr(transformers, model.auto_class).from_pretrained(model.repository, **eager)
            self.model.config.use_cache = False

        def forward(self, *tensors):
            return self.model(**dict(zip(sample, tensors, strict=True)))[0]

    sample = model.inputs((2, 9) if model.vocabulary else (2, 3, 224, 224))
    axes = {0: "batch", 1: "seq"} if model.vocabulary else {0: "batch"}
    if model.vocabulary:
        sample["attention_mask"][0, -2:] = 0  # or the tracer leaves the mask out
    free = (
        {"dynamic_shapes": ((axes,) * len(sample),)}
        if dynamo
        else {"dynamic_axes": dict.fromkeys(sample, axes)}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = tuple(map(torch.from_numpy, sample.values()))
    names = {"input_names": list(sample), "output_names": ["y"]}
    torch.onnx.export(FirstOutput().eval(), tensors, path, dynamo=dynamo, verbose=False, **names, **free)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def ours(model, path, threads):
    return op.plan(op.load(path), threads=threads, **model.domain()).run


def theirs(model, path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return partial(onnxruntime.InferenceSession(path, options).run, None)


def cost(side, model, path):
    """Seconds to load and plan, and the process's peak memory in MiB after runs at the last size."""
    start = time.perf_counter()
    run = side(model, path, 2)
    seconds = time.perf_counter() - start
    for _ in range(3):
        run(model.inputs(model.sizes[-1]))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def check(model, path):
    start = time.perf_counter()
    return op.check(op.load(path), **model.domain()).verdict, time.perf_counter() - start


def speeds(label, model, path):
    ratios, cells = [], {size: [] for size in model.sizes}
    for threads in (1, 2):
        plan, session = ours(model, path, threads), theirs(model, path, threads)
        for size in model.sizes:
            inputs = model.inputs(size)
            (got,), (want,) = plan(inputs).values(), session(inputs)
            assert abs(got - want).max() <= 1e-4 * max(1, abs(want).max())
            best = race({"ours": partial(plan, inputs), "theirs": partial(session, inputs)}, rounds=4)
            ratios.append(best["theirs"] / best["ours"])
            cells[size] += [f"{best['ours'] * 1e3:.1f}", f"{ratios[-1]:.2f}×"]
    for size, figures in cells.items():
        row(label, "×".join(map(str, size)), *figures)
    return statistics.geometric_mean(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    arguments = parser.parse_args()
    cases = [
        (name + exporter, MODELS[name], path)
        for name in arguments.names or MODELS
        for exporter, path in files_of(MODELS[name], arguments.folder).items()
    ]
    header("Model", "Input", "ms, 1 thread", "Beside ONNX Runtime", "ms, 2 threads", "Beside ONNX Runtime")
    means = [apart(speeds, *case) for case in cases]
    header(
        "Model",
        "Mean ratio",
        "Verdict",
        "Check, s",
        "Plan cold, s",
        "Plan warm, s",
        "MiB",
        "ONNX Runtime, MiB",
    )
    for (label, model, path), mean in zip(cases, means, strict=True):
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            (cold, _), (warm, memory) = apart(cost, ours, model, path), apart(cost, ours, model, path)
            verdict, checking = apart(check, model, path)
        seconds = (f"{figure:.1f}" for figure in (checking, cold, warm))
        row(
            label,
            f"{mean:.2f}×",
            verdict,
            *seconds,
            round(memory),
            round(apart(cost, theirs, model, path)[1]),
        )


if __name__ == "__main__":
    main()
