"""The errors that users meet: each has a code, a place and a fix."""

import difflib
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """Bad usage, an unreadable file, an unsupported operator or an ill-typed graph."""

    def __init__(
        self, code: str, message: str, fix: str, node: str | None = None, place: str | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.fix = fix
        self.node = node
        self.place = place

    def __str__(self) -> str:
        where = "".join(
            f" {part}"
            for part in (self.node and f"at {self.node}", self.place and f"in {self.place}")
            if part
        )
        return f"{self.code}{where}: {self.message}\nfix: {self.fix}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message, self.fix, self.node, self.place)


class GuardError(Error):
    """A sound graph that must not run: an input is outside the domain, a guard fired, or a claim is lost."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or lists the first few."""
    by_folded = {choice.casefold(): str(choice) for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    names = list(by_folded.values())
    if not names:
        return "Leave it out, since there are none."
    return f"Use one of: {', '.join(names[:16])}{', ...' if names[16:] else '.'}"
