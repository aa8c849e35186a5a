import sys
from dataclasses import replace

import numpy as np
import pytest

import opplanner as op
from opplanner import ops
from opplanner.analysis.ranges import analyze
from opplanner.api import as_graph
from opplanner.claims.spec import Spec
from opplanner.graph.builder import contents
from opplanner.planner.programs import constant_value, program_for
from opplanner.transforms.match import Facts
from opplanner.transforms.rewriting import EVERY_NODE, Rewrite, rewrite

X = np.float32([[-3, 0.5, 2], [1, -1, 0.25]])
SOFTPLUS = Rewrite("softplus", "log(1 + exp(x))", lambda m: ops.softplus(m.x))
LOGISTIC = Rewrite("logistic", ["1 / (1 + exp(-x))", "exp(x) / (1 + exp(x))"], lambda m: ops.sigmoid(m.x))
SOFTMAX = Rewrite(
    "softmax",
    "exp(x) / reduce_sum(exp(x), axes=axes)",
    lambda m: ops.softmax(m.x, axis=m.axes[0]),
    when=lambda m: len(m.axes) == 1,
)
LOG_SOFTMAX = Rewrite("log-softmax", "log(softmax(x, axis=axis))", lambda m: ops.log_softmax(m.x, m.axis))
VARIANCE = Rewrite(
    "variance",
    "reduce_mean(x**2, axes=axes, keepdims=keep) - reduce_mean(x, axes=axes, keepdims=keep)**2",
    lambda m: ops.reduce_variance(m.x, m.axes, m.keep),
)
NORM = Rewrite("norm", "sqrt(reduce_sum(x * x, axes=axes))", lambda m: ops.reduce_l2(m.x, m.axes))
REWRITES = [SOFTPLUS, LOGISTIC, SOFTMAX, VARIANCE, NORM]


def graph_of(build, ends=(-200, 200)):
    graph = op.Graph()
    graph.output("y", build(graph.input("x", "f32", ["n", 3], range=ends)))
    return contents(graph)


def ran(graph):
    return op.plan(as_graph(graph), backend="reference").run({"x": X})["y"]


def operators(nodes):
    return [node.operator.name for node in nodes]


def softplus(x):
    return ops.log(ops.exp(x, name="exp") + 1, name="log")


def softmax(x, axis=1):
    return ops.exp(x) / ops.reduce_sum(ops.exp(x), [axis])


SPELLINGS = {
    "softplus": [
        lambda x: ops.log(1 + ops.exp(x)),
        lambda x: ops.log(ops.exp(x) + 1),
        lambda x: ops.log(ops.exp(x) - -1),
        lambda x: ops.log(ops.identity(ops.exp(x)) * 1 + np.float32([1])),
        lambda x: ops.log(ops.cast(ops.cast(ops.exp(x), "f64") + 1, "f32")),
        lambda x: ops.log(ops.exp(x) + ops.cast_like(x.graph.constant("one", 1), x)),
    ],
    "sigmoid": [
        lambda x: ops.reciprocal(ops.exp(-x) + 1),
        lambda x: (1 + ops.exp(x * -1)) ** -1,
        lambda x: 1 / (1 + ops.exp(0 - x)),
        lambda x: ops.reciprocal(1 + ops.exp(x)) * ops.exp(x),
    ],
    "softmax": [
        softmax,
        lambda x: softmax(x, 0),
        lambda x: (1 / ops.reduce_sum(ops.exp(x), axes_input=np.array([-1]))) * ops.exp(x),
    ],
    "reduce_variance": [
        lambda x: ops.reduce_mean(x * x, [1]) - ops.reduce_mean(x, [-1]) ** 2,
        lambda x: -(ops.mean_all(x) * ops.mean_all(x)) + ops.reduce_mean(x**2),
    ],
    "reduce_l2": [lambda x: ops.reduce_sum_square(x, [1]) ** 0.5],
}


@pytest.mark.parametrize(("operator", "build"), [(key, x) for key, xs in SPELLINGS.items() for x in xs])
def test_each_spelling_becomes_one_node_with_the_same_results(operator, build):
    graph = graph_of(build)
    new, [change] = rewrite(graph, REWRITES)
    assert operators(new.nodes.values()) == operators(change.after) == [operator]
    assert change.before == list(graph.nodes.values())
    assert not new.constants
    assert ran(new) == pytest.approx(ran(graph), rel=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.log(ops.exp(x) + (1 + 2**-23)),
        lambda x: ops.log(ops.exp(x) + 1e-8 + 1),
        lambda x: ops.log(ops.exp(x) - 1),
        lambda x: ops.log(1 - ops.exp(x)),
        lambda x: ops.log(ops.exp(x) + np.float32([1, 1, 2])),
        lambda x: ops.log(ops.exp(x) + np.ones((1, 1, 1), np.float32)),
        lambda x: ops.log(ops.cast(ops.cast(ops.exp(x), "i64"), "f32") + 1),
        lambda x: 1 / (1 + ops.exp(x)),
        lambda x: ops.reduce_sum(ops.exp(x), [1]) / ops.exp(x),
        lambda x: ops.exp(x) / ops.reduce_sum(ops.exp(x + 1), [1]),
        lambda x: ops.exp(x) / ops.reduce_sum(ops.exp(x), [0], keepdims=False),
        lambda x: ops.exp(x) / ops.reduce_sum(ops.exp(x), noop_with_empty_axes=True),
        lambda x: ops.exp(x) / ops.reduce_sum(ops.exp(x)),
        lambda x: ops.reduce_mean(x * x, [1]) - ops.reduce_mean(x, [0]) ** 2,
        lambda x: ops.reduce_mean(x, [1]) ** 2 - ops.reduce_mean(x * x, [1]),
    ],
)
def test_a_near_miss_is_left_alone(build):
    graph = graph_of(build)
    new, changes = rewrite(graph, REWRITES)
    assert not changes
    assert (new.nodes, new.constants) == (graph.nodes, graph.constants)


