"""The public surface is kept for ever: a line of public_api.txt may be added, and none may change."""

import inspect
import re
from pathlib import Path

import numpy as np
import typer.main
from support.sketch import Sketch

import opplanner
from opplanner import onnx_backend, ops
from opplanner.cli.app import app
from opplanner.formats.schemas import schema
from opplanner.ops.operator import Operator

ROOT = Path(__file__).parents[2]
OVERLOADS = {name for name in {*dir(np.ndarray)} - {*dir(object)} if name.startswith("__")} - {
    "__array_ufunc__"
}


def signature(function, is_method=False):
    """Names, kinds and defaults, which are what a caller relies on."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in list(parameters)[is_method:]]
    return str(inspect.Signature(bare))


def instances():
    """One of each public class, since attributes set in `__init__` do not show on a class."""
    graph = opplanner.Graph()
    value = graph.input("x", "f32", [1])
    graph.output("y", ops.log(value))
    report, error = opplanner.check(graph), ("code", "message", "fix")
    things = [graph, value, report, report.obligations[0], opplanner.plan(graph, backend="reference")]
    things += [opplanner.Error(*error), opplanner.GuardError(*error), opplanner.Sample([])]
    return {type(thing): thing for thing in [*things, Sketch().input("x", [1])]}


def members():
    for kind, instance in sorted(instances().items(), key=lambda item: item[0].__name__):
        for name in sorted({*dir(instance)} - {*dir(Exception)} | vars(kind).keys() & OVERLOADS):
            if not name.startswith("_") or name in OVERLOADS:
                yield kind, name


def python_surface():
    things = {name: getattr(opplanner, name) for name in opplanner.__all__}
    assert set(filter(inspect.isclass, things.values())) == set(instances())
    for name, thing in things.items():
        yield f"opplanner.{name}{'' if inspect.isclass(thing) else signature(thing)}"
    for kind, name in members():
        member = getattr(kind, name, None)
        arguments = signature(member, is_method=True) if inspect.isfunction(member) else ""
        yield f"opplanner.{kind.__name__}.{name}{arguments}"
    for name in sorted(dir(ops)):
        if isinstance(operator := getattr(ops, name), Operator):
            yield f"opplanner.ops.{name}{signature(operator.define)}"
    for name in ("prepare", "run_model", "supports_device"):
        yield f"opplanner.onnx_backend.{getattr(onnx_backend, name).__name__}"


def flags_by_command():
    commands = typer.main.get_command(app).commands
    return {
        name: [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
        for name, command in commands.items()
    }


def report_fields():
    report = schema("report")
    for part, fields in {"Report": report, **report["$defs"]}.items():
        yield from (f"JSON {part}.{field}" for field in fields["properties"])


def test_the_surface_is_pinned(tmp_path):
    commands = [
        f"opplanner {name} {flag}".strip()
        for name, flags in flags_by_command().items()
        for flag in ["", *flags]
    ]
    kept, made = Path(__file__).with_name("public_api.txt"), tmp_path / "public_api.txt"
    made.write_text("\n".join([*python_surface(), *commands, *report_fields(), ""]))
    assert made.read_text() == kept.read_text(), f"If this is meant: cp {made} {kept}"


def test_every_command_and_flag_is_in_the_manual():
    words = set(re.findall(r"[-\w]+", (ROOT / "docs" / "cli.md").read_text("utf-8")))
    assert {word for name, flags in flags_by_command().items() for word in (name, *flags)} <= words


def test_every_field_of_a_report_is_in_the_manual():
    words = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "reports.md").read_text("utf-8")))
    assert {field.rpartition(".")[2] for field in report_fields()} <= words
