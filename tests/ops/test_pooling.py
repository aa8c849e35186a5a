import numpy as np
import pytest
from testkit.catalogue import f32, graph_of, i64, refusal, run

import opplanner as op
from opplanner import ops

HIDDEN = f32([[[1, 2], [3, 6], [np.nan, np.inf]], [[5, 7], [9, 9], [9, 9]]])
MASK = i64([[1, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize("mask", [MASK, MASK.ravel(), MASK.astype(bool), MASK.astype(np.uint8), f32(MASK)])
def test_padding_never_leaks(mask):
    assert run(ops.masked_mean_pool, HIDDEN, mask).tolist() == [[2, 4], [5, 7]]


@pytest.mark.parametrize(
    ("hidden", "mask", "code", "detail"),
    [
        (HIDDEN[0], MASK, "shape-mismatch", "[3, 2]"),
        (HIDDEN[:0], MASK[:0], "zero-dimension", "batch size"),
        (HIDDEN[:, :0], MASK[:, :0], "zero-dimension", "sequence length"),
        (HIDDEN[:, :, :0], MASK, "zero-dimension", "hidden size"),
        (HIDDEN, MASK[:, :2], "length-mismatch", "[2, 2]"),
        (HIDDEN, MASK.T, "length-mismatch", "[3, 2]"),
        (HIDDEN, MASK.ravel()[1:], "length-mismatch", "[5]"),
        (HIDDEN, MASK[:, :, None], "length-mismatch", "[2, 3, 1]"),
        (HIDDEN, i64([[1, 1, 0], [1, 0, 7]]), "non-binary-mask", "[1, 2]"),
        (HIDDEN, i64([[1, 1, 0], [1, -1, 0]]), "non-binary-mask", "-1"),
        (HIDDEN, f32([[1, 0.5, 0], [1, 0, 0]]), "non-binary-mask", "0.5"),
        (HIDDEN, i64([[1, 1, 0], [0, 0, 0]]), "all-padding-row", "[1]"),
        (HIDDEN, i64([1, 1, 0, 0, 0, 0]), "all-padding-row", "[1]"),
    ],
)
def test_bad_inputs_say_what_and_where(hidden, mask, code, detail):
    error = refusal(ops.masked_mean_pool, hidden, mask)
    assert error.code == code
    assert detail in error.message


def symbolic_pool():
    graph = op.Graph("pool")
    hidden = graph.input("hidden", "f32", ["batch", "seq", "width"], range=(-50, 50))
    graph.output(
        "y", ops.masked_mean_pool(hidden, graph.input("mask", "i64", ["batch", "seq"], range=(0, 1)))
    )
    return graph


def test_its_own_codes_win_over_the_domain():
    plan = op.plan(symbolic_pool(), assume=["sum(mask, axis=1) >= 1"])
    hidden = np.ones((2, 3, 2), np.float32)
    for inputs, code in (
        ((hidden, MASK * 2), "non-binary-mask"),
        ((hidden, MASK * 0), "all-padding-row"),
        ((hidden[:, :, :0], MASK), "zero-dimension"),
    ):
        with pytest.raises(op.Error) as caught:
            plan.run(dict(zip(("hidden", "mask"), inputs, strict=True)))
        assert caught.value.code == code


def test_a_shape_too_large_to_count_is_refused():
    graph = op.Graph("pool")
    with pytest.raises(op.Error) as caught:
        ops.masked_mean_pool(graph.input("h", "f32", [2**30] * 3), graph.input("m", "i64", [2**30] * 2))
    assert caught.value.code == "shape-overflow"


def test_it_is_proved_once_no_row_is_all_padding():
    assert op.check(symbolic_pool()).verdict == "refuted"
    report = op.check(symbolic_pool(), assume=["sum(mask, axis=1) >= 1"], require=["-50 <= y <= 50"])
    assert report.verdict == "proved"


def test_the_gradient_is_shared_among_the_valid_positions():
    graph = graph_of(ops.masked_mean_pool, [HIDDEN, MASK])
    inputs = {"x0": HIDDEN, "x1": MASK, "grad_y": f32([[-6, 1], [5, -2]])}
    gradient = op.plan(op.grad(graph, of="y", wrt=["x0"])).run(inputs)["grad_x0"]
    assert gradient.tobytes() == f32([[[-3, 0.5], [-3, 0.5], [0, 0]], [[5, -2], [0, 0], [0, 0]]]).tobytes()
