"""Code generation, its cache and threads."""

from opplanner.native.executable import Executable, compile_program

__all__ = ["Executable", "compile_program"]
