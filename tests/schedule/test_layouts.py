"""Images stay channels-last from one convolution to the next, whatever lies between them."""

import numpy as np
import pytest
from testkit.fusion import assert_same_bits

import opplanner as op
from opplanner import ops
from opplanner.schedule import Guards, schedule_of
from opplanner.schedule.steps import Loop, MatmulStep

CHANNELS = 12


def filters(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def padded(x):
    return ops.pad(x, [0, 0, 0, 0, 0, 0, 1, 2])


def joined(x):
    return ops.concat(x, ops.relu(ops.max_pool(x, kernel=[3, 3], pads=[1, 1, 1, 1])), axis=1)


def split_and_gated(x):
    return x[:, : CHANNELS // 2] * ops.sigmoid(x[:, CHANNELS // 2 :])


def enlarged(x):
    return ops.gather(ops.gather(x, [0, 0, 1, 1, 2, 2, 3], axis=2), [0, 0, 1, 1, 2, 2, 3], axis=3)


def enlarged_and_joined(x):
    across = ops.gather(x, [0, 0, 1, 1, 2, 2, 3, 3, 4], axis=3)
    return ops.concat(across, across + x, axis=1)


def grouped(x):
    return ops.relu(ops.conv(x, filters(8, CHANNELS // 2, 3, 3), filters(8), groups=2))


def transposed(x):
    return ops.conv_transpose(
        x, filters(CHANNELS, 4, 4, 4), filters(8), strides=[2, 2], pads=[1] * 4, groups=2
    )


BETWEEN = [padded, joined, split_and_gated, enlarged, enlarged_and_joined, grouped, transposed]


def network(between):
    graph = op.Graph()
    x = graph.input("x", "f32", ["batch", 3, "height", 9], range=(-1, 1))
    x = between(ops.conv(x, filters(CHANNELS, 3, 1, 1)))
    graph.output("y", ops.conv(x, filters(5, x.shape[1], 1, 1)))
    return graph


@pytest.mark.parametrize("between", BETWEEN)
def test_nothing_is_transposed(between):
    program = op.plan(network(between), backend="reference")._runner.program
    steps = schedule_of(program, Guards()).steps
    products = [place for place, step in enumerate(steps) if isinstance(step, MatmulStep)]
    assert steps[products[-1]].left.column_stride == 1
    for step in steps[products[0] : products[-1]]:
        assert not isinstance(step, Loop) or all(view.strides[-1] in (0, 1) for view in step.views)


@pytest.mark.parametrize("between", BETWEEN)
def test_same_bits_as_the_reference(between):
    native, reference = (op.plan(network(between), backend=name) for name in ("native", "reference"))
    for shape in ((1, 3, 5, 9), (2, 3, 8, 9)):
        inputs = {"x": filters(*shape)}
        assert_same_bits(list(native.run(inputs).values()), list(reference.run(inputs).values()))
