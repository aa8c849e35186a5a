"""`opplanner explain`."""

import re
from typing import Annotated

import typer

from opplanner.cli.streams import emit
from opplanner.support.errors import Error, did_you_mean


def _codes() -> list[str]:
    from opplanner.report.codes import explanations

    return list(explanations())


def explain(
    code: Annotated[
        str | None,
        typer.Argument(
            metavar="CODE", autocompletion=_codes, help="A code or an obligation's id. Without it, list all."
        ),
    ] = None,
) -> None:
    """Explain a kind of obligation or an error code."""
    from opplanner.report import codes

    if code is None:
        emit(codes.index())
        return
    name = re.split("[@/]", code)[0].strip().lower().replace("_", "-")
    if name not in codes.explanations():
        raise Error("unknown-name", f"There is no code {code!r}.", did_you_mean(name, codes.explanations()))
    emit(codes.entry(name))
