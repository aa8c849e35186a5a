import re
from importlib.metadata import version
from pathlib import Path

import pytest
from testkit.reports import sample

from opplanner.report import data, html, markdown, sarif, text

FORMATS = {
    "report.txt": text.render,
    "report.json": data.render,
    "report.md": markdown.render,
    "report.sarif": lambda report: sarif.render({Path("head.onnx"): report}).replace(
        f'"{version("opplanner")}"', '"VERSION"'
    ),
    "report.html": lambda report: re.search("(?s)<main>.*</main>", html.render(report))[0],
}


@pytest.mark.parametrize("name", FORMATS)
def test_snapshot(name, tmp_path, monkeypatch):
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)
    kept, made = Path(__file__).parent / "snapshots" / name, tmp_path / name
    made.write_text(FORMATS[name](sample()) + "\n", "utf-8")
    assert made.read_text("utf-8") == kept.read_text("utf-8"), f"If this is meant: cp {made} {kept}"
