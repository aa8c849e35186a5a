"""Whole models on other compilers and CPUs, builds that must be refused, and the program of `--main`."""

import hashlib
import re
import subprocess

import numpy as np
import pytest
from testkit.c_programs import FAST, SANITIZED, STRICT, Batch, shell

import opplanner as op
from opplanner import ops
from opplanner.backends.c import constants

pytestmark = pytest.mark.tools

WASM = "clang --target=wasm32 -O2 -mbulk-memory -nostdlib -Wall -Wextra -Werror -Wl,--no-entry,--export-all"
NODE = """
const fs = require("fs"), [batch, seq, bytes] = process.argv.slice(1), x = fs.readFileSync(0);
const net = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("net.wasm"))).exports;
const sizes = [BigInt(batch), BigInt(seq)], input = net.__heap_base.value, output = input + x.length;
net.memory.grow(1 + (x.length + Number(bytes) + net.net_workspace(...sizes) >> 16));
new Uint8Array(net.memory.buffer).set(x, input);
process.exitCode = net.net_run(...sizes, input, output, output + Number(bytes));
const y = new Uint8Array(net.memory.buffer, output, Number(bytes));
process.stdout.write(require("crypto").createHash("sha256").update(y).digest("hex"));
"""


def floats():
    rng, g = np.random.default_rng(0), op.Graph("net")
    x = g.input("x", "f32", ["batch", "seq", 40], range=(-4, 4))
    h = ops.layer_norm(ops.gelu(x @ g.constant("w", rng.standard_normal((40, 37), np.float32))) * 0.3 + 0.1)
    mixed = ops.softmax(h @ ops.transpose(h, perm=[0, 2, 1]) / 6) @ ops.tanh(h)
    g.output("y", ops.log(ops.sigmoid(mixed - ops.reduce_mean(mixed, axes=[1]))))
    return g, rng.uniform(-4, 4, (2, 101, 40)).astype(np.float32)


def integers():
    rng, g = np.random.default_rng(0), op.Graph("net")
    x = g.input("x", "i64", ["batch", "seq", 12], range=(-4000, 4000), scale=1000)
    w = g.constant("w", rng.integers(-2000, 2000, (12, 9)), "i64", scale=4096)
    g.output("y", ops.softmax(ops.rescale(ops.layer_norm(ops.gelu(x @ w)), 10_000)))
    return g, rng.integers(-4000, 4001, (2, 5, 12))


def plan_of(graph, x):
    return op.plan(graph, backend="reference").run({"x": x})["y"]


@pytest.mark.parametrize("model", [floats, integers])
def test_other_compilers_and_cpus(model, tmp_path):
    (graph, x), batch = model(), Batch(tmp_path)
    batch.add_graph(graph, [{"x": x}, {"x": x[:1, :1]}, {"x": x * 2}, {"x": x[:0]}])
    for compiler in (SANITIZED, FAST, "gcc -Os", "clang -O3 -march=native -Wall -Wextra -Werror"):
        batch.check(compiler)
    batch.check("aarch64-linux-gnu-gcc -O3 -static -Wall -Wextra -Werror", "qemu-aarch64")
    want = plan_of(graph, x)
    shell([*WASM.split(), "net.c", "-o", "net.wasm"], tmp_path)
    digest = shell(["node", "-e", NODE, *map(str, (*x.shape[:2], want.nbytes))], tmp_path, x.tobytes())
    assert digest.decode() == hashlib.sha256(want.tobytes()).hexdigest()


@pytest.mark.parametrize(
    ("model", "flags", "allowed"),
    [(floats, [], {"sqrt", "sqrtf"}), (integers, ["-mgeneral-regs-only"], set())],
)
def test_no_state_and_next_to_no_library(model, flags, allowed, tmp_path):
    op.export(model()[0], tmp_path)
    shell([*STRICT.split(), *flags, "-fno-stack-protector", "-c", "net.c"], tmp_path)
    symbols = re.findall(r"(\w) (\S+)$", shell(["nm", "net.o"], tmp_path).decode(), re.MULTILINE)
    assert {name for kind, name in symbols if kind == "U"} <= allowed | {"memset"}
    assert {kind for kind, _ in symbols} <= set("UTtr")


