"""Defaults from the `[tool.opplanner]` table of a project's `pyproject.toml`."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opplanner.claims.spec import Spec
from opplanner.formats.spec_file import spec_of
from opplanner.support.documents import Document, read_content
from opplanner.support.errors import Error
from opplanner.support.validation import Model


class _Table(Model):
    """All other keys are those of a spec."""

    baseline: str | None = None
    fail_on_stale_waivers: bool = False
    graphs: dict[str, dict[str, Any]] = {}  # noqa: RUF012  pydantic copies defaults


@dataclass(frozen=True)
class Project:
    folder: Path = Path()
    defaults: Spec = field(default_factory=Spec)
    by_pattern: dict[str, Spec] = field(default_factory=dict)
    baseline: Path | None = None
    fail_on_stale_waivers: bool = False

    def graphs(self) -> list[Path]:
        """All that the patterns name. One that names nothing stands for itself, and fails to open."""
        found = (sorted(self.folder.glob(pattern)) or [self.folder / pattern] for pattern in self.by_pattern)
        return list(dict.fromkeys(path for paths in found for path in paths))

    def specs_for(self, graph: Path) -> list[Spec]:
        wanted = graph.resolve()
        return [
            spec
            for pattern, spec in self.by_pattern.items()
            if wanted in map(Path.resolve, self.folder.glob(pattern))
        ]


def read_project() -> Project:
    """From the nearest `pyproject.toml` at or above the current folder."""
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    file = next((Path(os.path.relpath(file)) for file in files if os.path.isfile(file)), None)
    if file is None or b"opplanner" not in (content := read_content(file)):
        return Project()
    try:
        data = tomllib.loads(content.decode("utf-8-sig")).get("tool", {}).get("opplanner", {})
        keys = _spelt_as_in_a_spec(data)
    except (ValueError, AttributeError, RecursionError) as failure:
        message = f"The file is no TOML with a table [tool.opplanner]: {failure}."
        raise Error("bad-spec", message, "Correct it.", place=str(file)) from None

    def spec(keys: dict[str, Any]) -> Spec:
        return spec_of(Document(str(file), "bad-spec", _spelt_as_in_a_spec(keys), has_lines=False))

    own = {key: keys.pop(key) for key in _Table.model_fields if key in keys}
    table = _Table.parse(own, "bad-spec", lambda _: str(file))
    for pattern in table.graphs:
        if not Path(pattern).parts or Path(pattern).is_absolute():
            fix = "Name graphs from the folder of pyproject.toml, as in models/*.onnx."
            raise Error("bad-spec", f"graphs cannot hold {pattern!r}.", fix, place=str(file))
    return Project(
        file.parent,
        spec(keys),
        {pattern: spec(keys) for pattern, keys in table.graphs.items()},
        file.parent / table.baseline if table.baseline else None,
        table.fail_on_stale_waivers,
    )


def _spelt_as_in_a_spec(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}
