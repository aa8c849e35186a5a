"""Every operator is written as ONNX, and must then give its own results here and on ONNX Runtime."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from testkit.peer import on_onnx_runtime

import opplanner as op
from opplanner.api import as_graph
from opplanner.formats.saving import save
from opplanner.graph.operator import registry
from opplanner.ir import DType
from opplanner.tasks.conform.cases import Case

MOST_SAMPLES = 5
SHIPPED = sorted(name for name, operator in registry().items() if operator.is_shipped)


def results(graph, inputs):
    return list(op.plan(graph, backend="reference", checked=False).run(inputs).values())


def assert_close(got, want, case):
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), case
        if DType.of(b).is_float:
            tolerance = 1e-2 if DType.of(b).is_half else 1e-4
            a, b = a.astype(float), b.astype(float)
            assert np.allclose(
                a, b, tolerance, tolerance * abs(b[np.isfinite(b)]).max(initial=1), equal_nan=True
            ), case
        else:
            assert np.array_equal(a, b), case


def cases_of(name):
    """Small integer operands, such as axes and sizes, are constants, as they are in real graphs."""
    operator = registry()[name]
    samples = [x for x in operator.samples(np.random.default_rng(0)) if not x.error]
    for number, sample in list(enumerate(samples))[:: -(-len(samples) // MOST_SAMPLES)]:
        case = Case.of(operator, sample, number)
        small = [
            place
            for place, x in case.present.items()
            if x.ndim < 2 and (x.size < 9 if x.dtype.kind == "i" else place and x.size == 1)
        ]
        yield replace(case, fixed=[place for place in small if case.scales[place] == 1])


def peer_can_run(case, results):
    """It drops NaN in max, has next to no bf16, and on some CPUs saturates products of u8 and i8."""
    dtypes = {DType.of(x) for x in (*case.present.values(), *results)}
    is_finite = all(np.isfinite(x).all() for x in case.present.values())
    if case.operator.name == "nonzero" and not case.arrays[0].ndim:  # it takes a scalar for a vector
        return False
    return is_finite and DType.BF16 not in dtypes and not dtypes >= {DType.U8, DType.I8, DType.I32}


def graph_of(case, number):
    """Every other one has named sizes, where the operator can do with them."""
    graph = case.graph(named_sizes=number % 2 == 1 and case.attributes.get("mode") != "reflect")
    return case.graph() if graph.copy().types().deferred else graph


@pytest.mark.parametrize("name", SHIPPED)
def test_every_operator(name, tmp_path):
    path = tmp_path / "case.onnx"
    for number, case in enumerate(cases_of(name)):
        graph = graph_of(case, number)
        want = results(as_graph(graph), case.inputs)
        try:
            save(graph, path)
        except op.Error as error:  # the rows of a loop that the data can end early
            if name == "loop" and error.code == "unwritable" and "count(" in str(error):
                continue
            raise
        onnx.checker.check_model(path, full_check=True)
        assert_close(results(op.load(path), case.inputs), want, case)
        if peer_can_run(case, want):
            assert_close(on_onnx_runtime(path, case.inputs), want, case)
