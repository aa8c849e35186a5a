"""Calls the command line as a user does: in this process where that will do, since it is quicker."""

import contextlib
import io
import shlex
import signal
import subprocess
import sys
from unittest import mock

from opplanner.cli import main

PROGRAM = [sys.executable, "-m", "opplanner"]

LOG = """\
format: 1
name: logarithm
inputs:
  x: {dtype: f32, shape: [n]}
nodes:
  y: {op: log, inputs: [x]}
outputs: [y]
"""


def in_subprocess(*words, **options):
    return subprocess.run(
        [*PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=300, **options
    )


def opplanner(line):
    words = shlex.split(line)
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with (
            mock.patch("sys.argv", ["opplanner", *words]),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            main()
    except SystemExit as exit:
        return subprocess.CompletedProcess(
            words, exit.code, *(s.buffer.getvalue().decode() for s in (out, err))
        )
    finally:
        signal.signal(signal.SIGTERM, handler)
