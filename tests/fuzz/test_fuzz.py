"""The fuzzer runs in a process of its own, since it declares operators that other tests must not see."""

import json
import re
import subprocess
import sys
from pathlib import Path


def run(*arguments):
    tests = Path(__file__).parents[1]
    return subprocess.run([sys.executable, *arguments], cwd=tests, capture_output=True, text=True)


def test_graphs_as_users_write_them_have_no_fault():
    done = run("fuzz_graphs.py", "--graphs", "300")
    assert done.returncode == 0, done.stdout + done.stderr
    tally = {name: int(count.replace(",", "")) for count, name in re.findall(r"([\d,]+)  (.+)", done.stdout)}
    assert min(tally[f"planned from {form}"] for form in ("builder", "yaml", "onnx")) >= 25
    assert tally["proved"] >= 100
    assert tally["runs judged"] >= 400


def test_planted_mistakes_are_found():
    done = run("-m", "fuzz.planted")
    assert done.returncode == 0, done.stderr
    assert set(json.loads(done.stdout).values()) == {True}, done.stdout
