"""Ranges whose ends lie in tensor files, as in `low.npy..high.npy` or `[stats.npz:low, stats.npz:high]`."""

import re
from pathlib import Path
from typing import Any

from opplanner.formats.tensors.files import SUFFIXES, read_tensor
from opplanner.support.documents import Document

_FILE = re.compile(rf"\s*(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))(?::(.+?))?\s*", re.IGNORECASE)
_BETWEEN_ENDS = re.compile(r"(?<![/\\])\.\.(?![/\\])")  # and not a parent folder


def with_files_read(ends: Any, folder: Path) -> Any:
    """`ends`, a range as it was written, with an array for each end that names a file from `folder`."""
    parts = _BETWEEN_ENDS.split(ends, maxsplit=1) if isinstance(ends, str) else ends
    if not isinstance(parts, list) or len(parts) > 2:
        return ends
    files = [_FILE.fullmatch(part) if isinstance(part, str) else None for part in parts]
    if not any(files):
        return ends
    return [
        read_tensor(folder / Path(file[1]).expanduser(), file[2]) if file else part
        for file, part in zip(files, parts, strict=True)
    ]


def read_range_files(document: Document, folder: Path) -> None:
    """Puts the arrays into the data of a spec or graph file, before it is validated."""
    ranges, inputs = (
        x if isinstance(x := document.data.get(key), dict) else {} for key in ("ranges", "inputs")
    )
    for name in ranges:
        ranges[name] = with_files_read(ranges[name], folder)
    for entry in inputs.values():
        if isinstance(entry, dict) and "range" in entry:
            entry["range"] = with_files_read(entry["range"], folder)
