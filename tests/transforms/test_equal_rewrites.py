"""Each equal rewrite gives the value of its pattern in long doubles, and leaves a near miss alone."""

import itertools

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.api import as_graph
from opplanner.graph.builder import contents
from opplanner.planner.programs import constant_value
from opplanner.transforms.fixes.equal import EQUAL
from opplanner.transforms.rewriting import rewrite


def _reduction(function):
    return lambda x, axes, keepdims=True: function(x, tuple(axes), keepdims=keepdims)


def _softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


ORACLE = {
    **{name: getattr(np, name) for name in "log log1p exp sqrt tanh cosh matmul where power maximum".split()},  # noqa: SIM905
    **{f"reduce_{name}": _reduction(getattr(np, name)) for name in ("sum", "mean", "prod")},
    "reduce_l2": _reduction(lambda x, *axes, **keep: np.sqrt(np.sum(x * x, *axes, **keep))),
    "reduce_log_sum_exp": _reduction(lambda x, *axes, **keep: np.log(np.sum(np.exp(x), *axes, **keep))),
    "acos": np.arccos,
    "asin": np.arcsin,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "softmax": _softmax,
    "gather": np.take,
    "gather_elements": np.take_along_axis,
    "reshape": lambda x, shape, allow_zero: x.reshape(shape),
    "transpose": lambda x, perm=None: np.transpose(x, perm),
    "unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
BUILDER = {name: getattr(ops, name) for name in dir(ops)}
SETTINGS = {"i": np.eye(4, dtype=np.int64), "s": [2, 8], "at": [1], "perm": [1, 0], "zero": False, "along": 1}
SETTINGS |= {"c": 0.25, "n": 4, "p": 0.75}
ALONG = [
    {"axes": axes, "axis": axes[0], "keep": keep}
    for axes, keep in itertools.product(([0], [1], [0, 1]), (True, False))
]
COSINE = "reduce_sum(a * b, [1]) / (reduce_l2(a, [1]) * reduce_l2(b, [1]))"
UNITS = "matmul(a / maximum(reduce_l2(a, [1]), 0.25), transpose(b / (reduce_l2(b, [1]) + 0.25)))"
DISTANCES = "reduce_sum(a * a, [1]) - 2 * matmul(a, transpose(b)) + transpose(reduce_sum(b * b, [1]))"
IN_RANGE = [
    f"sqrt(1 - ({COSINE}) ** 2)",
    f"sqrt(2 - 2 * {UNITS})",
    f"sqrt({DISTANCES})",
    f"acos({COSINE})",
    f"asin(-{UNITS})",
    "sqrt(reduce_sum(a * a, [0]) + reduce_sum(b * b, [0]) - reduce_sum(b * a, [0]) * 2)",
    "sqrt(1 - tanh(x) * tanh(x))",
]


def _graph(formula, settings):
    graph = op.Graph()
    values = {name: graph.input(name, "f32", [4, 4]) for name in ("x", "a", "b", "w", "other")}
    names = SETTINGS | settings | values | {"taken": values["other"] > 0}
    graph.output("y", eval(formula, BUILDER | names))
    return contents(graph)


def _compare(graph, formula, settings):
    """Wherever the formula is defined: with positive operands, and with both signs."""
    plan, compared = op.plan(as_graph(graph), backend="reference", checked=False), 0
    for low, high in ((0.1, 3), (-3, 3)):
        rng = np.random.default_rng(0)
        inputs = {name: rng.uniform(low, high, (4, 4)).astype(np.float32) for name in graph.inputs}
        wide = {name: x.astype(np.longdouble) for name, x in inputs.items()}
        with np.errstate(all="ignore"):
            wanted = eval(formula, ORACLE | SETTINGS | settings | wide | {"taken": wide["other"] > 0})
        found = plan.run(inputs)["y"]
        # A new logarithm of a negative factor is a hazard, for which the rewrite is not taken.
        defined = np.isfinite(wanted) & (np.isfinite(found) | (low > 0))
        assert found.shape == np.shape(wanted)
        assert np.allclose(found[defined], wanted[defined], rtol=2e-5, atol=2e-5)
        compared += defined.sum()
    assert compared


@pytest.mark.parametrize(
    ("rule", "pattern"),
    [
        pytest.param(rule, pattern.text, id=pattern.text)
        for rule in EQUAL
        for pattern in rule.patterns
        if rule.name != "a clamp on rounding"
    ],
)
def test_a_rewrite_is_equal_to_its_pattern(rule, pattern):
    applied = 0
    for settings in ALONG if "axes" in pattern or "axis" in pattern else ALONG[:1]:
        if "unsqueeze" in pattern and (settings["keep"] or len(settings["axes"]) > 1):
            continue
        new, changes = rewrite(_graph(pattern, settings), [rule], resolver=constant_value)
        if changes:
            _compare(new, pattern, settings)
            applied += 1
    assert applied


@pytest.mark.parametrize("formula", IN_RANGE)
def test_a_clamp_on_what_is_in_range_changes_nothing(formula):
    new, changes = rewrite(_graph(formula, {}), EQUAL, resolver=constant_value)
    assert "a clamp on rounding" in [change.rewrite for change in changes]
    _compare(new, formula, {})


NEAR_MISSES = {
    "log of softmax": ["log(softmax(x, 1) + c)", "log(gather(softmax(x, 1) + c, i, 1))"],
    "log of sigmoid": ["log(sigmoid(x) + c)"],
    "log of one less sigmoid": ["log(2 - sigmoid(x))", "log(sigmoid(x) - 1)"],
    "log of the slope of tanh": ["log(1 - (2 * tanh(x)) ** 2)", "log(1 - tanh(x) * tanh(a))"],
    "softplus": ["log(1.0000001 + exp(x))", "log(1 - exp(x))"],
    "log of cosh": ["log(cosh(x) - 1)"],
    "log of exp": ["log(exp(x) - 1)"],
    "log-sum-exp": ["log(reduce_sum(exp(x) + 1, [1]))", "log(exp(a) - exp(b))"],
    "log of a product": ["log(a * b + 1)"],
    "log of a quotient": ["log(a / b + 1)"],
    "softmax": ["exp(x) / reduce_sum(exp(x), [1], False)", "exp(a) / reduce_sum(exp(x), [1])"],
    "shifted exponentials": ["exp(x) / reduce_sum(exp(x) + 1, [1])", "exp(x) / reduce_prod(exp(x), [1])"],
    "tanh": ["(exp(x) - exp(-a)) / (exp(x) + exp(-a))", "(exp(x) - 1) / (exp(x) + 2)"],
    "logistic": ["1 / (2 + exp(-x))", "1 / (1 - exp(-x))"],
    "one exponential": ["exp(a) / (exp(b) + 2)"],
    "two-pass variance": [
        "reduce_mean(x * x, [1]) - reduce_mean(x, [0]) ** 2",
        "reduce_mean(x * x, [1]) - reduce_mean(a, [1]) ** 2",
        "reduce_sum(x * x, [1]) / 3 - (reduce_sum(x, [1]) / 3) ** 2",
    ],
    "a clamp on rounding": [
        "sqrt(a - b)",
        f"acos({COSINE} * 1.001)",
        f"sqrt(0.999 - ({COSINE}) ** 2)",
        "sqrt(1 - reduce_sum(a * b, [1]) / (reduce_l2(a, [1]) * reduce_l2(a, [1])))",
        "sqrt(1 - reduce_sum(a * b, [1]) / (reduce_l2(a, [0]) * reduce_l2(b, [0])))",
        "sqrt(1 - reduce_sum(a * b, [1]) / (reduce_l2(a, [1], False) * reduce_l2(b, [1], False)))",
        "sqrt(1 - reduce_sum(a * b, [1]) / (reduce_l2(a, [1]) * reduce_l2(b, [1]) - 0.25))",
        f"sqrt(1 - {UNITS.replace('transpose', '')})",
        f"sqrt({DISTANCES.replace('2 *', '3 *')})",
        f"sqrt({DISTANCES.replace('+ transpose', '+ ')})",
    ],
    "scaling first": ["matmul(a, b) * x", "matmul(a, b) + c"],
    "a scaled norm": ["sqrt(reduce_sum(x * a, [1]))", "sqrt(a * a - b * b)"],
    "a harmless operand for the branch not taken": ["where(taken, sqrt(x) + 1, other)"],
}


def test_every_rewrite_has_a_near_miss():
    assert NEAR_MISSES.keys() == {rule.name for rule in EQUAL}


@pytest.mark.parametrize(("name", "formula"), [(name, x) for name in NEAR_MISSES for x in NEAR_MISSES[name]])
def test_a_near_miss_is_left_alone(name, formula):
    rules = [rule for rule in EQUAL if rule.name == name]
    assert not rewrite(_graph(formula, {}), rules, resolver=constant_value)[1]