def test_other_arithmetic_is_refused(tmp_path):
    op.export(floats()[0], tmp_path, main=True)
    for flags in (
        "-ffast-math",
        "-Ofast",
        "-funsafe-math-optimizations",
        "-ffinite-math-only",
        "-mfpmath=387",
    ):
        done = subprocess.run(["gcc", flags, "-E", "net.c"], cwd=tmp_path, capture_output=True, text=True)
        assert "changes the results" in done.stderr, flags
    shell(["gcc", "-c", "net.c"], tmp_path)
    shell(["gcc", "-ffast-math", "net_main.c", "net.o", "-lm", "-o", "flushing"], tmp_path)
    assert "other-arithmetic" in called(tmp_path, "./flushing").stderr
    shell(
        ["clang", "-O1", "-march=native", "-ffp-contract=fast", "net_main.c", "net.c", "-lm", "-o", "fused"],
        tmp_path,
    )
    done = called(tmp_path, "./fused")
    assert done.returncode == 0 or "other-arithmetic: Floats must" in done.stderr


def called(folder, line):
    return subprocess.run(line.split(), cwd=folder, capture_output=True, text=True, timeout=60)


def test_the_program_with_weights_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "MOST_IN_SOURCE", 1000)
    graph, x = floats()
    assert [path.name for path in op.export(graph, tmp_path, main=True)] == [
        "net.h",
        "net.c",
        "net.weights",
        "net_main.c",
    ]
    shell([*SANITIZED.split(), "net.c", "net_main.c", "-lm", "-o", "net"], tmp_path)
    assert "plan's bits" in called(tmp_path, "./net net.weights").stdout
    x = x[:, :7]
    for saved in (x, np.asfortranarray(x)):
        np.save(tmp_path / "x.npy", saved)
        assert called(tmp_path, "./net net.weights x.npy y.npy").returncode == 0
        got, want = np.load(tmp_path / "y.npy"), plan_of(graph, x)
        assert (got.shape, got.tobytes()) == (want.shape, want.tobytes())

    (tmp_path / "y.npy").unlink()
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    (tmp_path / "other.weights").write_bytes(bytes((tmp_path / "net.weights").stat().st_size))
    for name, array in {
        "far": x * 2,
        "wide": x.astype(float),
        "flat": x[0],
        "narrow": x[..., :5],
        "none": x[:0],
    }.items():
        np.save(tmp_path / f"{name}.npy", array)
    refusals = {
        "net.weights far.npy": (1, "outside-domain at x"),
        "net.weights none.npy": (1, "outside-domain"),
        "other.weights x.npy": (1, "altered-file"),
        "net.weights wide.npy": (2, "type-mismatch"),
        "net.weights flat.npy": (2, "shape-mismatch"),
        "net.weights narrow.npy": (2, "shape-mismatch"),
        "net.weights cut.npy": (2, "cut-file"),
        "net.weights net.c": (2, "bad-tensor-file"),
        "net.weights absent.npy": (2, "unreadable-file"),
        "net.weights": (2, "input x: f32[batch, seq, 40]"),
    }
    for words, (code, text) in refusals.items():
        done = called(tmp_path, f"./net {words} y.npy")
        assert (done.returncode, text in done.stderr) == (code, True), done.stderr
    assert not (tmp_path / "y.npy").exists()

    source = (tmp_path / "net.c").read_text()
    (tmp_path / "net.c").write_text(source.replace("lanes[j] = 0.0", "lanes[j] = 0.001"))
    shell(["gcc", "net.c", "net_main.c", "-lm", "-o", "net"], tmp_path)
    assert "does not have the plan's bits" in called(tmp_path, "./net net.weights").stderr
