import errno
import os
import pty
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
from testkit.command import PROGRAM, opplanner


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("check log.yaml --format jsn", 2, "Did you mean 'json'?"),
        ("check log.yaml --precision fp16", 2, "Did you mean 'f16'?"),
        ("run log.yaml --inputs good.npz --backend refrence", 2, "Did you mean 'reference'?"),
        ("check log.yaml --range X=0..1", 2, "Did you mean 'x'?"),
        ("check log.yaml --range n=1..4", 2, "with --dim"),
        ("check log.yaml --dim x=1..4", 2, "with --range"),
        ("check log.yaml --rnage x=0..1", 2, "--range"),
        ("chek log.yaml", 2, "Did you mean 'check'"),
        ("explain divison-by-zero", 2, "Did you mean 'division-by-zero'?"),
        ("schema grpah", 2, "Did you mean 'graph'?"),
        ("check log.yaml --range 0..1", 2, "--range NAME=LO..HI"),
        ("check log.yaml --range x=2..1", 2, "low end first"),
        ("check log.yaml --waive invalid-domain@y", 2, "--waive ID=REASON"),
        ("check log.yaml --waive invalid-domain@y=", 2, "needs a reason"),
        ("check absent.yaml", 2, "absent.yaml"),
        ("check log.yaml --spec absent.yaml", 2, "absent.yaml"),
        ("check log.yaml --witness-dir good.npz/w", 2, "unwritable-file"),
        ("check log.yaml --witness-dir new/w --write-spec absent/spec.yaml", 2, "unwritable-file"),
        ("check log.yaml --write-spec log.yaml", 2, "this command reads it"),
        ("run log.yaml -o out.npz", 2, "the graph takes x"),
        ("run log.yaml --inputs good.npz -o absent/out.npz", 2, "unwritable-file"),
        ("run log.yaml --inputs good.npz --threads 0", 2, "--threads"),
        ("run log.yaml --inputs zero.npz -o good.npz", 1, "invalid-domain"),
        ("run log.yaml --inputs good.npz --range x=2..3 -o out.npz", 1, "outside-domain"),
        ("plan log.yaml --range x=1..2 --require 'exact(y)' -o log.opplan", 1, "No guard can test"),
        ("plan log.yaml -o log.yaml", 2, ".opplan"),
    ],
)
def test_a_failure_says_why_and_writes_nothing(line, code, said, folder):
    before = contents(folder)
    done = opplanner(line)
    assert (done.returncode, done.stdout) == (code, "")
    assert said in done.stderr
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("failure", "code", "said"),
    [
        (KeyboardInterrupt(), 130, "Interrupted."),
        (MemoryError(), 2, "error: out-of-memory"),
        (OSError(errno.ENOSPC, "No space left on device"), 2, "No space left"),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), 2, "Broken pipe"),
        (EOFError(), 2, "error: internal-error: EOFError at "),
        (RecursionError("a\x1b[2Jb"), 2, r"a\x1b[2Jb"),
    ],
)
def test_an_unforeseen_failure_is_not_taken_for_a_verdict(failure, code, said, monkeypatch, folder):
    def fail(report):
        raise failure

    monkeypatch.setattr("opplanner.report.text.render", fail)
    before = contents(folder)
    done = opplanner("check log.yaml --witness-dir w --write-spec spec.yaml")
    assert (done.returncode, done.stdout) == (code, "")
    assert said in done.stderr
    assert contents(folder) == before


def test_a_closed_pipe_keeps_the_verdict():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run(
        [*PROGRAM, "check", "log.yaml", "--range", "x=1..2"], stdout=write, stderr=subprocess.PIPE
    )
    os.close(write)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_standard_output(folder):
    (folder / "spec.yaml").write_text("dims: {n: 3}")
    before = contents(folder)
    with open("/dev/full", "wb") as full:
        command = [*PROGRAM, "check", "log.yaml", "--witness-dir", "w", "--write-spec", "spec.yaml"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "No space left" in done.stderr
    assert done.stderr.count("\n") == 2
    assert contents(folder) == before


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_gives_no_traceback(name, code, folder):
    (folder / "signalled.py").write_text(f"import signal\nsignal.raise_signal(signal.{name})")
    done = subprocess.run(
        [*PROGRAM, "check", "log.yaml", "--operators", "signalled.py"],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )
    assert done.returncode == code
    assert b"Traceback" not in done.stderr


def test_progress_shows_on_a_terminal_and_stays_out_of_the_report():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    command = [*PROGRAM, "check", "log.yaml", "--range", "x=1..2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += os.read(screen, 4096)
        assert process.stdout.read().startswith(b"PROVED")
    os.close(screen)
    assert b"Bounding round-off" in shown


def imports_of(*words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *words], capture_output=True, text=True
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_no_heavy_library():
    imported = imports_of("--help")
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "rich", "yaml", "networkx", "jinja2"}


def test_a_proof_as_json_imports_no_renderer_search_or_compiler():
    imported = imports_of("check", "log.yaml", "--range", "x=1..2", "--format", "json")
    assert "opplanner.tasks.check" in imported
    assert not imported & {"rich", "jinja2", "onnx", "llvmlite", "opplanner.search.mending"}


def test_version():
    assert opplanner("--version").stdout == f"opplanner {version('opplanner')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ch", "check"), ("check g --format m", "markdown"), ("explain division", "division-by-zero")],
)
def test_shell_completion(typed, offered, monkeypatch):
    monkeypatch.setenv("_OPPLANNER_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"opplanner {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert opplanner("").stdout.split() == [offered]


@pytest.mark.parametrize(
    ("line", "stream", "code"), [("--help", "stdout", 0), ("check -h", "stdout", 0), ("check", "stderr", 2)]
)
def test_a_closed_pipe_keeps_the_exit_code_of_help_and_of_bad_usage(line, stream, code):
    read, write = os.pipe()
    os.close(read)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: write}
    done = subprocess.run([*PROGRAM, *line.split()], **streams)
    os.close(write)
    assert (done.returncode, done.stderr or b"") == (code, b"")
