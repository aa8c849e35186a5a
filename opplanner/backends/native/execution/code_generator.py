"""LLVM's optimizer and code generator. It imports nothing of opplanner, so it starts quickly as a script.

As a script it reads pickled (text, cpu) pairs, and answers each with its object file.
"""

import contextlib
import pickle
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeAlias

import llvmlite.binding as llvm

_LEVEL = 2  # of optimisation. No result depends on it
RECIPE = f"O{_LEVEL} pic small"  # change it with `optimized`, so that old cache entries are not found

Cpu: TypeAlias = tuple[str, str, str]
"""Its triple, name and features."""


def generate(text: str, cpu: Cpu) -> bytes:
    with optimized(text, cpu) as (machine, module):
        return bytes(machine.emit_object(module))


@contextlib.contextmanager
def optimized(text: str, cpu: Cpu) -> Iterator[tuple[Any, Any]]:
    """LLVM's machine for `cpu`, and the module as it is ready for that machine to emit."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(*cpu, _LEVEL)
        module.triple, module.data_layout = cpu[0], str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=_LEVEL)
        # Kernels spell out their vectors and their unrolling.
        tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        passes = llvm.create_pass_builder(machine, tuning)
        pipeline = passes.getModulePassManager()
        pipeline.run(module, passes)
        # llvmlite's own `close` resolves to a base class that frees nothing, and so leaks the passes.
        # This method is private, which is why pyproject.toml has an upper bound for llvmlite.
        llvm.NewPassManager._dispose(pipeline)
        pipeline.detach()
        yield machine, module


@cache
def _machine(triple: str, name: str, features: str, level: int) -> Any:
    initialize()
    if triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features, opt=level, reloc="pic", codemodel="small"
    )


@cache
def initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


if __name__ == "__main__":
    pickle.dump(llvm.llvm_version_info, sys.stdout.buffer)
    while True:
        sys.stdout.buffer.flush()
        pickle.dump(generate(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
