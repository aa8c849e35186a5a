"""The public classes and functions. Each hands its work to the layer that does it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx

from opplanner.formats import loading
from opplanner.graph.builder import GraphBuilder, contents
from opplanner.graph.node_graph import NodeGraph
from opplanner.ir import Array
from opplanner.planner.programs import with_spec
from opplanner.planner.verdicts import OPEN, Obligation, worst
from opplanner.report import model
from opplanner.runtime.runner import Runner, runner_for
from opplanner.support.garbage import seldom_collected
from opplanner.transforms import gradient
from opplanner.transforms.fixes.formulas import Edit

if TYPE_CHECKING:
    from opplanner.tasks.convert.proof import Conversion


class Graph(GraphBuilder):
    """Named inputs and constants, nodes that apply operators to them, and named outputs."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph with its spec as ONNX, YAML, JSON or a plan, by the suffix of `path`."""
        from opplanner.formats.saving import save

        save(self._contents, path)

    def _repr_html_(self) -> str:
        from opplanner.report.notebook import graph_html

        return graph_html(self._contents)


@dataclass(frozen=True, repr=False)
class Report(model.Report):
    """What is known about a graph for every input in a domain, in opplanner's arithmetic."""

    def assert_proved(self) -> None:
        """For tests: fails with the whole report unless all is proved, waived or known to the baseline."""
        __tracebackhide__ = True
        if worst(o for o in self.obligations if not o.known) in OPEN:
            raise AssertionError(f"\n{self}")

    def __str__(self) -> str:
        from opplanner.report import terminal, text

        return terminal.without_colour(text.render(self))

    def _repr_html_(self) -> str:
        from opplanner.report.notebook import report_html

        return report_html(self)


