"""`opplanner ops`."""

from typing import TYPE_CHECKING, Annotated

import typer

from opplanner.cli.flags import Operators, load_operators, one_of
from opplanner.cli.streams import emit

if TYPE_CHECKING:
    from opplanner.graph.operator import Operator

Names = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these operators.")]


def ops(
    names: Names = None,
    operators: Operators = None,
    format: Annotated[
        str, one_of("--format", ("text", "markdown"), "Markdown gives every contract.")
    ] = "text",
) -> None:
    """List the operators, or show their contracts."""
    from opplanner.report import operators as pages

    load_operators(operators)
    chosen = named_operators(names)
    if format == "markdown":
        emit(pages.reference(chosen))
    else:
        emit("\n\n".join(map(pages.description, chosen)) if names else pages.listing(chosen))


def named_operators(names: list[str] | None) -> "list[Operator]":
    """All of them, without `names`."""
    from opplanner.graph.operator import find_operator, registry

    def known(name: str) -> str:
        return name.lower() if name not in registry() and name.lower() in registry() else name

    return [find_operator(name) for name in dict.fromkeys(map(known, names or sorted(registry())))]
