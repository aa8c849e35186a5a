"""The node tests of the installed onnx package. Run this file, on the newest onnx, to list what passes."""

import textwrap
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import opplanner as op
from opplanner import onnx_backend

PASSING = Path(__file__).with_name("node_suite.txt")
# Two units in the last place, as ONNX's runner allows bf16. Some expected values round each inner step.
HALF_TOLERANCE = {"float16": 2**-9, "bfloat16": 2**-6}
# These expect the round-off of an f32 FFT, which the true result misses. They are held to that result.
NOISY_INVERSE_DFT = ("test_dft_inverse", "test_dft_inverse_opset19")


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


@pytest.fixture(scope="module")
def cases():
    return all_cases()


def plain(values):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values]


def results(case, backend):
    """None for a refusal. Any other exception fails the test."""
    try:
        prepared = onnx_backend.prepare(case.model, backend=backend)
        return prepared.run(plain(case.data_sets[0][0]))
    except op.Error:
        return None


def agree(case, found, wanted):
    def close(a, b):
        if (a.shape, a.dtype) != (b.shape, b.dtype) or b.dtype.kind not in "fV":
            return a.dtype == b.dtype and np.array_equal(a, b)
        tolerance = max(case.rtol, HALF_TOLERANCE.get(b.dtype.name, 0))
        return np.allclose(a.astype(float), b.astype(float), tolerance, case.atol, equal_nan=True)

    return all(close(a, b) for a, b in zip(found, plain(wanted), strict=True))


def outcome(case):
    """A case is `unreachable` where ONNX's reference evaluator misses the expected value just as we do."""
    inputs, wanted = case.data_sets[0]
    if (found := results(case, "reference")) is None:
        return "refused"
    if case.name.startswith("test_bernoulli"):  # these expect one particular random draw
        (draw,), (theirs,) = found, plain(wanted)
        is_draw = (draw.shape, draw.dtype) == (theirs.shape, theirs.dtype) and np.isin(draw, (0, 1)).all()
        return "unreachable" if is_draw else "wrong"
    if agree(case, found, wanted):
        return "passed"
    if case.name in NOISY_INVERSE_DFT:
        true = np.fft.ifft(inputs[0].astype(float) @ [1, 1j], axis=1)
        true = np.stack([true.real, true.imag], -1).astype(np.float32)
        return "unreachable" if agree(case, found, [true]) and not agree(case, [true], wanted) else "wrong"
    feeds = {value.name: x for value, x in zip(case.model.graph.input, plain(inputs), strict=True)}
    theirs = ReferenceEvaluator(case.model).run(None, feeds)
    return "unreachable" if agree(case, found, theirs) and not agree(case, theirs, wanted) else "wrong"


def read_passing():
    """The version of onnx that the list was last written with, and the names in it."""
    heading, *lines = PASSING.read_text("utf-8").splitlines()
    names = {f"test_{stem}{end}".removesuffix("_") for stem, *ends in map(str.split, lines) for end in ends}
    return heading.split()[-1], names


def write_passing(cases):
    """Keeps the cases that only other versions of onnx have."""
    names = read_passing()[1] - {case.name for case in cases}
    names |= {case.name for case in cases if outcome(case) == "passed"}
    ends = defaultdict(list)
    for name in sorted(names):
        stem, _, end = name.removeprefix("test_").partition("_")
        ends[stem].append(f"_{end}")
    lines = [f"{stem} {line}" for stem in ends for line in textwrap.wrap(" ".join(ends[stem]), 200)]
    heading = (
        f"# The node tests that pass: a name's first word, then its endings. From onnx {onnx.__version__}"
    )
    PASSING.write_text("\n".join([heading, *lines, ""]), "utf-8")


def test_no_answer_is_wrong_and_what_is_listed_passes(cases):
    outcomes = {case.name: outcome(case) for case in cases}
    assert [name for name, result in outcomes.items() if result == "wrong"] == []
    version, listed = read_passing()
    if not defs.get_schema("DepthToSpace").has_context_dependent_function:
        # These two are read through ONNX's own definitions, which an older onnx lacks.
        listed = {name for name in listed if not name.startswith(("test_depthtospace", "test_spacetodepth"))}
    passed = {name for name, result in outcomes.items() if result == "passed"}
    assert {name: outcomes[name] for name in (listed & outcomes.keys()) - passed} == {}
    assert len(listed & passed) > 1000
    if version == onnx.__version__:
        assert passed - listed == set(), "Run: python tests/formats/onnx/test_node_suite.py"


def test_native_code_gives_the_same_bits_for_each_kind_of_node(cases):
    by_kind = {
        node.op_type: case for case in cases if len(nodes := case.model.graph.node) == 1 for node in nodes
    }
    compared = 0
    for case in by_kind.values():
        if (wanted := results(case, "reference")) is not None:
            compared += 1
            assert [x.tobytes() for x in results(case, "native")] == [x.tobytes() for x in wanted], case.name
    assert compared > 90


if __name__ == "__main__":
    write_passing(all_cases())
