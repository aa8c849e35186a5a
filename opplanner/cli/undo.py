"""A command that fails part-way leaves the files as it found them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from opplanner.support.errors import Error


@contextmanager
def undone_on_failure() -> Iterator[Callable[[Path], None]]:
    """Gives a function to call with each file or folder before it is written or made."""
    from opplanner.support.file_errors import file_errors

    with ExitStack() as undo:

        def remember(path: Path) -> None:
            with file_errors(path, "write"):
                if path.is_file():
                    undo.callback(_restore, path, path.read_bytes())
                elif not path.exists():
                    undo.callback(_remove, path)

        yield remember
        undo.pop_all()


def _restore(path: Path, content: bytes) -> None:
    from opplanner.support.atomic import atomic_file

    with suppress(Error, OSError):
        if path.read_bytes() != content:
            with atomic_file(path) as file:
                file.write(content)


def _remove(path: Path) -> None:
    with suppress(OSError):
        (path.rmdir if path.is_dir() else path.resolve().unlink)()
