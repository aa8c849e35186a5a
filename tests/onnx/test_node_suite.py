"""ONNX's own node tests, from the installed onnx package."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import opplanner as op
from opplanner import onnx_backend
from opplanner.formats.onnx.table import RULES

CORE_TYPES = {TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL}
# Two units in the last place, as ONNX's runner allows bf16. Some expected values round each inner step.
HALF_TOLERANCE = {"float16": 2**-9, "bfloat16": 2**-6}
RANDOM_OR_TRAINING = {"Dropout", "BatchNormalization"}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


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
    if agree(case, found, wanted):
        return "passed"
    feeds = {value.name: x for value, x in zip(case.model.graph.input, plain(inputs), strict=True)}
    theirs = ReferenceEvaluator(case.model).run(None, feeds)
    return "unreachable" if agree(case, found, theirs) and not agree(case, theirs, wanted) else "wrong"


def is_core(case):
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= CORE_TYPES and {node.op_type for node in graph.node} <= RULES.keys() - RANDOM_OR_TRAINING


def test_no_answer_is_wrong_and_the_core_passes(cases):
    outcomes = {case.name: outcome(case) for case in cases}
    assert [name for name, result in outcomes.items() if result == "wrong"] == []
    core = {case.name: outcomes[case.name] for case in cases if is_core(case)}
    missed = {name: result for name, result in core.items() if result != "passed"}
    assert len(core) > 700
    assert len(missed) <= 0.01 * len(core), missed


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
