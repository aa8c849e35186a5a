"""The public surface is kept for ever: a line of public_api.txt may be added, and none may change."""

import inspect
import operator
import re
from pathlib import Path

import typer.main
from testkit.files import ROOT
from testkit.sketch import Sketch

import opplanner
from opplanner import onnx_backend, ops
from opplanner.claims.evaluation import FUNCTIONS
from opplanner.cli.app import app
from opplanner.formats.schemas import KINDS, schema
from opplanner.report.codes import explanations

OVERLOADS = {
    f"__{form}{name.strip('_')}__"
    for name in [*operator.__all__, "bool", "iter", "len"]
    for form in ("", "r")
}
CONSTRUCTED = (opplanner.Graph, opplanner.Sample)  # the other classes are only ever handed out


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
        named = {name for name in {*dir(instance)} - {*dir(Exception)} if not name.startswith("_")}
        signs = {name for name in OVERLOADS if vars(kind).get(name)}
        yield from ((kind, name) for name in sorted(named | signs))


def python_surface():
    things = {name: getattr(opplanner, name) for name in opplanner.__all__}
    assert set(filter(inspect.isclass, things.values())) == set(instances())
    for name, thing in things.items():
        is_called = inspect.isfunction(thing) or thing in CONSTRUCTED
        yield f"opplanner.{name}{signature(thing) if is_called else ''}"
    for kind, name in members():
        member = getattr(kind, name, None)
        arguments = (
            signature(member, is_method=True) if inspect.isfunction(member) and name not in OVERLOADS else ""
        )
        yield f"opplanner.{kind.__name__}.{name}{arguments}"
    for name in dir(ops):
        yield f"opplanner.ops.{name}{signature(getattr(ops, name).define)}"
    for name in onnx_backend.__all__:
        yield f"opplanner.onnx_backend.{name}{signature(getattr(onnx_backend, name))}"


def flags_by_command():
    program = typer.main.get_command(app)
    return {
        name: [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
        for name, command in {"": program, **program.commands}.items()
    }


def fields(kind):
    whole = schema(kind)
    for part, entry in {"": whole, **whole.get("$defs", {})}.items():
        yield from (f"{kind} file {part}.{field}" for field in entry.get("properties", ()))


def test_the_surface_is_pinned(tmp_path):
    commands = [
        " ".join(f"opplanner {name} {flag}".split())
        for name, flags in flags_by_command().items()
        for flag in ["", *flags]
    ]
    kept, made = Path(__file__).with_name("public_api.txt"), tmp_path / "public_api.txt"
    files = [field for kind in KINDS for field in fields(kind)]
    words = [*(f"function {name}" for name in FUNCTIONS), *(f"code {code}" for code in explanations())]
    made.write_text("\n".join([*python_surface(), *commands, *files, *sorted(words), ""]))
    assert made.read_text() == kept.read_text(), f"If this is meant: cp {made} {kept}"


def quoted_in(*pages):
    """The words that these pages set as code, outside blocks."""
    text = re.sub(r"(?s)```.*?```", "", "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages))
    return set(re.findall(r"[-\w]+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def test_every_command_and_flag_is_in_the_manual():
    words = {word for name, flags in flags_by_command().items() for word in (name, *flags) if word}
    assert words - quoted_in("cli.md") == set()


def test_every_member_and_function_is_in_the_manual():
    names = {name for _, name in members() if name not in OVERLOADS} | {*opplanner.__all__, *FUNCTIONS}
    assert names - quoted_in("python.md", "custom-operators.md", "cli.md") == set()


def test_every_field_of_a_report_is_in_the_manual():
    assert {field.rpartition(".")[2] for field in fields("report")} - quoted_in("reports.md") == set()
