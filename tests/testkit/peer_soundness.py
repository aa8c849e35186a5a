"""Holds portable proofs of random graphs against real runs on another runtime."""

import random

import numpy as np
from testkit.corners import corner_inputs, corner_sizes
from testkit.random_graphs import random_graph_as_written
from testkit.soundness import Outcome

from opplanner.backends import reference
from opplanner.formats.saving import save
from opplanner.ir import Check, Role
from opplanner.planner.obligations import Assessment
from opplanner.planner.programs import program_for, with_spec
from opplanner.support.errors import Error
from opplanner.tasks.conform.runtimes import escape
from opplanner.tasks.peers import PEERS


def fuzz_on_peer(seed, folder, peer="onnxruntime", runs=3, runtime="portable"):
    """A graph that ONNX or the peer does not take has no runs."""
    builder, keys, dims = random_graph_as_written(seed)
    graph = with_spec(builder, **keys | {"precision": None, "keep_f32": None}, runtime=runtime)
    assessment = Assessment(program := program_for(graph, graph.spec), {})
    try:
        save(graph, folder / "random.onnx")
    except Error:
        return Outcome([], 0, 0)
    rng, found, inside = random.Random(seed), [], 0
    for _ in range(runs):
        sizes = corner_sizes(rng, dims)
        inputs = corner_inputs(rng, program, sizes)
        failures = reference.replay(program, inputs, sizes).failures
        if any(isinstance(x.about, Check) and x.about.role is not Role.CLAIM for x in failures):
            continue
        try:
            (y,) = PEERS[peer](folder / "random.onnx")(inputs)
        except Exception:
            break
        var = program.outputs["y"]
        inside += not assessment.ranges.may_be_tainted(var)
        with np.errstate(all="ignore"):
            if text := escape(assessment.ranges, var, y):
                found.append(f"{text}, after {[x.operator.name for x in graph.nodes.values()]} for {inputs}")
    return Outcome(found, inside, sum(finding.proved for finding in assessment.ranges.findings))
