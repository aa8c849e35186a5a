"""Lines and tables for a terminal. Every string is taken as text, never as markup or escape sequences."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from opplanner.report.wording import visible

Cell = str | tuple[str, str]
"""Some text, alone or with a rich style."""


class Screen:
    """Has colour where standard output is a terminal. `line` never wraps, so that flags can be pasted."""

    def __init__(self) -> None:
        self._console = Console(width=10**6)
        self._parts: list[Text | Padding] = []

    def line(self, *cells: Cell) -> None:
        self._parts.append(Text.assemble(*map(_text, cells)))

    def paragraph(self, text: str) -> None:
        """Indented prose. It is wrapped only on a terminal, so that a log can be searched by line."""
        width = (Console() if self._console.is_terminal else self._console).width
        for line in textwrap.wrap(
            visible(text), max(width - 2, 20), break_long_words=False, break_on_hyphens=False
        ):
            self.line(f"  {line}")

    def heading(self, title: str) -> None:
        self.line()
        self.line((title, "bold"))

    def table(
        self, titles: Sequence[str], rows: Iterable[Sequence[Cell]], numeric: Iterable[str] = ()
    ) -> None:
        """Columns named in `numeric` are aligned to the right."""
        right = set(numeric)
        columns = (Column(_text(title), justify="right" if title in right else "left") for title in titles)
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in rows:
            table.add_row(*map(_text, row))
        self._parts.append(Padding.indent(table, 2))

    def __str__(self) -> str:
        with self._console.capture() as captured:
            for part in self._parts:
                self._console.print(part, soft_wrap=isinstance(part, Text))
        return "\n".join(line.rstrip() for line in captured.get().splitlines())


def without_colour(text: str) -> str:
    return Text.from_ansi(text).plain


def _text(cell: Cell) -> Text:
    return Text(visible(cell)) if isinstance(cell, str) else Text.assemble((visible(cell[0]), cell[1]))
