"""Code generation, its cache and threads."""

from opplanner.backends.native.compiler import compile_program
from opplanner.backends.native.executable import Executable
from opplanner.backends.native.execution.memory import require_memory
from opplanner.backends.native.execution.pool import default_float_mode
from opplanner.backends.native.matmul_arrays import matmul_arrays

__all__ = ["Executable", "compile_program", "default_float_mode", "matmul_arrays", "require_memory"]
