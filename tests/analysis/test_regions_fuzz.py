"""Random nests of branches and loops: no run may contradict a proof or a range. `python FILE N` runs more."""

import itertools
import random
import sys

import numpy as np
import pytest

import opplanner as op
from opplanner.support.errors import GuardError

UNARY = {"f32": ["negate", "abs", "tanh", "exp", "log", "sqrt", "relu"], "i32": ["negate", "abs", "relu"]}
BINARY = ["add", "add", "subtract", "multiply", "divide", "maximum", "minimum"]
COMPARISONS = ["less", "less_equal", "greater", "equal"]
ENDS = {"f32": [-1e30, -50, -1, -1e-30, 0, 0.5, 1, 3, 1e4], "i32": [-(2**30), -9, -1, 0, 1, 2, 7, 2**27]}


class Nest:
    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.dtype = self.rng.choice(["f32", "f32", "i32"])

    def steps(self, known, depth):
        """Nodes on the values `known`, and all the values after them."""
        rng, nodes, values = self.rng, {}, list(known)

        def add(operator, *inputs, **attributes):
            name = f"v{next(self.numbers)}"
            nodes[name] = {"op": operator, "inputs": inputs, "attributes": attributes, "outputs": [name]}
            return name

        def pick():
            return rng.choice(values[-2:] if rng.random() < 0.6 else values)

        def condition():
            return add(rng.choice(COMPARISONS), pick(), rng.choice(values))

        for _ in range(rng.randint(1, 3)):
            kind, passed = rng.random(), [*values, "n"]
            if depth and kind < 0.3:
                then, otherwise = (self.body([], values, depth - 1) for _ in range(2))
                values.append(add("if_else", condition(), *passed, then=then, otherwise=otherwise))
            elif depth and kind < 0.7:
                states = [f"s{next(self.numbers)}" for _ in range(rng.randint(1, 2))]
                body, guard = self.body(states, values, depth - 1), rng.choice([None, condition()])
                first = [pick() for _ in states]
                values.append(add("loop", "n", guard, *first, *passed, body=body, states=len(states)))
            elif rng.random() < 0.35:
                values.append(add(rng.choice(UNARY[self.dtype]), pick()))
            else:
                values.append(add(rng.choice(BINARY), pick(), pick()))
        return nodes, values, condition

    def body(self, states, captured, depth):
        nodes, values, condition = self.steps([*captured, *states], depth)
        if not states:
            return {"inputs": [*captured, "n"], "nodes": nodes, "outputs": values[-1:]}
        if self.rng.random() < 0.3:
            product, total = (f"v{next(self.numbers)}" for _ in "ab")
            nodes[product] = {"op": "multiply", "inputs": [self.rng.choice(values), self.rng.choice(states)]}
            nodes[total] = {"op": "add", "inputs": [product, self.rng.choice(values)]}
            values = [*values, total]
        outputs = [condition(), values[-1], *(self.rng.choice(values) for _ in states[1:])]
        return {"inputs": ["i", "on", *states, *captured, "n"], "nodes": nodes, "outputs": outputs}


def contradictions(seed, backend="reference"):
    nest, graph = Nest(seed), op.Graph()
    rng, dtype = nest.rng, nest.dtype
    ranges = {name: sorted(rng.choices(ENDS[dtype], k=2)) for name in "xy"}
    ranges["n"] = sorted(rng.choices([0, 1, 2, 3, 5, 40], k=2))
    given = [
        graph.input(name, "i64" if name == "n" else dtype, [], range=ends) for name, ends in ranges.items()
    ]
    body = nest.body([], ["x", "y"], 1 + (ranges["n"][1] < 40))
    graph.output("z", op.ops.if_else(graph.constant("true", True), *given, then=body, otherwise=body))
    plan, oracle = op.plan(graph, backend=backend), op.plan(graph, backend="reference")
    statuses = {(o.kind, o.node): o.status for o in plan.obligations}
    assessment = plan._runner.assessment
    value = assessment.ranges.value(assessment.program.outputs["z"])
    inside = ([x for x in ENDS[dtype] if lo <= x <= hi] for lo, hi in (ranges["x"], ranges["y"]))
    corners = list(itertools.product(*inside, set(ranges["n"])))
    for x, y, n in rng.sample(corners, min(len(corners), 8)):
        inputs = {"x": x, "y": y, "n": n}
        try:
            z = oracle.run(inputs)["z"]
        except GuardError as error:
            if statuses[error.code, error.node] == "proved":
                yield f"{error.code}@{error.node} is proved, and happens with {inputs}"
            with pytest.raises(GuardError):
                plan.run(inputs)
            continue
        if (
            not value.lo <= z.item() <= value.hi
            or (z == 0 and not value.zero)
            or 0 < abs(z.item()) < value.gap
        ):
            yield f"{z} is outside {value} with {inputs}"
        if backend != "reference" and not np.array_equal(plan.run(inputs)["z"], z):
            yield f"the backends differ with {inputs}"


@pytest.mark.parametrize("seed", range(40))
def test_no_run_contradicts_the_prover(seed):
    assert not list(contradictions(seed, "reference" if seed % 20 else "native"))


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        for problem in contradictions(number, "reference" if number % 40 else "native"):
            print(number, problem, flush=True)
