"""Runs one operator on given arrays."""

import numpy as np
from testkit.refusals import refused

import opplanner as op

MICRO = 1_000_000
LOWEST, HIGHEST = -(2**63), 2**63 - 1
BACKENDS = ["native", "reference"]


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def graph_of(build, arrays, scales=(), **attributes):
    graph = op.Graph("case")
    scales = [*scales, *[1] * len(arrays)]
    values = [
        graph.input(f"x{i}", x.dtype.name, x.shape, scale=scales[i], finite=x.dtype.kind != "f")
        for i, x in enumerate(arrays)
    ]
    graph.output("y", build(*values, **attributes))
    return graph


def run(build, *arrays, scales=(), checked=True, **attributes):
    """The result, which both backends must give bit for bit; or the error, on which they must agree."""
    graph = graph_of(build, arrays, scales, **attributes)
    outcomes = []
    for backend in BACKENDS:
        try:
            plan = op.plan(graph, backend=backend, checked=checked)
            outcomes.append(plan.run({f"x{i}": x for i, x in enumerate(arrays)})["y"])
        except op.Error as error:
            outcomes.append(error)
    first, second = outcomes[0], outcomes[-1]
    if isinstance(second, op.Error):
        assert str(first) == str(second)
        raise second
    assert (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())
    return first


def refusal(*args, **kwargs):
    return refused(run, *args, **kwargs)
