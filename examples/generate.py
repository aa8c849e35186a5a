"""Exports SmolLM2 with its key-value cache, proves it, and generates text beside ONNX Runtime.

pip install ".[models,torch,onnxruntime]" transformers
python examples/generate.py "The capital of France is"
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

import opplanner as op

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Step(torch.nn.Module):
    """Takes the cache as plain tensors, keys and values in turn, and gives it back one step longer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = self.model(ids, mask, positions, past_key_values=cache, use_cache=True).logits
        return logits[:, -1], *(x for layer in cache.layers for x in (layer.keys, layer.values))


def inputs_for(tokens, cache):
    past = next(iter(cache.values())).shape[2]
    total = past + len(tokens)
    mask, positions = np.ones((1, total), np.int64), np.arange(past, total)[None]
    return {"ids": np.array([tokens]), "mask": mask, "positions": positions, **cache}


def cache_of(config, length, kind="past"):
    shape = (1, config.num_key_value_heads, length, config.head_dim)
    return {f"{kind}.{n}": np.zeros(shape, np.float32) for n in range(2 * config.num_hidden_layers)}


def export(model, path):
    cache = cache_of(model.config, 3)
    example = inputs_for([1, 2], cache)
    axes = {"ids": {1: "seq"}, "positions": {1: "seq"}, "mask": {1: "total"}}
    torch.onnx.export(
        Step(model).eval(),
        tuple(map(torch.from_numpy, example.values())),
        path,
        input_names=list(example),
        output_names=["logits", *cache_of(model.config, 0, "present")],
        dynamic_axes=axes | {name: {2: "past"} for name in cache},
        dynamo=False,
    )


def generate(run, tokens, cache, count):
    """Greedily. `run` gives the logits, and then the longer cache."""
    new = []
    for _ in range(count):
        logits, *present = run(inputs_for(new[-1:] or tokens, cache))
        cache = dict(zip(cache, present, strict=True))
        new.append(int(logits.argmax()))
    return new


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("prompt")
parser.add_argument("--tokens", type=int, default=16)
parser.add_argument("--layers", type=int, default=30, help="fewer are quicker, and talk nonsense")
options = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
model = transformers.AutoModelForCausalLM.from_pretrained(
    REPOSITORY, dtype=torch.float32, num_hidden_layers=options.layers
)
with tempfile.TemporaryDirectory() as folder:
    export(model, path := Path(folder) / "step.onnx")
    graph, session = op.load(path), onnxruntime.InferenceSession(path)

plan = op.plan(
    graph,
    dims={"seq": (1, 2048), "past": (0, 2048)},
    ranges={
        "ids": (0, model.config.vocab_size - 1),
        "mask": (0, 1),
        "positions": (0, 4095),
        "past.*": (-1e3, 1e3),
    },
    assume=["total == past + seq"],
)
print(f"proved: {sum(o.status == 'proved' for o in plan.obligations)} of {len(plan.obligations)} obligations")

start = tokenizer.encode(options.prompt), cache_of(model.config, 0), options.tokens
# The cache grows in place in these buffers, and is not copied for each token.
buffers = cache_of(model.config, len(start[0]) + options.tokens, "present")
ours = generate(lambda inputs: plan.run(inputs, out=buffers).values(), *start)
print(options.prompt + tokenizer.decode(ours))
print("the same tokens as ONNX Runtime:", ours == generate(lambda inputs: session.run(None, inputs), *start))