class Plan:
    """Made by `plan`. It may be run from several threads at once, and it pickles."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def obligations(self) -> tuple[Obligation, ...]:
        """Each is proved, waived or unknown: only `check` searches for witnesses."""
        return self._runner.obligations

    def run(self, inputs: Mapping[str, Any], *, out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The outputs by name. They belong to the caller.

        An output that `out` names is written to the leading corner of that array, and given as a view of it.
        """
        return self._runner.run(inputs) if out is None else self._runner.run_into(inputs, out)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, weights, domain, claims and waivers to one file, which `load` opens."""
        from opplanner.formats.plan_file import save_plan

        save_plan(self._runner.graph, self._runner.graph.spec, path)

    def to_networkx(self) -> "nx.DiGraph[str]":
        """The inputs and nodes by name. A node has `operator`, `contract` and `obligations`."""
        return self._runner.composition()

    def __repr__(self) -> str:
        return f"<Plan of {self._runner.graph.name!r} on the {self._runner.options.backend} backend>"


def as_graph(graph: NodeGraph) -> Graph:
    return Graph._wrapping(graph)


def load(
    path: str | os.PathLike[str], *, only: Sequence[str] | str = (), allow_unsupported: bool = False
) -> Graph:
    """The graph in an ONNX, YAML or JSON file or a saved plan, with the spec that the file carries.

    `only` names the values to keep as outputs. With `allow_unsupported`, `check` takes an operator that
    cannot be read as an unknown obligation, whose results may be anything.
    """
    with seldom_collected():
        return as_graph(loading.load(path, [only] if isinstance(only, str) else only, allow_unsupported))


def from_torch(module: Any, args: Any, dynamic_shapes: Any = None) -> Graph:
    """The graph of `module(*args)`, with its arithmetic as written and its source lines.

    `dynamic_shapes` names the sizes that vary, as for `torch.onnx.export`.
    """
    from opplanner.formats.torch_module import read_module

    return as_graph(read_module(module, args, dynamic_shapes))


def check(
    graph: Graph,
    *,
    dims: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Any] | None = None,
    assume: Sequence[str] | None = None,
    require: Sequence[str] | None = None,
    waive: Mapping[str, str] | None = None,
    precision: str | None = None,
    keep_f32: Sequence[str] | None = None,
    runtime: str | os.PathLike[str] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    vnnlib: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Report:
    """End each obligation of `graph` in a proof for the whole domain or in a failing input, where it can.

    The keys are those of a spec file, and add to the graph's own. `runtime` says whose arithmetic the
    verdict is about: "own", "portable" or a contract file. Findings that the JSON report `baseline` holds
    are marked as known. The VNN-LIB file `vnnlib` gives a domain and a claim. What stays open gets up to
    `timeout` seconds, in place of a budget in steps.
    """
    from opplanner.formats.baseline_file import read_baseline, report_for
    from opplanner.formats.vnnlib import read_vnnlib
    from opplanner.tasks.baseline import against_baseline
    from opplanner.tasks.check import check_graph

    domain = {"dims": dims, "ranges": ranges, "assume": assume, "runtime": runtime}
    copy = with_spec(graph, **domain, require=require, waive=waive, precision=precision, keep_f32=keep_f32)
    earlier = None if baseline is None else read_baseline(baseline)
    report = check_graph(copy, timeout=timeout, vnnlib=None if vnnlib is None else read_vnnlib(vnnlib))
    if earlier is not None:
        report = against_baseline(report, report_for(earlier, report.graph, None))
    return Report(**vars(report))


def convert(
    graph: Graph,
    output: str | os.PathLike[str],
    *,
    dims: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Any] | None = None,
    assume: Sequence[str] | None = None,
    require: Sequence[str] | None = None,
    waive: Mapping[str, str] | None = None,
    precision: str | None = None,
    keep_f32: Sequence[str] | None = None,
    runtime: str | os.PathLike[str] | None = None,
    error: float | None = None,
) -> "Conversion":
    """Write `graph` to `output` if that very file is proved, and raise a `GuardError` if it is not.

    The keys are those of `check`. With `precision`, as much is in 16 bits as the proof allows, or with "i64"
    all is in fixed point, and within `error` of the float graph. `runtime` is "portable" by default for an
    ONNX file.
    """
    from opplanner.tasks.convert import convert_graph

    integers = isinstance(precision, str) and precision.lower() == "i64"
    precision = None if integers else precision
    domain = {"dims": dims, "ranges": ranges, "assume": assume, "runtime": runtime}
    copy = with_spec(graph, **domain, require=require, waive=waive, precision=precision, keep_f32=keep_f32)
    return convert_graph(copy, output, integers=integers, error=error)


@dataclass(frozen=True, repr=False)
class Fix:
    """Made by `fix`. As a string, it is what the command prints."""

    graph: Graph
    changes: tuple[Edit, ...]
    report: Report

    def __str__(self) -> str:
        from opplanner.report.edits import render

        return render(self.changes, self.report)


def fix(
    graph: Graph,
    output: str | os.PathLike[str] | None = None,
    *,
    unsafe: bool = False,
    dims: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Any] | None = None,
    assume: Sequence[str] | None = None,
    require: Sequence[str] | None = None,
    waive: Mapping[str, str] | None = None,
    precision: str | None = None,
    keep_f32: Sequence[str] | None = None,
    runtime: str | os.PathLike[str] | None = None,
) -> Fix:
    """A copy of `graph`, rewritten until it is proved or no rewrite helps, and saved if `output` is given.

    Only with `unsafe` may a result change in real arithmetic. The other keys are those of `check`, and
    `runtime` is "portable" by default for an ONNX file.
    """
    from opplanner.tasks.fix import fix_graph

    domain = {"dims": dims, "ranges": ranges, "assume": assume, "runtime": runtime}
    copy = with_spec(graph, **domain, require=require, waive=waive, precision=precision, keep_f32=keep_f32)
    mended, changes, report = fix_graph(copy, output, unsafe=unsafe)
    return Fix(as_graph(mended), changes, Report(**vars(report)))


def plan(
    graph: Graph,
    *,
    dims: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Any] | None = None,
    assume: Sequence[str] | None = None,
    require: Sequence[str] | None = None,
    waive: Mapping[str, str] | None = None,
    precision: str | None = None,
    keep_f32: Sequence[str] | None = None,
    backend: str = "native",
    threads: int | None = None,
    cpu: str | None = None,
    checked: bool = True,
) -> Plan:
    """Prove what can be proved of `graph` in the domain, guard the rest, and compile it.

    The keys up to `keep_f32` are those of a spec file, and add to the graph's own. `threads` defaults to
    every core, and `cpu` to this machine's. With `checked=False`, results are plain IEEE and integers wrap.
    """
    domain = {"dims": dims, "ranges": ranges, "assume": assume}
    copy = with_spec(graph, **domain, require=require, waive=waive, precision=precision, keep_f32=keep_f32)
    return Plan(runner_for(copy, backend=backend, threads=threads, cpu=cpu, checked=checked))


def export(
    graph: Graph,
    folder: str | os.PathLike[str],
    *,
    dims: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Any] | None = None,
    assume: Sequence[str] | None = None,
    require: Sequence[str] | None = None,
    waive: Mapping[str, str] | None = None,
    precision: str | None = None,
    keep_f32: Sequence[str] | None = None,
    main: bool = False,
) -> list[Path]:
    """Write `graph` to `folder` as C99 with the plan's bits and guards, and give the paths of the files.

    The keys up to `keep_f32` are those of `plan`. `main` adds a program for .npy files, with a self-test.
    """
    from opplanner.tasks.export import export_graph

    domain = {"dims": dims, "ranges": ranges, "assume": assume}
    copy = with_spec(graph, **domain, require=require, waive=waive, precision=precision, keep_f32=keep_f32)
    return export_graph(copy, folder, main).paths


def grad(graph: Graph, of: str, wrt: Sequence[str] | str, *, rules: str | None = None) -> Graph:
    """A copy of `graph` that also takes `grad_OF` and gives `grad_NAME` for each name in `wrt`.

    Each is the gradient of sum(OF · grad_OF). The names are those of float inputs, constants, values or
    outputs. A new name that is taken gets `_2`, `_3` and so on. `rules` is "exact" or "torch", and by default
    "torch" only for a graph from `from_torch`.
    """
    return as_graph(gradient.grad(contents(graph), of, wrt, rules))
