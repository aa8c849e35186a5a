"""Runs a graph on one input beside an f64 evaluation, and measures each node's error. It proves nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opplanner.backends import reference
from opplanner.backends.reference.values import compute
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array, DType, Prim, Program, Var
from opplanner.runtime.execution import Options
from opplanner.runtime.inputs import bound_sizes, plain, typed_inputs
from opplanner.runtime.interpreting import ieee_mode, quick_matmul
from opplanner.runtime.specialising import Specialiser
from opplanner.search.real_values import RealEvaluator
from opplanner.support.errors import Error


@dataclass(frozen=True)
class Distance:
    """The largest differences between two tensors. Infinite where just one of two elements is finite."""

    absolute: float  # in real units
    ulp: float  # for integers, stored units
    relative: float  # to the largest magnitude in the tensor that is taken as right


@dataclass(frozen=True)
class Measurement:
    node: str
    operator: str
    value: str
    dtype: str  # that it was rounded to
    range: tuple[float, float] | None  # of the finite elements, in real units
    not_finite: int
    error: Distance


@dataclass(frozen=True)
class Divergence:
    node: str
    kind: str
    message: str


@dataclass(frozen=True)
class PeerOutput:
    ours: Distance  # from f64
    theirs: Distance  # from f64
    between: Distance
    tolerance: float  # of `between`, relative
    agrees: bool


@dataclass(frozen=True)
class Comparison:
    nodes: list[Measurement]  # worst first, by relative error
    first_wrong: Divergence | None
    outputs: dict[str, Measurement]
    peer: dict[str, PeerOutput] | None

    @property
    def disagreements(self) -> dict[str, PeerOutput]:
        return {name: output for name, output in (self.peer or {}).items() if not output.agrees}


def compare(
    graph: NodeGraph,
    given: Mapping[str, Any],
    *,
    tolerance: float | None = None,
    onnx_file: Path | None = None,
) -> Comparison:
    """A node goes wrong by a hazard, or by a relative error over `tolerance`: by default, half of its digits.

    With `onnx_file`, ONNX Runtime runs that file too. The graph's domain and claims play no part.
    """
    typed = typed_inputs(graph, given)
    sizes = bound_sizes(graph, typed)
    with ieee_mode(), np.errstate(all="ignore"):
        inputs = plain(typed, graph)
        theirs = _run_onnxruntime(onnx_file, inputs) if onnx_file else None
        program = Specialiser(graph, graph.spec, Options(checked=False)).assess(inputs, sizes)[0].program
        replay = reference.replay(program, inputs, {}, matmul=quick_matmul)
        if replay.outputs is None:
            raise replay.failures[-1].error()
        results_of: dict[Var, list[tuple[str, str]]] = {}
        for node in program.nodes.values():
            for name in filter(None, node.outputs):
                results_of.setdefault(program.values[name], []).append((node.name, name))
        measured, peer = {}, {}
        for var, computed, real in _side_by_side(program, inputs):
            for node_name, name in results_of.get(var, ()):
                measured[name] = _measurement(graph, program, node_name, name, computed, real)
            for name in [name for name, output in program.outputs.items() if output is var] if theirs else []:
                assert theirs is not None
                ours, others, between = (
                    distance(*pair, var.dtype)
                    for pair in ((computed, real), (theirs[name], real), (computed, theirs[name]))
                )
                limit = _peer_tolerance(var.dtype, graph.spec.precision) if tolerance is None else tolerance
                peer[name] = PeerOutput(ours, others, between, limit, between.relative <= limit)
    in_order = [measured[x] for node in program.nodes.values() for x in node.outputs if x in measured]
    return Comparison(
        sorted(in_order, key=lambda found: -found.error.relative),
        _first_wrong(program, in_order, replay.failures, tolerance),
        {name: measured[source] for name, source in graph.outputs.items() if source in measured},
        None if theirs is None else peer,
    )


def _peer_tolerance(dtype: DType, precision: str | None) -> float:
    """Half of the digits that a float was rounded to. An index or a truth value has none to lose."""
    if not dtype.is_float:
        return 0.0
    return 2 ** (-min(dtype.precision, DType(precision or dtype).precision) / 2)


def distance(values: Array, right: Array, dtype: DType, scale: int = 1) -> Distance:
    if values.shape != right.shape:
        return Distance(math.inf, math.inf, math.inf)
    a, b = values.astype(np.float64), right.astype(np.float64)
    alike = (a == b) | (np.isnan(a) & np.isnan(b))
    gaps = np.where(alike, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
    if values.dtype == right.dtype and dtype.is_integer and values.dtype.kind in "iu":
        # f64 would hide the last digits. The difference may wrap, but is right when read as unsigned.
        apart = np.asarray(np.maximum(values, right) - np.minimum(values, right))
        gaps = apart.astype(f"u{apart.itemsize}").astype(np.float64)
    sizes = np.where(np.isfinite(b), np.abs(b), 0.0)
    steps: Array | float = 1.0
    if dtype.is_float:
        by_binade = np.where(sizes > 0, np.ldexp(1.0, np.frexp(sizes)[1] - dtype.precision), 0.0)
        steps = np.maximum(by_binade, dtype.smallest_subnormal)
    worst, largest = float(gaps.max(initial=0)), float(sizes.max(initial=0))
    relative = worst / largest if largest else math.inf if worst else 0.0
    return Distance(worst / scale, float(np.max(gaps / steps, initial=0)), relative)


def _side_by_side(program: Program, inputs: Mapping[str, Array]) -> Iterator[tuple[Var, Array, Array]]:
    """Each value as it is computed and in f64. Neither is kept longer than it is needed."""
    evaluator = RealEvaluator(program, list(program.outputs.values()), enclose=False)
    last_use = {operand: var for var in evaluator.steps for operand in var.operands}
    values: dict[Var, Array] = {}
    for var, real in evaluator.run(inputs, {}):
        operands = [values[operand] for operand in var.operands]
        value = inputs[var.name] if var.prim is Prim.INPUT else compute(var, operands, {}, quick_matmul)
        values[var] = np.asarray(value)
        yield var, values[var], real.center
        for operand in var.operands:
            if last_use[operand] is var:
                values.pop(operand, None)


def _measurement(
    graph: NodeGraph, program: Program, node: str, name: str, computed: Array, real: Array
) -> Measurement:
    dtype, scale = program.values[name].dtype, program.scales.get(name, 1)
    if dtype.is_float and graph.spec.precision and node not in graph.spec.keep_f32:
        dtype = DType(graph.spec.precision)
    numbers = computed.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    return Measurement(
        node,
        program.nodes[node].operator.name,
        name,
        dtype.value,
        (float(finite.min()) / scale, float(finite.max()) / scale) if finite.size else None,
        numbers.size - finite.size,
        distance(numbers, real, dtype, scale),
    )


def _first_wrong(
    program: Program, measured: list[Measurement], failures: list[reference.Failure], tolerance: float | None
) -> Divergence | None:
    divergences = [Divergence(failure.node, str(failure.kind), failure.message) for failure in failures]
    for found in measured:
        dtype = DType(found.dtype)
        # An integer has lost half of its digits when its error reaches the root of its size.
        usual = 2 ** (-dtype.precision / 2) if dtype.is_float else 1 / max(found.error.ulp, 1)
        if found.error.relative > (limit := usual if tolerance is None else tolerance):
            message = (
                f"Its error, {found.error.absolute:.3g}, is {found.error.relative:.3g} of its largest value, "
                f"and the tolerance is {limit:.3g}."
            )
            divergences.append(Divergence(found.node, "error-bound", message))
    position = {name: index for index, name in enumerate(program.nodes)}
    return min(divergences, key=lambda x: position.get(x.node, -1), default=None)


def _run_onnxruntime(path: Path, inputs: Mapping[str, Array]) -> dict[str, Array]:
    try:
        import onnxruntime
    except ImportError:
        fix = "Install the extra: pip install 'opplanner[onnxruntime]'."
        raise Error("missing-dependency", "ONNX Runtime is not installed.", fix) from None
    try:
        session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        results = session.run(None, dict(inputs))
    except Exception as refusal:  # its errors share no narrower base class
        fix = "Give an .onnx file that ONNX Runtime takes, or leave out --against."
        raise Error(
            "bad-usage", f"ONNX Runtime cannot run this graph: {refusal}", fix, place=str(path)
        ) from None
    return {output.name: np.asarray(x) for output, x in zip(session.get_outputs(), results, strict=True)}
