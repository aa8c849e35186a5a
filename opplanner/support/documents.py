"""Reads YAML 1.2 and JSON into plain data that remembers its lines, within stated limits."""

import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from opplanner.support.errors import Error
from opplanner.support.file_errors import file_errors

MAX_BYTES = 256 << 20
MAX_NESTING = 64
MAX_ALIASED_VALUES = 1_000_000

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(_[0-9]+)*(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SPECIAL = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_RADIX = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}\n]|[^][{}\s,:"]+')
_MAX_DIGITS = 400
_STRAYS = {
    "```": "Remove the lines with ```, which belong to Markdown.",
    "\xa0": "Replace the no-break spaces (U+00A0) around this line by plain ones.",
    "“": "Replace the curly quotes by straight ones.",
    "\t": "Indent with spaces, not tabs.",
}


@dataclass
class Document:
    """Keys are always strings, whatever they look like."""

    path: str
    code: str  # of the errors about it
    data: Any = None
    lines: dict[int, list[int]] = field(default_factory=dict)  # of each item, by the id of its container
    has_lines: bool = True  # False for text inside a file that nobody edits
    content: bytes = b""

    def locate(self, keys: Sequence[str | int]) -> str:
        """File and line of the deepest item that `keys` lead to."""
        if not self.has_lines:
            return self.path
        value, line = self.data, 1
        for key in keys:
            if isinstance(value, dict) and key in value:
                line = self.lines[id(value)][list(value).index(key)]
            elif isinstance(value, list) and isinstance(key, int) and key < len(value):
                line = self.lines[id(value)][key]
            else:
                break
            value = value[key]
        return f"{self.path}:{line}"

    def places(self, key: str) -> list[str | None]:
        """File and line of every entry of the top-level mapping `key`."""
        lines = self.lines.get(id(self.data.get(key)), ())
        return [f"{self.path}:{line}" if self.has_lines else None for line in lines]

    def check_format(self, newest: int) -> None:
        """Comes before validation, which would blame a later format's keys."""
        version = self.data.get("format")
        if isinstance(version, str):
            version = self.data["format"] = plain_scalar(version.strip())
        if isinstance(version, int | float) and newest < version < math.inf:
            message = f"The file has format {version}, and this opplanner reads up to format {newest}."
            raise Error("file-too-new", message, "Upgrade opplanner.", place=self.locate(["format"]))

    def error(self, line: int, message: str, fix: str, code: str | None = None) -> Error:
        return Error(code or self.code, message, fix, place=f"{self.path}:{line}")


def read_document(path: str | os.PathLike[str], code: str) -> Document:
    return parse_document(read_content(path), str(path), code)


def read_content(path: str | os.PathLike[str]) -> bytes:
    with file_errors(path), open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    check_size(len(content), path)
    return content


def check_size(length: int, path: str | os.PathLike[str]) -> None:
    if length > MAX_BYTES:
        fix = "Keep large constants in a tensor file, or split the graph."
        raise Error("limit-exceeded", f"The text is over {MAX_BYTES >> 20} MiB.", fix, place=str(path))


def parse_document(content: bytes, path: str, code: str) -> Document:
    """JSON if the file is called so, and YAML otherwise."""
    if not content.strip():
        raise Error(code, "The file is empty.", "Write it again, or name another file.", place=path)
    document = (parse_json if is_json(path) else parse_yaml)(content, path, code)
    document.content = content
    return document


def is_json(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".json"


def plain_scalar(text: str) -> Any:
    """What YAML text without quotes stands for."""
    if text[:1] not in "+-.0123456789" or not text:
        return _WORDS.get(text.lower(), text)
    if len(text) > _MAX_DIGITS:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _SPECIAL.fullmatch(text):
        return float(text.replace(".", ""))
    return int(text, 0) if _RADIX.fullmatch(text) else text


def parse_yaml(content: bytes, path: str, code: str) -> Document:
    document = Document(path, code)
    try:
        _Composer(document).compose(yaml.parse(content, yaml.CBaseLoader))
    except yaml.MarkedYAMLError as bad:
        line = bad.problem_mark.line + 1 if bad.problem_mark else 1
        if "nesting" in str(bad.problem):  # libyaml looks ahead, and may meet its own limit first
            raise _too_deep(document, line) from None
        start = bad.context_mark.line + 1 if bad.context_mark else line
        within = f" {bad.context} from line {start}" if start < line else ""
        fix = "Close each bracket, line up the entries, and quote text with ': ' or a leading `, @ or ?."
        fix = _stray(content, start, line) or fix
        raise document.error(line, f"This is not YAML: {bad.problem}{within}.", fix) from None
    except yaml.reader.ReaderError as bad:
        line = content.count(b"\n", 0, bad.position) + 1
        raise document.error(line, f"This is not text: {bad.reason}.", "Save the file as UTF-8.") from None
    return document


def parse_json(content: bytes, path: str, code: str) -> Document:
    document = Document(path, code)
    try:
        text = content.decode("utf-8-sig")
        json.loads(text)
        _Composer(document).compose_json(text)
    except json.JSONDecodeError as bad:
        fix = "JSON takes double quotes only, and no comment or trailing comma. YAML takes all three."
        fix = _stray(content.replace(b"\t", b" "), bad.lineno, bad.lineno) or fix
        raise document.error(bad.lineno, f"This is not JSON: {bad.msg}.", fix) from None
    except UnicodeError as bad:
        line = content.count(b"\n", 0, getattr(bad, "start", 0)) + 1
        raise document.error(line, "This is not UTF-8 text.", "Save the file as UTF-8.") from None
    except RecursionError:
        raise _too_deep(document, 1) from None
    except ValueError:
        raise document.error(
            1, "A number has thousands of digits.", "Shorten it.", "limit-exceeded"
        ) from None
    return document


def _stray(content: bytes, first: int, last: int) -> str | None:
    """Advice on what pasting has left in these lines, or in the one before, and is hard to see."""
    lines = content.splitlines()[max(first - 2, 0) : last]
    return next((fix for mark, fix in _STRAYS.items() if any(mark.encode() in line for line in lines)), None)


def _too_deep(document: Document, line: int) -> Error:
    return document.error(line, f"The file nests deeper than {MAX_NESTING}.", "Flatten it.", "limit-exceeded")


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end is still to come."""

    items: Any
    lines: list[int]
    anchor: str | None = None
    first: int = 0  # how many values came before it
    depth: int = 0  # of what it holds
    key: str | None = None  # that awaits its value
    merges: bool = False  # whether it has the key <<, without quotes

    @property
    def wants_key(self) -> bool:
        return self.key is None and type(self.items) is dict


class _Composer:
    """Libraries compose by recursion, keep the last of two equal keys, and have YAML 1.1's idea of `no`."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.stack = [_Open([], [])]
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, number of values in it, depth
        self.count = self.aliased = 0

    def compose(self, events: Iterable[Any]) -> None:
        for event in events:
            kind, line = type(event), event.start_mark.line + 1
            if getattr(event, "tag", None):
                fix = "Remove the tag; quotes make text of anything."
                raise self.document.error(line, f"The tag {event.tag} has no meaning here.", fix)
            if kind is yaml.ScalarEvent:
                top = self.stack[-1]
                value = event.value if event.style or top.wants_key else plain_scalar(event.value)
                top.merges |= value == "<<" and top.wants_key and not event.style
                self.add(value, line)
                if event.anchor:
                    self.anchors[event.anchor] = value, 1, 0
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self.open({} if kind is yaml.MappingStartEvent else [], line, event.anchor)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self.close()
            elif kind is yaml.AliasEvent:
                self.repeat(event.anchor, line)
        self.finish()

    def compose_json(self, text: str) -> None:
        line = 1
        for match in _JSON_TOKEN.finditer(text):
            token = match[0]
            if token == "\n":
                line += 1
            elif token in "[{":
                self.open({} if token == "{" else [], line, None)
            elif token in "]}":
                self.close()
            elif token[0] == '"' and "\\" not in token:
                self.add(token[1:-1], line)
            else:
                value = json.loads(token)
                self.add(value.encode().decode() if isinstance(value, str) else value, line)
        self.finish()

    def add(self, value: Any, line: int) -> None:
        top = self.stack[-1]
        self.count += 1
        if top.key is not None:
            top.items[top.key], top.key = value, None
            return
        if type(top.items) is list:
            top.items.append(value)
        elif not isinstance(value, str):
            raise self.document.error(line, "A key is not a name.", "Write each entry as `name: value`.")
        elif value in top.items:
            earlier = top.lines[list(top.items).index(value)]
            message = f"The key {value!r} is given twice, here and on line {earlier}."
            raise self.document.error(line, message, "Remove or rename one of them.")
        else:
            top.key = value
        top.lines.append(line)

    def open(self, items: Any, line: int, anchor: str | None) -> None:
        if len(self.stack) > MAX_NESTING:
            raise _too_deep(self.document, line)
        self.add(items, line)
        lines = self.document.lines[id(items)] = []
        self.stack.append(_Open(items, lines, anchor, self.count))

    def close(self) -> None:
        done = self.stack.pop()
        if done.merges:
            self.merge(done)
        self.stack[-1].depth = max(self.stack[-1].depth, done.depth + 1)
        if done.anchor:
            self.anchors[done.anchor] = done.items, self.count - done.first + 1, done.depth + 1

    def merge(self, done: _Open) -> None:
        line = done.lines.pop(list(done.items).index("<<"))
        sources = done.items.pop("<<")
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise self.document.error(line, "<< merges only mappings.", "Give it one, as in `<<: *base`.")
            added = {key: value for key, value in source.items() if key not in done.items}
            done.items.update(added)
            done.lines += [line] * len(added)

    def repeat(self, anchor: str, line: int) -> None:
        if anchor not in self.anchors:
            fix = f"Mark a value with &{anchor} first, or quote the text."
            raise self.document.error(
                line, f"The alias *{anchor} follows no complete value of that name.", fix
            )
        value, count, depth = self.anchors[anchor]
        self.aliased += count
        if self.aliased > MAX_ALIASED_VALUES:
            message = f"Aliases repeat more than {MAX_ALIASED_VALUES:,} values."
            raise self.document.error(line, message, "Use fewer aliases.", "limit-exceeded")
        if len(self.stack) + depth > MAX_NESTING + 1:
            raise _too_deep(self.document, line)
        self.add(value, line)
        self.count += count - 1
        self.stack[-1].depth = max(self.stack[-1].depth, depth)

    def finish(self) -> None:
        top = self.stack[0]
        found = [(item, line) for item, line in zip(top.items, top.lines, strict=True) if item is not None]
        if len(found) > 1:
            raise self.document.error(found[1][1], "A second document starts here.", "Keep one in each file.")
        self.document.data, line = found[0] if found else ({}, 1)
        if not isinstance(self.document.data, dict):
            raise self.document.error(line, "The file holds no keys.", "Write its entries as `key: value`.")
