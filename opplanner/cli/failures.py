"""Turns every way of failing into a message on standard error and an exit code."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import typer

from opplanner.report.wording import visible
from opplanner.support.errors import Error, GuardError


@contextmanager
def failures_reported() -> Iterator[None]:
    try:
        yield
    except typer.Exit:
        raise
    except KeyboardInterrupt:
        _say("Interrupted.")
        sys.exit(128 + signal.SIGINT)
    except Exception as failure:
        error = _as_error(failure)
        where = "".join(f" {word} {part}" for word, part in (("at", error.node), ("in", error.place)) if part)
        _say(f"error: {error.code}{where}: {error.message}", f"fix: {error.fix}")
        sys.exit(1 if isinstance(error, GuardError) else 2)


def _as_error(failure: Exception) -> Error:
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, MemoryError):
        return Error("out-of-memory", "The memory ran out.", "Use smaller inputs, or run with --split.")
    if isinstance(failure, OSError) and failure.errno:
        message = f"{failure.filename or 'A read or write failed'}: {failure.strerror}."
        return Error("system-error", message, "Check the path, its permissions and the free space.")
    frame = traceback.extract_tb(failure.__traceback__)[-1]
    where = f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
    message = f"{type(failure).__name__} at {where}: {failure}"
    return Error("internal-error", message, "This is a defect in opplanner. Report it, with the graph.")


def _say(*lines: str) -> None:
    with suppress(OSError):
        typer.echo("\n".join(map(visible, lines)), err=True)
