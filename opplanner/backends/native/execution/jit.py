"""From an LLVM module to the addresses of its functions, by way of a disk cache."""

import contextlib
import hashlib
import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import platformdirs
from llvmlite import ir

from opplanner.backends.native.codegen.target import Target
from opplanner.backends.native.execution.code_generator import RECIPE, generate, initialize
from opplanner.backends.native.execution.object_symbols import undefined_symbols
from opplanner.backends.native.execution.parallel_compiling import generated_elsewhere

_CACHE_LIMIT = 256 << 20
_DIGEST_BYTES = 32
# LLVM may call these to move bytes. Any other outside symbol could compute, and so change a bit.
_BYTE_MOVERS = {"memcpy", "memmove", "memset", "bzero"}

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_serial = itertools.count()


class Library:
    """Loaded code. The addresses are good for as long as this object lives."""

    def __init__(self, tracker: Any) -> None:
        self._tracker = tracker

    def __getitem__(self, function: str) -> int:
        return int(self._tracker[function])


_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


def load(module: ir.Module | str, functions: Iterable[str], target: Target) -> Library:
    """Compile `module`, unless this process or the disk has it already, and look up `functions`."""
    text, names = str(module), sorted(functions)
    identity = (RECIPE, llvm.llvm_version_info, target, names, text)
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    if (library := _loaded.get(key)) is None:
        path = platformdirs.user_cache_path("opplanner") / "code" / key
        if (code := _read(path)) is None:
            code = object_code(text, target)
            _write(path, code)
        with _lock:
            library = _loaded.setdefault(key, _link(code, names))
    return library


def object_code(text: str, target: Target) -> bytes:
    """An object file for `target`, which may be another machine."""
    cpu = target.triple, target.cpu, target.features
    if (code := generated_elsewhere(text, cpu)) is None:
        with _lock:
            code = generate(text, cpu)
    if outside := undefined_symbols(code) - _BYTE_MOVERS:
        raise RuntimeError(f"Generated code must stand alone, but needs {', '.join(sorted(outside))}.")
    return code


@cache
def _linker() -> Any:
    initialize()
    # JITLink keeps a library's code and constants together, as the small code model needs.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _link(code: bytes, functions: list[str]) -> Library:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in functions:
        builder.export_symbol(name)
    return Library(builder.link(_linker(), f"library{next(_serial)}"))


def _seal(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    code = entry[_DIGEST_BYTES:]
    return code if entry[:_DIGEST_BYTES] == _seal(path, code) else None


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(path, code) + code)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        if path.name.startswith("00"):  # one write in 256
            _trim(path.parent)


def _trim(folder: Path) -> None:
    """Remove the oldest entries beyond the limit."""
    entries = [(path.stat(), path) for path in folder.iterdir()]
    kept = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        kept += status.st_size
        if kept > _CACHE_LIMIT:
            path.unlink()
