"""The public functions. Each hands what a `Graph` holds to the layer that does the work."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from opplanner.formats import loading
from opplanner.graph.builder import Graph, as_graph, contents
from opplanner.ir import Array
from opplanner.planner.programs import specified
from opplanner.planner.verdicts import Obligation, Report
from opplanner.runtime.runner import Runner, runner_for
from opplanner.transforms import gradient


class Plan:
    """Made by `plan`. It may be run from several threads at once, and it pickles."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def obligations(self) -> tuple[Obligation, ...]:
        """Each is proved, waived or unknown: only `check` searches for witnesses."""
        return self._runner.obligations

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name. They belong to the caller."""
        return self._runner.run(inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, weights, domain, claims and waivers to one file, which `load` opens."""
        from opplanner.formats.plan_file import save_plan

        save_plan(self._runner.graph, self._runner.graph.spec, path)

    def __repr__(self) -> str:
        return f"<Plan of {self._runner.graph.name!r} on the {self._runner.options.backend} backend>"


def load(path: str | os.PathLike[str]) -> Graph:
    """The graph in an ONNX, YAML or JSON file or a saved plan, with the spec that the file carries."""
    return as_graph(loading.load(path))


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
) -> Report:
    """End each obligation of `graph` in a proof for the whole domain or in a failing input, where it can.

    The keys are those of a spec file, and add to the graph's own.
    """
    from opplanner.tasks.check import check_graph

    domain = {"dims": dims, "ranges": ranges, "assume": assume}
    return check_graph(
        specified(graph, **domain, require=require, waive=waive, precision=precision, keep_f32=keep_f32)
    )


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
    copy = specified(graph, **domain, require=require, waive=waive, precision=precision, keep_f32=keep_f32)
    return Plan(runner_for(copy, backend=backend, threads=threads, cpu=cpu, checked=checked))


def grad(graph: Graph, of: str, wrt: Sequence[str] | str) -> Graph:
    """A copy of `graph` that also takes `grad_OF` and gives `grad_NAME` for each name in `wrt`.

    Each is the gradient of sum(OF · grad_OF). The names are those of float inputs, constants, values or
    outputs. A new name that is taken gets `_2`, `_3` and so on.
    """
    return as_graph(gradient.grad(contents(graph), of, wrt))
