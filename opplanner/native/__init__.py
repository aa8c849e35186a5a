"""Code generation, its cache and threads."""

from opplanner.native.compiler import compile_program
from opplanner.native.executable import Executable
from opplanner.native.matmul_arrays import matmul_arrays
from opplanner.native.pool import default_float_mode

__all__ = ["Executable", "compile_program", "default_float_mode", "matmul_arrays"]
