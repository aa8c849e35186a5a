"""Where in a user's source a node comes from."""

import linecache
import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Self

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_FRAME = re.compile(r'^ *File "(.+)", line (\d+)[^\n]*(?:\n(?! *File ")([^\n]*))?', re.MULTILINE)
_IN_TORCH = re.compile(r"[/\\]torch[/\\]|^<")


class RecordedPlace(str):
    """A `file:line` with what an exporter recorded of it. It goes wherever a plain place does."""

    module: str  # the path of a torch module, such as encoder.layers.0
    text: str  # of the line

    def __new__(cls, place: str, module: str = "", text: str = "") -> Self:
        recorded = super().__new__(cls, place)
        recorded.module, recorded.text = module, text
        return recorded


def caller() -> str | None:
    """The line outside this package that is running."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{_shown(frame.f_code.co_filename, os.getcwd())}:{frame.f_lineno}" if frame else None


def from_stack_trace(trace: str, module: str = "") -> RecordedPlace | None:
    """The innermost line of a Python traceback that is not torch's own."""
    frames = _FRAME.findall(trace)
    if not (frames := [frame for frame in frames if not _IN_TORCH.search(frame[0])] or frames):
        return None
    file, line, text = frames[-1]
    return RecordedPlace(f"{_shown(file, os.getcwd())}:{line}", module, text.strip())


def source_line(place: str | None) -> str | None:
    """As recorded, or else as it stands in a Python file that is at hand."""
    if isinstance(place, RecordedPlace) and place.text:
        return place.text
    found = re.fullmatch(r"(.+\.py):(\d{1,9})", place or "")
    return (linecache.getline(found[1], int(found[2])).strip() or None) if found else None


@lru_cache(maxsize=256)
def _shown(file: str, folder: str) -> str:
    return str(Path(file).relative_to(folder)) if Path(file).is_relative_to(folder) else file
