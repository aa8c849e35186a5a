"""The GRAPH argument, with the flags that say under what domain and claims to take it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opplanner.cli.flags import Operators, load_operators, one_of, split_pair
from opplanner.support.errors import Error

if TYPE_CHECKING:
    from opplanner.claims.spec import Spec
    from opplanner.graph.node_graph import NodeGraph

Several = list[str] | None
Graphs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="GRAPH...",
        help="ONNX files, YAML or JSON graphs, or plans. By default, those of pyproject.toml.",
    ),
]


def _flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help)


@dataclass(frozen=True)
class Source:
    graph: Annotated[
        Path, typer.Argument(metavar="GRAPH", help="An ONNX file, a YAML or JSON graph, or a plan.")
    ]
    dims: Annotated[Several, _flag("--dim", "NAME=LO..HI", "The range of a named size: seq=1..512.")] = None
    ranges: Annotated[
        Several, _flag("--range", "NAME=LO..HI", "The range of an input: x=-1e3..1e3. A name may hold *.")
    ] = None
    assume: Annotated[
        Several, _flag("--assume", "CONDITION", "What the inputs satisfy: 'sum(mask, axis=1) >= 1'.")
    ] = None
    require: Annotated[
        Several,
        _flag(
            "--require",
            "CLAIM",
            "What must hold: '0 <= y <= 1', 'error(y) <= 1e-5', 'exact(y)', 'deterministic(y)' "
            "or 'batch_invariant(y, batch)'.",
        ),
    ] = None
    waive: Annotated[
        Several,
        _flag("--waive", "ID=REASON", "Accept an open obligation, by id or fingerprint. Its guard stays."),
    ] = None
    precision: Annotated[
        str | None,
        one_of(
            "--precision",
            ("f16", "bf16", "i64"),
            "Round inputs, constants and each node's results. i64 is for convert.",
        ),
    ] = None
    keep_f32: Annotated[Several, _flag("--keep-f32", "NODE", "With --precision, leave this node in f32.")] = (
        None
    )
    runtime: Annotated[
        str | None,
        _flag(
            "--runtime",
            "own|portable|FILE",
            "Whose arithmetic to prove it for: portable covers ONNX Runtime.",
        ),
    ] = None
    spec: Annotated[
        Path | None, _flag("--spec", "FILE", "Read all of the above from YAML. Flags override it.")
    ] = None
    domain_from: Annotated[
        Path | None, _flag("--domain-from", "DATA.npz", "Take sizes and ranges from samples of the inputs.")
    ] = None
    margin: Annotated[
        float, typer.Option(min=0, metavar="SHARE", help="With --domain-from, widen each end by this share.")
    ] = 0.1
    only: Annotated[
        Several, _flag("--only", "OUTPUT", "Keep just what this output, or any value, needs.")
    ] = None
    allow_unsupported: Annotated[
        bool,
        typer.Option(
            "--allow-unsupported", help="In check, let an operator that cannot be read give anything."
        ),
    ] = False
    grad: Annotated[
        Several, _flag("--grad", "OUTPUT:INPUT", "Take the backward graph, which also has grad_OUTPUT.")
    ] = None
    grad_rules: Annotated[
        str | None, one_of("--grad-rules", ("exact", "torch"), "With torch, 0 × inf is NaN, as in autograd.")
    ] = None
    operators: Operators = None

    def arguments(self) -> list[str]:
        """The words that give another command this same source."""
        words = [str(self.graph)]
        for field in fields(self)[1:]:
            flag = {"dims": "--dim", "ranges": "--range"}.get(field.name, f"--{field.name.replace('_', '-')}")
            if (value := getattr(self, field.name)) not in (field.default, [], ()):
                for one in value if isinstance(value, list | tuple) else [value]:
                    words += [flag] if one is True else [flag, str(one)]
        return words

    def load(self, skipped: set[str] | None = None) -> "NodeGraph":
        """The graph, with its spec overridden by pyproject.toml, `--domain-from`, `--spec` and the flags.

        With `skipped`, the parts of the domain that are about other graphs are put there, and are no error.
        """
        from opplanner.claims.spec import Spec
        from opplanner.formats.loading import load
        from opplanner.formats.project_file import read_project

        if self.precision == "i64":
            fix = "Run `opplanner convert --precision i64 -o FILE` first, and give that file."
            raise Error("bad-usage", "Only convert takes --precision i64.", fix)
        load_operators(self.operators)
        graph, project = load(self.graph, self.only or (), self.allow_unsupported), read_project()
        graph = _backward(graph, self.grad or (), self.grad_rules)
        _override(graph, project.defaults, set())
        for spec in project.specs_for(self.graph):
            _override(graph, spec)
        if self.domain_from:
            from opplanner.formats.tensors.files import read_tensors
            from opplanner.tasks.sampled_domain import domain_of_samples

            _override(graph, domain_of_samples(graph, read_tensors(self.domain_from), self.margin))
        if self.spec:
            from opplanner.formats.spec_file import read_spec

            _override(graph, read_spec(self.spec), skipped)

        def is_obligation(text: str) -> bool:
            return re.sub(r"#\d+$", "", text.partition("@")[2]) in graph.nodes

        keys = {
            "dims": _intervals("--dim", self.dims or ()),
            "ranges": _intervals("--range", self.ranges or ()),
            "assume": self.assume,
            "require": self.require,
            "waive": dict(
                split_pair("--waive", "ID=REASON", text, is_obligation) for text in self.waive or ()
            ),
            "precision": self.precision,
            "keep_f32": self.keep_f32,
            "runtime": self.runtime,
        }
        _override(graph, Spec.of(keys), skipped)
        _refuse_swapped(graph)
        return graph


def sources_of(graph: list[Path] | None, **flags: Any) -> list[Source]:
    from opplanner.formats.project_file import read_project

    if not (graphs := graph or read_project().graphs()):
        fix = "Give a file, or list some under [tool.opplanner.graphs] in pyproject.toml."
        raise Error("bad-usage", "No GRAPH is given.", fix)
    return [Source(path, **flags) for path in dict.fromkeys(graphs)]


def _backward(graph: "NodeGraph", texts: Sequence[str], rules: str | None) -> "NodeGraph":
    from opplanner.transforms.gradient import grad

    if rules and not texts:
        raise Error("bad-usage", "--grad-rules means nothing without --grad.", "Add --grad OUTPUT:INPUT.")
    wanted: dict[str, list[str]] = {}
    for text in texts:
        of, wrt = split_pair(
            "--grad", "OUTPUT:INPUT", text, {*graph.values, *graph.outputs}.__contains__, ":"
        )
        wanted.setdefault(of, []).append(wrt)
    for of, names in wanted.items():
        graph = grad(graph, of, names, rules)
    return graph


def _override(graph: "NodeGraph", spec: "Spec", skipped: set[str] | None = None) -> None:
    """A claim is never skipped. Without a part of its domain, a graph is only checked on more inputs."""
    from opplanner.claims.syntax import parse
    from opplanner.graph.lowering import size_names

    spec = spec.for_inputs(graph.inputs)
    if skipped is not None:
        sizes = set(size_names(graph))
        names = {*sizes, *graph.values, *graph.outputs}
        kept: dict[str, Any] = {
            "dims": {name: ends for name, ends in spec.dims.items() if name in sizes},
            "ranges": {name: ends for name, ends in spec.ranges.items() if name in graph.inputs},
            "assume": tuple(text for text in spec.assume if parse(text).names <= names),
        }
        skipped.update(part for key in kept for part in getattr(spec, key) if part not in kept[key])
        spec = spec.model_copy(update=kept)
    graph.spec = graph.spec.overridden_by(spec)


def _intervals(flag: str, texts: Sequence[str]) -> dict[str, Any]:
    from opplanner.formats.range_files import with_files_read

    pairs = (split_pair(flag, "NAME=LO..HI", text, lambda _: True) for text in texts)
    return {name.strip(): with_files_read(ends, Path()) for name, ends in pairs}


def _refuse_swapped(graph: "NodeGraph") -> None:
    from opplanner.graph.lowering import size_names

    sizes, inputs = set(size_names(graph)), set(graph.inputs)
    for name in sorted(graph.spec.ranges.keys() & sizes - inputs):
        raise Error("unknown-name", f"{name} is a size, not an input.", "Declare it with --dim.")
    for name in sorted(graph.spec.dims.keys() & inputs - sizes):
        raise Error("unknown-name", f"{name} is an input, not a size.", "Declare it with --range.")
