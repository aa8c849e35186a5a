"""Runs the blocks of the README and the docs. tests/runtime runs the one that needs a cluster."""

import os
import re
import shutil
import subprocess
import sys
import venv

import numpy as np
import pytest
from safetensors.numpy import save_file
from testkit.files import EXAMPLES, ROOT
from testkit.pages import PAGES, blocks, bodies, run_console

import opplanner as op
from opplanner.claims.contracts import contracts_in
from opplanner.formats.spec_file import read_spec
from opplanner.support.documents import read_document

KINDS = {
    "python",
    "console",
    "console models",
    "console cluster",
    "console tools",
    "python tools",
    "sh",
    "yaml",
    "toml",
    "text",
}
BENCHMARK_PAGES = ("native", "performance")  # their commands take hours, and need other runtimes
FRESH_PAGES = ("README", "cli")  # each command starts anew, which tests what it imports
LOOKS_RUNNABLE = re.compile(r"^(\$|python3?|pip|pytest|opplanner|dask|import|from|def) ", re.MULTILINE)


def run_page(text, folder, in_process=False):
    """As one script, so that a block can use what those before it made."""
    parts = ["from testkit.pages import run_console"]
    for kind, body in blocks(text):
        if kind in ("python", "console", "python tools", "console tools"):
            call = f"if __name__ == '__main__': run_console({body!r}, in_process={in_process})"
            parts.append(body if "python" in kind else call)
    shutil.copytree(EXAMPLES, folder / "examples", symlinks=True)
    (folder / "page.py").write_text("\n".join(parts), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    return subprocess.run(
        [sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


def runnable_pages():
    for name in PAGES:
        if bodies("console tools", name) + bodies("python tools", name):
            yield pytest.param(name, marks=pytest.mark.tools)
        elif bodies("python", name) + bodies("console", name):
            yield name


@pytest.mark.parametrize("name", list(runnable_pages()))
def test_blocks_run(name, tmp_path):
    done = run_page(PAGES[name].read_text("utf-8"), tmp_path, name not in FRESH_PAGES)
    assert done.returncode == 0, done.stderr


def test_a_broken_python_block_is_noticed(tmp_path):
    assert "ZeroDivisionError" in run_page("Text.\n\n```python\n1 / 0\n```\n", tmp_path).stderr


@pytest.mark.parametrize(
    "body",
    [
        "$ exit 1\n",
        "$ echo shown\nshown\n$ true && \\\n  no-such-program\n",
        "$ echo REFUTED\nREFUTED\n",
        "$ echo 1 proved of 2\n1 proved ... 3\n",
    ],
)
def test_a_broken_command_is_noticed(body):
    with pytest.raises(AssertionError):
        run_console(body)


@pytest.mark.models
def test_the_real_model_from_a_clone_in_a_clean_environment(tmp_path):
    for name in ("opplanner", "contracts", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__", "*.onnx"))
    for name in ("README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    venv.create(tmp_path / ".venv", symlinks=True, with_pip=True)
    (body,) = bodies("console models")
    run_console(body, tmp_path, tmp_path / ".venv" / "bin")


def test_long_commands_run():
    """Those that make an environment are run by .ci/run, and a fuzzer is cut short."""
    for line in "".join(bodies("sh", *PAGES.keys() - BENCHMARK_PAGES)).splitlines():
        if not line.startswith("python3 -m venv"):
            run_console(f"$ {re.sub(r'--graphs [0-9]+', '--graphs 2', line)}\n", ROOT)


@pytest.mark.parametrize("body", bodies("yaml"), ids=lambda body: body.splitlines()[1].split()[0])
def test_files_are_read(body, tmp_path):
    (path := tmp_path / "shown.yaml").write_text(body, "utf-8")
    if "format:" not in body:
        assert body in (EXAMPLES / "sentences.yaml").read_text("utf-8")
    elif "operators:" in body:
        assert contracts_in(read_document(path, "bad-contract"))
    elif "nodes:" in body:
        save_file({"w": np.ones((384, 2), np.float32)}, tmp_path / "weights.safetensors")
        assert op.plan(op.load(path), backend="reference").obligations
    else:
        assert read_spec(path).dims


@pytest.mark.parametrize("name", PAGES)
def test_no_block_escapes(name):
    assert {kind for kind, _ in blocks(PAGES[name].read_text("utf-8"))} <= KINDS
    assert name in BENCHMARK_PAGES or not LOOKS_RUNNABLE.search("".join(bodies("text", name)))


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], target
