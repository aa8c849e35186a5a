"""Results go to standard output, and progress to standard error where that is a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from opplanner.report.wording import visible
from opplanner.support.errors import Error


def emit(text: str) -> None:
    """Print `text` as UTF-8. A reader that has left, such as `head`, does not change the exit code."""
    try:
        typer.echo(text.encode())
    except OSError as failure:
        # Python flushes again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(failure, BrokenPipeError):
            message = f"Standard output cannot be written: {failure.strerror}."
            raise Error("system-error", message, "Free some space, or send it elsewhere.") from None


@contextmanager
def phases() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows the current phase of long work."""
    with _progress() as update:
        yield lambda phrase: update(description=visible(phrase))


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how much is done, and of how much."""
    with _progress() as update:
        yield lambda done, total: update(description=title, completed=done, total=total)


@contextmanager
def _progress() -> Iterator[Callable[..., None]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda **_: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda **fields: bar.update(task, **fields)
