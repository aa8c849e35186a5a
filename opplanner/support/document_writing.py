"""Writes plain data as the YAML or JSON that `support.documents` reads back."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from opplanner.support.documents import check_size, is_json, plain_scalar


def document_content(data: Mapping[str, Any], path: str | os.PathLike[str]) -> bytes:
    """JSON if the file is called so, and YAML otherwise. Each entry of a top-level key takes one line."""
    content = (json_text(data) if is_json(path) else yaml_text(data)).encode()
    check_size(len(content), path)
    return content


def json_text(data: Mapping[str, Any]) -> str:
    def entry(key: str, value: Any, top: bool) -> str:
        if top and isinstance(value, Mapping) and value:
            body = ",\n".join(entry(*item, False) for item in value.items())
            return f"  {json.dumps(key)}: {{\n{body}\n  }}"
        return f"{'  ' if top else '    '}{json.dumps(key)}: {json.dumps(_finite(value))}"

    return "{\n" + ",\n".join(entry(*item, True) for item in data.items()) + "\n}\n"


def yaml_text(data: Mapping[str, Any]) -> str:
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    events = [*start, *_events(data, 0), yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=yaml.CDumper, width=1 << 30, allow_unicode=True)
    return text


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN, so they go as text."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _events(value: Any, depth: int) -> Iterator[yaml.Event]:
    if isinstance(value, Mapping):
        yield yaml.MappingStartEvent(None, None, True, flow_style=depth > 1)
        for item in value.items():
            for part in item:
                yield from _events(part, depth + 1)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list | tuple):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=depth > 1)
        for item in value:
            yield from _events(item, depth + 1)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, str):
        yield yaml.ScalarEvent(None, None, (plain_scalar(value) == value != "<<", True), str(value))
    else:
        text = json.dumps(value).replace("Infinity", ".inf").replace("NaN", ".nan")
        yield yaml.ScalarEvent(None, None, (True, False), text)
