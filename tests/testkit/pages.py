"""The fenced blocks of the README and the docs, and how a shown command is held to its shown output."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from testkit.command import opplanner
from testkit.files import ROOT

PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
_BLOCK = re.compile(r"^( *)```(.*?)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_PLAIN = re.compile(r"opplanner (?!.*--operators)((?:'[^']*'|[\w =.,/@:-])+)")


def blocks(text):
    """Each block's kind, which is what follows its opening fence, and its body."""
    return [(kind, textwrap.dedent(body)) for _, kind, body in _BLOCK.findall(text)]


def bodies(kind, *names):
    texts = (PAGES[name].read_text("utf-8") for name in names or PAGES)
    return [body for text in texts for found, body in blocks(text) if found == kind]


def run_console(body, folder=".", programs=Path(sys.executable).parent, in_process=False, **variables):
    """What is shown must be printed, in that order. `...` stands for anything, and spacing is free.

    `in_process` saves a start-up for each command that needs no shell and declares no operator.
    """
    environment = os.environ | variables | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    commands = _COMMAND.findall(body)
    assert commands, f"A console block has no command:\n{body}"
    for command, shown in commands:
        if in_process and (plain := _PLAIN.fullmatch(command)):
            done = opplanner(plain[1])
        else:
            shell = ["bash", "-c", command]
            done = subprocess.run(
                shell, cwd=folder, env=environment, capture_output=True, text=True, timeout=900
            )
        printed = done.stdout + done.stderr
        failed = "REFUTED" in shown or "UNKNOWN" in shown or shown.startswith("error: ")
        codes = (1, 2, 3) if failed else (0,) if shown or " check " not in command else (0, 1, 3)
        assert done.returncode in codes, f"$ {command}\nexits with {done.returncode}:\n{printed}"
        assert "Traceback" not in printed, f"$ {command}\n{printed}"
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.search(pattern, " ".join(printed.split())), f"$ {command}\n{shown}\nbut prints:\n{printed}"
