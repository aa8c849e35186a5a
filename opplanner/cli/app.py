"""The list of commands."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from opplanner.cli.check import check
from opplanner.cli.compare import compare
from opplanner.cli.conform import conform
from opplanner.cli.convert import convert
from opplanner.cli.explain import explain
from opplanner.cli.export import export
from opplanner.cli.failures import failures_reported
from opplanner.cli.fix import fix
from opplanner.cli.ops import ops
from opplanner.cli.plan import plan
from opplanner.cli.run import run
from opplanner.cli.schema import schema
from opplanner.cli.source import Graphs, Source, sources_of
from opplanner.cli.streams import emit
from opplanner.support.file_uses import sources_protected

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        emit(f"opplanner {version('opplanner')}")
        raise typer.Exit


@app.callback()
def _opplanner(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Prove a tensor graph free of NaN, overflow and bad indices. Run it with the same bits on every CPU."""


def _register(command: Callable[..., None]) -> None:
    """A parameter `source: Source` stands for the GRAPH argument and the flags that go with it.

    One called `sources` stands for any number of graphs, which share the flags.
    """
    own = dict(inspect.signature(command).parameters)
    takes = own.pop("source", None) or own.pop("sources", None)
    shared = dict(inspect.signature(Source).parameters) if takes else {}
    if takes and takes.name == "sources":
        shared["graph"] = shared["graph"].replace(annotation=Graphs, default=None)
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared.values(), *own.values())]

    @functools.wraps(command)
    def invoke(**values: Any) -> None:
        with failures_reported(), sources_protected():
            flags = {name: values.pop(name) for name in shared}
            if takes:
                values[takes.name] = Source(**flags) if takes.name == "source" else sources_of(**flags)
            command(**values)

    vars(invoke)["__signature__"] = inspect.Signature(parameters)
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command()(invoke)


for _command in (
    check,
    fix,
    convert,
    run,
    plan,
    export,
    compare,
    ops,
    conform,
    explain,
    schema,
):
    _register(_command)