def test_integer_arithmetic_is_not_taken_for_real_arithmetic():
    cancel = Rewrite("cancel", "a / b * b", lambda m: m.a)
    assert rewrite(graph_of(lambda x: x / 2 * 2), [cancel])[1]
    assert not rewrite(graph_of(lambda x: ops.cast(x, "i64") / 2 * 2), [cancel])[1]


def test_names_places_and_untouched_nodes_stay():
    graph = graph_of(lambda x: ops.tanh(softplus(ops.relu(x, name="relu")), name="tanh"))
    graph.replace(replace(graph.nodes["log"], place="model.py:7"))
    original = dict(graph.nodes)
    stable = Rewrite("stable", "log(1 + exp(x))", lambda m: ops.maximum(m.x, 0) + ops.softplus(-abs(m.x)))
    new, [change] = rewrite(graph, [stable, SOFTPLUS])
    assert list(new.nodes) == ["relu", "log/maximum", "log/abs", "log/negate", "log/softplus", "log", "tanh"]
    assert list(new.constants) == ["log/constant"]
    assert new.nodes["relu"] is original["relu"]
    assert new.nodes["tanh"] is original["tanh"]
    assert {node.place for node in change.after} == {change.node.place} == {"model.py:7"}
    assert (change.rewrite, operators(change.before)) == ("stable", ["exp", "add", "log"])
    assert graph.nodes == original
    assert ran(new) == pytest.approx(np.tanh(np.log1p(np.exp(np.maximum(X, 0)))), rel=1e-6)


@pytest.mark.parametrize("use", ["output", "claim", "node"])
def test_a_matched_value_with_another_use_stays(use):
    graph = graph_of(softplus)
    if use == "output":
        graph.outputs["e"] = "exp"
    elif use == "claim":
        graph.spec = Spec.of({"require": "exp >= 0"})
    else:
        graph.add(replace(graph.nodes["log"], name="unread", outputs=("unread",), inputs=("exp",)))
    new, [change] = rewrite(graph, [SOFTPLUS])
    assert new.nodes["exp"] is graph.nodes["exp"]
    assert operators(change.before) == ["add", "log"]


def test_the_spec_follows_the_nodes():
    graph = graph_of(softplus)
    waive = {"float-overflow@exp#2": "rare", "invalid-domain@log": "rare"}
    graph.spec = Spec.of({"precision": "f16", "keep_f32": ["exp", "log"], "waive": waive})
    new, _ = rewrite(graph, [Rewrite("two", "log(1 + exp(x))", lambda m: abs(ops.softplus(m.x)))])
    assert (new.spec.keep_f32, list(new.spec.waive)) == (("log/softplus", "log"), ["invalid-domain@log"])


def test_nodes_may_come_in_any_order():
    graph = graph_of(softplus).copy()
    graph.nodes = dict(reversed(graph.nodes.items()))
    assert operators(rewrite(graph, [SOFTPLUS])[0].nodes.values()) == ["softplus"]


def test_a_second_pass_sees_what_the_first_made():
    once, _ = rewrite(graph_of(lambda x: ops.log(softmax(x, 0))), [SOFTMAX, LOG_SOFTMAX])
    twice, _ = rewrite(once, [SOFTMAX, LOG_SOFTMAX])
    assert operators(twice.nodes.values()) == ["log_softmax"]
    assert ran(twice) == pytest.approx(X - np.log(np.exp(X).sum(0)), abs=1e-6)


def test_a_change_that_a_later_one_bypasses_becomes_part_of_it():
    graph = graph_of(lambda x: ops.log(1 / (1 + ops.exp(-x))))
    outer = Rewrite("outer", "log(1 / (1 + exp(-x)))", lambda m: -ops.softplus(-m.x))
    new, [change] = rewrite(graph, [LOGISTIC, outer])
    assert (change.before, change.after) == (list(graph.nodes.values()), list(new.nodes.values()))


