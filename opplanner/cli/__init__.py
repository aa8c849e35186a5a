"""The command line. Commands import the rest of the package when they run, so that `--help` is quick."""

import atexit
import gc
import os
import signal
import sys

__all__ = ["main"]


def main() -> None:
    # As an exception, a polite kill removes half-written files on its way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _spare_work()
    try:
        from opplanner.cli.app import app
        from opplanner.cli.failures import failures_reported

        with failures_reported():
            app(prog_name="opplanner")
    except SystemExit as exit:
        # Typer exits with 1, which means "refuted" here, when the reader of its own text, such as help, left.
        if exit.code == 1 and isinstance(exit.__context__, BrokenPipeError):
            sys.exit(0)
        raise
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _spare_work() -> None:
    """Settings of the whole process, which a library must leave alone."""
    gc.set_threshold(200_000)  # imports and graphs make many objects, and few cycles
    atexit.register(gc.freeze)  # no last search for cycles
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # idle threads spin for 2^20 cycles, not 2^28
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every package
