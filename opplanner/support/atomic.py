"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opplanner.support.file_errors import file_errors


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an exception."""
    with file_errors(path, "write"):
        if os.path.exists(path) and not os.path.isfile(path):  # /dev/null or a pipe must stay what it is
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".opplanner-{secrets.token_hex(8)}.partial")
        try:
            with _draft_file(draft) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _draft_file(draft: Path) -> Iterator[BinaryIO]:
    """Where the system allows, the file has no name until it is complete, so even a kill leaves nothing."""
    try:
        descriptor = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        with draft.open("xb") as file:
            yield file
        return
    with open(descriptor, "wb") as file:
        yield file
        # Python follows the link only when it is given a folder, which an absolute path then overrules.
        os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