def test_a_value_that_exists_can_be_the_result():
    graph = graph_of(lambda x: ops.log(ops.exp(x)))
    new, _ = rewrite(graph, [Rewrite("inverse", "log(exp(x))", lambda m: m.x)])
    assert operators(new.nodes.values()) == ["identity"]
    assert (ran(new) == X).all()


def test_floats_come_in_their_widest_dtype_and_the_result_keeps_its_own():
    def build(x):
        return ops.log(ops.cast(ops.exp(x), "f16") * ops.exp(ops.cast(x / 2, "f16")), name="log")

    new, _ = rewrite(graph_of(build), [Rewrite("sum", "log(exp(a) * exp(b))", lambda m: m.a + m.b)])
    assert new.nodes["log"].operator is ops.add
    assert ran(new).dtype == np.float16
    assert (ran(new) == 1.5 * X).all()


@pytest.mark.parametrize("replacement", [lambda m: None, lambda m: ops.reduce_sum(m.x, [1])])
def test_a_replacement_that_declines_or_has_another_shape_leaves_nothing_behind(replacement):
    new, [change] = rewrite(graph_of(softplus), [Rewrite("first", "log(x)", replacement), SOFTPLUS])
    assert (change.rewrite, list(new.nodes)) == ("softplus", ["log"])


@pytest.mark.parametrize(("top", "is_rewritten"), [(200, True), (5, False)])
def test_a_condition_asks_the_analyses(top, is_rewritten):
    graph, seen = graph_of(softplus, (-1, top)), []

    def overflows(m):
        seen.extend([m.range(m.x), m.is_open])
        return m.range(m.e)[1] == np.inf

    program = program_for(graph, graph.spec)
    rule = Rewrite("softplus", "log(1 + (e := exp(x)))", SOFTPLUS.replacement, overflows)
    assert bool(rewrite(graph, [rule], Facts(program, analyze(program), {"log"}))[1]) == is_rewritten
    assert seen == [(-1, top), True]


def test_a_shape_from_computed_constants_needs_the_resolver():
    def build(x):
        shape = ops.cast(x.graph.constant("half", [-0.5]) * 2, "i64")
        return ops.exp(ops.reshape(x, shape))

    graph, rule = graph_of(build), Rewrite("relu", "exp(x)", lambda m: ops.relu(m.x))
    assert not rewrite(graph, [rule])[1]
    assert rewrite(graph, [rule], resolver=constant_value)[1]


def test_a_change_of_dtype_runs_through_the_graph_with_no_needless_cast():
    def in_f16(m):
        return m.applied_to(*(x if x is None else m.cast(m.converted(x), "f16") for x in m.inputs))

    def build(x):
        left, right = ops.split(ops.relu(x, name="a") + x, 2, axis=0, name="halves")
        return ops.tanh(ops.exp(left, name="kept") * right, name="last")

    graph = graph_of(build)
    new, _ = rewrite(graph, [Rewrite("f16", EVERY_NODE, in_f16, lambda m: m.node.name != "kept")])
    casts = [node.attributes["to"] for node in new.nodes.values() if node.operator is ops.cast]
    assert casts == ["f16", "f32", "f16", "f32"]
    assert all(new.nodes[name].operator is node.operator for name, node in graph.nodes.items())
    assert new.nodes["kept"] is graph.nodes["kept"]
    assert ran(new).dtype == np.float32
    assert ran(new) == pytest.approx(ran(graph), abs=2e-3)


def test_floats_can_become_scaled_integers():
    def in_tenths(m):
        stored = [m.stored(x) for x in m.inputs]
        given = [
            m.converted(x) if array is None else m.constant(np.rint(array * 10), "i64", scale=10)
            for x, array in zip(m.inputs, stored, strict=True)
        ]
        return m.applied_to(*given)

    graph = op.Graph()
    graph.output("y", ops.relu(graph.constant("w", [0.5, -2.0]) + 1.5))
    new, _ = rewrite(contents(graph), [Rewrite("tenths", EVERY_NODE, in_tenths)])
    assert operators(new.nodes.values()) == ["add", "relu", "cast"]
    assert [x.array.tolist() for x in new.constants.values()] == [[5, -20], 15]
    assert op.plan(as_graph(new), backend="reference").run({})["y"].tolist() == [2, 0]


def test_work_is_linear_in_the_graph():
    def calls(layers):
        def build(x):
            for _ in range(layers):
                x = ops.log(ops.exp(x + x) + 1)
            return x

        graph, events = graph_of(build), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            changes = rewrite(graph, [SOFTPLUS])[1]
        finally:
            sys.setprofile(None)
        assert len(changes) == layers
        return len(events)

    assert calls(80) < 4.3 * calls(20)


@pytest.mark.parametrize(
    "pattern",
    ["x", "(y := exp(x))", "exp(x) % 2", "reduce_sum(x)", "softmax(x, axes=a)", "exp(node)", "exp(range)"],
)
def test_a_malformed_pattern_is_refused_where_it_is_written(pattern):
    with pytest.raises(ValueError, match=r"pattern|takes"):
        Rewrite("bad", pattern, lambda m: None)
