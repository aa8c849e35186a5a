"""Runs a Python file that defines a user's operators. Only an explicit request does so, never a graph."""

import hashlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from opplanner.graph.operator import Operator, registry
from opplanner.support.errors import Error
from opplanner.support.file_errors import file_errors


def import_operators(path: str | os.PathLike[str]) -> list[Operator]:
    """The operators that the file defines or imports. As for a script, its folder is searched for modules."""
    file = Path(path).absolute()
    with file_errors(path):
        source = file.read_bytes()
    name = f"opplanner_operators_{hashlib.sha256(source).hexdigest()[:16]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    before = set(registry().values())
    sys.path.append(str(file.parent))
    try:
        exec(compile(source, str(file), "exec"), vars(module))
    except Exception as failure:
        frames = traceback.extract_tb(failure.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        place = f"{path}:{lines[-1] if lines else getattr(failure, 'lineno', 1)}"
        if isinstance(failure, Error):
            failure.place = failure.place or place
            raise
        message = f"The file raised {type(failure).__name__}: {failure}."
        raise Error("bad-operator", message, "Mend it so that Python can run it.", place=place) from failure
    held = {value for value in vars(module).values() if isinstance(value, Operator)}
    found = [x for x in registry().values() if not x.is_shipped and (x in held or x not in before)]
    if not found:
        message = f"{path} defines no operator."
        raise Error("bad-operator", message, "Decorate a function with @opplanner.operator(...).")
    return found
