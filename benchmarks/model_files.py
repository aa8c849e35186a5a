"""The models that `models.py` times: how each file is made, its domain and its inputs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = [f"past.{n}" for n in range(60)]


class Model(NamedTuple):
    write: Callable  # to the path that it is given
    domain: dict
    inputs: Callable  # of one of the sizes
    sizes: tuple[tuple[int, ...], ...]
    tolerance: float = 1e-4  # from ONNX Runtime's first output, over its largest value


def tokens(size, *more):
    ids = np.random.default_rng(0).integers(1000, 30000, size)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)} | dict.fromkeys(more, 0 * ids)


def pixels(size):
    return {"pixels": np.random.default_rng(0).uniform(-3, 3, size).astype(np.float32)}


def decoder_step(size):
    """So many new tokens after so many earlier ones."""
    (new, past), rng = size, np.random.default_rng(0)
    mask, positions = np.ones((1, past + new), np.int64), past + np.arange(new)[None]
    cache = {name: rng.standard_normal((1, 3, past, 64), np.float32) for name in CACHE}
    return {"input_ids": rng.integers(0, 40000, (1, new)), "mask": mask, "positions": positions, **cache}


def text_domain(vocabulary, length, *more):
    flags = dict.fromkeys(["attention_mask", *more], (0, 1))
    return {"dims": {length: (1, 512)}, "ranges": {"input_ids": (0, vocabulary - 1), **flags}}


def minilm(name, path):
    from huggingface_hub import hf_hub_download

    path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def export(model, call, sample, path, **options):
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return call(model, *tensors)

    tensors = tuple(map(torch.from_numpy, sample.values()))
    torch.onnx.export(Wrapper().eval(), tensors, path, input_names=list(sample), verbose=False, **options)


def text_model(auto_class, repository, path):
    """By torch's default exporter, which puts the weights in a side file."""
    import transformers

    model = getattr(transformers, auto_class).from_pretrained(repository)
    model.config.use_cache = False
    sample, axes = tokens((2, 9)), {0: "batch", 1: "seq"}
    sample["attention_mask"][0, -2:] = 0  # or the tracer leaves the mask out

    def logits(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask).logits

    export(model, logits, sample, path, dynamic_shapes=((axes, axes),))


def image_model(model, path):
    export(model, lambda model, x: model(x).logits, pixels((1, 3, 224, 224)), path, dynamo=False)


def resnet(path):
    import transformers

    image_model(transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"), path)


def mobilenet(path):
    """With random weights, large enough that no value becomes subnormal."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(initializer_range=0.2)
    image_model(transformers.MobileNetV2ForImageClassification(config), path)


def smollm(path):
    import torch
    import transformers

    def step(model, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, mask, positions, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    axes = {"input_ids": {1: "seq"}, "positions": {1: "seq"}, "mask": {1: "total"}}
    axes |= {name: {2: "past"} for name in CACHE}
    export(model, step, decoder_step((2, 3)), path, dynamic_axes=axes, dynamo=False)


def smollm_in_4_bits(path):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    smollm(path)
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


MINILM = text_domain(30522, "sequence_length", "token_type_ids"), lambda size: tokens(size, "token_type_ids")
DECODER = {
    "dims": {"seq": (1, 512), "past": (0, 512)},
    "ranges": {"input_ids": (0, 49151), "mask": (0, 1), "positions": (0, 1023), "past.*": (-100, 100)},
    "assume": ["total == past + seq"],
}
IMAGE = {"ranges": {"pixels": (-3, 3)}}, pixels, ((1, 3, 224, 224),)
MODELS = {
    "MiniLM": Model(partial(minilm, "model"), *MINILM, ((1, 16), (4, 96), (2, 512))),
    "MiniLM in int8": Model(partial(minilm, "model_quantized"), *MINILM, ((1, 16), (4, 96)), 0.2),
    "distilgpt2": Model(
        partial(text_model, "AutoModelForCausalLM", "distilbert/distilgpt2"),
        text_domain(50257, "seq"),
        tokens,
        ((1, 128),),
    ),
    "SmolLM2": Model(smollm, DECODER, decoder_step, ((1, 128),)),
    "SmolLM2 in 4 bits": Model(smollm_in_4_bits, DECODER, decoder_step, ((1, 128),), 0.05),
    "ResNet-50": Model(resnet, *IMAGE),
    "MobileNetV2": Model(mobilenet, *IMAGE),
}
