import hashlib
import json
import random
import shutil

import numpy as np
import pytest
from testkit.files import EXAMPLES
from testkit.refusals import refused

import opplanner as op
from opplanner.formats import plan_file
from opplanner.graph.builder import contents
from opplanner.numerics import ARITHMETIC_VERSION


@pytest.fixture
def path(tmp_path):
    graph = op.Graph("ratio")
    x = graph.input("x", "f32", ["n", 65], range=(1, 2))
    graph.output("y", op.ops.softmax(graph.constant("w", np.ones(65, np.float32)) / x, axis=0))
    op.plan(graph, dims={"n": (1, 4)}, require=["y >= 0"], backend="reference").save(tmp_path / "p.opplan")
    return tmp_path / "p.opplan"


def refusal(path, content):
    path.write_bytes(content)
    return refused(op.load, path)


def parts_of(content):
    _, header, _, body = content.split(b"\n", 3)
    size = json.loads(header)["graph"]["bytes"]
    return body[:size], body[size:]


def sealed(graph, weights):
    """A file with the right digests, written from the description in docs/files.md."""
    parts = {"graph": graph, "weights": weights}
    header = {k: {"bytes": len(x), "sha256": hashlib.sha256(x).hexdigest()} for k, x in parts.items()}
    lines = f"opplanner plan 1\n{json.dumps({'arithmetic': ARITHMETIC_VERSION, **header})}\n".encode()
    return lines + hashlib.sha256(lines).hexdigest().encode() + b"\n" + graph + weights


def test_the_same_input_gives_the_same_bytes(tmp_path):
    shutil.copy(EXAMPLES / "pool.yaml", tmp_path / "elsewhere.yaml")
    sources = (EXAMPLES / "pool.yaml", tmp_path / "elsewhere.yaml", tmp_path / "0.opplan")
    for number, source in enumerate(sources):
        op.plan(op.load(source), backend="reference", threads=number + 1).save(tmp_path / f"{number}.opplan")
    assert len({path.read_bytes() for path in tmp_path.glob("*.opplan")}) == 1


def test_a_plan_is_known_under_any_name(path):
    assert contents(op.load(path.rename(path.with_name("model.bin")))).spec.dims == {"n": (1, 4)}


def test_every_cut_is_called_a_cut(path):
    whole = path.read_bytes()
    assert {refusal(path, whole[:length]).code for length in range(len(whole))} == {"cut-file"}


def test_every_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        error = refusal(path, whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert "altered" in error.message
    assert refusal(path, whole + b"\0").code == "altered-file"
    assert refusal(path, whole.replace(b"\n", b"\r\n")).code == "altered-file"


def test_other_versions(path, monkeypatch):
    whole = path.read_bytes()
    assert refusal(path, b"opplanner plan 12\nwhatever comes then").code == "file-too-new"
    monkeypatch.setattr(plan_file, "ARITHMETIC_VERSION", ARITHMETIC_VERSION + 1)
    assert refusal(path, whole).code == "other-arithmetic"


def test_a_plan_is_judged_afresh(path):
    assert op.check(op.load(path)).verdict == "proved"
    graph, weights = parts_of(path.read_bytes())
    path.write_bytes(sealed(graph.replace(b'"range": [1, 2]', b'"range": [0, 2]'), weights))
    assert op.check(op.load(path)).verdict == "refuted"


def test_a_plan_opens_no_other_file(path):
    graph, weights = parts_of(path.read_bytes())
    np.savez(path.with_name("w.npz"), w=np.ones(65, np.float32))
    assert "lacks" in refusal(path, sealed(graph.replace(b'"weights"', b'"w.npz"'), weights)).message
    data = json.loads(graph) | {"nodes": {"m": {"onnx": "m.onnx"}}}
    assert "another file" in refusal(path, sealed(json.dumps(data).encode(), weights)).message


ODD = [
    None,
    True,
    -1,
    0,
    2**70,
    1e308,
    float("nan"),
    "",
    "x",
    "y",
    "n",
    "1..0",
    "i64",
    "\0",
    [],
    {},
    [[]],
    [None],
]
ODD += [
    ["x", "x", "x"],
    {"x": None},
    [1, "a"],
    [2**40, 2**40],
    "9" * 500,
    [1] * 99,
    {"value": [], "shape": [0, 2**52]},
]


def mutated(data, rng):
    if isinstance(data, dict | list) and data and rng.random() < 0.85:
        key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
        copy = data.copy()
        copy[key] = mutated(data[key], rng)
        return copy
    if isinstance(data, dict) and rng.random() < 0.5:
        keys = ["", "scale", "shape", "dtype", "outputs", "value", "ranges", "precision", "finite", "tensor"]
        return data | {rng.choice(keys): rng.choice(ODD)}
    return rng.choice(ODD)


def test_fuzzing_behind_the_digests_gives_only_errors(path):
    graph, weights = parts_of(path.read_bytes())
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        text, tensors = graph, bytearray(weights)
        if rng.random() < 0.85:
            text = json.dumps(mutated(json.loads(graph), rng)).encode()
        else:
            tensors[rng.randrange(80)] = rng.randrange(128)
        path.write_bytes(sealed(text, bytes(tensors)))
        try:
            op.plan(op.load(path), backend="reference")
        except op.Error:
            continue
        accepted += 1
    assert 0 < accepted < 750
