import gzip
from fractions import Fraction

import numpy as np
import onnx.parser
import pytest
from testkit.command import opplanner

import opplanner as op
from opplanner import ops

# y = (|x0 − x1|, x0 + x1), in an opset as old as those of the competition's models.
MODEL = """
<ir_version: 3, opset_import: ["" : 8]>
net (float[N, 2] x) => (float[N, 2] y)
<float[2, 3] w = {1, -1, 1, -1, 1, 1}, float[3, 2] v = {1, 0, 1, 0, 0, 1}>
{ h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }
"""
NAMES = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
UNIT = "(assert (<= 0 X_0 0.7)) (assert (and (>= X_1 0.0) (<= X_1 7e-1))) ; a comment (\n"
CORNERS = "(assert (or (and (<= 0 X_0 0.1) (<= 0 X_1 0.1)) (and (<= 0.9 X_0 1) (<= 0.9 X_1 1))))"


@pytest.fixture
def check(tmp_path):
    model, file = tmp_path / "net.onnx.gz", tmp_path / "property.vnnlib.gz"
    model.write_bytes(gzip.compress(onnx.parser.parse_model(MODEL).SerializeToString()))

    def run(text, flags=None, **keys):
        file.write_bytes(gzip.compress(text.encode()))
        if flags is not None:
            return opplanner(f"check {model} --vnnlib {file} {flags}")
        return op.check(op.load(model), vnnlib=file, **keys)

    return run


@pytest.mark.parametrize(
    ("assertions", "verdict"),
    [
        (UNIT + "(assert (>= Y_0 0.701))", "proved"),
        (UNIT + "(assert (>= Y_0 0.699))", "refuted"),
        (UNIT + "(assert (> (- Y_0 (* 0.5 (+ Y_1 Y_1))) (/ 1 1000)))", "proved"),
        (UNIT + "(assert (or (and (>= Y_0 0.5) (<= Y_1 0.49)) (not (>= Y_1 (- 1)))))", "proved"),
        (UNIT + "(assert (or (and (>= Y_0 0.5) (<= Y_1 0.51)) (not (>= Y_1 (- 1)))))", "refuted"),
        (UNIT + "(assert (<= (+ X_0 X_1) 1)) (assert (>= Y_1 1.01))", "proved"),
        (CORNERS + "(assert (>= Y_0 0.11))", "proved"),
        (CORNERS + "(assert (>= Y_0 0.09)) (assert (>= Y_1 1))", "refuted"),
        (UNIT + "(assert (or (and (<= X_0 0.1) (>= Y_1 0.81)) (and (>= X_0 0.6) (<= Y_1 0.59))))", "proved"),
        (UNIT + "(assert (or (and (<= X_0 0.1) (>= Y_1 0.79)) (and (>= X_0 0.6) (<= Y_1 0.59))))", "refuted"),
    ],
)
def test_verdicts(check, assertions, verdict):
    assert check(NAMES + assertions).verdict == verdict


def test_the_proof_covers_the_real_box_and_a_witness_lies_in_it(check):
    # No f32 up to 0.7 gives 0.7, but the real number does.
    assert check(NAMES + UNIT + "(assert (>= Y_0 0.7))").verdict == "unknown"
    report = check(NAMES + "(assert (<= 0 X_0 0.1)) (assert (= X_1 0)) (assert (>= Y_0 0.09999999))")
    (x,) = (o.inputs["x"] for o in report.obligations if o.status == "refuted")
    assert Fraction("0.09999999") <= Fraction(x.item(0)) <= Fraction("0.1")


def test_a_file_as_people_save_it(check):
    text = "\ufeff(set-logic QF_LRA)\n" + NAMES + UNIT + "(assert (>= Y_0 1E0))\n\n(check-sat)"
    assert check(text.replace("\n", "\r\n")).verdict == "proved"


