"""The reports of one `check`, by the file of each graph, in any of the five forms."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

from opplanner.report.model import SCHEMA, Report
from opplanner.report.wording import visible


def render(reports: Mapping[Path, Report], format: str, arguments: Sequence[str] = ()) -> str:
    """An HTML page holds one report, and replays a witness with `arguments`: the graph and its flags."""
    module = import_module(f"opplanner.report.{'data' if format == 'json' else format}")
    if format == "sarif":
        return str(module.render(reports))
    if format == "html":
        return str(module.render(*reports.values(), arguments))
    if len(reports) == 1:
        return str(module.render(*reports.values()))
    if format == "json":
        each = [{"file": file.as_posix(), **report.to_dict()} for file, report in reports.items()]
        return str(module.strict_json({"schema": SCHEMA, "reports": each}))
    titles = (f"# {module.code(str(x))}" if format == "markdown" else f"== {visible(x)}" for x in reports)
    return "\n\n".join(
        f"{title}\n{module.render(x)}" for title, x in zip(titles, reports.values(), strict=True)
    )
