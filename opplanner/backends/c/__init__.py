"""C99 source with the plan's bits and guards, written from the same schedule as the native code."""

from opplanner.backends.c.files import Export, export_program
from opplanner.backends.c.main_program import main_source

__all__ = ["Export", "export_program", "main_source"]
