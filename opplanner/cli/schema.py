"""`opplanner schema`."""

from typing import Annotated

import typer

from opplanner.cli.streams import emit


def schema(
    kind: Annotated[
        str | None,
        typer.Argument(metavar="KIND", help="graph, spec, contract or report. Without it, all four by name."),
    ] = None,
) -> None:
    """Print the JSON Schema of a kind of file."""
    from opplanner.formats import schemas
    from opplanner.report.data import strict_json

    emit(strict_json(schemas.schema(kind.lower()) if kind else {k: schemas.schema(k) for k in schemas.KINDS}))
