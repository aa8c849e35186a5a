"""Runs every `python` and `console` block of the README and the docs, a page at a time."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(python|console)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

SHELL = """

def _shell(command, shown):
    import re, subprocess

    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    codes = (1, 2) if shown.startswith("error: ") else (0, 1, 3)
    assert done.returncode in codes and "Traceback" not in done.stderr, (command, done.stderr)
    if outcome := re.match(r"PROVED|REFUTED|UNKNOWN|WAIVED|error: [a-z-]+", shown):
        assert outcome[0] in done.stdout + done.stderr, (command, done.stdout, done.stderr)

"""


def script_of(page):
    """The page's Python, with a call in place of each command."""
    parts = [SHELL]
    for block in BLOCK.finditer(page):
        body = re.sub(f"(?m)^{block[1]}", "", block[3])
        commands = [f"_shell({command!r}, {shown!r})" for command, shown in COMMAND.findall(body)]
        assert block[2] == "python" or commands, f"A console block has no command:\n{body}"
        parts += [body] if block[2] == "python" else commands
    return "\n".join(parts)


def run_page(page, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "page.py").write_text(script_of(page), "utf-8")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        [sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_blocks_run(page, tmp_path):
    done = run_page(page.read_text("utf-8"), tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "block",
    [
        "python\n1 / 0",
        "console\n$ exit 2",
        "console\n$ true\nshown\n$ true && \\\n  no-such-program",
        "console\n$ python -c '1 / 0'",
        "console\n$ echo REFUTED\nPROVED",
    ],
)
def test_a_broken_block_is_noticed(block, tmp_path):
    assert run_page(f"Text.\n\n```{block}\n```\n", tmp_path).returncode != 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
