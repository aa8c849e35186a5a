"""Keeps a command from overwriting a file that it reads. `file_errors` tells it of every read and write."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

from opplanner.support.errors import Error

_Path: TypeAlias = str | os.PathLike[str]
_Identity: TypeAlias = tuple[int, int]


@dataclass
class _Uses:
    read: dict[_Identity, _Path] = field(default_factory=dict)
    to_write: dict[_Identity, _Path] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # real paths, which the command may read back


_USES: ContextVar[_Uses | None] = ContextVar("file_uses", default=None)


@contextmanager
def sources_protected() -> Iterator[None]:
    """Around one command. Outside it, a program may load a graph and save it in the same place."""
    token = _USES.set(_Uses())
    try:
        yield
    finally:
        _USES.reset(token)


def will_write(path: _Path | None) -> None:
    """Optional: brings the refusal forward, from the end of long work to the moment `path` is read."""
    if (uses := _USES.get()) and path and (identity := _identity(path)):
        if identity in uses.read:
            raise _refusal(path, uses.read[identity])
        uses.to_write[identity] = path


def note_read(path: _Path) -> None:
    if (uses := _USES.get()) and (identity := _identity(path)) and os.path.realpath(path) not in uses.written:
        if identity in uses.to_write:
            raise _refusal(uses.to_write[identity], path)
        uses.read.setdefault(identity, path)


def note_write(path: _Path) -> None:
    if uses := _USES.get():
        will_write(path)
        uses.written.add(os.path.realpath(path))


def _identity(path: _Path) -> _Identity | None:
    """The same under every name and link. A pipe or a device has none, since it holds nothing to lose."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _refusal(target: _Path, source: _Path) -> Error:
    which = "it" if os.fspath(target) == os.fspath(source) else f"the same file as {source}"
    message = f"{target} would be overwritten, and this command reads {which}."
    return Error("bad-usage", message, "Write to another file.")
