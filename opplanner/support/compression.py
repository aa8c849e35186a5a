"""Files that are read through gzip because their name ends in .gz."""

import gzip
import zlib
from pathlib import Path
from typing import IO

from opplanner.support.errors import Error


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def inner_path(path: Path) -> Path:
    """The name that says what the file holds."""
    return path.with_suffix("") if is_compressed(path) else path


def unpacked(file: IO[bytes], path: Path, most: int) -> bytes:
    """What the file holds, cut short one byte after `most`."""
    try:
        stream = gzip.GzipFile(fileobj=file) if is_compressed(path) else file
        parts, room = [], most + 1
        while room and (part := stream.read(min(room, 1 << 24))):
            parts.append(part)
            room -= len(part)
        return b"".join(parts)
    except (gzip.BadGzipFile, EOFError, zlib.error) as failure:
        message = f"{path} is no gzip file, or is cut short: {str(failure).rstrip('.')}."
        raise Error("unreadable-file", message, "Get the file again, or drop .gz from its name.") from None
