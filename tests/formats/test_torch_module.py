"""Modules from torch, and gradients beside torch's own autograd."""

import inspect

import numpy as np
import pytest

import opplanner as op
from opplanner import ops

pytestmark = pytest.mark.tools


@pytest.fixture
def torch():
    import torch

    return torch


def formulas(torch):
    """Each for the builder and for torch."""
    return {
        "unselected root": (
            lambda x: ops.where(x > 0, ops.sqrt(x), x),
            lambda x: torch.where(x > 0, x.sqrt(), x),
        ),
        "unselected power": (lambda x: ops.where(x > 0, x**0.3, x), lambda x: torch.where(x > 0, x**0.3, x)),
        "clamp's end": (lambda x: ops.sqrt(ops.clip(x, 0.0)), lambda x: x.clamp(min=0).sqrt()),
        "clamp": (lambda x: ops.clip(x, 0.0, 1.0) * 3, lambda x: x.clamp(0, 1) * 3),
        "relu": (lambda x: ops.sqrt(ops.relu(x)), lambda x: x.relu().sqrt()),
        "tie": (lambda x: ops.maximum(x, x * x), lambda x: torch.maximum(x, x * x)),
        "abs": (lambda x: ops.sqrt(abs(x)), lambda x: x.abs().sqrt()),
        "norm": (lambda x: ops.reduce_l2(x), lambda x: torch.linalg.vector_norm(x, keepdim=True)),
    }


@pytest.mark.parametrize("point", [-1, 0, 0.25, 1])
def test_gradients_are_finite_just_where_torch_s_are(torch, point):
    for name, (ours, theirs) in formulas(torch).items():
        x = torch.tensor([float(point)], requires_grad=True)
        theirs(x).sum().backward()
        g = op.Graph()
        g.output("y", ours(g.input("x", "f32", [1], range=(point, point))))
        plan = op.plan(op.grad(g, "y", "x", rules="torch"), ranges={"grad_y": (1, 1)}, backend="reference")
        inputs = {"x": [point], "grad_y": [1]}
        if x.grad.isfinite().all():
            assert np.allclose(plan.run(inputs)["grad_x"], x.grad, rtol=1e-6), name
        else:
            assert "unknown" in {o.status for o in plan.obligations}, name
            with pytest.raises(op.GuardError):
                plan.run(inputs)


def test_a_module_keeps_its_arithmetic_names_and_lines(torch):
    class Scale(torch.nn.Module):
        def forward(self, x):
            unit = x / (x.abs().sum() + 1e-8)
            return unit.log()  # the finding

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = Scale()

        def forward(self, scores):
            return self.scale(scores)

    graph = op.from_torch(Net(), (torch.ones(3),), dynamic_shapes=({0: "n"},))
    assert graph.inputs["scores"].shape == ("n",)
    report = op.check(graph, ranges={"scores": (0, 9)}, dims={"n": (1, 99)})
    (finding,) = [o for o in report.obligations if o.status != "proved"]
    line = inspect.getsourcelines(Scale.forward)[1] + 2
    assert (finding.place.rpartition("/")[2], finding.module) == (f"test_torch_module.py:{line}", "scale")
    assert "the finding" in finding.source
    assert op.grad(graph, *graph.outputs, "scores")._contents.nodes["grad"].attributes["rules"] == "torch"


def test_what_torch_cannot_export(torch):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    for module, code in ((Branching(), "bad-graph"), (abs, "bad-usage")):
        with pytest.raises(op.Error) as refusal:
            op.from_torch(module, (torch.ones(3),))
        assert refusal.value.code == code
