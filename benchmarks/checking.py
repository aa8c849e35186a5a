"""Time and memory of `opplanner check` as a whole process: `python checking.py [small|minilm|growth ...]`.

`minilm` downloads the model. `growth` checks chains and wide graphs of up to 200,000 nodes.
"""

import compileall
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import header, row

import opplanner

EXAMPLES = Path(__file__).parents[1] / "examples"
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
MINILM_DOMAIN = (
    "--dim sequence_length=1..512 --range input_ids=0..30521 "
    "--range attention_mask=0..1 --range token_type_ids=0..1"
)
OUTCOMES = {0: "proved", 1: "refuted", 3: "unknown"}


def measure(*words, flags="", repeats=1):
    """The best seconds, the peak megabytes and the verdict."""
    command = [Path(sys.executable).with_name("opplanner"), *words, *shlex.split(flags)]
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - start)
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return min(times), kilobytes / 1024, OUTCOMES[os.waitstatus_to_exitcode(status)]


def show(title, target, measured):
    seconds, megabytes, verdict = measured
    row(title, verdict, f"{seconds:.2f}", target, f"{megabytes:.0f}")


def small():
    header("command", "verdict", "seconds", "target", "peak MB")
    show("`--help`", 0.3, (*measure("--help", repeats=10)[:2], ""))
    pool = EXAMPLES / "pool.yaml"
    show("`check examples/pool.yaml`", 2, measure("check", pool, repeats=5))
    show(
        "the same, with `--range mask=0..2`", 2, measure("check", pool, flags="--range mask=0..2", repeats=5)
    )


def minilm():
    # In a process of its own, since a child's peak memory starts from its parent's.
    download = f"from huggingface_hub import hf_hub_download; print(hf_hub_download{MINILM})"
    model = subprocess.check_output([sys.executable, "-c", download], text=True).strip()
    header("all-MiniLM-L6-v2", "verdict", "seconds", "target", "peak MB")
    show("in its domain", 10, measure("check", model, flags=MINILM_DOMAIN, repeats=2))
    show("with no flags", 60, measure("check", model))
    show("in f16", 120, measure("check", model, flags=f"{MINILM_DOMAIN} --precision f16"))


def chain(count):
    """Each node reads the one before it."""
    forms = ("tanh, inputs: [{}]", "add, inputs: [{}, x]", "multiply, inputs: [{}, x]", "relu, inputs: [{}]")
    return [], (forms[i % len(forms)].format(f"n{i - 1}" if i else "x") for i in range(count))


def wide(count):
    """Half of the nodes scale the input, each by a constant of its own, and a tree adds them up."""
    products = (f"multiply, inputs: [x, c{i}]" for i in range(count // 2))
    sums = (f"add, inputs: [n{2 * i}, n{2 * i + 1}]" for i in range(count // 2 - 1))
    return (1 + i / count for i in range(count // 2)), itertools.chain(products, sums)


def write_graph(path, constants, nodes):
    with path.open("w") as file:
        file.write("format: 1\ninputs:\n  x: {dtype: f32, shape: [batch, 16], range: [-1, 1]}\nconstants:\n")
        file.writelines(f"  c{i}: {value}\n" for i, value in enumerate(constants))
        file.write("nodes:\n")
        for last, node in enumerate(nodes):
            file.write(f"  n{last}: {{op: {node}}}\n")
        file.write(f"outputs: [n{last}]\n")


def growth():
    header("graph", "nodes", "verdict", "seconds", "peak MB", "µs a node", "kB a node")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.yaml"
        for shape in (chain, wide):
            write_graph(path, *shape(4))
            start_seconds, start_megabytes, _ = measure("check", path, repeats=3)
            for count in (2_000, 20_000, 200_000):
                write_graph(path, *shape(count))
                seconds, megabytes, verdict = measure("check", path)
                each = (seconds - start_seconds) * 1e6 / count, (megabytes - start_megabytes) * 1024 / count
                row(
                    shape.__name__,
                    f"{count:,}",
                    verdict,
                    f"{seconds:.1f}",
                    f"{megabytes:.0f}",
                    f"{each[0]:.0f}",
                    f"{each[1]:.1f}",
                )
    print("\nThe figures a node leave out what a graph of four nodes takes.")


if __name__ == "__main__":
    # As an installer does, in case this is a checkout under PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(Path(opplanner.__file__).parent, quiet=1)
    parts = {part.__name__: part for part in (small, minilm, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
