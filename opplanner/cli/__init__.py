"""The command line. Commands import the rest of the package when they run, so that `--help` is quick."""

import signal
import sys

__all__ = ["main"]


def main() -> None:
    # As an exception, a polite kill removes half-written files on its way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        from opplanner.cli.app import app
        from opplanner.cli.failures import failures_reported

        with failures_reported():
            app(prog_name="opplanner")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
