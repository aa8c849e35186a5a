import numpy as np
import pytest
from testkit.element_ranges import element_ranges

import opplanner as op
from opplanner import ops
from opplanner.analysis.linear import sharpening
from opplanner.analysis.linear.budget import Effort
from opplanner.analysis.ranges import analyze
from opplanner.planner import program_of
from opplanner.planner.obligations import Assessment


def graph(formula, shape=("batch", 8), ends=(0, 1)):
    g = op.Graph()
    g.output("y", formula(*(g.input(name, "f32", list(shape), range=ends) for name in "ab")))
    return g


def is_proved(g, effort=None, **keys):
    return Assessment(program_of(g, **keys), {}, effort or Effort()).is_settled


def total(x):
    return ops.reduce_sum(x, axes=[1])


def leaky(x):
    return ops.where(x < 0, x * 0.25, x)


def overlap(a, b, second=1):
    shared = ops.minimum(a, b)
    inside = shared[:, 0] * shared[:, 1]
    return 1 / (a[:, 0] * a[:, second] + b[:, 0] * b[:, 1] - inside)


# A formula with its inputs' range, keys under which it is proved, and a near miss of those.
CLAIMS = {
    "complement": (lambda a, b: (1 - a) + a, (0, 1), "abs(y - 1) <= 1e-6", "abs(y - 1 - 2e-6) <= 1e-6"),
    "rounding alone": (lambda a, b: (a + b) - a - b, (0, 1), "y >= -1e-6", "y >= -1e-8"),
    "soft union": (lambda a, b: total(a) + total(b) - total(a * b), (0, 1), "y >= -1e-4", "y >= 1e-4"),
    "leaky": (lambda a, b: leaky(a - b) - leaky(b - a), (0, 1), "abs(y) <= 1.2501", "abs(y) <= 1.2499"),
    "quotient": (lambda a, b: (a * b + a) / (b + 1) - a, (1, 2), "abs(y) <= 0.05", "abs(y) <= 0"),
    "either": (lambda a, b: total(a - b) + total(b), (0, 1), "y <= 8.001 or y < 0", "y <= 7.999 or y < 0"),
}


@pytest.mark.parametrize("runtime", ["own", "portable"])
@pytest.mark.parametrize("name", CLAIMS)
def test_a_claim_that_intervals_leave_open(name, runtime):
    formula, ends, true, false = CLAIMS[name]
    g = graph(formula, ends=ends)
    assert is_proved(g, require=[true], runtime=runtime)
    assert not is_proved(g, require=[false], runtime=runtime)


@pytest.mark.parametrize(
    ("safe", "unsafe", "ends"),
    [
        (
            lambda a, b: 1 / (total(a + b) - total(a) + 0.01),
            lambda a, b: 1 / (total(a + b) - total(a)),
            (0, 1),
        ),
        (
            lambda a, b: ops.exp(total(a) - total(a - 11)),
            lambda a, b: ops.exp(total(a) - total(a - 11.2)),
            (0, 99),
        ),
        (
            lambda a, b: ops.sqrt(ops.sqrt(a + b) - ops.sqrt(a)),
            lambda a, b: ops.sqrt(ops.sqrt(a + b) - ops.sqrt(a + 1e-9)),
            (0, 1),
        ),
        (
            lambda a, b: ops.sqrt(ops.reduce_max(a, axes=[1]) - a[:, :1]),
            lambda a, b: ops.sqrt(ops.reduce_max(a[:, 1:], axes=[1]) - a[:, :1]),
            (-9, 9),
        ),
        (
            lambda a, b: ops.sqrt(a[:1] @ ops.transpose(a[:1])),
            lambda a, b: ops.sqrt(a[:1] @ ops.transpose(a[1:])),
            (-9, 9),
        ),
        (overlap, lambda a, b: ops.sqrt(1 / overlap(a, b, 2) - 1e4) * 0, (1, 1000)),
        (
            lambda a, b: ops.sqrt((a + b) * b - a * b),
            lambda a, b: ops.sqrt((a + b) * (b - 1) - a * (b - 1)),
            (0, 9),
        ),
    ],
)
def test_a_hazard_and_its_near_miss(safe, unsafe, ends):
    assert is_proved(graph(safe, (2, 8), ends))
    assert not is_proved(graph(unsafe, (2, 8), ends))


def test_a_cancelled_term_leaves_the_rounding_of_the_sum():
    # 2^24 + 1 rounds to 2^24, so the difference is 0.
    g = graph(lambda a, b: 1 / ((a + b) - ops.minimum(a, b * 2.0**24)), (1,), (1, 2**24))
    assert not is_proved(g)


def test_an_assumption_between_inputs_is_used_and_cited():
    g = graph(lambda a, b: ops.log(1.5 - total(a) * 0.125 - total(b) * 0.125))
    assessment = Assessment(program_of(g, assume=["a + b <= 1"]), {})
    assert assessment.is_settled
    assert not assessment.ranges.unused_assumptions
    assert not is_proved(g, assume=["a + b <= 1.6"])


def test_a_chain_of_assumed_orders_needs_no_room():
    g = graph(lambda a, b: ops.sqrt(a[:, 2] - a[:, 0]))
    assert is_proved(g, assume=["a[:, 0] <= a[:, 1]", "a[:, 1] <= a[:, 2]"])
    assert not is_proved(g, assume=["a[:, 0] <= a[:, 1]", "a[:, 2] <= a[:, 1]"])


def test_rows_under_one_name_are_not_one_row():
    g = graph(lambda a, b: (a + 1) - ops.transpose(a), ("n", "n"))
    assert not is_proved(g, require=["y >= 0.5"])


def test_nothing_runs_where_intervals_suffice(monkeypatch):
    monkeypatch.delattr(sharpening, "sharpen")
    assert is_proved(graph(lambda a, b: ops.sqrt(a + b)))


def test_the_attack_finds_what_sampling_misses():
    rng = np.random.default_rng(0)
    w = rng.normal(size=(200, 1)).astype(np.float32)
    g = op.Graph()
    g.output("y", ops.relu(g.input("x", "f32", [1, 200], range=(-1, 1)) @ w + 200))
    report = op.check(g, require=[f"y <= {200 + 0.999 * np.abs(w).sum()}"])
    (x,) = (o.inputs["x"] for o in report.obligations if o.status == "refuted")
    assert x.astype(float) @ w > 0.999 * np.abs(w).sum()


def network():
    rng = np.random.default_rng(0)
    g = op.Graph()
    x = g.input("x", "f32", ["batch", 3], range=(-1, 1))
    for shape in ((3, 12), (12, 12), (12, 12)):
        x = ops.relu(x @ rng.normal(size=shape).astype(np.float32))
    g.output("y", x)
    return g


def test_an_error_claim_gains_from_smaller_ranges():
    g = network()
    claim = f"error(y) <= {0.95 * op.check(g).outputs['y'].error_bound}"
    assert is_proved(g, require=[claim])
    assert not is_proved(g, Effort(0), require=[claim])


def test_element_ranges_hold_runs_and_beat_intervals():
    g, rng = network(), np.random.default_rng(0)
    program = program_of(g)
    ranges, y = analyze(program), program.outputs["y"]
    lo, hi = element_ranges(program, ranges, program.vars)[y]
    seen = op.plan(g, backend="reference").run({"x": rng.uniform(-1, 1, (999, 3)).astype(np.float32)})["y"]
    assert ((lo <= seen) & (seen <= hi)).all()
    assert hi.max() < ranges.interval(y)[1] / 2
