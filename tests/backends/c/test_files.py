"""What `export` writes and refuses. These need no compiler."""

import re

import numpy as np
from testkit.command import LOG, opplanner
from testkit.files import EXAMPLES
from testkit.refusals import refused

import opplanner as op
from opplanner import ops
from opplanner.backends.c import files
from opplanner.backends.c.hazards import INTEGER_TESTS
from opplanner.ir import Prim
from opplanner.ir.primitives import POINTWISE


def test_the_header_states_the_domain_and_what_is_guarded(tmp_path):
    (tmp_path / "log.yaml").write_text(LOG)
    done = opplanner(
        f"export {tmp_path}/log.yaml -o {tmp_path}/new/c --range x=0..9 --dim n=1..7 --require 'y <= 3'"
    )
    assert done.returncode == 0, done.stderr
    header = (tmp_path / "new/c/logarithm.h").read_text()
    for text in ("n is from 1 to 7", "x is f32[n], from 0.0 to 9.0", "y <= 3", "invalid-domain@y: guarded"):
        assert text in header


def test_an_integer_graph_names_no_float_and_gives_its_scales(tmp_path):
    g = op.Graph("net")
    g.output("renamed", ops.softmax(ops.layer_norm(g.input("x", "i64", ["n", 4], scale=1000))))
    header, source = (path.read_text() for path in op.export(g, tmp_path))
    assert not re.search(r"\b(float|double)\b", header + source)
    assert "x is i64[n, 4], scale 1000\n" in header
    assert "renamed is i64[n, 4], scale 1000000\n" in header


def test_the_domain_is_tested_without_running_the_graph(tmp_path):
    _, source = op.export(op.load(EXAMPLES / "classifier.yaml"), tmp_path)
    entry = re.search(r"(?s)int leaves_domain\(.*?\n}", source.read_text())[0]
    assert re.findall(r"/\* (.*) \*/", entry) == ["x"]


def test_the_same_graph_gives_the_same_files(tmp_path):
    texts = [
        [path.read_bytes() for path in op.export(op.load(EXAMPLES / "loss.yaml"), tmp_path / x, main=True)]
        for x in "ab"
    ]
    assert texts[0] == texts[1]


def test_a_lost_claim_writes_nothing(tmp_path):
    done = opplanner(f"export {EXAMPLES}/pool.yaml -o {tmp_path}/c --require 'exact(embedding)'")
    assert (done.returncode, "not-exact" in done.stderr) == (1, True)
    assert not list(tmp_path.iterdir())


def test_what_c_cannot_do_is_refused_by_name(tmp_path, monkeypatch):
    g = op.Graph("net")
    g.output("y", ops.reshape(g.input("x", "f32", [6]), g.input("shape", "i64", [2]), name="late"))
    error = refused(op.export, g, tmp_path)
    assert (error.code, error.node) == ("run-time-shape", "late")

    monkeypatch.setattr(files, "SUPPORTED", files.SUPPORTED - {Prim.TANH})
    g = op.Graph("net")
    g.output("y", ops.tanh(g.input("x", "f32", [6]), name="curve"))
    error = refused(op.export, g, tmp_path)
    assert (error.code, error.node, "tanh" in error.message) == ("unsupported-operator", "curve", True)
    assert not list(tmp_path.iterdir())


def test_many_weights_go_to_a_file(tmp_path):
    g, w = op.Graph("net"), np.random.default_rng(0).standard_normal((1100, 1000), np.float32)
    g.output("y", g.input("x", "f32", [1, 1100], range=(-1, 1)) @ g.constant("w", w))
    header, source, weights = op.export(g, tmp_path)
    assert f"NET_WEIGHTS_BYTES {weights.stat().st_size}\n" in header.read_text()
    assert source.stat().st_size < 20_000 < w.nbytes <= weights.stat().st_size


def test_no_rule_is_missing():
    assert set(Prim) == files.SUPPORTED
    can_wrap = {x for x in POINTWISE if x.risks.integer_hazards and any(t.is_integer for t in x.dtypes)}
    assert can_wrap == set(INTEGER_TESTS)
