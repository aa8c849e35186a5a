"""Exported code fails with the codes and nodes of `Plan.run`, and only then."""

import numpy as np
import pytest
from testkit.c_programs import SANITIZED, STRICT, Batch, shell
from testkit.files import EXAMPLES

import opplanner as op
from opplanner import ops

pytestmark = pytest.mark.tools

NAMES = [
    "*/ int",
    "/* \\",
    'a"b??/',
    "line\nbreak",
    "%s%n",
    "größe \u202e",
    "a-b",
    "a_b",
    "for",
    "n_batch",
    "{{x}}",
]


def outcomes(batch):
    batch.check(SANITIZED)
    return [trial.error and trial.error.removesuffix(": ") for trial in batch.trials]


def test_a_hazard_counts_only_where_it_arrives(tmp_path):
    g, batch = op.Graph("net"), Batch(tmp_path)
    x, keep = g.input("x", "f32", ["n", 2]), g.input("keep", "bool", ["n", 1])
    root = ops.sqrt(x - 1, name="root")
    cleared = ops.where(ops.is_nan(root), x, root)
    mixed = ops.log(cleared, name="log") @ g.constant("w", np.eye(2, dtype=np.float32))
    g.output("y", ops.where(keep, ops.tanh(mixed), x))
    rows = [[2, 0.5], [0, 2]]
    batch.add_graph(g, [{"x": rows, "keep": keep} for keep in ([[True], [False]], [[False], [True]])])
    assert outcomes(batch) == [None, "invalid-domain at log"]


def test_the_order_of_errors(tmp_path):
    g, batch = op.Graph("net"), Batch(tmp_path)
    x, i = g.input("x", "f32", ["n"], range=(-9, 9)), g.input("i", "i64", [])
    picked = ops.gather(ops.reciprocal(x, name="inverse"), i, name="pick")
    g.output("y", ops.identity(picked, name="y"))
    cases = [([1, 0], 0), ([1, 0], 1), ([1, 0], 2), ([10, 0], 2), ([0.5], -1), ([1] * 5, 0), ([-9], 0)]
    spec = {"dims": {"n": (1, 4)}, "require": ["y <= 1"], "assume": ["sum(x) > 0"]}
    batch.add_graph(g, [{"x": x, "i": i} for x, i in cases], **spec)
    assert outcomes(batch) == [
        None,
        "division-by-zero at inverse",
        "index-out-of-range at pick",
        "outside-domain at x",
        "value-claim at y",
        "outside-domain",
        "outside-domain at x",
    ]


def test_an_operator_speaks_before_the_domain(tmp_path):
    batch, masks = Batch(tmp_path), [[[1, 0]], [[2, 0]], [[0, 0]], np.zeros((1, 0), int)]
    cases = [{"hidden": np.ones((*np.shape(mask), 384), np.float32), "mask": mask} for mask in masks]
    batch.add_graph(op.load(EXAMPLES / "pool.yaml"), cases)
    codes = ["non-binary-mask", "all-padding-row", "zero-dimension"]
    assert outcomes(batch) == [None, *(f"{code} at pooled" for code in codes)]


def test_a_hazard_among_constants(tmp_path):
    g, batch = op.Graph("net"), Batch(tmp_path)
    logs = ops.log(g.constant("c", np.arange(-1, 99, dtype=np.float32)), name="log")
    g.output("y", ops.gather(logs, g.input("i", "i64", [], range=(0, 99))))
    batch.add_graph(g, [{"i": 5}, {"i": 0}])
    assert outcomes(batch) == [None, "invalid-domain at log"]


def test_absurd_sizes_touch_nothing(tmp_path):
    g = op.Graph("net")
    g.output("y", ops.relu(g.input("x", "f32", ["a", "b", "c"])))
    op.export(g, tmp_path, dims={"c": (0, 9)})
    sizes = ["-1, 1, 1", "INT64_MAX, INT64_MIN, 1", "1LL << 47, 1LL << 47, 9", "1LL << 47, 1LL << 47, 0"]
    calls = "".join(f'puts(net_workspace({x}) ? "" : net_error(net_run({x}, 0, 0, 0)));' for x in sizes)
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "net.h"\nint main(void) {{ {calls} }}\n')
    shell([*SANITIZED.split(), "main.c", "net.c", "-lm"], tmp_path)
    codes = [line.split(":")[0] for line in shell(["./a.out"], tmp_path).decode().splitlines()]
    assert codes == ["outside-domain"] * 2 + ["shape-overflow"] * 2


def test_names_stay_text(tmp_path):
    g, batch = op.Graph("../3 */ nets"), Batch(tmp_path)
    for name in NAMES:
        x = g.input(name, "f32", [f"{name}?"], range=(0, 1)) + g.constant(f"{name}'", np.zeros(1, np.float32))
        g.output(f"{name}!", ops.log(x, name=f"{name}."))
    ones = {name: [1.0] for name in NAMES}
    batch.add_graph(
        g,
        [ones | {name: [value]} for name in NAMES for value in (0.0, 2.0)],
        waive={"invalid-domain@for.": "*/"},
    )
    assert outcomes(batch)[:2] == ["invalid-domain at */ int.", "outside-domain at */ int"]
    _, *sources = op.export(g, tmp_path, main=True)
    assert [path.name for path in sources] == ["graph_3_nets.c", "graph_3_nets_main.c"]
    shell([*STRICT.split(), *sources, "-lm"], tmp_path)
    shell(["./a.out"], tmp_path)
