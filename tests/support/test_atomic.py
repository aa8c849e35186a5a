import os
import signal
import subprocess
import sys

import pytest

from opplanner.support.atomic import atomic_file
from opplanner.support.errors import Error


def write_text(path, text):
    with atomic_file(path) as file:
        file.write(text.encode())


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def interrupted_write(path):
    with atomic_file(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_ctrl_c_leaves_the_old_file(tmp_path, monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    write_text(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt):
        interrupted_write(tmp_path / "out")
    assert contents(tmp_path) == {"out": "old"}


def child(folder, body):
    script = f"import os, resource, signal\nfrom opplanner.support.atomic import *\n{body}"
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a kill leaves a hidden draft")
def test_a_kill_leaves_nothing(tmp_path):
    body = "with atomic_file('out') as f: f.write(b'x' * 10**6); os.kill(os.getpid(), signal.SIGKILL)"
    assert child(tmp_path, body).returncode == -signal.SIGKILL
    assert contents(tmp_path) == {}


def test_running_out_of_room_leaves_the_old_file(tmp_path):
    write_text(tmp_path / "out", "old")
    body = "resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))\n"
    body += "with atomic_file('out') as f: f.write(bytes(200))"
    assert "unwritable-file" in child(tmp_path, body).stderr
    assert contents(tmp_path) == {"out": "old"}


def test_links_and_permissions_are_kept(tmp_path):
    write_text(tmp_path / "real", "old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 9) == b"text"
    os.close(reader)


@pytest.mark.parametrize("name", ["missing/out", "."])
def test_a_path_that_cannot_be_a_file(tmp_path, name):
    with pytest.raises(Error, match="unwritable-file"):
        write_text(tmp_path / name, "text")
