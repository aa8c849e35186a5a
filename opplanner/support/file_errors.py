"""Errors about a file: what the system says of it, and where in it they lie."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from opplanner.support.errors import Error
from opplanner.support.file_uses import note_read, note_write


@contextmanager
def file_errors(path: str | os.PathLike[str], action: Literal["read", "write"] = "read") -> Iterator[None]:
    """Goes around every use of a user's file. In a command, it refuses to write one that is also read."""
    try:
        (note_read if action == "read" else note_write)(path)
        yield
    except BrokenPipeError:
        raise
    except OSError as failure:
        message = f"Cannot {action} {path}: {failure.strerror or failure}."
        if action == "read":
            raise Error("unreadable-file", message, "Give the path of a file that you may read.") from None
        fix = "Give the path of a file in a folder that exists, that you may write to and that has room."
        raise Error("unwritable-file", message, fix) from None


@contextmanager
def located(place: str | None, node: str | None = None) -> Iterator[None]:
    """Gives an `Error` the place and node that it lacks."""
    try:
        yield
    except Error as error:
        error.place, error.node = error.place or place, error.node or node
        raise