def test_the_competition_s_results(check):
    done = check(NAMES + UNIT + "(assert (>= Y_0 1))", "--format vnncomp --timeout 30")
    assert (done.returncode, done.stdout) == (0, "unsat\n")
    done = check(NAMES + UNIT + "(assert (>= Y_0 0.6))", "--format vnncomp")
    answer, *pairs = done.stdout.splitlines()
    values = {name: float(number) for name, number in (pair.strip(" ()").split() for pair in pairs)}
    assert (done.returncode, answer) == (1, "sat")
    assert values["Y_0"] == pytest.approx(abs(values["X_0"] - values["X_1"]))
    assert values["Y_0"] >= 0.6


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        (NAMES + "(assert (<= (* X_0 X_1) 1))", "bad-vnnlib", "not linear"),
        (NAMES + "(assert (forall ((a Real)) (<= a 1)))", "bad-vnnlib", "forall"),
        (NAMES + "(assert (<= X_2 1))", "bad-vnnlib", "'X_2' is neither"),
        (NAMES + "(assert (<= X_0 1)", "bad-vnnlib", "never closed"),
        (NAMES + "(assert (<= X_0 1)))", "bad-vnnlib", "outside any command"),
        (NAMES + "(assert (<= X_0 1e999))", "bad-vnnlib", "beyond the range"),
        (NAMES + "(declare-const X_2 Real)" + UNIT, "bad-vnnlib", "declares 3 X_i"),
        (NAMES + "(declare-const X_2 Int)", "bad-vnnlib", "sort Int"),
        (NAMES + "(assert (<= 1 X_0 0)) (assert (<= Y_0 0))", "bad-vnnlib", "No input meets"),
        (NAMES + UNIT, "bad-vnnlib", "no condition on the outputs"),
        ("", "bad-vnnlib", "asserts nothing"),
        (NAMES + "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 14, "limit-exceeded", "cases"),
        ("(" * 200, "limit-exceeded", "nests"),
    ],
)
def test_refusals(check, text, code, said):
    with pytest.raises(op.Error, match=said) as refusal:
        check(text)
    assert refusal.value.code == code
    assert "property.vnnlib.gz" in refusal.value.place


def test_a_file_that_is_not_gzip(tmp_path):
    (path := tmp_path / "net.onnx.gz").write_bytes(b"plain")
    with pytest.raises(op.Error, match="no gzip file"):
        op.load(path)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "9"])
def test_a_timeout_is_a_number_of_seconds(check, timeout):
    with pytest.raises(op.Error, match="timeout"):
        check(NAMES + UNIT + "(assert (>= Y_0 1))", timeout=timeout)


@pytest.mark.parametrize("pool", [ops.max_pool, ops.average_pool])
def test_a_convolution_with_pooling_over_two_large_boxes(pool, tmp_path):
    rng, g = np.random.default_rng(1), op.Graph()
    image = ops.conv(g.input("x", "f32", [1, 1, 6, 6]), rng.normal(size=(3, 1, 3, 3)).astype(np.float32))
    pooled = ops.reshape(pool(ops.relu(image), kernel=[2, 2], strides=[2, 2]), [1, 12])
    g.output("y", pooled @ rng.normal(size=(12, 1)).astype(np.float32))
    middles, plan = rng.random((2, 36)), op.plan(g, backend="reference")
    corners = (middles + 0.01 * rng.choice([-1, 1], (40, 2, 36))).reshape(-1, 1, 1, 6, 6).astype(np.float32)
    seen = max(plan.run({"x": x})["y"].item() for x in corners)
    boxes = (" ".join(f"(<= {x - 0.01} X_{i} {x + 0.01})" for i, x in enumerate(row)) for row in middles)
    names = "".join(f"(declare-const {x} Real)" for x in [*(f"X_{i}" for i in range(36)), "Y_0"])
    union = f"{names} (assert (or {' '.join(f'(and {box})' for box in boxes)}))"
    for limit, verdict in ((seen + 0.5, "proved"), (seen, "refuted")):
        (path := tmp_path / "p.vnnlib").write_text(f"{union} (assert (>= Y_0 {limit}))")
        report = op.check(g, vnnlib=path)
        assert report.verdict == verdict
        assert not any("about nothing" in note for note in report.notes)
