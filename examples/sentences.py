"""Checks MiniLM together with its pooling head, then prints how alike some sentences are.

pip install ".[models]"
python examples/sentences.py ["A sentence." ...]
"""

import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import opplanner as op

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
HERE = Path(__file__).parent

sentences = sys.argv[1:] or ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Bond yields rose."]

model = HERE / "model.onnx"
if not model.exists():
    model.unlink(missing_ok=True)  # a link into a cache that has since been emptied
    model.symlink_to(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
graph = op.load(HERE / "sentences.yaml")
print("verdict:", op.check(graph).verdict)

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
tokenizer.enable_truncation(512)
encoded = tokenizer.encode_batch(sentences)
inputs = {
    "ids": np.array([tokens.ids for tokens in encoded]),
    "mask": np.array([tokens.attention_mask for tokens in encoded]),
    "segments": np.array([tokens.type_ids for tokens in encoded]),
}
embeddings = op.plan(graph).run(inputs)["embedding"]
for sentence, similarity in zip(sentences, embeddings @ embeddings[0], strict=True):
    print(f"{similarity:6.3f}  {sentence}")
