"""The command line. Commands import the rest of the package when they run, so that `--help` is quick."""

import gc
import signal
import sys

__all__ = ["main"]


def main() -> None:
    # As an exception, a polite kill removes half-written files on its way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(50_000)  # imports and graphs make many objects, and few cycles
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
